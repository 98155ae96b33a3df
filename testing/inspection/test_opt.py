"""`tilelang opt`, saved IR, and the environment's switches."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilelang
from tilelang.cli.main import main

from .. import kernels

GEMM = f"{kernels.__file__}:gemm(512, 512, 64)"


@pytest.fixture
def opt(capsys):
    def run(*words, status=0):
        assert main(["opt", *map(str, words)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.mark.parametrize(
    ("target", "call"),
    [
        ("wormhole", "gemm(200, 100, 90)"),
        ("blackhole", "rms_norm(40, 70)"),
        ("tinytpu", "gemm(8, 8, 8, (8, 8, 8), 'int8', accum='int32')"),
        ("cpu", "softmax(40, 44)"),
    ],
)
def test_one_pass_at_a_time_gives_the_code_that_compile_gives(opt, tmp_path, target, call):
    saved = tmp_path / "kernel.tlir"
    opt(f"{kernels.__file__}:{call}", "-t", target, "-p", "", "-o", saved)
    for line in opt("--list-passes", "-t", target).splitlines():
        opt(saved, "-p", line.split()[0], "-o", saved)
    expected = tilelang.compile(eval(call, vars(kernels)), target=target).get_kernel_source()
    assert opt(saved, "-p", "", "--emit", "code") == expected


def test_options_reach_the_passes(opt, tmp_path):
    func = kernels.gemm(512, 512, 64)
    expected = tilelang.compile(func, target="wormhole", options={"maximize_dst": False}).get_kernel_source()
    assert opt(GEMM, "-t", "wormhole", "--emit", "code") != expected
    assert opt(GEMM, "-t", "wormhole", "--emit", "code", "--options=--no-ttl-maximize-dst") == expected
    opt(GEMM, "-t", "wormhole", "--until", "fuse-maps", "-o", tmp_path / "a.tlir")
    assert opt(tmp_path / "a.tlir", "-p", "pipeline{maximize-dst=false}", "--emit", "code") == expected


def test_a_decorated_kernel_brings_its_target(opt, tmp_path):
    script = tmp_path / "mine.py"
    script.write_text(
        "import tilelang\nfrom testing import kernels\nprint('loading')\n"
        "made = tilelang.jit(lambda n: kernels.gemm(n, n, n), target='blackhole', options={'maximize_dst': False})\n"
        "built = made(64)\n"
    )
    found = [opt(f"{script}:{name}", "--emit", "code") for name in ("made(n=64)", "built")]
    assert found == [runpy.run_path(str(script))["built"].get_kernel_source()] * 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([GEMM, "-t", "wormhole", "-p", "FuseMap"], "did you mean 'FuseMaps'"),
        ([GEMM, "-t", "wormhole", "-p", "VerifyTileIr"], "it ran out of turn"),
        ([GEMM, "-t", "wormhole", "-p", "FuseMaps{fast=1}"], "no flag"),
        ([GEMM, "-t", "wormhole", "-p", "FuseMaps{"], "cannot read the passes"),
        ([GEMM, "-t", "wormhole", "--until", "FuseMaps", "--emit", "code"], "there is no code yet"),
        ([f"{kernels.__file__}:gem"], "did you mean 'gemm'"),
        ([f"{kernels.__file__}:gemm"], "give its arguments"),
        ([f"{kernels.__file__}:gemm(n)"], "Python literals"),
        ([kernels.__file__], "write FILE.py:NAME"),
        (["absent.py:k"], "there is no file absent.py"),
        (["absent.tlir"], "absent.tlir"),
        ([], "nothing to work on"),
    ],
)
def test_mistakes_get_a_message(opt, words, message):
    assert message in opt(*words, status=1)


def test_damaged_or_newer_ir_gets_a_message(opt, tmp_path):
    saved = tmp_path / "kernel.tlir"
    opt(GEMM, "-t", "wormhole", "--until", "BuildTileIr", "-o", saved)
    text, listing = saved.read_text(), opt(saved, "-p", "")
    assert listing.strip() in text and "another target" in opt(saved, "-t", "blackhole", status=1)
    saved.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert opt(saved, "-p", "") == listing
    changes = {
        text.replace('"format_version": 2', '"format_version": 3'): "has format version 3, and this release reads 2",
        text.replace('"format_version": 2', '"format_version": "two"'): "damaged",
        text.replace("128", "256"): "was edited",
        text[:-200] + text[-199:]: "damaged",
        text[: len(text) // 2]: "damaged",
        text[:30]: "damaged",
        listing: "not saved IR",
        "": "not saved IR",
        "\0\udcff": "not saved IR",
    }
    for changed, message in changes.items():
        saved.write_text(changed, errors="surrogateescape")
        assert re.match(f"tilelang: {re.escape(str(saved))}: .*{message}", opt(saved, status=1))


def test_ir_of_format_1_opens_and_compiles(opt):
    """This file stays as it is. It lacks most of today's facts and options, as one from an earlier release would."""
    saved = Path(__file__).parent / "format_1.tlir"
    assert '"tl.copy"' in opt(saved, "-p", "") and "sfpu_chain" in opt(saved, "--emit", "code")


