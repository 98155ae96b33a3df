"""Runs a call in the form that its numbers need, on host arrays or on a device's own tensors."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilelang.errors import SimulationError
from tilelang.targets.backend import Arguments, DeviceTensor

from .emit.description import describe
from .forms import Form, Forms
from .runtime.devices import TTNN_LOCK, default_device
from .runtime.launcher import Device, run_program, run_unless_alarmed
from .runtime.memory import memory_of
from .runtime.resident import run_resident
from .runtime.ttnn_device import TtnnDevice
from .simulator.device import SimulatedDevice, check_limits


def is_resident(arguments: Arguments | None) -> bool:
    return arguments is not None and any(isinstance(t, DeviceTensor) for t in arguments.tensors.values())


def inputs_of(arguments: Arguments) -> dict[str, Any]:
    return {name: array for name, array in arguments.tensors.items() if name not in arguments.outputs}


def handles_of(arguments: Arguments) -> dict[str, Any]:
    """Of a resident call, without the outputs that it has yet to allocate."""
    return {name: tensor.handle for name, tensor in arguments.tensors.items() if tensor.handle is not None}


def on_simulator(form: Form, program: Mapping[str, Any]) -> Device:
    check_limits(form.program, program)
    return SimulatedDevice(form.program, form.code)


def on_ttnn(form: Form, program: Mapping[str, Any]) -> Device:
    device = TtnnDevice(default_device(), form.sources, form.built)
    device.check(program)
    return device


def results_of(
    forms: Forms, arguments: Arguments, device_for: Callable[[Form, Mapping[str, Any]], Device]
) -> dict[str, np.ndarray]:
    """Of a call on host arrays, which are left as they are."""
    inputs = inputs_of(arguments)
    first = forms.first_on_host(arguments.scalars, inputs) if forms.tries_fast else forms.exact
    program = describe(first.program, arguments.scalars)
    try:
        results = run_unless_alarmed(program, device_for(first, program), inputs)
    except SimulationError:
        # A wrong number may fail an assertion before its guard is tested. A real failure comes again.
        if not (first.program.has_guards and first.program.type.assertions):
            raise
        results = None
    if results is not None:
        return results
    program = describe(forms.exact.program, arguments.scalars)
    return run_program(program, device_for(forms.exact, program), inputs)


class ResidentCall(NamedTuple):
    """Any second of its `parts` is the exact form, which runs after an alarm."""

    forms: Forms
    parts: list[Form]
    described: dict[str, Any]


class ResidentCalls:
    """Those of one kernel on a device's tensors. The last plan is kept, as the next call is mostly like it."""

    def __init__(self) -> None:
        self._last: tuple[Any, ResidentCall] | None = None

    def plan(self, forms: Forms, arguments: Arguments, may_repeat: bool = False) -> ResidentCall:
        handles = handles_of(arguments)
        forms = forms.for_tensors(handles)
        unscanned = {name for name, handle in handles.items() if not memory_of(handle).is_moderate_weight(handle)}
        key = repr(arguments.scalars), unscanned, forms, may_repeat  # the text tells 0.0 from -0.0
        if (last := self._last) is None or last[0] != key:
            call = ResidentCall(forms, *forms.call_on_device(arguments.scalars, unscanned, may_repeat))
            last = self._last = key, call
        return last[1]

    def run(self, forms: Forms, arguments: Arguments) -> None:
        first, *_ = handles_of(arguments).values()
        memory = memory_of(first)
        for may_repeat in (True, False) if memory.is_synchronous else (False,):
            call = self.plan(forms, arguments, may_repeat)
            with TTNN_LOCK:
                device = memory.device(first, call.parts)
                outputs = run_resident(call.described, arguments, device)
                # With no exact form to follow on the device, the host must wait and see.
                if len(call.parts) > 1 or not (call.parts[0].program.has_guards and device.alarm_has_sounded()):
                    arguments.tensors.update(outputs)
                    return
            del outputs  # their room is needed again
        raise call.forms.lack_of_exact()
