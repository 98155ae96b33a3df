"""Tries every configuration.

Tracing and checking run the user's Python, which may not travel, so they stay in this process. An executor compiles,
predicts and simulates. Measuring waits until the executor has finished, and takes one kernel at a time.
"""

import atexit
import logging
import tempfile
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, as_completed
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..errors import CompileError, SimulationError
from ..host import switches
from ..host.binding import Binder
from ..host.deadline import within
from ..host.job import Job
from ..host.kernel import JITKernel
from ..log import LOG
from ..profiler.closeness import Run
from ..profiler.flaws import Flaws
from ..profiler.supply import copies, on_host
from ..profiler.timing import Latency, summarise, time_call
from . import rivals
from .inputs import Example, Examples
from .results import AutotuneResult, Settings, Trial, reason
from .worker import Answer, Check, Order, unpack, work

_MOST_REASONS = 10


@dataclass(frozen=True, eq=False)
class Candidate:
    """A configuration, traced."""

    job: Job
    binder: Binder
    called_with: Sequence[Any] | None  # an eager function's own inputs
    compile: Callable[[], JITKernel]


@dataclass(eq=False)
class _Entrant:
    trial: Trial
    candidate: Candidate
    example: Example
    flaws: Flaws | None = None

    def fail(self, error: str) -> None:
        self.trial.latency, self.trial.error = None, error


def sweep(
    name: str, configs: Sequence[Mapping[str, Any]], trace: Callable[[Mapping[str, Any]], Candidate], settings: Settings
) -> AutotuneResult:
    trials, examples, entrants = [Trial(dict(config)) for config in configs], Examples(settings), []
    with _progress(name, len(trials)) as advance:
        for trial in trials:
            with _recording_failure(trial):
                candidate = trace(trial.config)
            if trial.error is None:
                # A fault in the reference or the inputs is no configuration's, so it ends the sweep.
                entrants.append(_Entrant(trial, candidate, examples.of(candidate.binder, candidate.called_with)))
            else:
                advance(1)
        _evaluate(entrants, settings, advance)
    for example in {entrant.example for entrant in entrants}:
        runs = {each: each.flaws for each in _finishers(entrants) if each.example is example and each.flaws}
        for entrant, error in rivals.outdone(runs).items():
            entrant.fail(error)
    if (winner := _winner(name, entrants, settings)) is None:
        raise CompileError(_failure(name, trials))
    return _result(name, winner, trials, settings)


def _finishers(entrants: Sequence[_Entrant]) -> list[_Entrant]:
    """The fastest first."""
    finishers = [entrant for entrant in entrants if entrant.trial.latency is not None]
    return sorted(finishers, key=lambda entrant: entrant.trial.latency or 0)


def _check_of(example: Example, settings: Settings) -> Check:
    if example.expected is not None:
        return "reference"
    return None if settings.skip_check or switches.compile_only() else "rivals"


def _winner(name: str, entrants: Sequence[_Entrant], settings: Settings) -> _Entrant | None:
    """The fastest; but with no reference program, not one whose options have cost it its accuracy."""
    for entrant in _finishers(entrants):
        if _check_of(entrant.example, settings) != "rivals":
            return entrant
        traded = rivals.traded_options(entrant.candidate.job, [each.candidate.job for each in entrants])
        if traded and (loss := _difference(partial(_kernel, entrant), entrant, settings)):
            entrant.fail(f"AssertionError: with this {' and '.join(traded)}, {loss}; a larger rtol allows that")
            continue
        # A configuration that leaves out part of the work is fast, so the slowest is the likeliest to be right.
        slowest = [each for each in _finishers(entrants) if each.example is entrant.example][-1]
        if slowest is not entrant and (gap := _difference(partial(_on_cpu, entrant), slowest, settings)):
            LOG.warning(
                f"{name} computes one thing with {entrant.trial.config} and another with {slowest.trial.config}: "
                f"{gap}. Give the tuner a ref_prog, to tell it which you mean"
            )
        return entrant
    return None


def _kernel(entrant: _Entrant) -> JITKernel:
    return entrant.candidate.compile()


def _on_cpu(entrant: _Entrant) -> JITKernel:
    job = entrant.candidate.job
    return rivals.on_cpu(job.func, entrant.candidate.binder.out_idx)


def _difference(kernel: Callable[[], JITKernel], meant: _Entrant, settings: Settings) -> str | None:
    """How a kernel's results differ from those of an entrant's program on the CPU."""

    def compare() -> str | None:
        with suppress(CompileError, SimulationError):  # the CPU cannot run it, or not on these inputs
            inputs = on_host(meant.candidate.binder, meant.example.inputs)
            return rivals.disagreement(kernel(), _on_cpu(meant), inputs, settings.rtol)
        return None

    try:
        return within(settings.timeout, compare)
    except TimeoutError as error:
        hint = "give a longer timeout, or skip_check=True"
        raise CompileError(f"cannot check the fastest configuration, as {error}", hint=hint) from None


