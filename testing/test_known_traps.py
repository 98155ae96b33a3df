"""Kinds of kernel that have broken other compilers. Those about reductions are in `reductions/test_known_traps.py`."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .compare import FLOAT32, TF32, assert_close

on_float_targets = pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
on_all_targets = pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent", "tinytpu"])
X = np.random.default_rng(0).uniform(-4, 4, (32, 96)).astype("float32")


def elementwise(function, target):
    @T.prim_func
    def main(x: T.Tensor(X.shape), y: T.Tensor(X.shape)):
        with T.Kernel(1):
            for i, j in T.Parallel(*X.shape):
                y[i, j] = function(x[i, j])

    return tilelang.compile(main, -1, target=target)


@on_float_targets
def test_a_changed_closure_gives_a_new_kernel(target):
    @tilelang.jit(target=target)
    def leading_sum(x):
        x: T.Tensor((256,), "float32")
        total = T.empty((1,), "float32")
        with T.Kernel(1):
            row, result = T.alloc_fragment(width, "float32"), T.alloc_fragment(1, "float32")
            T.copy(x[0], row)
            T.reduce_sum(row, result)
            T.copy(result, total)
        return total

    for width in (128, 256, 128):
        assert leading_sum(np.ones(256, "float32"))[0] == width


@on_float_targets
def test_float32_is_not_cut_to_tf32(target):
    found = elementwise(lambda x: 1 - x, target)(np.full(X.shape, 0.0003, "float32"))
    np.testing.assert_array_equal(found, np.float32(1) - np.float32(0.0003))


@on_float_targets
def test_a_value_used_twice(target):
    assert_close(elementwise(lambda x: x * T.rsqrt(T.abs(x)), target)(X), X / np.sqrt(np.abs(X)), FLOAT32)


@on_float_targets
def test_values_from_before_a_loop_and_carried_round_it(target):
    """An online log-sum-exp, whose every trip also reads a bias that is computed once."""

    @T.prim_func
    def main(x: T.Tensor(X.shape), y: T.Tensor((32,))):
        with T.Kernel(1):
            bias, tile = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
            peak, previous, part, total = (T.alloc_fragment(32, "float32") for _ in range(4))
            for i, j in T.Parallel(32, 32):
                bias[i, j] = x[i, j] * 0.5
            T.fill(peak, -T.infinity("float32"))
            T.clear(total)
            for k in T.Pipelined(3, num_stages=2):
                for i, j in T.Parallel(32, 32):
                    tile[i, j] = x[i, k * 32 + j] + bias[i, j]
                T.copy(peak, previous)
                T.reduce_max(tile, peak, clear=False)
                for i, j in T.Parallel(32, 32):
                    tile[i, j] = T.exp(tile[i, j] - peak[i])
                T.reduce_sum(tile, part)
                for i in T.Parallel(32):
                    total[i] = total[i] * T.exp(previous[i] - peak[i]) + part[i]
            for i in T.Parallel(32):
                y[i] = T.log(total[i]) + peak[i]

    expected = np.log(np.exp(X + np.tile(X[:, :32], 3) * 0.5).sum(1))
    assert_close(tilelang.compile(main, -1, target=target)(X), expected, FLOAT32)


@on_all_targets
def test_a_gemm_ignores_junk_and_what_is_unused(target):
    dtype, wide = ("int8", "int32") if target == "tinytpu" else ("float32", "float32")

    @T.prim_func
    def main(a: T.Tensor((32, 96), dtype), unused: T.Tensor((4, 4), dtype), c: T.Tensor((32, 32), wide)):
        with T.Kernel(1):
            tile, total = T.alloc_shared((32, 32), dtype), T.alloc_fragment((32, 32), wide)
            T.alloc_shared((8, 8), dtype)
            for k in T.serial(3):
                T.copy(a[0, k * 32], tile)
                T.gemm(tile, tile, total, transpose_B=True, clear_accum=k == 0)
            T.copy(total, c)

    kernel, a, c = tilelang.compile(main, target=target), X.astype(dtype), np.full((32, 32), 12345, wide)
    for _ in range(2):
        kernel(a, np.zeros((4, 4), dtype), c)
        assert_close(c, a.astype(wide) @ a.astype(wide).T, 0 if target == "tinytpu" else TF32)
