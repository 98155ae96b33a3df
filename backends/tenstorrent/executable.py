"""A compiled Tenstorrent kernel: its source, and running, reporting and exporting it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tvm_ffi.serialization import from_json_graph_str, to_json_graph_str

from tilelang.errors import SimulationError
from tilelang.ir import nodes
from tilelang.ir.nodes import Module
from tilelang.ir.numbers import convert
from tilelang.ir.signature import tensor_params
from tilelang.report import Report
from tilelang.targets.backend import Arguments, DeviceTensor, Executable

from .emit.description import describe
from .emit.export import export_files
from .forms import Form, Forms
from .ir.program import Tapes
from .report.floor import Floor
from .report.summary import make_report
from .runtime.copying import plain_copy
from .runtime.devices import TTNN_LOCK, default_device, has_card, import_ttnn
from .runtime.launcher import Device, passes_scan, run_if_moderate, run_program
from .runtime.memory import is_moderate_weight
from .runtime.rehearsal import Rehearsal
from .runtime.resident import rehearse_resident, run_resident
from .runtime.tensors import StoredTensor, describe_tensor, is_plain
from .runtime.ttnn_device import TtnnDevice
from .simulator.device import SimulatedDevice, check_limits
from .timing.model import Timing, assemble

_MODULE = "module.json"
_DeviceFor = Callable[[Form, Mapping[str, Any]], Device]


class TenstorrentExecutable(Executable):
    def __init__(self, mod: Module, execution_backend: str | None, sources: dict[str, str] | None = None) -> None:
        self._mod, self._execution_backend, self._fast = mod, execution_backend, Form.of(mod, sources)
        self._program, self._sources = self._fast.program, self._fast.sources

    def save(self) -> Mapping[str, bytes] | None:
        """Printing the kernels again would take most of the time to load them."""
        return {file: text.encode() for file, text in self._sources.items()} | {
            _MODULE: to_json_graph_str(self._mod).encode()
        }

    @staticmethod
    def restore(files: Mapping[str, bytes], execution_backend: str | None) -> "TenstorrentExecutable":
        texts = {name: data.decode() for name, data in files.items()}
        return TenstorrentExecutable(from_json_graph_str(texts.pop(_MODULE)), execution_backend, texts)

    @cached_property
    def _forms(self) -> Forms:
        return Forms(self._fast, self.kernel)  # the core sets the kernel after this is made

    def source(self) -> str:
        return "\n".join(f"// ==== {file} ====\n{text}" for file, text in self._sources.items())

    def device_tensor(self, value: Any) -> DeviceTensor | None:
        tensor = describe_tensor(value)
        if tensor is not None and self._execution_backend == "sim":
            raise ValueError('is a ttnn tensor, which execution_backend="sim" cannot take')
        return tensor

    def reshaped(self, value: Any, shape: Sequence[int]) -> Any:
        try:
            is_ours = self.device_tensor(value) is not None
        except ValueError as error:
            raise ValueError(f"{self._program.name}: an operand {error}") from None
        # ttnn's reshape takes padding beyond the last tiles for data.
        return super().reshaped(plain_copy(value) if is_ours and not is_plain(value) else value, shape)

    def run(self, arguments: Arguments) -> None:
        if _is_resident(arguments):
            self._run_resident(arguments)
            return
        if self._execution_backend == "ttnn" or (self._execution_backend is None and has_card()):
            with TTNN_LOCK:
                results = self._results(arguments, _on_ttnn)
        else:
            results = self._results(arguments, _simulated)
        dtypes = {tensor.name: nodes.dtype_of(tensor) for tensor in tensor_params(self._program.main)}
        for name, result in results.items():
            arguments.tensors[name][...] = convert(result, dtypes[name])

    def _results(self, arguments: Arguments, device_for: _DeviceFor) -> dict[str, np.ndarray]:
        """Of a call on host arrays, which are left as they are."""
        fast, inputs = self._forms.fast, _inputs(arguments)
        program = _describe(fast, arguments)
        try:
            is_tried = not (fast.program.has_guards and self._forms.may_run_astray)
            results = run_if_moderate(program, device_for(fast, program), inputs) if is_tried else None
        except SimulationError:
            # A wrong number may fail an assertion before its guard is tested. A real failure comes again.
            if not (fast.program.has_guards and fast.program.type.assertions):
                raise
            results = None
        if results is not None:
            return results
        program = _describe(self._forms.exact, arguments)
        return run_program(program, device_for(self._forms.exact, program), inputs)

    def _run_resident(self, arguments: Arguments) -> None:
        form, program = self._forms.call_on_device(arguments.scalars, _unscanned(arguments))
        is_followed = any(launch["after_alarm"] for launch in program["launches"])
        sources = {**form.sources, **(self._forms.exact.sources if is_followed else {})}
        with TTNN_LOCK:
            device = run_resident(program, arguments, sources, form.built)
            # With no exact form to follow on the device, the host must wait and see.
            if form.program.has_guards and not is_followed and device.alarm_has_sounded():
                raise self._forms.lack_of_exact()

    def wait(self, arguments: Arguments) -> None:
        if _is_resident(arguments):  # otherwise, reading the results back has waited
            import_ttnn().synchronize_device(next(iter(arguments.tensors.values())).handle.device())

    def report(self, arguments: Arguments | None) -> Report:
        """Of a call whose guards all pass."""
        form, described = self._forms.fast, _describe(self._forms.fast, arguments)
        outputs, rehearsal, arrays = None if arguments is None else arguments.outputs, None, {}
        if arguments is not None and _is_resident(arguments):
            form, described = self._forms.call_on_device(arguments.scalars, _unscanned(arguments))
            with TTNN_LOCK:
                rehearsal = rehearse_resident(described, arguments)
        elif arguments is not None and not passes_scan(described, arrays := _inputs(arguments)):
            form, described = self._forms.exact, _describe(self._forms.exact, arguments)
        assert self.kernel is not None
        floor = Floor(form.program, self.kernel, _describe(form, arguments), arrays)
        return make_report(form.program, described, floor, outputs, rehearsal, lambda: self.tapes(arguments, form))

    def timing_on_device(
        self, tensors: Mapping[str, StoredTensor], scalars: Mapping[str, float] | None = None
    ) -> Timing:
        """Of a call on ttnn tensors that are stored so, with no device at hand."""
        form, described = self._forms.call_on_device(scalars or {}, tensors)
        rehearsal = Rehearsal(tensors, tuple(form.program.grid)).rehearse(described)
        return Timing(assemble(form.program, rehearsal), described, form.program.machine, None, rehearsal)

    def tapes(self, arguments: Arguments | None, form: Form | None = None) -> Tapes | None:
        """The data that steers a call, from a run of the simulator."""
        if arguments is None or _is_resident(arguments):
            return None
        form = form or self._forms.fast
        device = _simulated(form, program := _describe(form, arguments))
        run_program(program, device, _inputs(arguments))
        return device.tapes

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        program, sources, arrays = _describe(self._fast, arguments), dict(self._sources), {}
        if (self._program.has_guards or program["scanned"]) and self._forms.has_exact:
            program["exact"] = _describe(self._forms.exact, arguments)
            sources |= self._forms.exact.sources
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
    handles = {name: tensor.handle for name, tensor in arguments.tensors.items()}
    return {name for name, handle in handles.items() if handle is not None and not is_moderate_weight(handle)}


def _inputs(arguments: Arguments) -> dict[str, np.ndarray]:
    return {name: array for name, array in arguments.tensors.items() if name not in arguments.outputs}