def _evaluate(entrants: Sequence[_Entrant], settings: Settings, advance: Callable[[float], None]) -> None:
    to_measure = []
    with closing(_answers(entrants, settings)) as answers:
        for entrant, answer in answers:
            entrant.trial.error, entrant.flaws = answer.error, answer.flaws
            if answer.entry is not None:
                to_measure.append((entrant, answer.entry))
            elif answer.latency is not None:
                with _recording_failure(entrant.trial):
                    if answer.run is not None and answer.flaws is not None:
                        run = Run(unpack(answer.run.returned), unpack(answer.run.inputs))
                        entrant.example.check(entrant.candidate.binder, run, answer.flaws)
                    entrant.trial.latency = answer.latency
            advance(1 if answer.entry is None else 0.5)
    best = None
    for entrant, entry in to_measure:
        with _recording_failure(entrant.trial):
            job = entrant.candidate.job
            kernel = JITKernel(job, entrant.candidate.binder, job.restore(entry))
            latency = within(settings.timeout, partial(_measure, kernel, entrant, settings, best))
            entrant.trial.latency, best = latency, min(latency, best or latency)
        advance(0.5)


def _answers(entrants: Sequence[_Entrant], settings: Settings) -> Generator[tuple[_Entrant, Answer], None, None]:
    stop_file = Path(tempfile.gettempdir(), f"tilelang-stop-{uuid.uuid4().hex}")
    orders = {entrant: _order(entrant, settings, stop_file) for entrant in entrants}
    if settings.executor is None:
        yield from ((entrant, work(order)) for entrant, order in orders.items())
        return
    futures = {}
    try:
        for entrant, order in orders.items():
            futures[settings.executor.submit(work, order)] = entrant
        for future in as_completed(futures):
            try:
                answer = future.result()
            except (BrokenExecutor, CancelledError):
                raise  # the best of what happened to finish is not the best
            except Exception as error:  # such as a worker that died of this configuration
                answer = Answer(error=reason(error))
            yield futures[future], answer
    finally:
        unfinished = [future for future in futures if not future.done()]
        if unfinished or len(futures) < len(orders):  # Ctrl-C may come after work has started, and before its future
            for future in unfinished:
                future.cancel()
            stop_file.touch()  # an executor cannot cancel what has started, but this machine's workers see this
            atexit.register(stop_file.unlink, missing_ok=True)


def _order(entrant: _Entrant, settings: Settings, stop_file: Path) -> Order:
    candidate, example = entrant.candidate, entrant.example
    inputs = example.packed if candidate.job.is_simulated else None
    return Order.of(candidate.job, candidate.binder, settings.timeout, inputs, _check_of(example, settings), stop_file)


def _measure(kernel: JITKernel, entrant: _Entrant, settings: Settings, best: float | None) -> Latency:
    example = entrant.example
    check = _check_of(example, settings)
    if check == "rivals" and not kernel._executable.shares_memory:  # it is an accelerator's
        inputs = on_host(kernel._binder, example.inputs)
        entrant.flaws = rivals.flaws_on_cpu(kernel.prim_func, kernel.out_idx, inputs, uses_cache=True)
    elif check is not None:
        run = Run.of(kernel, example.inputs)
        entrant.flaws = Flaws.of(kernel, example.inputs, run)
        if check == "reference":
            example.check(kernel._binder, run, entrant.flaws)
    return _time(kernel, example, settings, best * settings.early_stop_factor if best and settings.early_stop else None)


def _time(program: Callable[..., Any], example: Example, settings: Settings, limit: float | None = None) -> Latency:
    samples = time_call(partial(program, *copies(example.inputs)), settings.warmup, settings.rep, give_up_above=limit)
    return summarise(samples, "median")


def _result(name: str, winner: _Entrant, trials: list[Trial], settings: Settings) -> AutotuneResult:
    config, latency = winner.trial.config, winner.trial.latency
    assert latency is not None
    ref_latency = settings.ref_prog and _time(settings.ref_prog, winner.example, settings)
    kernel = winner.candidate.compile()
    kernel.config, kernel.latency, kernel.ref_latency, kernel.trials = config, latency, ref_latency, trials
    how = "predicted by the timing model" if latency.origin == "model" else "measured"
    skipped = sum(trial.error is not None for trial in trials)
    note = f"; {skipped} of {len(trials)} configurations failed, for the reasons in `trials`" if skipped else ""
    LOG.warning(f"the fastest configuration of {name} is {config}, at {latency:.6g} ms ({how}){note}")
    return AutotuneResult(kernel, config, latency, ref_latency, trials)


def _failure(name: str, trials: Sequence[Trial]) -> str:
    lines = [f"none of the {len(trials)} configurations of {name} works"]
    by_reason = {trial.error: trial for trial in reversed(trials)}
    for trial in list(reversed(by_reason.values()))[:_MOST_REASONS]:
        lines.append(f"{trial.config}: {trial.error}")
    return "\n".join(lines)


@contextmanager
def _recording_failure(trial: Trial) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        trial.error = reason(error)


@contextmanager
def _progress(name: str, total: int) -> Iterator[Callable[[float], None]]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    is_quiet = not LOG.isEnabledFor(logging.WARNING)
    # It draws only when it advances, so that no thread of its own disturbs a measurement.
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=False, disable=is_quiet
    ) as progress:
        task = progress.add_task(f"Tuning {name}", total=total)
        yield lambda steps: progress.update(task, advance=steps, refresh=True)
