"""Narrow dtypes travel at their own width. test_real_formats.py runs some of these on the real stack."""

import json

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .. import kernels
from ..compare import SIXTEEN_BIT, TF32, assert_agrees, assert_close
from .resident import has_run_exact_form
from .test_bits import FAST, any_bits, assert_same_bits


@pytest.fixture
def where():
    return {"target": {"kind": "tenstorrent", "grid": [1, 1]}, "execution_backend": "sim"}


def storage(kernel):
    launches = kernel._executable._forms.fast.program.launches
    return {view.tensor: str(view.format) for launch in launches for view in launch.tensors.values()}


def cast(source, result, shape=(32, 64)):
    @T.prim_func
    def main(X: T.Tensor(shape, source), Y: T.Tensor(shape, result)):
        with T.Kernel(1):
            for i, j in T.Parallel(*shape):
                Y[i, j] = X[i, j]

    return main


@pytest.mark.parametrize("is_finite", [False, True])
def test_float16_is_decoded_exactly(where, is_finite):
    x = any_bits((32, 64), "float16")
    x = np.nan_to_num(x) if is_finite else x
    kernel = tilelang.compile(cast("float16", "float32"), [1], **where)
    assert storage(kernel)["X"] == "float16"
    with np.errstate(invalid="ignore"):
        assert_same_bits(kernel(x), x.astype("float32"))


@pytest.mark.parametrize("options", [{}, FAST], ids=["default", "assume_finite"])
def test_float16_results_are_rounded_to_even(where, options):
    """Among them are ties, their neighbours, subnormals and overflows."""
    rng, codes = np.random.default_rng(0), any_bits((32, 64), "float16")
    codes = np.nan_to_num(codes, posinf=65504, neginf=-65504)
    with np.errstate(over="ignore"):
        step = np.minimum(np.abs(np.spacing(codes)), 32).astype("float32")
        x = codes + step * rng.choice(np.float32([0, 0.5, -0.5, 0.499, 0.501, 0.25]), codes.shape)
        x[0, :6] = np.inf, -np.inf, 1e-30, -1e30, 65519, np.inf if options else np.nan
        expected = x.astype("float16")
    kernel = tilelang.compile(cast("float32", "float16"), [1], options=options, **where)
    assert storage(kernel)["Y"] == "float16"
    assert_same_bits(kernel(x), expected)


def test_the_fpu_reads_float16_factors_as_they_are(where):
    kernel = assert_agrees(kernels.gemm(40, 32, 70, (64, 32, 32), "float16"), TF32, **where)
    assert set(storage(kernel).values()) == {"float16"}
    assert "decode" not in kernel.get_kernel_source()


@pytest.mark.parametrize("part", [np.s_[:], np.s_[3], np.s_[:, 3]], ids=["all", "row", "column"])
def test_subnormal_factors_count(where, part):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, 32, 32))
    a[part] *= 3e-5
    b[:3] = b[4:] = 0
    a, b = a.astype("float16"), (b * 1000).astype("float16")
    kernel = tilelang.compile(kernels.gemm(32, 32, 32, (32, 32, 32), "float16"), [2], **where)
    found, expected = kernel(a, b), (a.astype("d") @ b.astype("d")).astype("float16")
    assert_close(found[3], expected[3], TF32)
    assert not has_run_exact_form(kernel)


def test_an_infinite_factor_stays_infinite(where):
    a, b = np.full((2, 32, 32), 2.0**-10, "float16")
    a[1, 2], a[5, 5] = np.inf, np.nan
    assert_agrees(kernels.gemm(32, 32, 32, (32, 32, 32), "float16"), TF32, [a, b], **where)


def test_a_float16_gemm_moves_the_bytes_of_a_bfloat16_one():
    half, brain = (
        tilelang.compile(kernels.gemm(256, 256, 256, dtype=dtype), [2], target="wormhole").report()
        for dtype in ("float16", "bfloat16")
    )
    for name in ("dram_read_bytes", "dram_write_bytes"):
        assert half.counts[name] == brain.counts[name]
    assert not any("widen" in step for step in half.host_work)


@pytest.mark.parametrize(
    "func",
    [
        kernels.softmax(40, 70, dtype="float16"),
        kernels.rms_norm(40, 70, dtype="float16"),
        kernels.flash_attention(1, 1, 64, 32),
    ],
    ids=["softmax", "rms_norm", "attention"],
)
def test_whole_kernels_in_float16(where, func):
    formats = storage(assert_agrees(func, SIXTEEN_BIT / 4, **where))
    assert formats.pop("W", "float32") == "float32"  # both blocks would decode these weights
    assert set(formats.values()) == {"float16"}


def test_an_export_has_the_wide_form(tmp_path):
    tilelang.compile(kernels.gemm(32, 32, 32, (32, 32, 32), "float16"), [2], target="wormhole").export(tmp_path)
    program = json.loads((tmp_path / "program.json").read_text())
    assert [form["tensors"]["A"]["storage"] for form in (program, program["wide"])] == ["float16", "float32"]
    assert (tmp_path / program["wide"]["launches"][0]["kernels"]["compute"]["file"]).exists()
