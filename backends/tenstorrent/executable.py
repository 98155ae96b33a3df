"""A compiled Tenstorrent kernel: its source, and running, reporting and exporting it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tvm_ffi.serialization import from_json_graph_str, to_json_graph_str

from tilelang.errors import SimulationError
from tilelang.ir import nodes
from tilelang.ir.nodes import Module
from tilelang.ir.numbers import convert
from tilelang.ir.signature import scalar_vars, tensor_params
from tilelang.report import Report
from tilelang.targets.backend import Arguments, BlankTensor, DeviceTensor, Executable

from .emit.description import describe
from .emit.export import export_files
from .forms import Form, Forms
from .ir.formats import BLOCK_FLOATS, Format
from .ir.payloads import converted
from .report.floor import Floor
from .report.stand_ins import StandIns
from .report.summary import make_report
from .runtime.devices import TTNN_LOCK, default_device, runs_on_ttnn
from .runtime.launcher import Device, passes_scan, run_program, run_unless_alarmed
from .runtime.memory import memory_of
from .runtime.rehearsal import Rehearsal
from .runtime.resident import rehearse_resident, run_resident
from .runtime.tensors import StoredTensor, describe_tensor, is_plain, is_row_major, own_dtype
from .runtime.ttnn_device import TtnnDevice
from .simulator.device import SimulatedDevice, check_limits
from .simulator.steering import Steering
from .timing.launch_code import LaunchCode
from .timing.model import Timing, assemble

_MODULE = "module.json"
_DeviceFor = Callable[[Form, Mapping[str, Any]], Device]


class _ResidentCall(NamedTuple):
    """A call on a device's tensors. Any second of its `parts` is the exact form, which runs after an alarm."""

    key: tuple[str, set[str], Forms, bool]
    parts: Sequence[Form]
    described: Mapping[str, Any]
    forms: Forms


