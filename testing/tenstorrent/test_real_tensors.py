"""Weights in block floating point, several launches, stored programs, and a core's limits."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.ir.formats import Format
from tilelang_backends.tenstorrent.ir.numerics import round_to_block_float
from tilelang_backends.tenstorrent.runtime.launcher import FORMAT_VERSION, upgraded

from .. import kernels
from ..compare import SIXTEEN_BIT, TF32, assert_close, random_inputs
from .test_pipes import ONE_TILE, TILE, checked, cores


@pytest.mark.parametrize(("dtype", "transposed"), [("bfloat16", False), ("float16", True)])
def test_weights_in_bfloat8(dtype, transposed):
    func = kernels.gemm(64, 64, 50, ONE_TILE, dtype, trans_b=transposed)
    counts = checked(func, cores(2, 2), bfloat8_weights="B")
    assert counts["dram_read_bytes"] == 4 * TILE + 4 * 1088


def test_a_large_weight_costs_its_neighbours_their_bits():
    weights = np.full((32, 32), 0.75, "bfloat16")
    weights[0, 0] = 1000
    kernel = tilelang.compile(kernels.gemm(32, 32, 32), [-1], target=cores(1, 1), options="--ttl-bfloat8-weights B")
    product = kernel(np.eye(32, dtype="bfloat16"), weights)
    assert list(product[0, [0, 1, 15, 16]]) == [1000, 0, 0, 0.75] and (product[1:] == 0.75).all()
    rounded = round_to_block_float(np.array([[64, 2.5, 3.5, 127.9]], "f"), Format.BFLOAT8)
    np.testing.assert_array_equal(rounded, [[64, 2, 4, 127]])


@pytest.mark.parametrize(
    ("func", "name", "words"),
    [
        (lambda: kernels.gemm(32, 32, 32), "W", "names 'W', which is no tensor"),
        (lambda: kernels.gemm(32, 32, 32), "A, C", "C cannot be held as bfloat8_b: it is written here\n.*kernels.py"),
        (lambda: kernels.elementwise((32, 32), lambda a, *_: a, "int32"), "A", "names A, which is int32"),
    ],
)
def test_what_cannot_be_bfloat8(func, name, words):
    with pytest.raises(tilelang.CompileError, match=words):
        tilelang.compile(func(), target="tenstorrent", options={"bfloat8_weights": name})


def test_each_launch_has_its_own_subgrids():
    def product(A, B, C):
        with T.Kernel(C.shape[1] // 32, C.shape[0] // 32) as (bx, by):
            a, b, c = (T.alloc_fragment((32, 32), "float32") for _ in range(3))
            T.clear(c)
            for k in T.Pipelined(A.shape[1] // 32, num_stages=2):
                T.copy(A[by * 32, k * 32], a)
                T.copy(B[k * 32, bx * 32], b)
                T.gemm(a, b, c)
            T.copy(c, C[by * 32, bx * 32])

    @T.prim_func
    def twice(
        X: T.Tensor((64, 64)),
        V: T.Tensor((64, 64)),
        W: T.Tensor((64, 128)),
        H: T.Tensor((64, 64)),
        Y: T.Tensor((64, 128)),
    ):
        T.macro(product)(X, V, H)
        T.macro(product)(H, W, Y)

    kernel = tilelang.compile(twice, [-2, -1], target=cores(4, 2))
    x, v, w = random_inputs(kernel)
    assert_close(kernel(x, v, w)[1], x @ v @ w, 2 * TF32)  # two products
    assert kernel.report().counts["dram_read_bytes"] == (4 + 4 + 4 + 8) * 2 * TILE


def test_causal_attention_gives_each_core_long_and_short_blocks():
    func = kernels.flash_attention(1, 4, 128, 32, causal=True, dtype="bfloat16")
    assert checked(func, cores(2, 2), SIXTEEN_BIT)["cores"] == 4
    one, four = (tilelang.compile(func, [-1], target=cores(side, side)).report().cycles for side in (1, 2))
    assert four < 0.3 * one


def test_a_program_of_format_2_is_upgraded():
    old = json.loads((Path(__file__).parent / "format_2" / "program.json").read_text())
    new = upgraded(old)
    assert (old["format_version"], new["format_version"]) == (2, FORMAT_VERSION)
    assert new["launches"] == [
        old["launches"][0] | dict.fromkeys(("reader_on_brisc", "has_guards", "after_alarm"), False)
    ]
    assert new["tensors"]["Y"] == old["tensors"]["Y"] | {"filled": False} and not new["assertions"]
    with pytest.raises(ValueError, match=f"formats 2 to {FORMAT_VERSION}, not 99"):
        upgraded(old | {"format_version": 99})


def test_too_many_run_time_arguments():
    func = kernels.gemm(T.dynamic("m"), 64, 64, ONE_TILE)
    with pytest.raises(
        tilelang.CompileError, match=r"needs \d+ run-time arguments, and may have 3: 1 for the core's"
    ) as error:
        tilelang.compile(func, target=cores(2, 2, runtime_arguments=3))
    assert "kernels.py" in str(error.value)
