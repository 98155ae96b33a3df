"""A compiled Tenstorrent kernel: its source, and running, reporting and exporting it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tvm_ffi.serialization import from_json_graph_str, to_json_graph_str

from tilelang.ir.nodes import Module
from tilelang.ir.numbers import convert
from tilelang.report import Report
from tilelang.targets.backend import Arguments, DeviceTensor, Executable

from .emit.description import describe
from .emit.export import export_files
from .emit.kernels import print_kernel
from .ir.program import Program, Tapes
from .report.floor import Floor
from .report.summary import make_report
from .runtime.copying import plain_copy
from .runtime.devices import TTNN_LOCK, default_device, has_card, import_ttnn
from .runtime.launcher import Device, run_program
from .runtime.resident import rehearse_resident, run_resident
from .runtime.tensors import describe_tensor, is_plain
from .runtime.ttnn_device import TtnnDevice
from .simulator.device import SimulatedDevice, check_limits

_MODULE = "module.json"


class TenstorrentExecutable(Executable):
    def __init__(self, mod: Module, execution_backend: str | None, sources: dict[str, str] | None = None) -> None:
        self._program = program = Program(mod)
        self._mod, self._execution_backend = mod, execution_backend
        self._built: dict[int, Any] = {}
        self._sources = sources or {
            form.file: print_kernel(form, launch, program)
            for launch in program.launches
            for kernel in launch.kernels
            for form in kernel.forms or [kernel]
        }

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
    def _simulator(self) -> SimulatedDevice:
        return SimulatedDevice(self._program)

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
        program = self._describe(arguments)
        if _is_resident(arguments):
            with TTNN_LOCK:
                run_resident(program, arguments, self._sources, self._built)
            return
        if self._execution_backend == "ttnn" or (self._execution_backend is None and has_card()):
            with TTNN_LOCK:
                device = TtnnDevice(default_device(), self._sources, self._built)
                device.check(program)
                results = _results(program, device, arguments)
        else:
            results = self._simulate(program, self._simulator, arguments)
        for name, result in results.items():
            arguments.tensors[name][...] = convert(result, program["tensors"][name]["dtype"])

    def wait(self, arguments: Arguments) -> None:
        if _is_resident(arguments):  # otherwise, reading the results back has waited
            import_ttnn().synchronize_device(next(iter(arguments.tensors.values())).handle.device())

    def report(self, arguments: Arguments | None) -> Report:
        described, outputs = self._describe(arguments), None if arguments is None else arguments.outputs
        rehearsal, arrays = None, {}
        if arguments is not None and _is_resident(arguments):
            with TTNN_LOCK:
                rehearsal = rehearse_resident(described, arguments)
        elif arguments is not None:
            arrays = _inputs(arguments)
        assert self.kernel is not None
        floor = Floor(self._program, self.kernel, described, arrays)
        return make_report(self._program, described, floor, outputs, rehearsal, lambda: self.tapes(arguments))

    def tapes(self, arguments: Arguments | None) -> Tapes | None:
        """The data that steers a call, from a run of the simulator."""
        if arguments is None or _is_resident(arguments):
            return None
        device = SimulatedDevice(self._program)
        self._simulate(self._describe(arguments), device, arguments)
        return device.tapes

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        program, arrays = self._describe(arguments), {}
        if arguments is not None and not _is_resident(arguments):
            arrays = {"inputs": _inputs(arguments), "expected": self._simulate(program, self._simulator, arguments)}
        return export_files(program, self._sources, arrays)

    def _simulate(self, program: Mapping[str, Any], device: Device, arguments: Arguments) -> dict[str, np.ndarray]:
        check_limits(self._program, program)
        return _results(program, device, arguments)

    def _describe(self, arguments: Arguments | None) -> dict[str, Any]:
        return describe(self._program, {} if arguments is None else arguments.scalars)


def _is_resident(arguments: Arguments | None) -> bool:
    return arguments is not None and any(isinstance(t, DeviceTensor) for t in arguments.tensors.values())


def _inputs(arguments: Arguments) -> dict[str, np.ndarray]:
    return {name: array for name, array in arguments.tensors.items() if name not in arguments.outputs}


def _results(program: Mapping[str, Any], device: Device, arguments: Arguments) -> dict[str, np.ndarray]:
    return run_program(program, device, _inputs(arguments))
