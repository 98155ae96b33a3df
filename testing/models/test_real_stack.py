"""Whole models through ttnn. TILELANG_TORCH_PYTHON names a Python with torch, if this one has none."""

import os
import pickle
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tilelang.pytorch.graph.nodes import Input, Keep, Node, State, in_order
from tilelang.pytorch.planner.kernels import compile_kernels
from tilelang.pytorch.runtime.program import Program
from tilelang.targets.resolve import resolve_target

from ..compare import SIXTEEN_BIT, assert_close
from ..tenstorrent.conftest import arch, device, ttnn  # noqa: F401
from ..tenstorrent.replays import replaying

pytestmark = pytest.mark.real_stack

GENERATE = """
import importlib.util
import numpy as np
import ttnn
from run import Model

assert not any(map(importlib.util.find_spec, ["tilelang", "tilelang_backends", "tvm", "torch"]))
model, tokens, logits, crossings = Model(), [3], [], []
upload, download = ttnn.to_device, ttnn.Tensor.cpu
ttnn.to_device = lambda tensor, *a, **k: crossings.append(np.prod(tensor.shape)) or upload(tensor, *a, **k)
ttnn.Tensor.cpu = lambda tensor: crossings.append(np.prod(tensor.shape)) or download(tensor)
for at in range(2):
    logits.append(model([tokens[-1:]], [[at]], mask=(np.arange(32) <= at).reshape(1, 1, 1, 32)))
    tokens.append(logits[-1].argmax())
largest = max(crossings)
np.savez("made.npz", tokens=tokens, logits=logits, largest=largest, keys=model.read_state("cache_layers_1_keys"))
"""


def saved(name, chip, folder):
    python = os.environ.get("TILELANG_TORCH_PYTHON", sys.executable)
    subprocess.run(
        [python, "-m", f"{__package__}.save_models", name, chip, folder], check=True, cwd=Path(__file__).parents[2]
    )
    return folder


@pytest.fixture(scope="module")
def memory(arch, tmp_path_factory):  # noqa: F811
    return saved("memory", arch, tmp_path_factory.mktemp("memory"))


def assert_agrees(found, expected):
    np.testing.assert_array_equal(np.isfinite(found), np.isfinite(expected))
    assert_close(*(np.nan_to_num(np.float32(each)) for each in (found, expected)), SIXTEEN_BIT)


def test_an_export_as_a_command_and_as_a_trace(ttnn, device, memory, monkeypatch, capsys):  # noqa: F811
    _, calls = pickle.loads((memory / "plan.pickle").read_bytes())
    monkeypatch.setattr(sys, "argv", ["run.py"])
    with pytest.raises(SystemExit, check=lambda exit: exit.code is None):
        runpy.run_path(str(memory / "run.py"), run_name="__main__")
    assert "least differs from expected/least.npy by 0." in capsys.readouterr().out
    assert_agrees(np.load(memory / "outputs/least.npy"), calls[0][1])

    model = runpy.run_path(str(memory / "run.py"))["Model"](memory)
    assert (model.inputs, model.outputs, model.state) == (["x"], ["least"], ["rows", "count"])
    with replaying(ttnn, device) as replays:
        for x, expected in calls:
            replays.taken()
            assert_agrees(model(x), expected)
        assert replays.taken() == ["refill", "execute", "download"] and model.read_state("count") == 3
        model.reset()
        assert_agrees(model(x=calls[0][0]), calls[0][1])
        model.write_state("count", [32])
        with pytest.raises(IndexError, match="length 32, and is given the index 32"):
            model(calls[0][0])
        model.trace.release()


def test_a_compiled_model_keeps_its_tensors_on_the_device(ttnn, arch, device, memory):  # noqa: F811
    results, calls = pickle.loads((memory / "plan.pickle").read_bytes())
    outputs = [each for each in results if isinstance(each, Node)]
    target = resolve_target({"kind": arch, "grid": [1, 1]})
    kernels, _ = compile_kernels(outputs, target, None, "ttnn")
    program = Program(outputs, kernels, target.backend.memory("ttnn", target.description))
    given = {node.op.position: node for node in in_order(outputs) if isinstance(node.op, Input | State)}
    least = next(at for at, node in enumerate(outputs) if node.shape == (32,))
    kept = next(at for at, node in enumerate(outputs) if isinstance(node.op, Keep))

    def check(calls):
        rows = np.ones((32, 32), "bfloat16")
        for count, (x, expected) in enumerate(calls):
            arrays = {(1, 32): x, (32, 32): rows, (1,): np.array([count])}
            made = program({position: arrays[node.shape] for position, node in given.items()})
            assert_agrees(made[least], expected)
            rows = made[kept]
            yield

    with replaying(ttnn, device) as replays:
        assert [replays.taken() for _ in check(calls)][1:] == [
            ["upload", "begin", "launch", "end", "refill", "execute", "download"],
            ["refill", "execute", "download"],
        ]
        reopened = ttnn.open_device(device_id=0)  # which closes the one that has the weights and the trace
        list(check(calls[:1]))
    ttnn.close_device(reopened)


def test_an_exported_decoder_makes_two_tokens_without_this_package(arch, tmp_path):  # noqa: F811
    folder, packages = saved("decoder", arch, tmp_path / "decoder"), tmp_path / "packages"
    packages.mkdir()
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in each.name for name in ("tilelang", "tvm", "torch")):
            (packages / each.name).symlink_to(each)
    command = [sys.executable, "-S", "-c", GENERATE]
    subprocess.run(command, check=True, cwd=folder, env=os.environ | {"PYTHONPATH": str(packages)})
    made, expected = np.load(folder / "made.npz"), np.load(folder / "tokens.npz")
    assert list(made["tokens"]) == list(expected["tokens"]) and made["largest"] < made["keys"].size
    for name in "logits", "keys":
        assert_close(made[name], expected[name], 2 * SIXTEEN_BIT)  # two layers, which torch too rounds at each step
