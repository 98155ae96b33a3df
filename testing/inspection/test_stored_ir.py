"""The first release saved the files in format_1/, from `stored_kernels.py`. Each is named for the last pass run."""

from pathlib import Path

import pytest

import tilelang
from tilelang.cli.main import main
from tilelang.host import saved_ir
from tilelang.targets.resolve import target_of

from ..compare import SIXTEEN_BIT, assert_close, random_inputs
from . import stored_kernels

STORED = sorted(Path(__file__).with_name("format_1").glob("*.tlir"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_it_compiles_on_and_computes_the_same(path, tmp_path, capsys):
    assert main(["opt", str(path), "--emit", "code"]) == 0 and capsys.readouterr().out
    assert main(["opt", str(path), "-o", str(tmp_path / "whole.tlir")]) == 0
    mod = saved_ir.load(tmp_path / "whole.tlir").mod
    func, target = getattr(stored_kernels, path.name.split(".")[0]), target_of(mod)
    reference, kernel = (tilelang.compile(func, -1, target=each) for each in ("reference", target))
    kernel._executable = target.backend.load(mod, None)
    inputs = random_inputs(reference)
    if func is stored_kernels.gathered:
        inputs[1] %= 32
    assert_close(kernel(*inputs), reference(*inputs), SIXTEEN_BIT)
