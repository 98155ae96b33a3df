"""What a sweep is told, and what it finds."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from rich.table import Table

from ..host.kernel import JITKernel
from ..profiler.supply import TensorSupplyType
from ..profiler.timing import Latency
from ..report.report import rich_table


@dataclass(frozen=True)
class Settings:
    """The keywords that `autotune` and `AutoTuner.set_profile_args` share."""

    warmup: float = 25
    rep: float = 100
    timeout: float | None = 100
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Sequence[Any]] | None = None
    rtol: float = 0.01
    atol: float = 0.01
    max_mismatched_ratio: float | None = None  # None excuses only a few near misses
    skip_check: bool = False
    manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None
    cache_input_tensors: bool = False  # like parameters always get the same inputs, as no run can change them
    early_stop: bool = False
    early_stop_factor: float = 2.0
    backend: str = "event"  # a GPU's timer
    executor: Executor | None = None

    def __post_init__(self) -> None:
        if self.executor is not None and not isinstance(self.executor, Executor):
            kind = type(self.executor).__name__
            raise TypeError(f"executor must be a concurrent.futures.Executor, not {kind}; Dask's is `get_executor()`")


@dataclass
class Trial:
    """One configuration's fate: its latency in milliseconds, or the reason for which it was skipped."""

    config: dict[str, Any]
    latency: Latency | None = None
    error: str | None = None


@dataclass(frozen=True, eq=False)
class AutotuneResult:
    """The fastest configuration. `trials` has them all, in the order given, and `rich.print` shows them."""

    kernel: JITKernel
    config: dict[str, Any]
    latency: Latency
    ref_latency: Latency | None
    trials: list[Trial]

    def __rich__(self) -> Table:
        rows: list[Mapping[str, Any]] = [
            {
                "configuration": str(trial.config),
                f"ms ({self.latency.origin})": "" if trial.latency is None else f"{trial.latency:.6g}",
                "skipped because": (trial.error or "").partition("\n")[0],
            }
            for trial in sorted(self.trials, key=lambda trial: (trial.latency is None, trial.latency or 0))
        ]
        return rich_table("Configurations", rows)


def reason(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
