"""Upstream's import paths: each works, or is refused by name at the user's line."""

import importlib
import re

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.upstream import paths

from ..host.kernels import matmul


def test_the_rarer_imports():
    import tilelang.cpu.language as on_cpu
    from tilelang.carver.arch import CDNA, CUDA, driver
    from tilelang.cuda.intrinsics import get_swizzle_layout, make_mma_swizzle_layout
    from tilelang.engine.lower import lower
    from tilelang.jit.kernel import JITKernel
    from tilelang.language.fp8 import determine_fp8_type
    from tilelang.tileop.base import GemmWarpPolicy
    from tilelang.transform import PassConfigKey, simplify_prim_func

    assert (on_cpu, GemmWarpPolicy, PassConfigKey) == (T, T.GemmWarpPolicy, tilelang.PassConfigKey)
    assert (lower, tilelang.engine.lower, JITKernel) == (tilelang.lower, tilelang.lower, tilelang.JITKernel)
    assert determine_fp8_type("e5m2") == T.float8_e5m2 and tilelang.DataType("int8").bits == 8
    assert CUDA("cuda").compute_max_core == CDNA("hip").compute_max_core == driver.get_num_sms()

    target = tilelang.backend.target.determine_target("reference", return_object=True)
    assert target.kind.name == "reference"

    @tilelang.jit(out_idx=1, target=target)
    @simplify_prim_func
    def staged():
        @T.prim_func
        def main(x: T.Tensor((4, 32), "float32"), y: T.Tensor((4, 32), "float32")):
            with T.Kernel(1):
                first, second = T.alloc_shared((4, 32), "float32"), T.alloc_shared((4, 32), "float32")
                swizzled = T.Layout((4, 32), lambda i, j: get_swizzle_layout(i, j, 32, "float32"))
                T.annotate_layout({first: make_mma_swizzle_layout(first), second: swizzled})
                T.copy(x, first)
                T.copy(first, second)
                T.copy(second, y)

        return main

    pytest.importorskip("torch")
    x = tilelang.utils.tensor.get_tensor_supply(tilelang.TensorSupplyType.Normal)(staged().params[0])
    np.testing.assert_array_equal(staged()(x), x)


def test_every_listed_name_leads_somewhere():
    for listed, names in [*paths.NAMES.items(), *((key, ["__name__"]) for key in paths.SAME_AS)]:
        for path in listed.split(" "):
            module = importlib.import_module(f"tilelang.{path}".rstrip("."))
            assert all(getattr(module, name) for name in names)


@pytest.mark.parametrize(
    ("line", "named", "instead"),
    [
        ("from tilelang.cuda.intrinsics import TensorCoreIntrinEmitter", "TensorCoreIntrinEmitter", "T.gemm"),
        ("from tilelang.intrinsics.mma_macro_generator import A", "intrinsics.mma_macro_generator", "T.gemm"),
        ("import tilelang.cuda.language.intrinsics", "cuda.language.intrinsics", "T.gemm"),
        ("import tilelang.ascend.language as T", "ascend", "import tilelang.language"),
        ("from tilelang.contrib import nvrtc", "contrib.nvrtc", "T.macro"),
        ("from tilelang.layout import SwizzleMode", "layout.SwizzleMode", "leave the layout out"),
        ("from tilelang.transform import LowerTileOp", "transform.LowerTileOp", "tilelang opt"),
        ("import tilelang.testing.ir", "testing.ir", "tilelang opt"),
        ("import tilelang; tilelang.contrib.nvcc.compile_cuda('')", "nvcc.compile_cuda", "T.macro"),
        ("from tilelang.carver.template import MatmulTemplate\nMatmulTemplate()", "MatmulTemplate", "autotune"),
    ],
)
def test_refusals(line, named, instead, tmp_path):
    (script := tmp_path / "script.py").write_text(line)
    where = re.escape(f"{script}:{len(line.splitlines())}")
    with pytest.raises(tilelang.CompileError, match=rf"(?s){named}` .*{where}.*hint: .*{instead}") as refusal:
        exec(compile(line, script, "exec"), {})
    assert isinstance(refusal.value, ImportError) == ("(" not in line)


def test_a_path_that_is_nobodys_is_not_found():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tilelang.langauge")
    assert not hasattr(tilelang, "tools") and not hasattr(tilelang, "langauge")


def test_upstreams_rarer_methods():
    kernel = tilelang.compile(matmul(), -1, target="cpu")
    with pytest.raises(tilelang.CompileError, match=r"(?s)PTX .*kernel.export_ptx.*get_kernel_source"):
        kernel.export_ptx("kernel.ptx")
    assert kernel.kernel_source == kernel.get_kernel_source()
    profiler = kernel.get_profiler(tilelang.TensorSupplyType.Normal)
    assert profiler.run_once(lambda a, b: float(a.mean())) == pytest.approx(-1, abs=0.2)
    profiler.manual_assert_close(lambda a, b: a @ b, manual_check_prog=lambda a, b: abs(a[0] - b[0]).max() < 1)
    with pytest.raises(AssertionError, match="returned False"):
        profiler.manual_assert_close(lambda a, b: -a @ b, manual_check_prog=lambda a, b: abs(a[0] - b[0]).max() < 1)
