"""A whole model through ttnn. TILELANG_TORCH_PYTHON names a Python with torch, if this one has none."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tilelang.pytorch.planner.float_layers import lower_floats
from tilelang.pytorch.planner.kernels import compile_kernels
from tilelang.pytorch.runtime.program import Program
from tilelang.targets.resolve import resolve_target

from ..compare import assert_close
from ..tenstorrent.conftest import arch, device, ttnn  # noqa: F401

pytestmark = pytest.mark.real_stack


def test_a_model_runs_with_its_activations_on_the_device(ttnn, arch, tmp_path, monkeypatch):  # noqa: F811
    python, saved = os.environ.get("TILELANG_TORCH_PYTHON", sys.executable), tmp_path / "graph"
    subprocess.run([python, Path(__file__).with_name("save_graph.py"), saved], check=True)
    graph, inputs, expected = pickle.loads(saved.read_bytes())
    target = resolve_target({"kind": "tenstorrent", "arch": arch, "grid": [2, 1]})
    outputs, refused = lower_floats(graph, tile=32)
    kernels, uncompiled = compile_kernels(outputs, target, None, "ttnn")
    assert not refused and not uncompiled and len(kernels) == 5
    program = Program(outputs, kernels, target.backend.memory("ttnn", target.description))

    crossings = []
    for owner, name in (ttnn, "to_device"), (ttnn.Tensor, "cpu"):
        own = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, _own=own, _name=name, **k: crossings.append(_name) or _own(*a, **k))
    for _ in range(2):
        crossings.clear()
        assert_close(program(inputs)[0], expected, 0.005)  # five layers through tf32
    # The weights went up in the first call.
    assert crossings == ["to_device", "to_device", "cpu"]

    reopened = ttnn.open_device(device_id=0)  # which closes the one that has the weights
    assert_close(program(inputs)[0], expected, 0.005)
    ttnn.close_device(reopened)
