"""A short way for a call whose arguments are laid out as an earlier call's were, and so need no checks.

Checking takes longer than a small kernel runs. Only an executable that works on the caller's memory can do without it.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..targets.backend import Executable
from ..tensors import to_torch
from . import hooks, switches
from .binding import Call

_MOST_LAYOUTS = 256


@dataclass(frozen=True)
class _Plan:
    run: Callable[[list[int]], None]
    allocated: Sequence[Callable[[], np.ndarray]]  # makes the outputs, and then any workspaces
    output_count: int
    returns_torch: bool


@dataclass(frozen=True)
class Shortcut:
    """The shortest way, for the many small calls of a model. It takes only NumPy arrays with the same `forms`."""

    plan: _Plan
    forms: Sequence[Any]
    positions: Sequence[int]

    def run(self, given: Sequence[Any]) -> list[np.ndarray] | None:
        """As `Repeats.run`."""
        if hooks.CALLS or _forms(given) != self.forms or switches.compile_only():
            return None
        fresh = [allocate() for allocate in self.plan.allocated]
        self.plan.run([given[at].ctypes.data for at in self.positions] + [each.ctypes.data for each in fresh])
        return fresh[: self.plan.output_count]


def _forms(arrays: Sequence[Any]) -> list[Any]:
    return [type(each) is np.ndarray and (each.dtype, each.shape, each.flags.num) for each in arrays]


class Repeats:
    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._plans: dict[Hashable, _Plan] = {}

    def run(self, inputs: Sequence[Any]) -> list[Any] | None:
        """The outputs; or None, with nothing done, if no such call has been made before."""
        if not self._plans:
            return None
        layout, addresses = _read(inputs)
        if (plan := self._plans.get(layout)) is None:
            return None
        fresh: list[Any] = [allocate() for allocate in plan.allocated]
        if plan.returns_torch:
            fresh = [to_torch(array) for array in fresh]
        plan.run(addresses + [tensor.data_ptr() if plan.returns_torch else tensor.ctypes.data for tensor in fresh])
        return fresh[: plan.output_count]

    def shortcut(self, inputs: Sequence[Any], given: Sequence[Any], positions: Sequence[int]) -> "Shortcut | None":
        """For a call that has been made, whose inputs are the `given` arrays at these positions in other shapes."""
        are_plain = all(type(each) is np.ndarray and each.flags.c_contiguous for each in given)
        plan = self._plans.get(_read(inputs)[0]) if self._plans and are_plain else None
        return Shortcut(plan, _forms(given), positions) if plan else None

    def note(self, inputs: Sequence[Any], call: Call) -> None:
        """Remembers a call that has passed the checks, unless its tensors had to be copied.

        With no tensor at all, the kind of the outputs depends on the caller, so that is not remembered either.
        """
        if (run := self._executable.on_addresses(call.arguments)) is None:
            return
        layout, addresses = _read(inputs)
        arrays = list(call.arguments.tensors.items())
        given, allocated = arrays[: len(addresses)], arrays[len(addresses) :]
        if layout is None or not addresses or addresses != [array.ctypes.data for _, array in given]:
            return
        if len(self._plans) == _MOST_LAYOUTS:
            self._plans.clear()
        fills = self._executable.fills
        makers = [partial(np.empty if name in fills else np.zeros, a.shape, a.dtype) for name, a in allocated]
        self._plans[layout] = _Plan(run, makers, len(call.outputs), call.returns_torch)


def _read(inputs: Sequence[Any]) -> tuple[Hashable, list[int]]:
    """All that the checks look at, or None for arguments of a rarer kind; and each tensor's address."""
    torch = sys.modules.get("torch")
    layout: list[Hashable] = []
    addresses = []
    for value in inputs:
        kind = type(value)
        if kind is np.ndarray and value.ndim:
            layout.append((value.dtype, value.shape, value.strides, value.flags.writeable, value.flags.aligned))
            addresses.append(value.ctypes.data)
        elif kind is int or kind is float:
            layout.append(repr(value))  # which tells 1 from 1.0, and 0.0 from -0.0
        elif torch and (kind is torch.Tensor or kind is torch.nn.Parameter) and value.ndim:
            try:
                addresses.append(address := value.data_ptr())
                state = address % value.element_size() if address else None  # its alignment, if it has memory
                layout.append((value.dtype, value.shape, value.stride(), value.is_cpu, value.is_neg(), state))
            except RuntimeError:  # it is not dense
                return None, []
        else:
            return None, []
    return tuple(layout), addresses
