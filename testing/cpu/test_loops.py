"""Fused and vectorised loops must do what the reference does, edges and errors included."""

import numpy as np
import pytest
import tvm

import tilelang
import tilelang.language as T
from tilelang.codegen.cpu.machine import describe
from tilelang.codegen.cpu.pipeline import PIPELINE
from tilelang.ir import accesses, nodes
from tilelang.targets.description import attach

from .. import kernels as common
from . import kernels
from .random_programs import program
from .support import assert_as_reference, whole_numbers


@pytest.mark.parametrize("seed", range(12))
def test_random_program(seed):
    assert_as_reference(*program(seed))


@pytest.mark.parametrize(
    "make",
    [
        lambda m, n: kernels.row_sum(m, n, 8),
        lambda m, n: kernels.tiled_row_sum(m, n, (8, 96)),
        lambda m, n: kernels.reducer_row_sum(),
    ],
)
def test_row_sums(make):
    assert_as_reference(make(21, 2101), whole_numbers((21, 2101)), np.zeros(21, "float32"))


@pytest.mark.parametrize(
    ("make", "largest"),
    [
        (lambda: kernels.row_sum(64, 512, 32), 1),
        (lambda: kernels.tiled_row_sum(64, 512, (32, 128)), 1),
        (lambda: kernels.tiled_rms_norm(64, 512, (32, 128)), 128),
        (lambda: common.softmax(64, 512, 32), 512),
        (lambda: common.rms_norm(64, 512, 32), 512),
    ],
)
def test_row_operations_keep_no_more_than_a_row(make, largest):
    mod = attach(tvm.IRModule({"main": make()}), describe({}), {})
    names = [step.info.name for step in PIPELINE]
    contracted = tvm.transform.Sequential(PIPELINE[: names.index("ContractBuffers") + 1])(mod)["main"]
    assert max(np.prod(nodes.static_shape(tile)) for tile in accesses.allocated(contracted.body)) == largest


def test_a_long_sum_does_not_drift():
    x = np.full((1, 1 << 21), 0.1, "float32")
    found = tilelang.compile(kernels.row_sum(*x.shape, 1), -1, target="cpu")(x)
    np.testing.assert_allclose(found, x.sum(1, dtype="float64"), rtol=1e-6)


def test_softmax_is_vector_code_without_calls():
    kernel = tilelang.compile(common.softmax(40, 200, dtype="float32"), -1, target="cpu")
    x = np.random.default_rng(0).normal(size=(40, 200)).astype("float32")
    powers = np.exp(x.astype("float64"))
    np.testing.assert_allclose(kernel(x), powers / powers.sum(1, keepdims=True), rtol=2e-6)
    source = kernel.get_kernel_source()
    assert "llvm.fmuladd.v" in source and "@expf" not in source


@pytest.mark.parametrize("start", [-40, -3, 0, 30, 2**31 - 20, -(2**31)])
def test_an_offset_that_leaves_the_tensor_or_wraps(start):
    @T.prim_func
    def shifted(a: T.Tensor((70,), "float32"), b: T.Tensor((70,), "float32"), first: T.int32):
        with T.Kernel(1):
            T.annotate_safe_value({a: -7})
            for i in T.Parallel(64):
                b[first + i + 2] = a[first + i] + a[first * 2 + i]

    assert_as_reference(shifted, whole_numbers(70), np.zeros(70, "float32"), start)


def test_an_index_that_wraps_between_lanes():
    @T.prim_func
    def round_and_round(a: T.Tensor((300,), "int32"), b: T.Tensor((64,), "int32"), first: T.uint8):
        with T.Kernel(1):
            for i in T.Parallel(64):
                b[i] = a[first + T.cast(i, "uint8")]

    assert_as_reference(round_and_round, np.arange(300, dtype="int32"), np.zeros(64, "int32"), 250)


def test_checks_inside_vector_loops():
    @T.prim_func
    def checked(a: T.Tensor((64,), "int32"), b: T.Tensor((64,), "int32"), shift: T.int32, limit: T.int32):
        with T.Kernel(1):
            tile = T.alloc_shared((64,), "int32")
            T.copy(a, tile)
            for i in T.Parallel(64):
                near = T.if_then_else(i < limit, tile[i + shift], 0)
                b[i] = near // a[i]

    a, b = np.arange(1, 65, dtype="int32"), np.zeros(64, "int32")
    kernel = assert_as_reference(checked, a, b, 5, 59)
    with pytest.raises(tilelang.SimulationError, match=r"(?s)outside the on-chip buffer tile of shape \(64,\).*near ="):
        kernel(a, b, 5, 60)
    with pytest.raises(tilelang.SimulationError, match=r"(?s)division by zero.*near // a"):
        kernel(a - 40, b, 0, 64)


def test_a_race_between_iterations_runs_in_order():
    @T.prim_func
    def count(bins: T.Tensor((64,), "int32"), counts: T.Tensor((9,), "int32"), last: T.Tensor((9,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(64):
                counts[bins[i] + 4] += 1
            for i in T.serial(64):
                last[bins[i] + 4] = i

    assert_as_reference(count, whole_numbers(64, "int32"), np.zeros(9, "int32"), np.zeros(9, "int32"))


def test_reductions_along_each_axis_with_nans():
    @T.prim_func
    def extremes(
        x: T.Tensor((40, 70), "float32"), down: T.Tensor((2, 70), "float32"), across: T.Tensor((3, 40), "float32")
    ):
        with T.Kernel(1):
            tile = T.alloc_fragment((40, 70), "float32")
            columns, rows = T.alloc_fragment((2, 70), "float32"), T.alloc_fragment((3, 40), "float32")
            T.copy(x, tile)
            T.reduce_sum(tile, columns[0, :], dim=0)
            T.reduce_min(tile, columns[1, :], dim=0)
            T.reduce_max(tile, rows[0, :], dim=1)
            T.reduce_max(tile, rows[1, :], dim=1, nan_propagate=True)
            T.reduce_absmax(tile, rows[2, :], dim=1)
            T.copy(columns, down)
            T.copy(rows, across)

    x = whole_numbers((40, 70), most=1000)
    x[3], x[range(10, 40), range(40, 70)] = np.nan, np.nan
    assert_as_reference(extremes, x, np.zeros((2, 70), "float32"), np.zeros((3, 40), "float32"))