def test_calls_of_format_1_that_are_gone_have_stand_ins(opt):
    """It is a device program with bfloat16's own exponential and a rounding to float16."""
    code = opt(Path(__file__).parent / "format_1_calls.tlir", "--emit", "code")
    assert " exp_tile_init();" in code and " exp_tile(0);" in code and "sfpu_chain<" in code


def test_the_first_and_last_ir_are_saved(opt, tmp_path, monkeypatch):
    tilelang.compile(kernels.softmax(32, 32), target="wormhole")  # so that a cache has it
    with monkeypatch.context() as patch:
        for name, value in {"INITIAL_IR": tmp_path / "a", "FINAL_IR": tmp_path / "b", "DEBUG_LOCATIONS": 1}.items():
            patch.setenv(f"TILELANG_{name}", str(value))
        code = tilelang.compile(kernels.softmax(32, 32), target="wormhole").get_kernel_source()
    assert re.search(r'"tl.reduce".*# kernels.py:\d+', (tmp_path / "a").read_text())
    assert "kernels.py" not in opt(tmp_path / "a", "-p", "")
    assert opt(tmp_path / "a", "--emit", "code") == opt(tmp_path / "b", "-p", "", "--emit", "code") == code


def test_verbose_passes_and_errors(opt, monkeypatch, capsys):
    names = [line.split()[0] for line in opt("--list-passes", "-t", "tinytpu").splitlines()]
    monkeypatch.setenv("TILELANG_VERBOSE_PASSES", "anything")
    tilelang.compile(kernels.gemm(4, 4, 4, (4, 4, 4), "int8", accum="int32"), target="tinytpu")
    assert re.findall(r"IR after (\w+)", capsys.readouterr().err)[-len(names) :] == names
    monkeypatch.delenv("TILELANG_VERBOSE_PASSES")
    with pytest.raises(tilelang.CompileError) as plain:
        tilelang.compile(kernels.softmax(4, 4), target="tinytpu")
    monkeypatch.setenv("TILELANG_VERBOSE_ERRORS", "1")
    with pytest.raises(tilelang.CompileError, match=r"(?s)The pass ScreenOperations raised.*screen.py.*T.prim_func"):
        tilelang.compile(kernels.softmax(4, 4), target="tinytpu")
    assert "The pass" not in str(plain.value)


def test_compile_only_runs_nothing(monkeypatch):
    kernel, x = tilelang.compile(kernels.softmax(4, 4, dtype="float32"), target="reference"), np.ones((4, 4), "f")
    y = x.copy()
    monkeypatch.setenv("TILELANG_COMPILE_ONLY", "1")
    with pytest.warns(UserWarning, match="no kernel runs"):
        kernel(x, y)
    assert (y == 1).all()
    monkeypatch.setenv("TILELANG_COMPILE_ONLY", "maybe")
    with pytest.raises(tilelang.CompileError, match="must be 0 or 1"):
        kernel(x, y)
    monkeypatch.setenv("TILELANG_COMPILE_ONLY", "0")
    kernel(x, y)
    assert (y == 0.25).all()
