"""The inputs on which configurations are compared, and what the reference program makes of them."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np

from ..binding import Binder
from ..profiling.closeness import Run, assert_close, paired_results
from ..profiling.supply import for_reference, make_inputs
from ..tensors import is_torch, to_torch
from .results import Settings
from .worker import pack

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

    def check(self, binder: Binder, run: Run) -> None:
        assert self.expected is not None
        settings, pairs = self._settings, list(paired_results(binder, self.inputs, run, self.expected))
        if settings.manual_check_prog is None:
            for name, actual, expected in pairs:
                assert_close(actual, expected, settings.rtol, settings.atol, settings.max_mismatched_ratio, name=name)
            return
        ours = [to_torch(a) if is_torch(b) and isinstance(a, np.ndarray) else a for _, a, b in pairs]
        if settings.manual_check_prog(ours, [expected for _, _, expected in pairs]) is False:
            raise AssertionError("manual_check_prog returned False")


class Examples:
    """Configurations whose parameters are alike share an example."""

    def __init__(self, settings: Settings) -> None:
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
