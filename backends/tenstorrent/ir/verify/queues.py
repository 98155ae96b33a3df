"""What the kernels of a launch do to a queue together: who is at its ends, the wrap rule, and order and capacity."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from tilelang.errors import located
from tilelang.ir.nodes import Expr

from ..calls import queues
from .pages import GIVES, TAKES
from .steps import CONSUMER, PRODUCER, Branch, Call, Loop, Queue, Step, calls_in, refuse

_ENDS = TAKES | GIVES
_TRIPS = 2  # of a loop that the kernels share: the first trip, and one that follows another
_WRAPS = 4  # how often the wrap rule follows a queue round its buffer
_MOST_CALLS = 20_000


def verify_queues(kernels: Mapping[str, Sequence[Step]]) -> None:
    kernels = {kernel: _only_queue_calls(steps) for kernel, steps in kernels.items()}
    ends = _ends(kernels)
    _verify_wraps(kernels)
    decided = _decided(kernels, ends)
    has_branches = any(conditions for steps in kernels.values() for _, conditions in _conditions(steps, ()))
    for arm in (0, 1)[: 1 + has_branches]:
        _play({kernel: list(islice(_trace(steps, decided, arm), _MOST_CALLS)) for kernel, steps in kernels.items()})


def _only_queue_calls(steps: Sequence[Step]) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, Call):
            kept += [step] if step.row in _ENDS else []
        elif isinstance(step, Loop):
            kept += [Loop(body, step.trips, step.is_shared)] if (body := _only_queue_calls(step.body)) else []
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


def _verify_wraps(kernels: Mapping[str, Sequence[Step]]) -> None:
    for steps in kernels.values():
        moves: dict[tuple[Queue, str], list[Call]] = defaultdict(list)
        for call in (call for call in calls_in(steps) if call.row in GIVES):
            moves[call.queue, GIVES[call.row]].append(call)
        for (queue, _), calls in moves.items():
            if {call.count for call in calls} == {calls[0].count} and queue.pages % (calls[0].count or 1) == 0:
                continue  # equal steps that divide the buffer never cross its end
            page = 0
            for move in islice(_in_order(steps, calls), _WRAPS * queue.pages):
                if move is None or move.count is None:
                    break
                if page + move.count > queue.pages:
                    move.refuse(f"of {move.count} tiles from page {page} wraps round the {queue.pages} of {queue}")
                page = (page + move.count) % queue.pages


def _in_order(steps: Sequence[Step], calls: Collection[Call]) -> Iterator[Call | None]:
    """`calls` as they are made, and None where a branch decides. A loop of unknown length goes on for ever."""
    for step in (step for step in steps if any(call in calls for call in calls_in([step]))):
        if isinstance(step, Loop):
            for _ in range(_MOST_CALLS if step.trips is None else step.trips):
                yield from _in_order(step.body, calls)
        else:
            yield step if isinstance(step, Call) else None


def _conditions(steps: Sequence[Step], around: tuple[Expr | None, ...]) -> Iterator[tuple[Call, set[Expr | None]]]:
    """Each call with the conditions round it. None stands for a loop of the kernel's own, of unknown length."""
    for step in steps:
        if isinstance(step, Call):
            yield step, set(around)
        elif isinstance(step, Branch):
            yield from _conditions([*step.arms[0], *step.arms[1]], (*around, step.condition))
        else:
            yield from _conditions(step.body, around if step.is_shared or step.trips else (*around, None))


def _decided(kernels: Mapping[str, Sequence[Step]], ends: Mapping[tuple[Queue, str], str]) -> set[Queue]:
    """The queues with constant counts, whose two ends take the same branches. Leaving others out adds no wait."""
    sites = {kernel: list(_conditions(steps, ())) for kernel, steps in kernels.items()}
    tested = {kernel: set().union(*(around for _, around in own)) - {None} for kernel, own in sites.items()}
    decided = {queue for queue, _ in ends}
    for call, around in (site for own in sites.values() for site in own):
        if call.count is None or not all(around <= tested[ends[call.queue, end]] for end in (PRODUCER, CONSUMER)):
            decided.discard(call.queue)
    return decided


def _trace(steps: Sequence[Step], decided: set[Queue], arm: int) -> Iterator[Call]:
    for step in steps:
        if isinstance(step, Branch):
            yield from _trace(step.arms[arm], decided, arm)
        elif isinstance(step, Loop):
            trips = _TRIPS if step.trips is None else min(step.trips, _TRIPS) if step.is_shared else step.trips
            body = list(islice(_trace(step.body, decided, arm), _MOST_CALLS))
            for _ in range(trips):
                yield from body
        elif step.queue in decided:
            yield step


def _play(traces: Mapping[str, list[Call]]) -> None:
    """With one thread at each end of a queue, a wait that can end stays so. So one order of turns decides."""
    if any(len(trace) == _MOST_CALLS for trace in traces.values()):
        return
    held: Counter[Queue] = Counter()
    places, last_moves, has_moved = dict.fromkeys(traces, 0), {}, True
    while has_moved:
        has_moved = False
        for kernel, trace in traces.items():
            while places[kernel] < len(trace) and not _must_wait(call := trace[places[kernel]], held):
                if call.row in GIVES:
                    held[call.queue] += (call.count or 0) * (1 if call.row is queues.PUSH else -1)
                    last_moves[call.queue] = call
                places[kernel], has_moved = places[kernel] + 1, True
    stuck = {kernel: trace[places[kernel]] for kernel, trace in traces.items() if places[kernel] < len(trace)}
    if stuck:
        waits = (located(f"the {kernel} waits for {_wanted(call, held)}", call.span) for kernel, call in stuck.items())
        refuse("\n".join(["it deadlocks:", *waits]), None)
    for queue in (queue for queue, count in held.items() if count):
        refuse(f"it ends with {held[queue]} tiles in {queue}: cb_pop_front is missing", last_moves[queue].span)


def _must_wait(call: Call, held: Counter[Queue]) -> bool:
    there = call.queue.pages - held[call.queue] if call.row is queues.RESERVE else held[call.queue]
    return call.row in TAKES and there < (call.count or 0)


def _wanted(call: Call, held: Counter[Queue]) -> str:
    room = "room for " * (call.row is queues.RESERVE)
    return f"{room}{call.count} tiles in {call.queue}, which holds {held[call.queue]} of {call.queue.pages}"
