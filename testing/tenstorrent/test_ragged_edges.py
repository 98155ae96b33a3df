"""The reader leaves junk past a tensor's end, which is NaN in the simulator, only where no result can see it."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .. import kernels
from ..compare import SIXTEEN_BIT, assert_agrees

RAGGED, WHOLE = T.Tensor((50, 40), "bfloat16"), T.Tensor((64, 64), "bfloat16")
ONE_CORE = {"kind": "tenstorrent", "grid": [1, 1]}


@pytest.mark.parametrize("shape", [(100, 70, 64), (1, 128, 64)])
def test_rows_and_columns_that_a_gemm_drops_cost_nothing(shape):
    ragged = assert_agrees(kernels.gemm(*shape, (64, 64, 32)), SIXTEEN_BIT, target=ONE_CORE)
    whole = tilelang.compile(kernels.gemm(128, 128, 64, (64, 64, 32)), [-1], target=ONE_CORE)
    assert ragged.report().cycles <= 1.05 * whole.report().cycles


# `total` has the sums of x's rows, and `peak` the maxima of its columns.
ELEMENTS = {
    "itself": lambda x, total, peak, i, j: x[i, j],
    "transposed": lambda x, total, peak, i, j: x[j, i],
    "a row's sum": lambda x, total, peak, i, j: x[i, j] + total[i],
    "another row's sum": lambda x, total, peak, i, j: total[j],
    "a column's maximum": lambda x, total, peak, i, j: peak[j],
    "masked at its end": lambda x, total, peak, i, j: T.if_then_else(j < 40, x[i, j], 1),
    "masked later": lambda x, total, peak, i, j: T.if_then_else(j < 41, x[i, j], 1),
    "masked the other way": lambda x, total, peak, i, j: T.if_then_else(j < 40, 1, x[i, j]),
}


@pytest.mark.parametrize("result", [RAGGED, WHOLE, T.Tensor((51, 39), "bfloat16")], ids=["alike", "whole", "taller"])
@pytest.mark.parametrize("name", ELEMENTS)
def test_what_is_seen_has_the_safe_value(name, result):
    @T.prim_func
    def main(X: RAGGED, Y: result):
        with T.Kernel(1):
            x = T.alloc_fragment((64, 64), "float32")
            total, peak = T.alloc_fragment(64, "float32"), T.alloc_fragment(64, "float32")
            T.copy(X[0, 0], x)
            T.reduce_sum(x, total, dim=1)
            T.reduce_max(x, peak, dim=0)
            for i, j in T.Parallel(64, 64):
                Y[i, j] = ELEMENTS[name](x, total, peak, i, j)

    assert_agrees(main, SIXTEEN_BIT)


@pytest.mark.parametrize("step", [1, -1])
def test_a_sum_that_is_stored_at_another_place_on_each_trip(step):
    @T.prim_func
    def main(X: T.Tensor((70, 32), "bfloat16"), Y: T.Tensor((70, 32), "bfloat16")):
        with T.Kernel(1):
            total = T.alloc_fragment((32, 32), "float32")
            T.clear(total)
            for k in T.serial(3):
                for i, j in T.Parallel(32, 32):
                    total[i, j] += X[(1 - step + step * k) * 32 + i, j]
                T.copy(total, Y[(1 - step + step * k) * 32, 0])

    assert_agrees(main, SIXTEEN_BIT)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("side", [20, 32, 64])
def test_a_scan(side, dim, reverse):
    @T.prim_func
    def main(X: T.Tensor((15, 15), "int32"), Y: T.Tensor((15, 15), "int32")):
        with T.Kernel(1):
            x = T.alloc_fragment((side, side), "int32")
            T.copy(X[0, 0], x)
            T.cumsum(x, dim=dim, reverse=reverse)
            T.copy(x, Y[0, 0])

    assert_agrees(main, 0, [np.arange(225, dtype="int32").reshape(15, 15)])
