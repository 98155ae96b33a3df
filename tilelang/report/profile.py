"""Where a kernel's time and memory go: what a backend hands to the pictures of a report. Times are in cycles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Line(NamedTuple):
    """A line of the user's source."""

    file: str
    number: int

    @staticmethod
    def of(span: Any) -> "Line | None":
        return None if span is None else Line(str(span.source_name.name), int(span.line))


class Event(NamedTuple):
    """A stretch of time on one lane (a thread or a unit) of one core. The events of a lane do not overlap."""

    core: str
    lane: str
    name: str
    start: float
    cycles: float
    line: Line | None = None
    is_wait: bool = False


class LineCost(NamedTuple):
    """The time that one lane spends on one line over the whole call, on the core that finishes last."""

    line: Line | None
    lane: str
    busy: float
    waiting: float = 0


class Allocation(NamedTuple):
    name: str
    start: int
    bytes: int
    line: Line | None = None


class Memory(NamedTuple):
    """One on-chip memory during one launch. Allocations that share space overlap."""

    name: str
    bytes: int
    allocations: Sequence[Allocation]


class Flow(NamedTuple):
    """An edge of the buffer flow graph: `producer` fills `buffer`, and `consumer` reads it.

    Each end is a lane or a tensor. `bytes` is the traffic of the whole call, where it is known.
    """

    producer: str
    buffer: str
    consumer: str
    bytes: int | None = None
    line: Line | None = None


class Roofline(NamedTuple):
    """The work of the whole call, and the most that the whole chip does in a cycle.

    A multiply-add is two operations. Bytes are those to and from DRAM.
    """

    operations: int
    bytes: int
    peak_operations: float
    peak_bytes: float


@dataclass(frozen=True)
class Profile:
    """Every part is optional. `notes` say what is left out, such as all but the first trips of a long loop."""

    events: Sequence[Event] = ()
    lines: Sequence[LineCost] = ()
    memories: Sequence[Memory] = ()
    flows: Sequence[Flow] = ()
    roofline: Roofline | None = None
    clock_mhz: float | None = None
    notes: Sequence[str] = ()


class Listing(NamedTuple):
    """The lines of a kernel's source, and the code that was generated from them."""

    lines: Sequence[Line] = ()
    generated: str = ""
