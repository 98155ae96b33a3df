"""How long a call takes: by the clock, or by the timing model where the clock would time a simulator."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np

from ..log import LOG
from ..targets.kernel import CompiledKernel

# Whoever is timing a piece of code is told here of each kernel that it calls, and with which inputs.
WATCHER: ContextVar[Callable[[CompiledKernel, Sequence[Any]], None] | None] = ContextVar("watcher", default=None)

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}


class Latency(float):
    """Milliseconds. `origin` is "measured" by the clock, or predicted by the "model", which also gives `cycles`."""

    origin: Literal["measured", "model"]
    cycles: int | None

    def __new__(cls, milliseconds: float, cycles: int | None = None) -> "Latency":
        latency = super().__new__(cls, milliseconds)
        latency.origin, latency.cycles = "measured" if cycles is None else "model", cycles
        return latency


def predict(kernel: CompiledKernel, inputs: Sequence[Any]) -> Latency:
    target = kernel.target
    cycles, clock = kernel.report(*inputs).cycles, target.description.get("clock_mhz")
    if cycles is None or clock is None:
        lack = "timing model" if cycles is None else "clock_mhz in its description"
        raise ValueError(f"cannot time a kernel on a simulator of {target.backend.kind}, which has no {lack}")
    return Latency(cycles / (clock * 1000), cycles)


def time_call(
    call: Callable[[], Any],
    warmup: float,
    rep: float,
    n_warmup: int = 0,
    n_repeat: int = 0,
    give_up_above: float | None = None,
) -> list[Latency]:
    """Samples of a call's time; or one prediction, of the device's part alone, if it runs kernels on a simulator."""
    predictions: list[Latency] = []

    def watch(kernel: CompiledKernel, inputs: Sequence[Any]) -> None:
        if kernel.is_simulated:
            predictions.append(predict(kernel, inputs))

    token = WATCHER.set(watch)
    try:
        call()  # which may compile
        if predictions:
            return [Latency(math.fsum(predictions), sum(each.cycles or 0 for each in predictions))]
        WATCHER.set(lambda _kernel, _inputs: None)  # a watched call still waits for its device
        warm = _samples(call, warmup, n_warmup)
        return warm if give_up_above is not None and min(warm) > give_up_above else _samples(call, rep, n_repeat)
    finally:
        WATCHER.reset(token)


def _samples(call: Callable[[], Any], budget: float, count: int) -> list[Latency]:
    """`count` samples; or, if that is 0, as many as `budget` milliseconds allow, and at least one."""
    samples: list[Latency] = []
    end = time.perf_counter() + budget / 1000
    while len(samples) < max(count, 1) or (not count and time.perf_counter() < end):
        started = time.perf_counter()
        call()
        samples.append(Latency((time.perf_counter() - started) * 1000))
    return samples


def summarise(samples: list[Latency], return_mode: str = "mean", quantiles: Sequence[float] | None = None) -> Any:
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    cycles = samples[0].cycles
    if quantiles is None:
        return Latency(_SUMMARIES[return_mode](list(samples)), cycles)
    values = [Latency(value, cycles) for value in np.quantile(samples, quantiles)]
    return values[0] if len(values) == 1 else values


def say_if_predicted(latency: Latency) -> None:
    if latency.origin == "model":
        LOG.warning(
            f"{latency:.6g} ms is the device's predicted time ({latency.cycles:,} cycles by the timing model), not a "
            "measurement; it leaves out the host's work"
        )


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    backend: str = "event",
    return_mode: str = "mean",
    *,
    fast_flush: bool = True,
    device: Any = None,
    cache_size: int = 0,
    early_stop_baseline: float | None = None,
) -> Any:
    """The milliseconds that `fn()` takes, or a list of them for several `quantiles`.

    `warmup` and `rep` are budgets in milliseconds, which the counts `_n_warmup` and `_n_repeat` replace. A call that is
    slower than `early_stop_baseline` while it warms up is timed no further. If `fn` runs kernels on a simulator, the
    result is the sum of their predicted times. The other arguments set up a GPU's timers.
    """
    samples = time_call(fn, warmup, rep, _n_warmup, _n_repeat, early_stop_baseline)
    say_if_predicted(samples[0])
    return summarise(samples, return_mode, quantiles)
