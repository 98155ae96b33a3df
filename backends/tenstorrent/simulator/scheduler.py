"""Takes turns among the threads of some cores, and says where a fault or a deadlock is."""

import random
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass

from tilelang.errors import SimulationError, located
from tilelang.ir.nodes import Span

from ..ir.queues import CONSUMER, Fault
from .core import Core
from .thread import Thread
from .translate import ThreadProgram, interrupted

_CORES_EXPLAINED = 4


@dataclass
class Run:
    thread: Thread
    code: ThreadProgram
    steps: Generator[Callable[[], str], None, None]
    wait: Callable[[], str] | None = None

    def span_at(self, python_line: int) -> Span | None:
        return self.code.spans[python_line - 1]

    def advance(self) -> bool:
        """Runs until the thread must wait or is interrupted. False once it has ended."""
        try:
            self.wait = next(self.steps, None)
            if self.wait is None:
                self.thread.end_line()
                self.thread.finish()
        except (Fault, ZeroDivisionError) as fault:
            frame = fault.__traceback__ and fault.__traceback__.tb_next
            is_in_kernel = frame is not None and frame.tb_frame.f_code is self.code.start.__code__
            span = self.span_at(frame.tb_lineno) if frame and is_in_kernel else self.code.spans[-1]
            message = f"{self.thread.core.label}, {self.thread.name} thread: {fault}"
            raise SimulationError(located(message, span)) from None
        return self.wait is not None

    def explain(self) -> str:
        frame = self.steps.gi_frame  # type: ignore[attr-defined]
        assert self.wait is not None
        return located(f"the {self.thread.name} thread waits for {self.wait()}", self.span_at(frame.f_lineno))


def run_in_turn(runs: Mapping[Core, Sequence[Run]]) -> None:
    """Each core runs for as long as it can, and then again whenever another has signalled to it."""
    left, seen = dict(runs), dict.fromkeys(runs, -1)
    while woken := [core for core in left if left[core] and core.events != seen[core]]:
        for core in woken:
            while left[core] and core.events != seen[core]:
                seen[core] = core.events
                left[core] = [run for run in left[core] if run.advance()]
    _conclude(left)


def run_shuffled(runs: Mapping[Core, Sequence[Run]], chance: random.Random) -> None:
    """Threads take single steps in a random order. Each has a pace of its own, so that some fall far behind."""
    left = [(run, chance.random() ** 2) for own in runs.values() for run in own]
    has_moved = True
    while left:
        chance.shuffle(left)
        was_idle, has_moved, running = not has_moved, False, []
        for run, pace in left:
            if was_idle or chance.random() < pace:
                is_running = run.advance()
                has_moved |= not is_running or run.wait is interrupted
                if not is_running:
                    continue
            running.append((run, pace))
        if was_idle and not has_moved:
            break
        left = running
    stuck = {id(run) for run, _ in left}
    _conclude({core: [run for run in own if id(run) in stuck] for core, own in runs.items()})


def _conclude(left: Mapping[Core, Sequence[Run]]) -> None:
    if stuck := [core for core in left if left[core]]:
        lines = []
        for core in stuck[:_CORES_EXPLAINED]:
            lines += [f"{core.label} is deadlocked:", *(run.explain() for run in left[core])]
        if len(stuck) > _CORES_EXPLAINED:
            lines.append(f"and so are {len(stuck) - _CORES_EXPLAINED} more cores")
        raise SimulationError("\n".join(lines))
    for core in left:
        for queue in core.queues.values():
            try:
                queue.require_empty()
            except Fault as fault:
                consumer = queue.ends.get(CONSUMER, "consuming")
                raise SimulationError(located(f"{core.label}, {consumer} thread: {fault}", queue.span)) from None
