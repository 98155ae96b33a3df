"""The files of an exported model. test_real_stack.py runs them."""

import ast
import json
import runpy
import sys
import time
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

import tilelang.pytorch
from tilelang.errors import CompileError

from .support import TENSIX, assert_same, directly, random

QUICK = {"target": TENSIX, "options": {"assume_finite": True}}  # no exact forms to compile
ODD = '../"); import os #\n'


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Linear(32, 32, bias=False, dtype=torch.bfloat16) for _ in range(2))

    def forward(self, x, places):
        y = self.second(self.first(torch.cat([x[:, ::2].flip(0), x[:1, :16].expand(4, 16)], 1).bfloat16()))
        return {ODD: y, "Y": x.t(), "y": None, "picked": places[None].gather(1, places[None, 2:].expand(1, 2))}


@pytest.fixture(scope="module")
def twice():
    return directly(Twice(), random(4, 32), torch.arange(3), name=ODD, **QUICK)


def described(folder):
    return json.loads((folder / "model.json").read_text())


def test_an_export_stands_alone(twice, tmp_path):
    twice.export(tmp_path)
    model, text = described(tmp_path), (tmp_path / "run.py").read_text()
    assert (model["format_version"], model["name"]) == (1, ODD) and "import os #" not in text
    assert [each["name"] for each in model["inputs"]] == ["x", "places"]
    assert [each["name"] for each in model["outputs"]] == ["_______import_os___", "Y", "picked"]
    # Both layers are one kernel, with weights of their own.
    assert [each["launch"] for each in model["steps"] if each["op"] == "launch"] == [0, 0]
    assert [each.name for each in (tmp_path / "kernels").iterdir()] == ["000_gemm"]
    for each, layer in zip(model["weights"], twice._model.children(), strict=True):
        bits = np.load(tmp_path / each["file"], allow_pickle=False)
        assert_same(torch.from_numpy(bits).view(torch.bfloat16), layer.weight.detach().t())

    tree = ast.parse(text)
    imported = {x.module for x in ast.walk(tree) if isinstance(x, ast.ImportFrom)}
    imported |= {alias.name for x in ast.walk(tree) if isinstance(x, ast.Import) for alias in x.names}
    assert {each.partition(".")[0] for each in imported} - sys.stdlib_module_names == {"numpy", "ml_dtypes", "ttnn"}
    # Several modules share its one namespace.
    defined = [x.name for x in tree.body if isinstance(x, ast.FunctionDef | ast.ClassDef)]
    defined += [ast.unparse(x.targets[0]) for x in tree.body if isinstance(x, ast.Assign)]
    assert Counter(defined).most_common(1)[0][1] == 1


def test_the_hosts_steps_need_no_torch(twice, tmp_path):
    twice.export(tmp_path)
    model, functions, x = described(tmp_path), runpy.run_path(str(tmp_path / "run.py"))["HOST_FUNCTIONS"], random(4, 32)
    values = {each["value"]: np.load(tmp_path / each["file"]) for each in model["constants"]}
    values |= {each["value"]: np.load(tmp_path / f"inputs/{each['name']}.npy") for each in model["inputs"]}
    for step in model["before"]:
        inputs = [values[each] for each in step["inputs"]]
        values[step["result"]] = functions[step["function"]](*step["arguments"], *inputs, **step["keywords"])
    uploaded = values[model["uploads"][0]["inputs"][0]].astype(np.float32)
    assert_same(
        torch.from_numpy(uploaded), torch.cat([x[:, ::2].flip(0), x[:1, :16].expand(4, 16)], 1).bfloat16().float()
    )
    for each in model["outputs"][1:]:
        np.testing.assert_array_equal(values[each["value"]], np.load(tmp_path / f"expected/{each['name']}.npy"))


def test_run_py_says_what_is_wrong_with_its_files(twice, tmp_path, monkeypatch):
    twice.export(tmp_path)
    monkeypatch.setattr(sys, "argv", ["run.py"])
    for spoil, message in [
        (lambda: np.save(tmp_path / "inputs/places.npy", [0, 0.5, 1]), "places holds 0.5, which is no int64"),
        (lambda: np.save(tmp_path / "inputs/x.npy", np.zeros(3)), r"x must have the shape \(4, 32\)"),
        (lambda: np.save(tmp_path / "inputs/x.npy", np.array([{}])), "x.npy is not a whole .npy file"),
        (lambda: (tmp_path / "inputs/x.npy").unlink(), "No such file.*x.npy"),
        (
            lambda: (tmp_path / "model.json").write_text('{"format_version": 2}'),
            "has format 2, and this reads format 1",
        ),
        (lambda: (tmp_path / "model.json").write_text("{"), "model.json is damaged"),
    ]:
        spoil()
        with pytest.raises(SystemExit, match=message):
            runpy.run_path(str(tmp_path / "run.py"), run_name="__main__")


def test_no_file_of_the_users_is_lost(twice, tmp_path):
    twice.export(tmp_path)
    (notes := tmp_path / "weights/notes.txt").write_text("mine")
    twice.export(tmp_path)
    (tmp_path / "run.py").write_text("edited")
    with pytest.raises(FileExistsError, match=r"run\.py: it was edited"):
        twice.export(tmp_path)
    assert (notes.read_text(), (tmp_path / "run.py").read_text()) == ("mine", "edited")


def test_run_time_sizes_are_those_of_the_arguments_and_weights_are_the_latest(tmp_path):
    model = nn.Linear(32, 32, bias=False, dtype=torch.bfloat16)
    compiled = directly(model, random(9, 32).bfloat16(), dynamic=True, **QUICK)
    model.weight.data.fill_(2)
    compiled.export(tmp_path, random(4, 32).bfloat16())
    assert [described(tmp_path)[kind][0]["shape"] for kind in ("inputs", "outputs")] == [[4, 32]] * 2
    assert (np.load(tmp_path / described(tmp_path)["weights"][0]["file"]).view("bfloat16") == 2).all()


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x.t()


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (torch.t, {"target": "cpu", "options": None}, "for the target cpu"),
        (torch.t, {"saturate": True}, "with int8 layers"),
        (torch.linalg.inv, {"fallback": True}, "as these nodes run in torch: linalg_inv"),
        (nn.Linear(4, 4, device="meta"), {}, "meta device.*cannot be exported"),
        (Counting(), {}, "changes Python state"),
        (lambda x: x.t() if time.time() else x, {}, "uses time.time at each call"),
    ],
)
def test_what_cannot_be_exported_writes_nothing(model, settings, message, tmp_path):
    compiled = tilelang.pytorch.compile(model, torch.eye(4), **QUICK | settings)
    with pytest.raises(CompileError, match=message):
        compiled.export(tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_the_report_says_whether_a_call_is_a_trace(twice):
    assert "replayed as a trace" in twice.report().bottleneck
    interrupted = directly(lambda x: torch.linalg.inv(x + 1) + 1, torch.eye(4), fallback=True, **QUICK)
    assert "cannot be a trace, as the host runs linalg_inv between two launches" in interrupted.report().bottleneck
