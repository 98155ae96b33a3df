"""What the kernels of a launch do to a queue together: who is at its ends, the wrap rule, and order and capacity.

Nothing here assumes that the kernels have the same loops. Totals are counted by arithmetic. The order is played with
each loop cut to a few trips, and a fault that this shows counts only if the true trips show it too.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from tilelang.errors import CompileError, located

from ..calls import queues
from ..queues import CONSUMER, PRODUCER, Fault, Queue, QueueState, Wait
from .pages import GIVES, TAKES
from .steps import Branch, Call, Loop, Step, calls_in, refuse

_Kernels = Mapping[str, Sequence[Step]]
_ENDS = TAKES | GIVES
_SAMPLE_TRIPS = 2  # of a loop of unknown length: the first, and one that follows another
_WRAPS = 4  # how often the wrap rule follows a queue round its buffer
_MOST_CALLS = 20_000


def verify_queues(kernels: _Kernels) -> None:
    kernels = {kernel: _only_queue_calls(steps) for kernel, steps in kernels.items()}
    ends, sites = _ends(kernels), {kernel: list(_sites(steps)) for kernel, steps in kernels.items()}
    for steps in kernels.values():
        _verify_wraps(steps)
    decided = _decided(sites, ends)
    has_branches = any(site.conditions for own in sites.values() for site in own)
    # Enough to fill the deepest queue, and then to find it full.
    few_trips = max((_depth(site.call) for own in sites.values() for site in own), default=1) + 1
    for arm in (0, 1) if has_branches else (0,):
        try:
            _play(kernels, decided, arm, few_trips)
        except CompileError:
            _play(kernels, decided, arm, _MOST_CALLS)
        _verify_totals(kernels, decided, arm)


def _only_queue_calls(steps: Sequence[Step]) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, Call):
            kept += [step] if step.row in _ENDS else []
        elif isinstance(step, Loop):
            kept += [Loop(body, step.trips, step.count)] if (body := _only_queue_calls(step.body)) else []
        elif any(arms := (_only_queue_calls(step.arms[0]), _only_queue_calls(step.arms[1]))):
            kept.append(Branch(step.condition, arms))
    return kept


def _ends(kernels: Mapping[str, Sequence[Step]]) -> dict[tuple[Queue, str], str]:
    """The kernel at each end of each queue."""
    ends: dict[tuple[Queue, str], str] = {}
    calls = [(kernel, call) for kernel, steps in kernels.items() for call in calls_in(steps)]
    for kernel, call in calls:
        if (other := ends.setdefault((call.queue, _ENDS[call.row]), kernel)) != kernel:
            refuse(f"{call.queue} has more than one {_ENDS[call.row]}: the {other} and the {kernel}", call.span)
    made = {(call.queue, call.row) for _, call in calls}
    for _, call in calls:
        if missing := next((row for row in _ENDS if (call.queue, row) not in made), None):
            call.refuse(f"on {call.queue} has no {missing.function} in any kernel")
    return ends


def _depth(call: Call) -> int:
    return call.queue.buffer.pages // (call.count or 1) if call.row is queues.PUSH else 1


def _verify_wraps(steps: Sequence[Step]) -> None:
    moves: dict[tuple[Queue, str], list[Call]] = defaultdict(list)
    for call in (call for call in calls_in(steps) if call.row in GIVES):
        moves[call.queue, GIVES[call.row]].append(call)
    for (queue, _), calls in moves.items():
        state, page = QueueState(queue), 0
        if {call.count for call in calls} == {calls[0].count} and state.capacity % (calls[0].count or 1) == 0:
            continue  # equal steps that divide the buffer never cross its end
        for move in islice(_in_order(steps, calls), _WRAPS * state.capacity):
            if move is None or move.count is None:
                break
            try:
                state.require_unbroken(page, move.count)
            except Fault as fault:
                move.refuse(f"breaks the wrap rule: {fault}")
            page = (page + move.count) % state.capacity


def _in_order(steps: Sequence[Step], calls: Sequence[Call]) -> Iterator[Call | None]:
    """`calls` as they are made, and None where a branch decides. A loop of unknown length goes on for ever."""
    for step in (step for step in steps if any(call in calls for call in calls_in([step]))):
        if isinstance(step, Loop):
            for _ in range(_MOST_CALLS if step.trips is None else step.trips):
                yield from _in_order(step.body, calls)
        else:
            yield step if isinstance(step, Call) else None


class _Site(NamedTuple):
    """A call, with the conditions round it and the counts of the loops of unknown length round it."""

    call: Call
    conditions: frozenset[Hashable]
    counts: frozenset[Hashable]


def _sites(steps: Sequence[Step]) -> Iterator[_Site]:
    for step in steps:
        if isinstance(step, Call):
            yield _Site(step, frozenset(), frozenset())
        elif isinstance(step, Branch):
            for site in _sites([*step.arms[0], *step.arms[1]]):
                yield site._replace(conditions=site.conditions | {step.condition})
        else:
            for site in _sites(step.body):
                yield site._replace(counts=site.counts | {step.count}) if step.trips is None else site


def _decided(sites: Mapping[str, Sequence[_Site]], ends: Mapping[tuple[Queue, str], str]) -> set[Queue]:
    """The queues with constant counts whose two ends depend on the same unknowns. Leaving others out adds no wait."""
    unknowns = {
        kernel: frozenset().union(*(site.conditions | site.counts for site in own)) for kernel, own in sites.items()
    }
    decided = {queue for queue, _ in ends}
    for call, conditions, counts in (site for own in sites.values() for site in own):
        is_shared = all(conditions | counts <= unknowns[ends[call.queue, end]] for end in (PRODUCER, CONSUMER))
        if call.count is None or not is_shared:
            decided.discard(call.queue)
    return decided


def _repeats(steps: Sequence[Step], arm: int) -> Iterator[tuple[Call, int]]:
    """How often each call is made, if each branch takes this arm and each loop of unknown length makes two trips."""
    for step in steps:
        if isinstance(step, Call):
            yield step, 1
        elif isinstance(step, Branch):
            yield from _repeats(step.arms[arm], arm)
        else:
            trips = _SAMPLE_TRIPS if step.trips is None else step.trips
            yield from ((call, count * trips) for call, count in _repeats(step.body, arm))


def _verify_totals(kernels: _Kernels, decided: set[Queue], arm: int) -> None:
    pushed: Counter[Queue] = Counter()
    popped: Counter[Queue] = Counter()
    moves = [pair for steps in kernels.values() for pair in _repeats(steps, arm) if pair[0].row in GIVES]
    for call, repeats in moves:
        (pushed if call.row is queues.PUSH else popped)[call.queue] += (call.count or 0) * repeats
    for call, _ in reversed(moves):
        if (queue := call.queue) in decided and pushed[queue] != popped[queue]:
            missing = queues.POP if pushed[queue] > popped[queue] else queues.PUSH
            totals = f"{pushed[queue]} tiles are pushed to {queue}, and {popped[queue]} popped"
            refuse(f"{totals}: {missing.function} is missing", call.span)


def _trace(steps: Sequence[Step], decided: set[Queue], arm: int, most_trips: int) -> Iterator[Call]:
    for step in steps:
        if isinstance(step, Branch):
            yield from _trace(step.arms[arm], decided, arm, most_trips)
        elif isinstance(step, Loop):
            body = list(islice(_trace(step.body, decided, arm, most_trips), _MOST_CALLS))
            for _ in range(_SAMPLE_TRIPS if step.trips is None else min(step.trips, most_trips)):
                yield from body
        elif step.queue in decided:
            yield step


def _play(kernels: _Kernels, decided: set[Queue], arm: int, most_trips: int) -> None:
    """With one thread at each end of a queue, a wait that can end stays so. So one order of turns decides."""
    traces = {
        name: list(islice(_trace(steps, decided, arm, most_trips), _MOST_CALLS)) for name, steps in kernels.items()
    }
    states, places = {queue: QueueState(queue) for queue in decided}, dict.fromkeys(traces, 0)
    waits: dict[str, Wait] = {}
    made = None
    while made != sum(places.values()):
        made = sum(places.values())
        for kernel, trace in traces.items():
            waits[kernel] = None
            while places[kernel] < len(trace) and not waits[kernel]:
                waits[kernel] = _make(trace[places[kernel]], states)
                places[kernel] += 0 if waits[kernel] else 1
    if _MOST_CALLS not in places.values() and any(waits.values()):
        lines = [
            located(f"the {kernel} waits for {wait()}", traces[kernel][places[kernel]].span)
            for kernel, wait in waits.items()
            if wait
        ]
        refuse("\n".join(["it deadlocks:", *lines]), None)


def _make(call: Call, states: Mapping[Queue, QueueState]) -> Wait:
    """Only the counts move here. `pages.py` and the wrap rule have seen to the rest."""
    state, count = states[call.queue], call.count or 0
    if call.row in TAKES:
        return state.reserve(count) if call.row is queues.RESERVE else state.wait(count)
    if call.row is queues.PUSH:
        state.pushed += count
    else:
        state.popped += count
    return None
