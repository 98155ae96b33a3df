"""A configuration as a call of a jit function: its keys are the function's parameters and the target's options."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from ..host.binding import Binder
from ..host.hints import check_hints, hinted_options
from ..host.jit import JITFunction
from ..host.options import given_options
from ..targets.options import Given, nearest
from .results import AutotuneResult, Settings
from .sweep import Candidate, sweep

Config: TypeAlias = Mapping[str, Any]
Configs: TypeAlias = Iterable[Config] | Callable[..., Iterable[Config]]


class TunedCall:
    """A call of a jit function, which a configuration completes."""

    def __init__(self, function: JITFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._jit, self._args = function, args
        self._kwargs, self._options = function._split_options(kwargs)
        self._parameters = function._function.signature.parameters
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())
        self._backend = function._target().backend
        named = {name: value for name, value in self._kwargs.items() if name in self._parameters}
        # The caller's arguments, by name.
        self.given = {**function._function.signature.bind_partial(*args, **named).arguments, **self._kwargs}

    def listed(self, configs: Configs) -> list[Config]:
        """A function that makes the configurations gets the call's arguments, if it takes any."""
        if callable(configs):
            configs = configs(*self._args, **self._kwargs) if inspect.signature(configs).parameters else configs()
        listed = list(configs)
        if not listed:
            raise ValueError("there are no configurations to tune over")
        options = [option.name for option in self._backend.options]
        for config in listed:
            if not isinstance(config, Mapping):
                raise TypeError(f"a configuration is a dict of keywords, not {config!r}")
            for key in config:
                if not (self._takes_any or key in (*self._parameters, *options, "options", "pass_configs")):
                    raise ValueError(
                        f"the configuration key {key!r} is neither a parameter of {self.name} nor an option of the "
                        f"{self._backend.kind} target; {nearest(key, [*self._parameters, *options], 'keys')}"
                    )
        return listed

    @property
    def name(self) -> str:
        return getattr(self._jit, "__name__", "the kernel")

    def needs_tuning(self, configs: Sequence[Config]) -> bool:
        """Not if the caller gave a tuned parameter, unless another is left with no value at all."""
        tuned = {key for config in configs for key in config if key in self._parameters or self._takes_any}
        rest = [self._parameters.get(key) for key in tuned - self.given.keys()]
        return tuned.isdisjoint(self.given) or any(each is None or each.default is each.empty for each in rest)

    def completed(self, config: Config) -> tuple[Sequence[Any], dict[str, Any], Given]:
        """The arguments, keywords and options. What the caller gave wins over the configuration."""
        keywords, options = self._jit._split_options(config)
        names = {option.name for option in self._backend.options} - self._parameters.keys()
        named = {name: keywords.pop(name) for name in names & keywords.keys()}
        hints = None if "pass_configs" in self._parameters else keywords.pop("pass_configs", None)
        check_hints(hints, None)
        keywords = {name: value for name, value in keywords.items() if name not in self.given}
        sources = hinted_options(self._backend, hints), options, named, self._options
        return self._args, keywords | self._kwargs, given_options(self._backend, *sources)

    def tune(self, configs: Sequence[Config], settings: Settings, will_run: bool) -> AutotuneResult:
        pinned = [{key: self.given.get(key, value) for key, value in config.items()} for config in configs]
        if pinned != list(configs):
            pinned = list({repr(config): config for config in pinned}.values())
        return sweep(self.name, pinned, partial(self._trace, will_run), settings)

    def _trace(self, will_run: bool, config: Config) -> Candidate:
        args, keywords, options = self.completed(config)
        request = self._jit._function.request(args, keywords, will_run)
        trace = request.trace()
        variants = self._jit._variants(trace, self._jit._target())
        job = variants.job(options)
        binder = Binder(job.verified["main"], variants.out_idx)
        inputs = request.inputs(trace, binder.out_idx) if trace.inputs and will_run else None
        return Candidate(job, binder, inputs, partial(variants.kernel, options))
