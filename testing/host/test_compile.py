import re
from types import SimpleNamespace

import numpy as np
import pytest
import tvm

import tilelang
from tilelang import CompileError, PassConfigKey
from tilelang.targets.resolve import resolve_target

from .kernels import scale

pytestmark = pytest.mark.usefixtures("toy")


def test_spellings_of_one_target_are_one_key():
    spellings = ["cpu", "llvm", "c", {"kind": "llvm"}, tvm.target.Target("llvm"), None, "auto"]
    assert {resolve_target(spelling) for spelling in spellings} == {resolve_target(resolve_target("cpu"))}
    assert resolve_target("wide_toy") == resolve_target({"kind": "toy", "lanes": 8}) != resolve_target("toy")


def test_the_default_is_the_environment_then_a_card(toy, monkeypatch):
    toy.attached = True
    assert resolve_target(None) == resolve_target("toy")
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", '{"kind": "toy", "lanes": 8}')
    assert resolve_target("auto") == resolve_target("wide_toy")
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", "cuda")
    with pytest.raises(CompileError, match="TILELANG_DEFAULT_TARGET=cuda"):
        resolve_target(None)


def test_a_broken_backend_spoils_no_other(toy):
    toy.entry_points.insert(0, SimpleNamespace(name="broken", load=lambda: __import__("no_such_module")))
    assert resolve_target("toy").backend.kind == "toy"
    with pytest.warns(RuntimeWarning, match="'broken' is installed, but cannot be loaded"):
        assert resolve_target(None).backend.kind == "cpu"
    with pytest.raises(CompileError, match="no_such_module"):
        resolve_target("broken")


def test_the_backend_gets_its_description_options_and_execution_backend(capsys):
    kernel = tilelang.compile(scale(), target="wide_toy", execution_backend="sim", options="--toy-unroll 4")
    kernel.show_source()
    assert capsys.readouterr().out == "8 4 sim\n"
    assert tilelang.compile(scale(), target="toy", execution_backend="cython").get_kernel_source() == "2 1 None"


def test_gpu_hints_change_nothing(capsys):
    configs = {PassConfigKey.TL_ENABLE_FAST_MATH: True, "tl.disable_tma_lower": True}
    kernel = tilelang.compile(scale(), [2], "tvm_ffi", "cpu", "llvm", True, configs, ["-O3"])
    assert kernel(np.ones((4, 6), "float32"), 3).tolist() == [[3] * 6] * 4
    assert "compiled scale for cpu" in capsys.readouterr().err
    assert PassConfigKey.TIR_DISABLE_VECTORIZE.value == "tir.disable_vectorize"
    assert not hasattr(PassConfigKey, "FAST_MATH")


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"target": "cuda"}, CompileError, "the targets are reference, cpu, llvm, c, toy, wide_toy"),
        ({"target": tvm.target.Target({"kind": "cuda", "arch": "sm_80"})}, CompileError, "target 'cuda'"),
        ({"target": {"arch": "wormhole"}}, CompileError, 'a dict with a "kind"'),
        ({"target": {"kind": "llvm", "mtriple": "riscv32-none"}}, CompileError, "cannot take mtriple"),
        ({"target": {"kind": "reference", "grid": 2}}, CompileError, "no parameter 'grid'"),
        ({"execution_backend": "ttnn"}, CompileError, "the cpu target has no execution backend 'ttnn'"),
        ({"options": {"unroll": 2}}, CompileError, "no option 'unroll'"),
        ({"pass_configs": {"unroll": 2}}, CompileError, "go in `options`"),
        ({"out_idx": 3}, ValueError, "out of range for a kernel with 3 parameters"),
        ({"out_idx": [2, -1]}, ValueError, "names y twice"),
        ({"out_idx": 1}, ValueError, "the scalar factor"),
        ({"out_idx": "y"}, ValueError, "an int or a list of ints"),
        ({"func": scale}, CompileError, "@T.prim_func"),
    ],
)
def test_refusals(keywords, error, message):
    with pytest.raises(error, match=re.escape(message)):
        tilelang.compile(**{"func": scale(), **keywords})


def test_what_a_kernel_says_about_itself():
    func = scale()
    kernel = tilelang.compile(func, -1, target="cpu")
    assert (kernel.out_idx, kernel.prim_func) == ([2], func)
    assert [(p.name, p.dtype, p.shape) for p in kernel.params[:2]] == [
        ("x", "float32", (4, 6)),
        ("factor", "int8", None),
    ]
    assert "fmul" in kernel.get_kernel_source()
    assert str(kernel.report()) == "scale on cpu: cycles not modelled"


def test_integer_helpers():
    assert [tilelang.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert [tilelang.next_power_of_2(n) for n in (0, 1, 3, 4, 5)] == [1, 1, 4, 4, 8]
