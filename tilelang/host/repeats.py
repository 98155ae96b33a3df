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
from .binding import Call

_MOST_LAYOUTS = 256


@dataclass(frozen=True)
class _Plan:
    run: Callable[[list[int]], None]
    allocated: Sequence[Callable[[], np.ndarray]]  # makes the outputs, and then any workspaces
    output_count: int
    returns_torch: bool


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
