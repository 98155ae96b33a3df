"""Circular buffers, and the one meaning of the four calls on their queues.

A producer reserves pages at the back, fills them and pushes them. A consumer waits for pages at the front, reads them
and pops them. The verifiers and the simulator play these rules, and the timing model adds times to them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tilelang.ir.nodes import Var

from .formats import Format

PRODUCER, CONSUMER = "producer", "consumer"

# None from a call that is done. One that must be made again later gives a way to say what it waits for.
Wait: TypeAlias = Callable[[], str] | None


class Fault(Exception):
    """A broken rule of the hardware. Whoever plays the program adds the core, the thread and the line."""


@dataclass(frozen=True)
class CircularBuffer:
    """A ring of pages in L1. `address` counts from the first byte that the firmware leaves free."""

    name: str
    address: int
    format: Format
    pages: int
    page_bytes: int
    source: str = ""  # the user's file and line
    is_kept: bool = False  # whether pages are pushed again, with what they held when they were popped

    @property
    def bytes(self) -> int:
        return self.pages * self.page_bytes


@dataclass(frozen=True, eq=False)
class Queue:
    """One of TT-Metal's circular buffer indices. A kernel binds `variable` to the index, and its calls take that.

    float32 that is read both by the FPU and straight into DST has two queues on one buffer.
    """

    index: int
    variable: Var
    buffer: CircularBuffer
    unpacks_to_dst: bool = False

    def __str__(self) -> str:
        return f"{self.buffer.name} (circular buffer {self.index})"


def pops_needed(count: int, pushed: int, capacity: int) -> int:
    """How many pages the consumer must have popped since the start, for the producer to reserve `count`."""
    return pushed + count - capacity


def pushes_needed(count: int, popped: int) -> int:
    """How many pages the producer must have pushed since the start, for the consumer's wait for `count` to end."""
    return popped + count


class QueueState:
    """A queue on one core. `pushed` and `popped` count pages from the start of the launch."""

    def __init__(self, queue: Queue) -> None:
        self.queue, self.capacity, self.page_bytes = queue, queue.buffer.pages, queue.buffer.page_bytes
        self.pushed = self.popped = 0
        self.reserved = self.awaited = 0  # the pages that each end may touch

    def __str__(self) -> str:
        return str(self.queue)

    @property
    def size(self) -> int:
        return self.pushed - self.popped

    @property
    def front(self) -> int:
        return self.popped % self.capacity

    @property
    def back(self) -> int:
        return self.pushed % self.capacity

    def reserve(self, count: int) -> Wait:
        if self.popped < pops_needed(count, self.pushed, self.capacity):
            return lambda: f"room for {count} tiles in {self}, which holds {self.size} of {self.capacity}"
        self.reserved = max(self.reserved, count)
        return None

    def wait(self, count: int) -> Wait:
        if self.pushed < pushes_needed(count, self.popped):
            return lambda: f"{count} tiles in {self}, which holds {self.size} of {self.capacity}"
        self.awaited = max(self.awaited, count)
        return None

    def push(self, count: int) -> None:
        if count > self.reserved:
            raise Fault(f"pushes {count} tiles to {self} with {self.reserved} reserved: cb_reserve_back is missing")
        self.require_unbroken(self.back, count)
        self.pushed += count
        self.reserved -= count

    def pop(self, count: int) -> None:
        if count > self.awaited:
            raise Fault(f"pops {count} tiles of {self} with {self.awaited} waited for: cb_wait_front is missing")
        self.require_unbroken(self.front, count)
        self.popped += count
        self.awaited -= count

    def require_unbroken(self, page: int, count: int) -> None:
        """The wrap rule: the pages of one call lie side by side."""
        if page + count > self.capacity:
            raise Fault(f"a run of {count} tiles from page {page} wraps round the {self.capacity} of {self}")

    def require_empty(self) -> None:
        if self.size:
            raise Fault(f"ends with {self.size} tiles in {self}: cb_pop_front is missing")
