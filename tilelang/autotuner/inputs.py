"""The inputs on which configurations are compared, and what the reference program makes of them."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np

from ..host.binding import Binder
from ..profiler.closeness import Run, assert_close, paired_results, says_no
from ..profiler.flaws import Flaws
from ..profiler.supply import for_reference, make_inputs
from ..tensors import first_of, is_torch, to_torch
from .results import Settings
from .worker import pack

_NEAR_MISSES = 0.01  # the share of the elements that may differ, unless the user gives one
_NEAR = 0.05  # and by what share of the largest value
_GIVEN: ContextVar[list[Any] | None] = ContextVar("autotune_inputs", default=None)


@contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Inside this, tuning uses these inputs of the kernel, given one by one or as a list. They are not changed."""
    is_list = len(inputs) == 1 and isinstance(inputs[0], list | tuple)
    token = _GIVEN.set(list(inputs[0] if is_list else inputs))
    try:
        yield
    finally:
        _GIVEN.reset(token)


class Example:
    """One list of inputs. The reference runs on them once, however many configurations are checked."""

    def __init__(self, inputs: Sequence[Any], settings: Settings) -> None:
        self.inputs, self._settings = list(inputs), settings
        self.expected = None
        if settings.ref_prog is not None and not settings.skip_check:
            self.expected = Run.of(settings.ref_prog, self.inputs)

    @cached_property
    def packed(self) -> list[Any]:
        return pack(self.inputs)

    def check(self, binder: Binder, run: Run, flaws: Flaws) -> None:
        assert self.expected is not None
        settings, pairs = self._settings, list(paired_results(binder, self.inputs, run, self.expected))
        if settings.manual_check_prog is None:
            for name, actual, expected in pairs:
                self._check_values(name, actual, expected, flaws.unchanged.get(name))
                if name in flaws.unwritten and all(name != param.name for param in binder.inputs):
                    raise AssertionError(f"{name}{list(first_of(flaws.unwritten[name]))} is never written")
            return
        ours = [to_torch(a) if is_torch(b) and isinstance(a, np.ndarray) else a for _, a, b in pairs]
        if says_no(settings.manual_check_prog(ours, [expected for _, _, expected in pairs])):
            raise AssertionError("manual_check_prog returned False")

    def _check_values(self, name: str, actual: Any, expected: Any, unchanged: np.ndarray | None) -> None:
        rtol, atol, given = self._settings.rtol, self._settings.atol, self._settings.max_mismatched_ratio
        ratio, furthest = (_NEAR_MISSES, _NEAR) if given is None else (given, None)
        assert_close(actual, expected, rtol, atol, ratio, name=name, unchanged=unchanged, furthest=furthest)


class Examples:
    """Configurations whose parameters are alike share an example."""

    def __init__(self, settings: Settings) -> None:
        if settings.manual_check_prog is not None and settings.ref_prog is None and not settings.skip_check:
            raise ValueError("manual_check_prog compares the results with those of ref_prog, and there is none")
        self._settings = settings
        self._made: dict[Hashable, Example] = {}

    def of(self, binder: Binder, called_with: Sequence[Any] | None) -> Example:
        if (key := binder.signature) not in self._made:
            self._made[key] = Example(self._inputs(binder, called_with), self._settings)
        return self._made[key]

    def _inputs(self, binder: Binder, called_with: Sequence[Any] | None) -> Sequence[Any]:
        settings = self._settings
        if (given := _GIVEN.get()) is not None:
            return given
        if settings.supply_prog is not None:
            return settings.supply_prog(binder.inputs)
        if called_with is not None:
            return called_with
        inputs = make_inputs(binder, settings.supply_type)
        return inputs if settings.ref_prog is None else for_reference(inputs)
