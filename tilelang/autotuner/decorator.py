"""`tilelang.autotune`."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import Any

from ..errors import CompileError
from ..host import hooks
from ..host.jit import JITFunction, Prepared
from ..host.kernel import JITKernel
from ..host.kernel_function import is_tensor, strides_of
from ..host.options import outside_state
from ..host.purity.fingerprint import fingerprint
from ..targets.options import nearest
from .configs import Config, Configs, TunedCall
from .results import AutotuneResult, Settings


def autotune(
    func: Callable[..., Any] | None = None,
    *,
    configs: Configs,
    do_not_specialize: Iterable[str] | None = None,
    **settings: Any,
) -> Any:
    """Goes above `@tilelang.jit`. The first call with each list of arguments tries `configs`, and keeps the fastest.

    Arguments named in `do_not_specialize` may change without a new sweep. `settings` are those of docs/tuning.md.
    """
    listed = configs if callable(configs) else list(configs)
    decorate = partial(TunedFunction, configs=listed, ignored=do_not_specialize, settings=Settings(**settings))
    return decorate if func is None else decorate(func)


@dataclass
class _Choice:
    """A sweep's winner, and the kernel that it gave for each value of the arguments in `do_not_specialize`."""

    config: Config
    kernels: dict[Hashable, JITKernel] = field(default_factory=dict)


class TunedFunction:
    """What `tilelang.autotune` makes of a jit function. `results` has those of its sweeps so far."""

    def __init__(self, function: Any, configs: Configs, ignored: Iterable[str] | None, settings: Settings) -> None:
        if not isinstance(function, JITFunction):
            raise TypeError("@tilelang.autotune goes above @tilelang.jit; for a plain function, use AutoTuner")
        self._jit, self._configs, self._settings = function, configs, settings
        self._ignored = {ignored} if isinstance(ignored, str) else set(ignored or ())
        parameters = function._function.signature.parameters
        for name in self._ignored - parameters.keys():
            raise ValueError(f"do_not_specialize has no parameter {name!r}; {nearest(name, parameters, 'parameters')}")
        self._chosen: dict[Hashable, _Choice] = {}
        self._lock = threading.RLock()  # two sweeps at once would spoil each other's measurements
        self.results: list[AutotuneResult] = []
        update_wrapper(self, function, updated=())

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (traced := hooks.TRACER(self, args, kwargs)) is not NotImplemented:
            return traced
        return self._jit._finish(self._tuned(args, kwargs, will_run=True))

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The fastest kernel, not run."""
        return self._tuned(args, kwargs, will_run=False).kernel

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def get_tir(self, *args: Any, **kwargs: Any) -> Any:
        return self.compile(*args, **kwargs).prim_func

    def _tuned(self, args: Sequence[Any], kwargs: Mapping[str, Any], will_run: bool) -> Prepared:
        call = TunedCall(self._jit, args, kwargs)
        run_time = self._jit._function.run_time
        given = [(name, _summary(value, name in run_time)) for name, value in sorted(call.given.items())]
        specialised = [each for each in given if each[0] not in self._ignored]
        ignored = tuple(each for each in given if each[0] in self._ignored)
        key = *specialised, repr(kwargs.get("options")), self._jit._target(), outside_state()

        def current() -> Prepared | None:
            """A winner was checked as one program. If the function now gives another, that proves nothing."""
            if (choice := self._chosen.get(key)) is None:
                return None
            try:
                prepared = self._jit._prepare(*call.completed(choice.config), will_run)
            except (CompileError, AssertionError):
                if ignored not in choice.kernels:
                    raise
                return None
            return prepared if choice.kernels.setdefault(ignored, prepared.kernel) is prepared.kernel else None

        if prepared := current():
            return prepared
        with self._lock:
            if prepared := current():
                return prepared
            config = self._choose(call, will_run)
            prepared = self._jit._prepare(*call.completed(config), will_run)
            self._chosen[key] = _Choice(config, {ignored: self.results[-1].kernel if config else prepared.kernel})
            return prepared

    def _choose(self, call: TunedCall, will_run: bool) -> Config:
        configs = call.listed(self._configs)
        if not call.needs_tuning(configs):
            return {}
        self.results.append(call.tune(configs, self._settings, will_run))
        return self.results[-1].config


def _summary(value: Any, is_run_time: bool) -> Hashable:
    """What of an argument may change which configuration is the fastest."""
    if is_tensor(value):
        return str(tuple(value.shape)), str(value.dtype), strides_of(value)
    if is_run_time and isinstance(value, float):
        return float
    return fingerprint(value) or repr(value)
