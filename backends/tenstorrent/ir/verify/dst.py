"""DST goes round its four calls in order, and a section's slots exist and are written before they are read."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..calls import registers
from ..calls.row import SPARE
from .state import Rule, State
from .steps import Call

_CYCLE = (registers.ACQUIRE, registers.COMMIT, registers.AWAIT_DST, registers.RELEASE)
_LAST = "the last of the four"  # None between sections
_READS_ITS_SLOT = "combine_with_dst"


def rules(call: Call, capacity: int) -> Iterator[Rule]:
    row, args = call.row, call.args
    if row in _CYCLE:
        yield partial(_advance, call, capacity)
        return
    names = [name for name in row.params if name.startswith("dst")]
    if not names:
        return
    sizes = [args[name] for name in ("rows", "columns", "count") if name in args]
    length = math.prod(sizes) if all(isinstance(size, int) for size in sizes) else None
    slots = {name: _slots(args[name], length) for name in names}
    for slot in (slot for each in slots.values() for slot in each or ()):
        if not 0 <= slot < capacity:
            call.refuse(f"uses slot {slot}, and a DST section has {capacity} slots")
    if row in registers.PACKS:
        yield partial(_use, call, registers.AWAIT_DST, slots["dst"] or [], [])
        return
    reads_dst = row.formats is None or row.actions["math"] == _READS_ITS_SLOT
    read = [slot for name in names if reads_dst and name not in ("dst_out", SPARE) for slot in slots[name] or ()]
    holder = registers.AWAIT_DST if row.borrows_sfpu else registers.ACQUIRE
    yield partial(_use, call, holder, read, slots.get("dst_out", slots[names[0]]) or range(capacity))


def finish(state: State, last: Call) -> None:
    if row := state.known(_LAST):
        last.refuse(f"ends the kernel in an open DST section: {_CYCLE[_CYCLE.index(row) + 1].function} is missing")


def _slots(first: Any, length: int | None) -> list[int] | None:
    if first is None or length is None:
        return None
    starts = [first] if isinstance(first, int) else np.ravel(first).tolist()
    return sorted({start + step for start in starts for step in range(length)})


def _expect(call: Call, before: Any, state: State) -> None:
    if state.differs(_LAST, None if before is registers.RELEASE else before):
        last = state.known(_LAST) or registers.RELEASE
        missing = _CYCLE[(_CYCLE.index(last) + 1) % len(_CYCLE)]
        call.refuse(f"must follow {before.function}: {missing.function} is missing")


def _advance(call: Call, capacity: int, state: State) -> None:
    _expect(call, _CYCLE[_CYCLE.index(call.row) - 1], state)
    state.set(_LAST, None if call.row is registers.RELEASE else call.row)
    if call.row is registers.RELEASE:
        for slot in range(capacity):
            state.bound(slot, 0)


def _use(call: Call, holder: Any, read: list[int], written: Any, state: State) -> None:
    """A slot's bound is 1 if it may have been written."""
    _expect(call, holder, state)
    for slot in read:
        if not state.most(slot):
            call.refuse(f"reads DST slot {slot}, which nothing has written in this section")
    for slot in written:
        state.bound(slot, 1)
