"""Times a call of a kernel, and makes its report. It runs only what steers the call."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tilelang.ir import nodes
from tilelang.ir.nodes import Module
from tilelang.ir.signature import scalar_vars, tensor_params
from tilelang.report import Report
from tilelang.targets.backend import Arguments, BlankTensor, DeviceTensor

from .calls import ResidentCall, handles_of, inputs_of
from .emit.description import describe
from .forms import Form, Forms
from .report.floor import Floor
from .report.stand_ins import StandIns
from .report.summary import make_report
from .runtime.devices import TTNN_LOCK
from .runtime.launcher import passes_scan
from .runtime.memory import memory_of
from .runtime.rehearsal import Rehearsal
from .runtime.resident import rehearse_resident
from .runtime.tensors import StoredTensor
from .simulator.steering import Steering
from .timing.launch_code import LaunchCode
from .timing.model import Timing, assemble


class Reporter:
    """A call is timed as if all its guards passed. A tensor that does not steer it is taken to be moderate."""

    def __init__(self, kernel: Module) -> None:
        self._kernel = kernel
        self._steerings: dict[Form, Steering] = {}

    def on_host(self, forms: Forms, arguments: Arguments | None) -> Report:
        """Of the form that a call on host arrays ends in, as far as its scalars and what steers it can tell."""
        scalars, form = {} if arguments is None else arguments.scalars, forms.fast
        described, contents = describe(form.program, scalars), self._contents(form, arguments)
        if not (passes_scan(described, contents) and forms.tries_fast):
            form = forms.exact
            described, contents = describe(form.program, scalars), self._contents(form, arguments)
        codes, floor = assemble(form.program), Floor(form.program, self._kernel, described, contents)
        if arguments is not None:
            timing = self.timing(form, codes, described, contents)
            return make_report(form.program, described, timing, floor, arguments.outputs, StandIns())
        needed = set(self.steering(form).names)
        if scalar_vars(form.program.main):
            needed.update(*(code.steering_scalars for code in codes))
        stand_ins = StandIns.of(self._kernel["main"], needed) if needed else StandIns()
        described = describe(form.program, stand_ins.scalars) if stand_ins.scalars else described
        timing = self.timing(form, codes, described, self._if_enough(form, described, stand_ins.arrays))
        return make_report(form.program, described, timing, floor, None, stand_ins)

    def on_device(self, call: ResidentCall, arguments: Arguments) -> Report:
        form, (first, *_) = call.parts[0], handles_of(arguments).values()
        with TTNN_LOCK:
            rehearsal = rehearse_resident(call.described, arguments, memory_of(first).device(first))
        contents = self._contents(form, arguments)
        timing = self.timing(form, assemble(form.program, rehearsal), call.described, contents, rehearsal)
        floor = Floor(form.program, self._kernel, describe(form.program, arguments.scalars), contents)
        return make_report(form.program, call.described, timing, floor, arguments.outputs, StandIns())

    def timing_of_stored(
        self,
        forms: Forms,
        tensors: Mapping[str, StoredTensor],
        scalars: Mapping[str, float],
        unscanned: Collection[str],
        outputs: Mapping[str, StoredTensor],
        contents: Mapping[str, np.ndarray],
    ) -> Timing:
        (form, *_), described = forms.for_tensors(tensors).call_on_device(scalars, unscanned)
        rehearsal = Rehearsal(tensors, tuple(form.program.grid)).rehearse(described, outputs)
        offsets = StandIns.of(self._kernel["main"], self.steering(form).names)
        known = self._if_enough(form, described, {**offsets.arrays, **contents})
        return self.timing(form, assemble(form.program, rehearsal), described, known, rehearsal)

    def timing(
        self,
        form: Form,
        codes: list[LaunchCode],
        described: Mapping[str, Any],
        contents: Mapping[str, np.ndarray] | None,
        rehearsal: Rehearsal | None = None,
    ) -> Timing:
        """`contents` are those of the inputs that steer the call, or None if something that does is unknown."""
        tapes = None if contents is None else self.steering(form).tapes(described, contents)
        return Timing(codes, described, form.program.machine, tapes, rehearsal)

    def steering(self, form: Form) -> Steering:
        if form not in self._steerings:
            fetching = (launch for launch in form.program.launches if launch.subroutines)
            steered = [launch.number for launch in fetching if LaunchCode(form.program, launch).depends_on_data]
            self._steerings[form] = Steering(form.program, steered)
        return self._steerings[form]

    def _if_enough(
        self, form: Form, described: Mapping[str, Any], contents: Mapping[str, np.ndarray]
    ) -> Mapping[str, np.ndarray] | None:
        given = {name for name, value in described["scalars"].items() if value is not None}
        return contents if self.steering(form).names <= given.union(contents) else None

    def _contents(self, form: Form, arguments: Arguments | None) -> dict[str, np.ndarray]:
        """Of the inputs that steer a call."""
        arrays, names = {}, self.steering(form).names
        dtypes = {tensor.name: nodes.dtype_of(tensor) for tensor in tensor_params(form.program.main)}
        for name, tensor in {} if arguments is None else inputs_of(arguments).items():
            if name in names and isinstance(tensor, BlankTensor):
                problem = "steers the kernel, so a report needs its contents, but it is on the device meta"
                raise ValueError(f"{form.program.name}: parameter {name} {problem}")
            if name in names and isinstance(tensor, DeviceTensor):
                with TTNN_LOCK:
                    arrays[name] = memory_of(tensor.handle).download(tensor.handle, dtypes[name]).reshape(tensor.shape)
            elif name in names:
                arrays[name] = tensor
        return arrays
