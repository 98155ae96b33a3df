from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tilelang.ir.interpreter import interpret
from tilelang.report import Report
from tilelang.targets import resolve as targets
from tilelang.targets.backend import Backend, DeviceTensor, Executable
from tilelang.targets.description import query
from tilelang.targets.options import Option


class ToyExecutable(Executable):
    """Its device tensors are objects with an `array`. Like a simulator, it runs in order to report."""

    def __init__(self, mod, execution_backend, ran):
        self.mod, self.execution_backend, self.ran = mod, execution_backend, ran

    def device_tensor(self, value):
        if isinstance(value, SimpleNamespace):
            return DeviceTensor(value, value.array.shape, (value.array.dtype.name,))
        return None

    def run(self, arguments):
        self.ran.append(self)
        tensors = arguments.tensors
        for name, tensor in tensors.items():
            if isinstance(tensor, DeviceTensor) and tensor.handle is None:
                tensors[name] = self.device_tensor(SimpleNamespace(array=np.zeros(tensor.shape, *tensor.dtypes)))
        arrays = {name: t.handle.array if isinstance(t, DeviceTensor) else t for name, t in tensors.items()}
        assert all(array.flags.c_contiguous and array.flags.aligned for array in arrays.values())
        interpret(self.mod["main"], arrays, arguments.scalars)

    def source(self):
        return f"{query(self.mod, 'lanes')} {query(self.mod, 'options', 'unroll')} {self.execution_backend}"

    def report(self, arguments):
        if arguments:
            self.run(arguments)
        return Report("kernel", "toy", counts=dict(arguments.scalars) if arguments else {})

    def export(self, arguments):
        return {Path("counts.txt"): str(self.report(arguments).counts).encode()}


@pytest.fixture
def toy(monkeypatch):
    """Installs a third-party backend, "toy", as the only one. Set `attached` to plug its card in."""
    state = SimpleNamespace(attached=False, entry_points=[], ran=[])
    backend = Backend(
        kind="toy",
        names={"toy": {}, "wide_toy": {"lanes": 8}},
        describe=lambda parameters: {"lanes": 2, **parameters},
        pipeline=(),
        load=lambda mod, execution_backend: ToyExecutable(mod, execution_backend, state.ran),
        options=[Option("unroll", int, 1, "How far to unroll", least=1)],
        flag_prefix="toy",
        execution_backends=("sim",),
        has_device=lambda: state.attached,
    )
    state.entry_points.append(SimpleNamespace(name="toy", load=lambda: backend))
    monkeypatch.setattr(targets, "_entry_points", lambda: state.entry_points)
    monkeypatch.delenv("TILELANG_DEFAULT_TARGET", raising=False)
    return state
