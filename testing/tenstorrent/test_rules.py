"""Merging trips, narrowing DST, reading ahead and storing behind are rules: they apply to kernels of many shapes."""

import random

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.ir.tensix import Tensix

from .. import kernels
from ..compare import SIXTEEN_BIT, assert_close, random_inputs
from ..fuzz.roundings import rounding_program
from ..fuzz.trials import defined_by
from . import loop_kernels as loops
from .loop_kernels import BF16, F32

F16 = "float16"
UNMERGED = {"merge_trips": False}


def compiled(func, grid=(1, 1), **options):
    return tilelang.compile(func, [-1], target={"kind": "tenstorrent", "grid": grid}, options=options)


def checked(specimen, grid=(1, 1), **options):
    func, in_numpy = specimen
    kernel = compiled(func, grid, **options)
    inputs = random_inputs(kernel, 0, *((-4, 4) if any("int" in str(p.dtype) for p in kernel.params) else (-1, 1)))
    assert_close(kernel(*inputs).astype("d"), in_numpy(*(x.astype("d") for x in inputs)), SIXTEEN_BIT)
    return kernel


def one_loop(trip, in_numpy, K=128):
    """`trip(a, b, total, k)` follows the loads of two tiles along K."""

    @T.prim_func
    def main(A: T.Tensor((2, 32, K), BF16), B: T.Tensor((K, 32), BF16), Y: T.Tensor((32, 32), F32)):
        with T.Kernel(1):
            a, b, total = (
                T.alloc_shared((1, 32, 32), BF16),
                T.alloc_shared((32, 32), BF16),
                T.alloc_fragment((32, 32), F32),
            )
            T.clear(total)
            for k in T.serial(K // 32):
                T.copy(A[1:2, :, k * 32 : (k + 1) * 32], a)
                T.copy(B[k * 32, 0], b)
                trip(a, b, total, k)
            T.copy(total, Y)

    return main, lambda a, b: in_numpy(a[1], b)


@T.macro
def plain_product(a, b, total, k):
    T.gemm(a, b, total)


@T.macro
def in_two_levels(a, b, total, k):
    part = T.alloc_fragment((32, 32), F32)
    T.gemm(a, b, part, clear_accum=True)
    for i, j in T.Parallel(32, 32):
        total[i, j] += part[i, j]


@T.macro
def scaled_parts(a, b, total, k):
    part = T.alloc_fragment((32, 32), F32)
    T.gemm(a, b, part, clear_accum=True)
    for i, j in T.Parallel(32, 32):
        total[i, j] += part[i, j] * T.cast(k // 2 + 1, F32)


@T.macro
def masked_by_position(a, b, total, k):
    for i, j in T.Parallel(32, 32):
        b[i, j] = T.if_then_else(k * 32 + i < 50, b[i, j], 1)
    T.gemm(a, b, total)


@T.macro
def masked_in_each_trip(a, b, total, k):
    for i, j in T.Parallel(32, 32):
        b[i, j] = T.if_then_else(i < 9, b[i, j], 0)
    T.gemm(a, b, total)


@T.macro
def decaying(a, b, total, k):
    for i, j in T.Parallel(32, 32):
        total[i, j] *= 0.5
    T.gemm(a, b, total)


@T.macro
def largest_part(a, b, total, k):
    part = T.alloc_fragment((32, 32), F32)
    T.gemm(a, b, part, clear_accum=True)
    for i, j in T.Parallel(32, 32):
        total[i, j] = T.max(total[i, j], part[i, j])


@T.macro
def across_the_trips(a, b, total, k):
    T.gemm(a, b, total, transpose_B=True)


def parts(a, b, turn=False):
    return np.stack([a[:, k : k + 32] @ (b[k : k + 32].T if turn else b[k : k + 32]) for k in range(0, 128, 32)])


POSITIONS = np.arange(128)[:, None]
MERGING = {
    "scaled, ragged": lambda: loops.scaled_gemm(32, 40, 120),
    "dequantised, from trip 1": lambda: loops.scaled_gemm(32, 32, 160, weights="int8", first=1),
    "scales by group": lambda: loops.grouped_gemm(32, 32, 192, group=64),
    "half tiles": lambda: loops.scaled_gemm(32, 32, 40, (32, 32, 16)),
    "gated": lambda: loops.two_gemms(32, 32, 120),
    "two into one": lambda: loops.two_gemms(32, 32, 128, is_gated=False),
    "with a reduction": lambda: loops.normed_gemm(32, 32, 120),
    "only reductions": lambda: loops.row_statistics(32, 120),
    "two layers": lambda: loops.fused_mlp(32, 64, 120),
    "leading axis": lambda: one_loop(plain_product, np.matmul),
    "two levels": lambda: one_loop(in_two_levels, np.matmul),
    "masked": lambda: one_loop(masked_by_position, lambda a, b: a @ np.where(POSITIONS < 50, b, 1)),
}
NOT_MERGING = {
    "parts scaled by group": lambda: one_loop(scaled_parts, lambda a, b: a @ (b * (POSITIONS // 64 + 1))),
    "scales by trip": lambda: loops.grouped_gemm(32, 32, 128),
    "mask by trip": lambda: one_loop(masked_in_each_trip, lambda a, b: a @ (b * (POSITIONS % 32 < 9))),
    "decay": lambda: one_loop(decaying, lambda a, b: np.tensordot([1 / 8, 1 / 4, 1 / 2, 1], parts(a, b), 1)),
    "largest part": lambda: one_loop(largest_part, lambda a, b: parts(a, b).max(0, initial=0)),
    "another axis": lambda: one_loop(across_the_trips, lambda a, b: parts(a, b, turn=True).sum(0)),
}


@pytest.mark.parametrize("name", MERGING)
def test_trips_merge(name):
    merged, plain = checked(MERGING[name]()), compiled(MERGING[name]()[0], **UNMERGED)
    assert merged.report().counts["cb_push_back"] < plain.report().counts["cb_push_back"]


@pytest.mark.parametrize("name", NOT_MERGING)
def test_trips_that_differ_stay_apart(name):
    kernel, plain = checked(NOT_MERGING[name]()), compiled(NOT_MERGING[name]()[0], **UNMERGED)
    assert kernel.get_kernel_source() == plain.get_kernel_source()


def test_a_float32_sum_is_scaled_before_it_overflows():
    @T.prim_func
    def mean(X: T.Tensor((32, 256), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((32, 32), "float32")
            part, total = T.alloc_fragment(32, "float32"), T.alloc_fragment(32, "float32")
            T.clear(total)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(X[0, k * 32], x)
                T.reduce_sum(x, part, dim=1)
                for i in T.Parallel(32):
                    total[i] += part[i] * (1 / 256)
            T.copy(total, Y)

    found = tilelang.compile(mean, [-1], target="tenstorrent")(np.full((32, 256), 3e36, np.float32))
    np.testing.assert_allclose(found, 3e36, rtol=0.01)


def test_a_float16_sum_is_scaled_before_it_overflows():
    @T.prim_func
    def main(X: T.Tensor((32, 256), F16), Y: T.Tensor((32,), F16)):
        with T.Kernel(1):
            x, part, mean = T.alloc_fragment((32, 32), F16), T.alloc_fragment((32,), F16), T.alloc_fragment((32,), F16)
            T.clear(mean)
            for k in T.serial(8):
                T.copy(X[0, k * 32], x)
                T.reduce_sum(x, part, dim=1)
                for i in T.Parallel(32):
                    mean[i] += part[31 - i] * T.cast(1 / 256, F16)
            T.copy(mean, Y)

    kernel = compiled(main)
    (x,) = random_inputs(kernel, 0, 500, 1000)
    assert_close(kernel(x).astype("d"), x.astype("d").mean(1)[::-1], SIXTEEN_BIT)


def test_the_stages_of_a_single_trip_leave_room_for_what_follows():
    @T.prim_func
    def main(A: T.Tensor((32, 32), BF16), X: T.Tensor((32, 512), F32), Y: T.Tensor((32, 512), F32)):
        with T.Kernel(1):
            a, total = T.alloc_shared((32, 32), BF16), T.alloc_fragment((32,), F32)
            T.clear(total)
            for k in T.Pipelined(1, num_stages=4):
                T.copy(A[0, k * 32], a)
                T.reduce_sum(a, total, dim=1, clear=False)
            for i, j in T.Parallel(32, 512):
                Y[i, j] = X[i, j] * total[i]

    checked((main, lambda a, x: x * a.sum(1, keepdims=True)), l1_budget=300_000)


def is_narrow(kernel):
    return not Tensix.of(kernel._lowered).dst_is_32_bit


def assert_width_changes_nothing(kernel, func):
    inputs = random_inputs(kernel)
    np.testing.assert_array_equal(kernel(*inputs), compiled(func, fp32_dest_acc_en=True)(*inputs))


@pytest.mark.parametrize(
    ("element", "in_numpy", "narrows"),
    [
        (lambda a, b, *_: T.min(T.max(0, a + b), 0.5), lambda a, b: np.clip(a + b, 0, 0.5), True),
        (lambda a, b, *_: -T.abs(a - b) / 4, lambda a, b: -abs(a - b) / 4, True),
        (lambda a, b, *_: T.if_then_else(a > b, a + b, a * 0.125), lambda a, b: np.where(a > b, a + b, a / 8), True),
        (lambda a, b, i, j: T.if_then_else(i >= j, a, 0), lambda a, b: np.tril(a), True),
        (lambda a, b, *_: a + b + a, lambda a, b: 2 * a + b, False),
        (lambda a, b, *_: a.astype(F16) + b.astype(F16), lambda a, b: a + b, False),
        (lambda a, b, *_: a + 1, lambda a, b: a + 1, False),
        (lambda a, b, *_: (a + b) * 0.75, lambda a, b: (a + b) * 0.75, False),
        (lambda a, b, *_: T.max(a.astype(F32), 0.3), lambda a, b: np.maximum(a, 0.3), False),
        (lambda a, b, *_: T.if_then_else(a + b > 0, a, b), lambda a, b: np.where(a + b > 0, a, b), False),
    ],
)
def test_dst_is_narrow_where_that_changes_no_result(element, in_numpy, narrows):
    func = kernels.elementwise((64, 64), element, BF16)
    kernel = checked((func, in_numpy))
    assert is_narrow(kernel) == narrows
    assert_width_changes_nothing(kernel, func)


def test_a_sum_that_scalar_code_stores_is_rounded():
    @T.prim_func
    def main(A: T.Tensor((32, 32), BF16), B: T.Tensor((32, 32), BF16), Y: T.Tensor((32, 40), BF16)):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j + 1] = A[i, j] + B[i, j]

    assert_width_changes_nothing(compiled(main), main)


def test_random_kernels_give_the_same_bits_at_either_width():
    funcs = [defined_by(rounding_program(random.Random(seed)).source)["main"] for seed in range(16)]
    narrow = [(kernel, func) for func in funcs if is_narrow(kernel := compiled(func))]
    assert len(narrow) >= 4
    for kernel, func in narrow:
        assert_width_changes_nothing(kernel, func)


def some_terms(stages):
    """An inner loop of loads, a load under a branch and one after both, in a loop on a mutable variable."""

    @T.prim_func
    def main(X: T.Tensor((160, 96), BF16), Z: T.Tensor((160, 32), BF16), Y: T.Tensor((160, 32), F32)):
        with T.Kernel(1):
            total, row = T.alloc_fragment((32, 32), F32), T.alloc_var("int32", init=0)
            for block in T.Pipelined(5, num_stages=stages):
                T.clear(total)
                for k in T.serial(block % 4):
                    for i, j in T.Parallel(32, 32):
                        total[i, j] += X[block * 32 + i, k * 32 + j]
                if row != 2:
                    for i, j in T.Parallel(32, 32):
                        total[i, j] -= Z[block * 32 + i, j]
                row += 1
                T.copy(total, Y[block * 32, 0])

    blocks = np.arange(160)[:, None] // 32
    return main, lambda x, z: sum(x[:, k * 32 : k * 32 + 32] * (k < blocks % 4) for k in range(3)) - z * (blocks != 2)


READING_AHEAD = {
    "hoisted weights, two batches": lambda: loops.residual_norm(150, 40),
    "ragged K": lambda: loops.scaled_gemm(64, 64, 150),
    "two stages, two batches": lambda: loops.two_gemms(32, 32, 100),
    "loads that stay": lambda: loops.two_gemms(64, 64, 100, stages=0),
    "two loops": lambda: loops.row_statistics(64, 150),
    "branches": lambda: some_terms(0),
    "branches, three stages": lambda: some_terms(3),
}


@pytest.mark.parametrize("name", READING_AHEAD)
def test_the_reader_reads_ahead(name, monkeypatch):
    monkeypatch.setenv("TILELANG_SCHEDULE_SEED", "1")
    counts = checked(READING_AHEAD[name](), resize_blocks=False, **UNMERGED).report().counts
    assert counts["noc_async_read_barrier_with_trid"] > counts.get("noc_async_read_barrier", 0)


@pytest.mark.parametrize("stages", [1, 2])
def test_shallow_buffers_are_not_read_ahead(stages):
    assert "noc_async_read_barrier_with_trid" not in checked(some_terms(stages)).report().counts


@pytest.mark.parametrize("rows", [128, 90])
def test_several_stores_wait_for_the_next_blocks_loads(rows, monkeypatch):
    monkeypatch.setenv("TILELANG_SCHEDULE_SEED", "1")
    kernel = checked(loops.gemm_with_two_results(rows, 128, 2048), (2, 2), resize_blocks=False)
    assert "if (store_0 == 1)" in kernel.get_kernel_source()
