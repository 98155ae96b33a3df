"""The search for one launch's mapping: bound every candidate, time the likeliest, and refine the best.

Effort is counted in simulated work and never in seconds, so the same task always gets the same program.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..machine import IllegalProgram, Instruction, assemble, time_program
from ..target import Settings
from . import space
from .bounds import bound_and_estimate
from .layout import lay_out
from .nest import Node, predict
from .progress import Progress
from .select import select
from .task import Mapping, Refusal, Task
from .unroll import Unroller

FULL_EFFORT = 2400
"""About a millisecond each."""

TIMED, PRUNED, UNTRIED = "timed", "pruned by its bound", "not reached"
_FINALISTS = 6


class Outcome(NamedTuple):
    """The best mapping and its cycles, if any finishes, and how many candidates met each fate."""

    mapping: Mapping | None
    cycles: int
    fates: dict[str, int]


class Candidate(NamedTuple):
    estimate: float
    bound: int
    mapping: Mapping
    body: Sequence[Node]


def sketch(task: Task, mapping: Mapping, settings: Settings) -> Candidate:
    """Selects a mapping's instructions, short of unrolling them. Raises `Refusal`."""
    if not settings.packs and task.recipe.steps > settings.build.WPR:
        raise Refusal("K is wider than a DRAM row, and the standard layout does not fold it")
    layout = lay_out(task, mapping, settings.build)
    body = select(predict(task, mapping, layout), task, mapping, layout, settings)
    bound, estimate = bound_and_estimate(body, layout.span, settings.build)
    return Candidate(estimate, bound, mapping, body)


@lru_cache(maxsize=1024)
def search(task: Task, settings: Settings, effort: int) -> Outcome:
    """With no effort, only the first of the safe mappings that finishes is found."""
    state = _Search(task, settings)
    safe = state.sketches(space.safe(task, settings))
    for candidate in safe:
        if not state.timed:
            state.time(candidate, {})
    if effort and safe and not settings.is_baseline:
        with Progress(f"Mapping {task.rows} rows by {task.tiles} tiles", effort) as progress:
            state.explore(effort, progress)
    cycles, mapping = min(state.timed, default=(0, None))
    return Outcome(mapping, cycles, dict(state.fates))


class _Search:
    def __init__(self, task: Task, settings: Settings) -> None:
        self.task, self.settings = task, settings
        self.timed: list[tuple[int, Mapping]] = []
        self.best = float("inf")
        self.fates: Counter[str] = Counter()
        self.seen: set[tuple[Instruction, ...]] = set()
        self.spent = 0.0

    def sketches(self, mappings: Iterable[Mapping]) -> list[Candidate]:
        found = []
        for mapping in dict.fromkeys(mappings):
            try:
                found.append(sketch(self.task, mapping, self.settings))
            except Refusal as refusal:
                self.fates[str(refusal)] += 1
        return sorted(found, key=lambda candidate: candidate.estimate)

    def explore(self, effort: int, progress: Progress) -> None:
        def has_effort(share: float) -> bool:
            progress.update(self.spent)
            return self.spent < share * effort

        # Unrolling only brings each fetch forward, so the result is never slower than the published program.
        for candidate in self.sketches([space.baseline(self.task)]):
            self.time(candidate, {})
        for candidate in self.sketches(space.structures(self.task, self.settings)):
            if candidate.bound >= self.best:
                self.fates[PRUNED] += 1
            elif has_effort(0.55 if self.timed else 1):
                self.time(candidate, {})
            else:
                self.fates[UNTRIED] += 1
        for _, mapping in sorted(self.timed)[: 4 * _FINALISTS]:
            for candidate in self.sketches(space.variations(self.task, mapping)):
                if has_effort(0.8):
                    self.time(candidate, {})
        for _, mapping in sorted(set(self.timed))[:_FINALISTS]:
            candidate = sketch(self.task, mapping, self.settings)
            for label, factors in Unroller(candidate.body, self.settings).choices.items():
                for factor in (1, *factors):
                    if has_effort(1):
                        self.time(candidate, {label: factor})

    def time(self, candidate: Candidate, fixed: dict[str, int]) -> None:
        build = self.settings.build
        self.spent += 2
        try:
            unroller = Unroller(candidate.body, self.settings)
            factors = unroller.fill(fixed)
            instructions = tuple(unroller.instructions(factors))
            if instructions in self.seen:
                return
            self.seen.add(instructions)
            program = assemble(instructions, build)
        except Refusal as refusal:
            self.fates[str(refusal)] += 1
            return
        except IllegalProgram as error:
            self.fates[f"it breaks rule {error.rule} of the ISA"] += 1
            return
        self.spent += len(program.stream) / 50 + program.header["mm_rows"] * build.T**2 / 8000
        if (cycles := time_program(program).cycles) is None:
            self.fates["it hangs"] += 1
            return
        self.fates[TIMED] += 1
        self.best = min(self.best, cycles)
        self.timed.append((cycles, candidate.mapping._replace(unroll=tuple(sorted(factors.items())))))
