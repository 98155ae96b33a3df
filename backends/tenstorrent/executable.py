"""A compiled Tenstorrent kernel, as the core sees it. calls.py runs it, and reporting.py times it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tilelang.ir import nodes
from tilelang.ir.nodes import Module
from tilelang.ir.numbers import convert
from tilelang.ir.signature import tensor_params
from tilelang.report import Report
from tilelang.targets.backend import Arguments, DeviceTensor, Executable

from .calls import ResidentCalls, handles_of, inputs_of, is_resident, on_simulator, on_ttnn, results_of
from .emit.description import describe
from .emit.export import export_files
from .forms import Form, Forms, as_files, from_files
from .ir.formats import BLOCK_FLOATS, Format
from .ir.payloads import converted
from .report.floor import Floor
from .reporting import Reporter
from .runtime.devices import TTNN_LOCK, runs_on_ttnn
from .runtime.memory import memory_of
from .runtime.tensors import StoredTensor, describe_tensor, is_plain
from .timing.model import Timing


class TenstorrentExecutable(Executable):
    runs_to_report = False

    def __init__(self, mod: Module, execution_backend: str | None, sources: dict[str, str] | None = None) -> None:
        self._mod, self._execution_backend, self._fast = mod, execution_backend, Form.of(mod, sources)
        self._dtypes = {tensor.name: nodes.dtype_of(tensor) for tensor in tensor_params(self._fast.program.main)}
        self._resident_calls = ResidentCalls()

    def save(self) -> Mapping[str, bytes] | None:
        return as_files(self._mod, self._fast.sources)

    @staticmethod
    def restore(files: Mapping[str, bytes], execution_backend: str | None) -> "TenstorrentExecutable":
        mod, sources = from_files(files)
        return TenstorrentExecutable(mod, execution_backend, sources)

    # The core sets the kernel after this is made.

    @cached_property
    def _forms(self) -> Forms:
        return Forms(self._fast, self.kernel, self.cached)

    @cached_property
    def _reporter(self) -> Reporter:
        assert self.kernel is not None
        return Reporter(self.kernel)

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
        if is_resident(arguments):
            self._resident_calls.run(self._forms, arguments)
            return
        if runs_on_ttnn(self._execution_backend):
            with TTNN_LOCK:
                results = results_of(self._forms, arguments, on_ttnn)
        else:
            results = results_of(self._forms, arguments, on_simulator)
        for name, result in results.items():
            dtype = self._dtypes[name]
            arguments.tensors[name][...] = (converted if dtype == Format.FLOAT8_E5M2 else convert)(result, str(dtype))

    def wait(self, arguments: Arguments) -> None:
        if is_resident(arguments):  # otherwise, reading the results back has waited
            first, *_ = handles_of(arguments).values()
            memory_of(first).wait(first)

    def report(self, arguments: Arguments | None) -> Report:
        if arguments is not None and is_resident(arguments):
            return self._reporter.on_device(self._resident_calls.plan(self._forms, arguments), arguments)
        return self._reporter.on_host(self._forms, arguments)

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
        return self._reporter.timing_of_stored(
            self._forms, tensors, scalars or {}, unscanned, outputs or {}, steering or {}
        )

    def call_on_device(
        self, tensors: Mapping[str, StoredTensor], unscanned: Collection[str]
    ) -> tuple[list[Form], dict[str, Any]]:
        """The forms whose launches a card is given for such tensors, and the description of that call."""
        return self._forms.for_tensors(tensors).call_on_device({}, unscanned)

    @cached_property
    def described_tensors(self) -> Mapping[str, Mapping[str, Any]]:
        """The shape and the storage of each, as program.json has them."""
        return dict(describe(self._fast.program, {})["tensors"])

    def floor(self, scalars: Mapping[str, float], steering: Mapping[str, np.ndarray]) -> Floor:
        assert self.kernel is not None
        return Floor(self._fast.program, self.kernel, describe(self._fast.program, scalars), steering)

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        program, sources, arrays = _describe(self._fast, arguments), dict(self._fast.sources), {}
        if (self._fast.program.has_guards or program["scanned"]) and self._forms.has_exact:
            program["exact"] = _describe(self._forms.exact, arguments)
            sources |= self._forms.exact.sources
        if self._fast.has_flushed:
            with suppress(ValueError):  # run.py says so, if its inputs need it
                program["wide"] = _describe(self._forms.widest, arguments)
                sources |= self._forms.widest.sources
        if arguments is not None and not is_resident(arguments):
            arrays = {"inputs": inputs_of(arguments), "expected": results_of(self._forms, arguments, on_simulator)}
        return export_files(program, sources, arrays)


def _describe(form: Form, arguments: Arguments | None) -> dict[str, Any]:
    return describe(form.program, {} if arguments is None else arguments.scalars)
