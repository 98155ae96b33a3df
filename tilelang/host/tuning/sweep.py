"""Tries every configuration.

Tracing and checking run the user's Python, which may not travel, so they stay in this process. An executor compiles,
predicts and simulates. Measuring waits until the executor has finished, and takes one kernel at a time.
"""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, as_completed
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ...errors import CompileError
from ..binding import Binder
from ..job import Job
from ..kernel import JITKernel
from ..log import LOG
from ..profiling.closeness import Run
from ..profiling.supply import copies
from ..profiling.timing import Latency, summarise, time_call
from .deadline import within
from .inputs import Example, Examples
from .results import AutotuneResult, Settings, Trial, reason
from .worker import Answer, Order, unpack, work

_MOST_REASONS = 10


@dataclass(frozen=True, eq=False)
class Candidate:
    """A configuration, traced."""

    job: Job
    binder: Binder
    called_with: Sequence[Any] | None  # an eager function's own inputs
    compile: Callable[[], JITKernel]


@dataclass(frozen=True, eq=False)
class _Entrant:
    trial: Trial
    candidate: Candidate
    example: Example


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
    finishers = [entrant for entrant in entrants if entrant.trial.latency is not None]
    if not finishers:
        raise CompileError(_failure(name, trials))
    return _result(name, min(finishers, key=lambda entrant: entrant.trial.latency or 0), trials, settings)


def _evaluate(entrants: Sequence[_Entrant], settings: Settings, advance: Callable[[float], None]) -> None:
    to_measure = []
    with closing(_answers(entrants, settings)) as answers:
        for entrant, answer in answers:
            entrant.trial.error = answer.error
            if answer.entry is not None:
                to_measure.append((entrant, answer.entry))
            elif answer.latency is not None:
                with _recording_failure(entrant.trial):
                    if answer.run is not None:
                        run = Run(unpack(answer.run.returned), unpack(answer.run.inputs))
                        entrant.example.check(entrant.candidate.binder, run)
                    entrant.trial.latency = answer.latency
            advance(1 if answer.entry is None else 0.5)
    best = None
    for entrant, entry in to_measure:
        with _recording_failure(entrant.trial):
            job = entrant.candidate.job
            kernel = JITKernel(job, entrant.candidate.binder, job.restore(entry))
            latency = within(settings.timeout, partial(_measure, kernel, entrant.example, settings, best))
            entrant.trial.latency, best = latency, min(latency, best or latency)
        advance(0.5)


def _answers(entrants: Sequence[_Entrant], settings: Settings) -> Generator[tuple[_Entrant, Answer], None, None]:
    orders = {entrant: _order(entrant, settings) for entrant in entrants}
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
        for future in futures:
            future.cancel()


def _order(entrant: _Entrant, settings: Settings) -> Order:
    candidate, example = entrant.candidate, entrant.example
    inputs = example.packed if candidate.job.is_simulated else None
    return Order.of(candidate.job, candidate.binder, settings.timeout, inputs, example.expected is not None)


def _measure(kernel: JITKernel, example: Example, settings: Settings, best: float | None) -> Latency:
    if example.expected is not None:
        example.check(kernel._binder, Run.of(kernel, example.inputs))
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
