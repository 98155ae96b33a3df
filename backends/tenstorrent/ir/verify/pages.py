"""A kernel touches only the pages that it has reserved or waited for, and gives up no more than those."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ..calls import noc, queues, registers
from ..queues import CONSUMER, PRODUCER, Queue
from .state import Rule, State
from .steps import Address, Call, extremes

TAKES = {queues.RESERVE: PRODUCER, queues.WAIT: CONSUMER}
GIVES = {queues.PUSH: PRODUCER, queues.POP: CONSUMER}

_TAKEN = {PRODUCER: "reserved: cb_reserve_back", CONSUMER: "waited for: cb_wait_front"}


def start(state: State, calls: Sequence[Call]) -> None:
    """A reserve whose count varies may be for a push that stands before it, on a later trip. `pipes.py` plays those."""
    for call in calls:
        if call.row is queues.RESERVE and call.count is None:
            _take((call.queue, PRODUCER), math.inf, state)


def rules(call: Call) -> Iterator[Rule]:
    if call.row in TAKES:
        if call.count is not None and not 0 < call.count <= call.queue.buffer.pages:
            call.refuse(f"asks for {call.count} tiles of {call.queue}, which has room for {call.queue.buffer.pages}")
        yield partial(_take, (call.queue, TAKES[call.row]), call.count or math.inf)
    elif call.row in GIVES:
        yield partial(_give, call, GIVES[call.row])
    for queue, end, first, last in touched(call):
        if first < 0:
            call.refuse(f"uses tile {first} of {queue}")
        yield partial(_touch, call, queue, end, last)


def touched(call: Call) -> Iterator[tuple[Queue, str, int, int]]:
    """Each queue that a call reads or writes, the end, and the first and last page. One that is not known is 0."""
    args, row = call.args, call.row
    if row in registers.PACKS:
        yield call.queue, PRODUCER, *_span(args.get("tile", 0), args.get("count", 1))
    elif row.formats:
        # A matmul takes `rows` tiles of a, `depth` apart, and `columns` adjacent tiles of b.
        rows, depth = args.get("rows", 1), args.get("depth", 1)
        lengths = {"cb_a": rows and depth and (rows - 1) * depth + 1, "cb_b": args.get("columns", 1)}
        for name in dict.fromkeys(row.formats):
            yield args[name], CONSUMER, *_span(args.get(name.replace("cb", "tile"), 0), lengths.get(name, 1))
    elif isinstance(address := args.get("address"), Address):
        size = address.queue.buffer.page_bytes
        first, last = _span(address.offset, args.get("bytes", 1))
        if first % size and row is not noc.WRITE_TO_CORE:  # which may send a row of a tile
            call.refuse(f"is given an address {first} bytes into {address.queue}, whose tiles have {size}")
        yield address.queue, address.end, first // size, last // size
    if row is noc.WRITE_TO_CORE and isinstance(target := args["target"], Address):
        last = _span(target.offset, args["bytes"])[1]
        if last >= target.queue.buffer.pages * target.queue.buffer.page_bytes:
            call.refuse(f"writes past the end of {target.queue} on another core")


def _span(start: Any, length: Any) -> tuple[int, int]:
    if start is None:
        return 0, 0
    return extremes(start)[0], extremes(start if length is None else start + length - 1)[1]


def _take(key: tuple[Queue, str], count: float, state: State) -> None:
    state.bound(key, max(state.most(key), count))


def _give(call: Call, end: str, state: State) -> None:
    taken = state.most((call.queue, end))
    if (call.count or 0) > taken:
        call.refuse(f"gives up {call.count} tiles of {call.queue} with {taken} {_TAKEN[end]} is missing")
    state.bound((call.queue, end), taken - (call.count or 0))


def _touch(call: Call, queue: Queue, end: str, page: int, state: State) -> None:
    if page >= (taken := state.most((queue, end))):
        call.refuse(f"uses tile {page} of {queue} with {taken} {_TAKEN[end]} is missing")