class TenstorrentExecutable(Executable):
    runs_to_report = False

    def __init__(self, mod: Module, execution_backend: str | None, sources: dict[str, str] | None = None) -> None:
        self._mod, self._execution_backend, self._fast = mod, execution_backend, Form.of(mod, sources)
        self._dtypes = {tensor.name: nodes.dtype_of(tensor) for tensor in tensor_params(self._fast.program.main)}
        self._steerings: dict[Form, Steering] = {}
        self._last_resident_call: _ResidentCall | None = None

    def save(self) -> Mapping[str, bytes] | None:
        """Printing the kernels again would take most of the time to load them."""
        return {file: text.encode() for file, text in self._fast.sources.items()} | {
            _MODULE: to_json_graph_str(self._mod).encode()
        }

    @staticmethod
    def restore(files: Mapping[str, bytes], execution_backend: str | None) -> "TenstorrentExecutable":
        texts = {name: data.decode() for name, data in files.items()}
        return TenstorrentExecutable(from_json_graph_str(texts.pop(_MODULE)), execution_backend, texts)

    @cached_property
    def _forms(self) -> Forms:
        return Forms(self._fast, self.kernel)  # the core sets the kernel after this is made

    @property
    def _tries_fast_form(self) -> bool:
        return not (self._fast.program.has_guards and self._forms.may_run_astray)

    def source(self) -> str:
        return "\n".join(f"// ==== {file} ====\n{text}" for file, text in self._fast.sources.items())

    def device_tensor(self, value: Any) -> DeviceTensor | None:
        tensor = describe_tensor(value)
        if tensor is not None and self._execution_backend == "sim" and not isinstance(value, StoredTensor):
            raise ValueError('is a ttnn tensor, which execution_backend="sim" cannot take')
        return tensor

    def reshaped(self, value: Any, shape: Sequence[int]) -> Any:
        try:
            is_ours = self.device_tensor(value) is not None
        except ValueError as error:
            raise ValueError(f"{self._fast.program.name}: an operand {error}") from None
        if not is_ours:
            return super().reshaped(value, shape)
        device = memory_of(value).device(value)
        # ttnn's reshape takes padding beyond the last tiles for data.
        return device.reshape(value if is_plain(value) else device.copied(value), list(shape))

    def moved(self, value: Any, memory_config: Any) -> Any:
        with TTNN_LOCK:
            device = memory_of(value).device(value)
            try:
                return value if device.is_in(memory_config, value) else device.copied(value, memory_config)
            except ValueError as error:
                raise ValueError(f"the result {error}") from None

    def storage_for(self, name: str) -> str | None:
        views = (view for launch in self._fast.program.launches for view in launch.tensors.values())
        return next((view.format for view in views if view.tensor == name and view.format in BLOCK_FLOATS), None)

    def run(self, arguments: Arguments) -> None:
        if _is_resident(arguments):
            self._run_resident(arguments)
            return
        if runs_on_ttnn(self._execution_backend):
            with TTNN_LOCK:
                results = self._results(arguments, _on_ttnn)
        else:
            results = self._results(arguments, _simulated)
        for name, result in results.items():
            dtype = self._dtypes[name]
            arguments.tensors[name][...] = (converted if dtype == Format.FLOAT8_E5M2 else convert)(result, str(dtype))

    def _results(self, arguments: Arguments, device_for: _DeviceFor) -> dict[str, np.ndarray]:
        """Of a call on host arrays, which are left as they are."""
        forms, inputs = self._forms, _inputs(arguments)
        first = forms.first_on_host(arguments.scalars, inputs) if self._tries_fast_form else forms.exact
        program = _describe(first, arguments)
        try:
            results = run_unless_alarmed(program, device_for(first, program), inputs)
        except SimulationError:
            # A wrong number may fail an assertion before its guard is tested. A real failure comes again.
            if not (first.program.has_guards and first.program.type.assertions):
                raise
            results = None
        if results is not None:
            return results
        program = _describe(self._forms.exact, arguments)
        return run_program(program, device_for(self._forms.exact, program), inputs)

    def _run_resident(self, arguments: Arguments) -> None:
        memory = memory_of(first := _first_handle(arguments))
        for may_repeat in (True, False) if memory.is_synchronous else (False,):
            call = self._resident_call(arguments, may_repeat)
            with TTNN_LOCK:
                device = memory.device(first, call.parts)
                outputs = run_resident(call.described, arguments, device)
                # With no exact form to follow on the device, the host must wait and see.
                if len(call.parts) > 1 or not (call.parts[0].program.has_guards and device.alarm_has_sounded()):
                    arguments.tensors.update(outputs)
                    return
            del outputs
        raise call.forms.lack_of_exact()

    def _resident_call(self, arguments: Arguments, may_repeat: bool = False) -> _ResidentCall:
        """The last is kept, as the next call is mostly like it."""
        unscanned, call = _unscanned(arguments), self._last_resident_call
        forms = self._forms_for({name: tensor.handle for name, tensor in arguments.tensors.items()})
        key = repr(arguments.scalars), unscanned, forms, may_repeat  # the text tells 0.0 from -0.0
        if call is None or call.key != key:
            form, described = forms.call_on_device(arguments.scalars, unscanned, may_repeat)
            is_followed = any(launch["after_alarm"] for launch in described["launches"])
            parts = [form, forms.exact] if is_followed else [form]
            call = self._last_resident_call = _ResidentCall(key, parts, described, forms)
        return call

    def _forms_for(self, tensors: Mapping[str, Any]) -> Forms:
        """Those for some ttnn tensors. An output that the call allocates is None."""
        given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        row_major = [name for name, tensor in given.items() if is_row_major(tensor)]
        return self._forms.for_ttnn(row_major, {name: own_dtype(tensor) for name, tensor in given.items()})

    def wait(self, arguments: Arguments) -> None:
        if _is_resident(arguments):  # otherwise, reading the results back has waited
            memory_of(first := _first_handle(arguments)).wait(first)

    def report(self, arguments: Arguments | None) -> Report:
        """Of a call whose guards all pass. A tensor that does not steer it is not read, and is taken to be moderate."""
        scalars = {} if arguments is None else arguments.scalars
        if arguments is not None and _is_resident(arguments):
            _, (form, *_), described, _ = self._resident_call(arguments)
            first = _first_handle(arguments)
            with TTNN_LOCK:
                rehearsal = rehearse_resident(described, arguments, memory_of(first).device(first))
        else:
            form, rehearsal = self._form_to_report(arguments), None
            described = describe(form.program, scalars)
        assert self.kernel is not None
        stand_ins = StandIns()
        if arguments is None:
            codes = assemble(form.program) if scalar_vars(form.program.main) else []
            needed = self._steering(form).names.union(*(code.steering_scalars for code in codes))
            stand_ins = StandIns.of(self.kernel["main"], needed) if needed else stand_ins
            described = describe(form.program, stand_ins.scalars)
        timing = self._timing(form, described, rehearsal, arguments, stand_ins.arrays)
        floor = Floor(form.program, self.kernel, describe(form.program, scalars), self._steering_data(form, arguments))
        outputs = None if arguments is None else arguments.outputs
        return make_report(form.program, described, timing, floor, outputs, stand_ins)

    def timing_on_device(
        self,
        tensors: Mapping[str, StoredTensor],
        scalars: Mapping[str, float] | None = None,
        unscanned: Collection[str] | None = None,
        outputs: Mapping[str, StoredTensor] | None = None,
        steering: Mapping[str, np.ndarray] | None = None,
    ) -> Timing:
        """Of a call on ttnn tensors that are stored so, with no device at hand. By default all are `unscanned`.

        `outputs` are those that have been given a place, and `steering` has the contents of tensors that steer.
        """
        unscanned = tensors if unscanned is None else unscanned
        form, described = self._forms_for(tensors).call_on_device(scalars or {}, unscanned)
        rehearsal = Rehearsal(tensors, tuple(form.program.grid)).rehearse(described, outputs)
        assert self.kernel is not None
        offsets = StandIns.of(self.kernel["main"], self._steering(form).names)
        return self._timing(form, described, rehearsal, None, {**offsets.arrays, **(steering or {})})

    def call_on_device(
        self, tensors: Mapping[str, StoredTensor], unscanned: Collection[str]
    ) -> tuple[list[Form], dict[str, Any]]:
        """The forms whose launches a card is given for such tensors, and the description of that call."""
        form, described = (forms := self._forms_for(tensors)).call_on_device({}, unscanned)
        is_followed = any(launch["after_alarm"] for launch in described["launches"])
        return [form, *([forms.exact] if is_followed else [])], described

    def tensors_of_call(self, scalars: Mapping[str, float]) -> Mapping[str, Mapping[str, Any]]:
        """The shape and the storage of each, as program.json has them."""
        return dict(describe(self._fast.program, scalars)["tensors"])

    def floor(self, scalars: Mapping[str, float], steering: Mapping[str, np.ndarray]) -> Floor:
        assert self.kernel is not None
        return Floor(self._fast.program, self.kernel, describe(self._fast.program, scalars), steering)

    def _form_to_report(self, arguments: Arguments | None) -> Form:
        """That which a call on host arrays ends in, as far as its scalars and what steers it can tell."""
        fast = self._forms.fast
        is_scanned = passes_scan(_describe(fast, arguments), self._steering_data(fast, arguments))
        return fast if is_scanned and self._tries_fast_form else self._forms.exact

    def _timing(
        self,
        form: Form,
        described: Mapping[str, Any],
        rehearsal: Rehearsal | None,
        arguments: Arguments | None,
        stand_ins: Mapping[str, np.ndarray] | None = None,
    ) -> Timing:
        steering, tapes = self._steering(form), None
        given = {name for name, value in described["scalars"].items() if value is not None}
        if steering.names <= given.union(stand_ins or {}) or arguments is not None:
            tapes = steering.tapes(described, stand_ins or self._steering_data(form, arguments))
        return Timing(assemble(form.program, rehearsal), described, form.program.machine, tapes, rehearsal)

    def _steering(self, form: Form) -> Steering:
        if form not in self._steerings:
            fetching = (launch for launch in form.program.launches if launch.subroutines)
            steered = [launch.number for launch in fetching if LaunchCode(form.program, launch).depends_on_data]
            self._steerings[form] = Steering(form.program, steered)
        return self._steerings[form]

    def _steering_data(self, form: Form, arguments: Arguments | None) -> dict[str, np.ndarray]:
        """The contents of the inputs that steer a call."""
        arrays, names = {}, self._steering(form).names
        for name, tensor in {} if arguments is None else _inputs(arguments).items():
            if name in names and isinstance(tensor, BlankTensor):
                problem = "steers the kernel, so a report needs its contents, but it is on the device meta"
                raise ValueError(f"{form.program.name}: parameter {name} {problem}")
            if name in names and isinstance(tensor, DeviceTensor):
                with TTNN_LOCK:
                    contents = memory_of(tensor.handle).download(tensor.handle, self._dtypes[name])
                arrays[name] = contents.reshape(tensor.shape)
            elif name in names:
                arrays[name] = tensor
        return arrays

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        program, sources, arrays = _describe(self._fast, arguments), dict(self._fast.sources), {}
        if (self._fast.program.has_guards or program["scanned"]) and self._forms.has_exact:
            program["exact"] = _describe(self._forms.exact, arguments)
            sources |= self._forms.exact.sources
        if self._fast.has_flushed:
            with suppress(ValueError):  # run.py says so, if its inputs need it
                program["wide"] = _describe(self._forms.widest, arguments)
                sources |= self._forms.widest.sources
        if arguments is not None and not _is_resident(arguments):
            arrays = {"inputs": _inputs(arguments), "expected": self._results(arguments, _simulated)}
        return export_files(program, sources, arrays)


def _describe(form: Form, arguments: Arguments | None) -> dict[str, Any]:
    return describe(form.program, {} if arguments is None else arguments.scalars)


def _simulated(form: Form, program: Mapping[str, Any]) -> SimulatedDevice:
    check_limits(form.program, program)
    return SimulatedDevice(form.program, form.code)


def _on_ttnn(form: Form, program: Mapping[str, Any]) -> Device:
    device = TtnnDevice(default_device(), form.sources, form.built)
    device.check(program)
    return device


def _is_resident(arguments: Arguments | None) -> bool:
    return arguments is not None and any(isinstance(t, DeviceTensor) for t in arguments.tensors.values())


def _unscanned(arguments: Arguments) -> set[str]:
    handles = {name: tensor.handle for name, tensor in arguments.tensors.items() if tensor.handle is not None}
    return {name for name, handle in handles.items() if not memory_of(handle).is_moderate_weight(handle)}


def _first_handle(arguments: Arguments) -> Any:
    return next(tensor.handle for tensor in arguments.tensors.values() if tensor.handle is not None)


def _inputs(arguments: Arguments) -> dict[str, Any]:
    return {name: array for name, array in arguments.tensors.items() if name not in arguments.outputs}
