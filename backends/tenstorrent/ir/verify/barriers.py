"""A data mover neither gives up nor reuses pages that a transfer may still be using, and ends with none in flight."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..calls import dataflow, noc, pieces, queues
from ..calls.row import DeviceCall
from ..queues import CONSUMER, PRODUCER, Queue
from .pages import touched
from .state import UNKNOWN, Rule, State
from .steps import Address, Call

# A transfer in flight is a fact. Its key is the call that waits for it, what it uses, and the NoC that it names.
_READ, _FLUSH, _WRITE = dataflow.READ_BARRIER, dataflow.WRITES_FLUSHED, dataflow.WRITE_BARRIER
_READS = (dataflow.READ_PAGE, dataflow.READ_PAGE_ON, *pieces.READS)
_SENDS_TILES = (dataflow.WRITE_PAGE, pieces.WRITE, noc.WRITE_TO_CORE, noc.MULTICAST)
_SENDS_A_WORD = (noc.SEMAPHORE_COPY, noc.SEMAPHORE_MULTICAST)
_FINAL = {**dict.fromkeys((*_SENDS_TILES, *_SENDS_A_WORD), _WRITE), noc.SEMAPHORE_INCREMENT: noc.ATOMIC_BARRIER}
_WAITS_FOR = {
    _READ: (_READ,),
    dataflow.READ_BARRIER_ON: (_READ,),
    _FLUSH: (_FLUSH,),
    dataflow.WRITES_FLUSHED_ON: (_FLUSH,),
    _WRITE: (_FLUSH, _WRITE),
    dataflow.WRITE_BARRIER_ON: (_FLUSH, _WRITE),
    noc.ATOMIC_BARRIER: (noc.ATOMIC_BARRIER,),
}


def rules(call: Call) -> Iterator[Rule]:
    row, args = call.row, call.args
    buffer = address.queue.buffer if isinstance(address := args.get("address"), Address) else None
    if row in _WAITS_FOR:
        yield partial(_wait, _WAITS_FOR[row], args.get("noc", "own" if _READ in _WAITS_FOR[row] else None))
    elif row is dataflow.READ_BARRIER_OF:
        yield partial(_wait, (_READ,), UNKNOWN)
    elif row is dataflow.SET_READ_ID:
        yield lambda state: state.set(row, True)
    elif row in _READS:
        yield partial(_read, [(_READ, buffer, each) for each in _nocs(call)])
    elif row is dataflow.WRITE_PAGE_ON:
        yield partial(_send, [key for each in _nocs(call) for key in ((_FLUSH, buffer, each), (_WRITE, row, each))])
    elif row in (queues.PUSH, queues.POP) and call.count:
        end, barrier = (PRODUCER, _READ) if row is queues.PUSH else (CONSUMER, _FLUSH)
        yield partial(_require_done, call, barrier, call.queue, end, call.count)
    elif row is noc.SEMAPHORE_SET:
        yield partial(_require_none, call, (_FLUSH, ("semaphore", args["semaphore"]), None), "its last value")
    elif row is noc.SEMAPHORE_INCREMENT:
        yield partial(_require_none, call, (_WRITE, noc.WRITE_TO_CORE, None), "a write to another core")
    if row not in _READS and buffer is not None:
        for queue, end, first, last in touched(call):
            if end == PRODUCER:
                yield partial(_require_done, call, _READ, queue, end, last + 1 - first)
    if row in _SENDS_A_WORD:
        yield partial(_require_none, call, (_FLUSH, noc.MULTICAST, None), "a multicast")
        if isinstance(args["semaphore"], int):
            yield partial(_send, [(_FLUSH, ("semaphore", args["semaphore"]), None)])
    if row in _SENDS_TILES:
        yield partial(_send, [(_FLUSH, buffer if row is not noc.MULTICAST else row, None)])
    if row in _FINAL:
        yield partial(_send, [(_FINAL[row], row, None)])


def finish(state: State, calls: Sequence[Call]) -> None:
    for key in list(state.facts):
        if _is_transfer(key) and key[0] is not _FLUSH and state.known(key):
            calls[-1].refuse(f"ends the kernel with a transfer in flight: {key[0].function} is missing")
    # Whatever the branches do, some barrier must be there.
    rows = {call.row for call in calls}
    final = _FINAL | {dataflow.WRITE_PAGE_ON: dataflow.WRITE_BARRIER_ON}
    for call in (call for call in calls if call.row in final and final[call.row] not in rows):
        call.refuse(f"is never waited for: {final[call.row].function} is missing")


def _nocs(call: Call) -> list[Any]:
    """Those that a transfer may take."""
    if "noc" not in call.args:
        return ["own"]
    return list(dataflow.NOCS) if call.args["noc"] is None else list(np.unique(call.args["noc"]).tolist())


def _is_transfer(key: Any) -> bool:
    return isinstance(key, tuple) and isinstance(key[0], DeviceCall)


def _send(keys: Sequence[Any], state: State) -> None:
    state.facts |= dict.fromkeys(keys, True)


def _read(keys: Sequence[Any], state: State) -> None:
    """With transaction ids, a barrier waits for only some reads."""
    state.facts |= dict.fromkeys(keys, UNKNOWN if dataflow.SET_READ_ID in state.facts else True)


def _wait(barriers: Sequence[DeviceCall], on_noc: Any, state: State) -> None:
    for key in [key for key in state.facts if _is_transfer(key) and key[0] in barriers]:
        if key[0] is _READ and not (on_noc == "own" or isinstance(on_noc, int)):
            state.set(key, UNKNOWN)
        elif key[2] == on_noc:
            state.set(key, None)


def _require_none(call: Call, key: Any, subject: str, state: State) -> None:
    if state.known(key):
        call.refuse(f"may pass {subject}: {key[0].function} is missing")


def _require_done(call: Call, barrier: DeviceCall, queue: Queue, end: str, pages: int, state: State) -> None:
    """Only a call on all the pages that are held is sure to meet the transfer."""
    keys = (key for key in state.facts if _is_transfer(key) and key[:2] == (barrier, queue.buffer))
    if pages >= state.most((queue, end)) and any(map(state.known, keys)):
        call.refuse(f"on {queue} comes while a transfer is in flight: {barrier.function} is missing")
