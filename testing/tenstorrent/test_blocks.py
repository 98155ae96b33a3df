"""The compiler chooses the blocks, and the results are still the author's."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from ..compare import FLOAT32, SIXTEEN_BIT, TF32, assert_agrees, assert_close, random_inputs
from . import block_kernels as kernels

FOUR_CORES = {"kind": "wormhole", "grid": [2, 2]}
AS_WRITTEN = {"resize_blocks": False}


def product(kernel):
    a, b, *_ = random_inputs(kernel)
    return a, b, a.astype("f") @ b.astype("f")


def checked_gemm(func, **how):
    kernel = tilelang.compile(func, [-1], target=FOUR_CORES, **how)
    a, b, expected = product(kernel)
    assert_close(kernel(a, b).astype("f"), expected, SIXTEEN_BIT)
    return kernel.report().counts


def test_small_blocks_of_a_gemm_merge():
    func = kernels.gemm(250, 256, 64, 16, 16)
    merged = checked_gemm(func)
    written = tilelang.compile(func, [-1], target=FOUR_CORES, options=AS_WRITTEN).report().counts
    assert merged["blocks"] <= 16 and written["blocks"] == 256


def test_one_large_block_is_split_among_the_cores():
    assert checked_gemm(kernels.gemm(128, 128, 128, 128, 128))["cores"] == 4


@pytest.mark.parametrize("rows_a_block", [1, 4])
def test_single_rows_fill_a_tile(rows_a_block):
    kernel = tilelang.compile(kernels.centred_rows(100, 64, rows_a_block), [-1], target=FOUR_CORES)
    (x,) = random_inputs(kernel)
    expected = x.astype("f") - x.astype("f").max(1, keepdims=True) + np.arange(100, dtype="f")[:, None] / 64
    assert_close(kernel(x).astype("f"), expected, SIXTEEN_BIT)
    counts = kernel.report().counts
    assert counts["blocks"] == 4


def test_rows_that_no_block_has_are_not_stored():
    assert_agrees(kernels.centred_rows(100, 64, blocks=70), SIXTEEN_BIT, out_idx=(), target=FOUR_CORES)


def test_a_run_time_number_of_single_rows():
    kernel = tilelang.compile(kernels.centred_rows(T.dynamic("rows"), 64), [-1], target=FOUR_CORES)
    x = np.ones((70, 64), "bfloat16")
    assert_close(kernel(x).astype("f"), np.tile(np.arange(70, dtype="f")[:, None] / 64, 64), SIXTEEN_BIT)
    assert kernel.report(x).counts["blocks"] == 3


@pytest.mark.parametrize("workers", [1, 5, 16])
def test_a_persistent_and_swizzled_gemm_is_a_plain_one(workers):
    plain = tilelang.compile(kernels.gemm(128, 128, 64, 32, 32), [-1], target=FOUR_CORES).report().counts
    counts = checked_gemm(kernels.swizzled_gemm(128, 128, 64, workers))
    assert counts["cores"] == 4 and counts["dram_read_bytes"] == plain["dram_read_bytes"]


def test_stream_k_still_overwrites_the_blocks_that_it_stores():
    kernel = assert_agrees(kernels.stream_k(64, 96, 128, 4), TF32, out_idx=(), target=FOUR_CORES)
    a, b, expected = product(kernel)
    was_added = np.kron([[0, 1, 0], [0, 1, 0]], np.ones((32, 32), "f")).astype("f")
    kernel(a, b, c := np.where(was_added, 100, np.nan).astype("f"))
    assert_close(c - 100 * was_added, expected, TF32)
    counts = kernel.report().counts
    assert counts["launches"] == 1 and "fill_pieces" in counts, "the data mover has the mask"


def test_a_gemm_transposes_its_fixed_factor_and_its_result_in_place_of_a_large_factor():
    k, q = (np.random.default_rng(0).integers(-1, 2, (rows, 32)) for rows in (128, 128))
    kernel = tilelang.compile(kernels.added_products(128, 128), [-1], target={"kind": "wormhole", "grid": [1, 1]})
    np.testing.assert_array_equal(kernel(k.astype("bfloat16"), q.astype("bfloat16")), q @ k.T @ k)
    assert kernel.report().counts["transpose_tile"] == 4 + 4


def test_stream_k_with_one_tile_still_uses_every_core():
    kernel = assert_agrees(kernels.stream_k(32, 32, 256, 3), TF32, out_idx=(), target=FOUR_CORES)
    assert kernel.report().counts["cores"] == 4


def test_split_k_is_joined_where_there_are_tiles_for_every_core():
    def cycles(func, **how):
        return assert_agrees(func, TF32, out_idx=(), target=FOUR_CORES, **how).report().cycles

    assert cycles(kernels.split_k(64, 64, 256, 4)) == cycles(kernels.split_k(64, 64, 256, 1))


@pytest.mark.parametrize("epilogue", [lambda x: T.max(x, 0), lambda x: x + 1, lambda x: x * x, lambda x: x * 3])
def test_each_part_of_a_split_sum_keeps_its_epilogue(epilogue):
    assert_agrees(kernels.split_k(64, 64, 128, 4, epilogue), TF32, out_idx=(), target=FOUR_CORES)


def test_trips_that_see_one_another_stay_in_order():
    kernel = tilelang.compile(kernels.running_sum(8), target=FOUR_CORES)
    (x,) = random_inputs(kernel)
    expected = x.reshape(9, 32, 32).cumsum(0).reshape(x.shape)
    kernel(x)
    assert_close(x, expected, FLOAT32)


@pytest.mark.parametrize("columns", [4, 7])
def test_blocks_that_fetch_the_same_offset_share_a_load(columns):
    func, target = kernels.gathered_gemm(3, columns * 32, 128), {"kind": "wormhole", "grid": [4, 1]}
    kernel = tilelang.compile(func, [-1], target=target, options=AS_WRITTEN)
    a, b, _ = product(kernel)
    order, depths = np.array([2, 0, 1], "int32"), np.array([4, 0, 3], "int32")
    rows = [a[n * 32 : n * 32 + 32, : depths[n] * 32].astype("f") @ b[: depths[n] * 32].astype("f") for n in order]
    assert_close(kernel(a, b, order, depths).astype("f"), np.concatenate(rows), SIXTEEN_BIT)
    assert kernel.report(a, b, order, depths).counts["noc_async_write_multicast"] == 7 * -(-columns // 4)


def test_a_large_gemms_blocks_grow_so_that_it_reads_less():
    func = kernels.gemm(4096, 4096, 2048, 128, 128)
    chosen, written = (tilelang.compile(func, target="wormhole", options=each).report() for each in ({}, AS_WRITTEN))
    assert chosen.counts["dram_read_bytes"] < written.counts["dram_read_bytes"] and chosen.cycles < written.cycles
