"""`tilelang.autotuner.AutoTuner`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..host.jit import JITFunction, jit
from .configs import Configs, TunedCall
from .results import AutotuneResult, Settings

# How upstream spreads a sweep over its compiler's threads and over GPUs. Here an `executor` does that.
_HINTS = ("benchmark_devices", "benchmark_multi_gpu", "enable_grouped_compile", "group_compile_size", "use_pipeline")


class AutoTuner:
    """Tunes a function that takes a configuration's keywords and returns a `@T.prim_func`; or a jit function."""

    def __init__(self, kernel: Callable[..., Any], configs: Configs) -> None:
        self._jit = kernel if isinstance(kernel, JITFunction) else jit(kernel)
        self._configs = configs if callable(configs) else list(configs)
        self._settings = Settings()

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Configs) -> "AutoTuner":
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, target: Any = None, **keywords: Any) -> "AutoTuner":
        """Takes the keywords of `tilelang.jit`."""
        positional = {name: value for name, value in (("out_idx", out_idx), ("target", target)) if value is not None}
        self._jit = self._jit._with_keywords(**positional, **keywords)
        return self

    def set_profile_args(self, **settings: Any) -> "AutoTuner":
        """Takes the keywords of `tilelang.autotune`."""
        self._settings = replace(self._settings, **settings)
        return self

    def run(
        self, warmup: float | None = None, rep: float | None = None, timeout: float | None = None, **settings: Any
    ) -> AutotuneResult:
        """Sweeps. Keywords such as `executor` override those of `set_profile_args`."""
        settings = {name: value for name, value in settings.items() if name not in _HINTS}
        budgets = {"warmup": warmup, "rep": rep, "timeout": timeout}
        settings |= {name: value for name, value in budgets.items() if value is not None}
        call = TunedCall(self._jit, (), {})
        return call.tune(call.listed(self._configs), replace(self._settings, **settings), will_run=False)
