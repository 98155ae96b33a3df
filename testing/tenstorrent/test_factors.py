"""A gemm's computed factors: their guards, and their ways through DST."""

import functools

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir import tile
from tilelang_backends.tenstorrent.ir.calls import fpu
from tilelang_backends.tenstorrent.ir.tensors import Placement
from tilelang_backends.tenstorrent.ir.types import LaunchType
from tilelang_backends.tenstorrent.passes.vectors.graph import graph_of

from ..compare import FLOAT32, SIXTEEN_BIT, assert_agrees, assert_close, random_inputs
from .softmax_kernels import F32, gradient
from .stages import module_after

ONE_CORE = {"kind": "tenstorrent", "grid": [1, 1]}


@functools.cache
def compiled(is_reference):
    return tilelang.compile(gradient(), [-1], target="reference" if is_reference else ONE_CORE)


def test_a_factor_and_its_transpose_share_a_guard():
    (launch,) = filter(None, map(LaunchType.find, module_after("PlaceGuards", gradient()).functions.values()))
    assert sum(view.placement is Placement.GUARD for view in launch.tensors.values()) == 2


def test_a_factor_is_transposed_through_the_fpu():
    launches = module_after("ChooseUnits", gradient()).functions.values()
    roots = (graph_of(op) for func in filter(LaunchType.find, launches) for op in tile.ops_in(func.body))
    assert fpu.THROUGH_FPU[fpu.TRANSPOSE] in {root.row for root in roots if root}


@pytest.mark.parametrize(("place", "number"), [(2, 0), (2, -17), (2, np.nan), (2, np.inf), (3, 1e6)])
def test_a_factor_that_overflows_float16_or_is_nan_shows(place, number):
    inputs = random_inputs(compiled(True))
    inputs[place][5] = number
    expected = compiled(True)(*inputs)
    assert np.isfinite(expected).all() == (number in (0, np.inf))
    assert_close(compiled(False)(*inputs), expected, SIXTEEN_BIT)


@pytest.mark.parametrize(("columns", "spreads"), [(128, 4), (256, 2)])
def test_a_column_is_spread_once_for_a_section_or_for_a_long_row(columns, spreads):
    @T.prim_func
    def main(X: T.Tensor((64, columns), F32), S: T.Tensor((64, 1), F32), Y: T.Tensor((64, columns), F32)):
        with T.Kernel(1):
            for i, j in T.Parallel(64, columns):
                Y[i, j] = X[i, j] * S[i, 0]

    kernel = assert_agrees(main, FLOAT32, target=ONE_CORE, options={"resize_blocks": False})
    assert kernel.report().counts["unary_bcast"] == spreads
