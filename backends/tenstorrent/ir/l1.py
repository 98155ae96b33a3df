"""The one account of a core's L1: what it has for circular buffers, and what each thing takes of that."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilelang.errors import CompileError
from tilelang.ir.nodes import Module
from tilelang.targets.description import query

from .formats import Format
from .tensix import option
from .types import LaunchType

_GLOBAL_SEMAPHORE_BYTES = 16  # a word, at L1's alignment
_LEFT_FOR_TENSORS = 16  # what only saves time leaves this part of L1 free, as ttnn tensors may live there
DOUBLE_BUFFERED = 2  # blocks: one is filled while the other is used


class Usage(NamedTuple):
    """Bytes of L1, and circular buffer indices."""

    bytes: int = 0
    queues: int = 0

    def plus(self, other: "Usage") -> "Usage":
        return Usage(self.bytes + other.bytes, self.queues + other.queues)

    def minus(self, other: "Usage") -> "Usage":
        return Usage(self.bytes - other.bytes, self.queues - other.queues)

    def fits(self, room: "Usage") -> bool:
        return self.bytes <= room.bytes and self.queues <= room.queues


def total(usages: Iterable[Usage]) -> Usage:
    usages = list(usages)
    return Usage(sum(each.bytes for each in usages), sum(each.queues for each in usages))


def capacity(mod: Module) -> Usage:
    """What a launch may take of a core."""
    whole, asked = int(query(mod, "l1", "bytes")), int(option(mod, "l1_budget"))
    if asked > whole:
        hint = "if your cores have more free, say so with the target's l1_bytes"
        raise CompileError(f"l1_budget is {asked:,} bytes, and a core has {whole:,}", hint=hint)
    return Usage(asked or whole, int(query(mod, "l1", "circular_buffers")))


def spare_bytes(budget: int, taken: int) -> int:
    """What may still be spent on speed alone. It is negative where L1 is short already."""
    return budget - budget // _LEFT_FOR_TENSORS - taken


def block_bytes(shape: Sequence[int], format: Format, side: int) -> int:
    """Of one block with this many elements along each axis. Its last two axes are padded to whole tiles."""
    *batch, rows, columns = 1, 1, *shape
    return math.prod(batch) * -(-rows // side) * -(-columns // side) * format.page_bytes(side)


def semaphore_bytes(launch: LaunchType, mod: Module) -> int:
    """Semaphores have an area of their own, unless an option makes them global."""
    return len(launch.semaphores) * _GLOBAL_SEMAPHORE_BYTES if option(mod, "pipe_global_semaphores_only") else 0


def usage(launch: LaunchType) -> Usage:
    """Of the circular buffers that a launch has been given."""
    return Usage(sum(buffer.bytes for buffer in {queue.buffer for queue in launch.queues}), len(launch.queues))
