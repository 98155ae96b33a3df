"""`tilelang run`. A process takes seconds to import torch, so each one here checks many things."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.cli import run
from tilelang.cli.main import main
from tilelang.runner import simulations
from tilelang.runner.launch import Settings, environment

PROGRAMS = Path(__file__).with_name("programs")
PYTEST = "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:xdist", "--noconftest", str(PROGRAMS / "on_a_gpu.py")


def python(*arguments, env=None):
    pytest.importorskip("torch")
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("target", ["cpu", "wormhole"])
def test_the_ten_scripts_and_tests_that_require_cuda(target):
    result = python(*PYTEST, env=environment(Settings(target)))
    assert re.search(r"= 13 passed(, \d+ warnings?)? in", result.stdout), result.stdout + result.stderr


def test_reports_of_a_script_that_behaves_as_under_python():
    script, own = str(PROGRAMS / "two_kernels.py"), ["--report", "-m", "--", "a b", "--h"]
    result = python("-m", "tilelang", "run", "--target", "wormhole", "--report", script, *own)
    assert result.stdout.startswith(f"{own} 7\n"), result.stderr
    assert re.findall(r"(\w+) on wormhole .*: [\d,]+ cycles", result.stdout) == ["add_1", "add_2", "add_3"]
    assert "PASSED" not in result.stdout and "checks say nothing of the device" in result.stderr
    assert result.stderr.count("CUDA tensors are CPU tensors") == 1
    assert result.returncode == 1 and re.findall('File "(.*)"', result.stderr) == [script]


def test_no_test_passes_under_report():
    result = python(*PYTEST, "-k", "tuned_scale", env=environment(Settings("wormhole", reports=True)))
    assert "1 skipped" in result.stdout and "passed" not in result.stdout, result.stdout + result.stderr
    assert result.stdout.count("tripled on ") == 1


def test_the_command_line(monkeypatch, tmp_path, capsys):
    launched = []
    monkeypatch.setattr(run, "launch", lambda *given: launched.append(given) or 0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", "cuda")
    Path("chip.toml").write_text('kind = "blackhole"')
    for arguments in ["-m", "pytest", "-t", "x"], ["-t", "chip.toml", "--", "-odd.py"]:
        main(["run", *arguments])
    assert launched == [
        (["-m", "pytest", "-t", "x"], Settings("cpu")),
        (["--", "-odd.py"], Settings(str(tmp_path / "chip.toml"))),
    ]
    assert main(["run", "-t", "wormhol", "a.py"]) == 1 and "the targets are" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["run", "--report"])
    assert len(launched) == 2


@T.prim_func
def nothing(x: T.Tensor((1,), "int32")):
    with T.Kernel(1):
        x[0] = 0


def test_nothing_is_mapped_without_the_command():
    with pytest.raises(tilelang.CompileError, match="`tilelang run FILE` runs"):
        tilelang.compile(nothing, target="cuda")
    assert type(pytest.importorskip("torch").cuda) is type(sys)


def test_a_long_simulation_shows_progress(monkeypatch, caplog):
    kernel = tilelang.compile(nothing, target="wormhole")

    def simulate():
        kernel(np.ones(1, "int32"))
        deadline = time.monotonic() + 30
        while "written 100%" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)

    monkeypatch.setattr(simulations, "_FIRST_WORD", 0.01)
    simulations.with_progress(kernel, None, simulate)
    assert "written 100%" in caplog.text and "simulated nothing in" in caplog.text
