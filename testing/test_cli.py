"""The command, and the code in the README."""

import re
import runpy
from pathlib import Path

import numpy as np

from tilelang.cli import demo
from tilelang.cli.main import main

ROOT = Path(__file__).parents[1]


def test_the_demo_prints_what_the_readme_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out.split()
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1].split()
    assert printed[-len(shown) :] == shown
    assert (tmp_path / "tilelang-demo/softmax_tenstorrent/compute.cpp").is_file()
    assert (tmp_path / "tilelang-demo/gemm_relu_tinytpu/launch_000/imem.hex").is_file()


def test_the_demo_fails_on_a_wrong_result(tmp_path, monkeypatch, capsys):
    job = next(demo._jobs())
    monkeypatch.setattr(demo, "_jobs", lambda: [job])
    job.expected[0, 0] = np.abs(job.expected).max() * 2
    assert main(["demo", "--out", str(tmp_path)]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_the_readme_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.py").write_text(code)
    runpy.run_path(str(tmp_path / "example.py"))
    assert (tmp_path / "matmul/run.py").is_file()


def test_an_unknown_target_is_a_message(capsys):
    assert main(["options", "cuda"]) == 1
    assert "cannot compile for the target 'cuda'" in capsys.readouterr().err
