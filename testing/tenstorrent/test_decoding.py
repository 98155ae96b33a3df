"""Attention with few queries does no work for padding, and reads each key once."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import ops

from ..compare import SIXTEEN_BIT, assert_agrees, assert_close
from . import decode_kernels as kernels

ONE_CORE, FOUR_CORES = ({"kind": "wormhole", "grid": [side, side]} for side in (1, 2))


def test_padding_heads_cost_nothing():
    q, k, v = kernels.caches(1, 8, 4, 128, dtype="float16")
    padded, exact = (tilelang.compile(kernels.padded_heads(8, 4, 128, rows=n), [-1], target=ONE_CORE) for n in (64, 4))
    assert_close(padded(q[0, :, 0], k[0], v[0]).astype("f"), kernels.attended(q, k, v)[0, :, 0], SIXTEEN_BIT)
    assert padded.report().cycles == exact.report().cycles


def test_rows_that_are_summed_or_read_backwards_stay():
    @T.prim_func
    def main(X: T.Tensor((96, 128), "float32"), Y: T.Tensor((3, 20), "float32")):
        with T.Kernel(1):
            x, y = [T.alloc_fragment((96, 128), "float32") for _ in range(2)]
            sums = T.alloc_fragment(128, "float32")
            T.copy(X, x)
            T.reduce_sum(x, sums, dim=0)
            for i, j in T.Parallel(96, 128):
                y[i, j] = sums[j] + x[95 - i, j] + x[70, j]
            T.copy(y, Y[0, 0])

    kernel = assert_agrees(main, 1e-5, target=ONE_CORE)
    assert kernel.report().counts["dram_read_bytes"] == 96 * 32 * 4


@pytest.mark.parametrize("layout", ["BHSD", "BSHD"])
def test_the_heads_of_a_group_are_the_rows_of_one_block(layout):
    q, k, v = kernels.caches(2, 6, 3, 100)
    laid = [each.swapaxes(1, 2) if layout == "BSHD" else each for each in (q, k, v)]
    compiled = ops.flash_attention.compile(*laid, layout=layout, target=FOUR_CORES)
    assert_close(compiled(*laid).reshape(q.shape).astype("f"), kernels.attended(q, k, v), SIXTEEN_BIT)
    assert compiled.report().counts["blocks"] == 4


def test_keys_past_a_length_are_not_read():
    q, k, v = kernels.caches(4, 2, 2, 768)
    lengths = np.array([2**40, 200, 1, -5])
    k[1:, :, 200:], v[1:, :, 200:] = np.nan, np.nan
    compiled = ops.flash_attention.compile(q, k, v, key_lengths=lengths, target=ONE_CORE)
    assert_close(compiled(q, k, v, lengths).astype("f"), kernels.attended(q, k, v, lengths), SIXTEEN_BIT)
    given, longest = (compiled.report(*inputs).counts["dram_read_bytes"] for inputs in [(q, k, v, lengths), ()])
    assert longest >= k.nbytes + v.nbytes > 2 * given


def sharers(report):
    return report.tables["Cores"][0]["cores to a block"]


@pytest.mark.parametrize("trips", [16, 13])
def test_a_long_cache_is_shared_among_the_cores(trips):
    q, k, v = kernels.caches(1, 4, 4, 64 * trips, dtype="float16")
    k[0, 0, 700] = 4 * q[0, 1, 0]  # this head's peak is far greater in one part
    kernel = tilelang.compile(kernels.padded_heads(4, 4, 64 * trips), [-1], target=FOUR_CORES)
    assert_close(kernel(q[0, :, 0], k[0], v[0]).astype("f"), kernels.attended(q, k, v)[0, :, 0], SIXTEEN_BIT)
    assert sharers(report := kernel.report()) == 4
    assert report.counts["dram_read_bytes"] < 1.1 * (k.nbytes + v.nbytes)


def test_parts_that_have_no_keys_add_nothing():
    q, k, v = kernels.caches(1, 2, 2, 4096)
    compiled = ops.flash_attention.compile(q, k, v, key_lengths=np.int32([0]), target=FOUR_CORES)
    assert sharers(compiled.report()) == 4
    for length in 0, 1100:
        found = compiled(q, k, v, np.int32([length]))
        assert_close(found.astype("f"), kernels.attended(q, k, v, [length]), SIXTEEN_BIT)


def test_a_part_may_be_wholly_masked_and_its_nan_shows():
    q, k, v = kernels.caches(1, 4, 4, 1024, dtype="float16")
    kernel = tilelang.compile(kernels.padded_heads(4, 4, 1024, seen=600), [-1], target=FOUR_CORES)
    assert sharers(kernel.report()) == 4
    v[0, 0, 400, 5] = np.nan
    assert_close(kernel(q[0, :, 0], k[0], v[0]).astype("f"), kernels.attended(q, k, v, [600])[0, :, 0], SIXTEEN_BIT)


@pytest.mark.parametrize("how", [{"decay": 0.5}, {"temperature": 2}])
def test_sums_that_depend_on_the_order_of_trips_stay_on_one_core(how):
    kernel = tilelang.compile(kernels.padded_heads(4, 4, 1024, **how), [-1], target=FOUR_CORES)
    assert sharers(kernel.report()) == 1


@pytest.mark.parametrize("target", [ONE_CORE, FOUR_CORES], ids=["one core", "shared"])
def test_several_pages_make_one_trip(target):
    kernel = tilelang.compile(kernels.paged(4, 12), [-1], target=target)
    for length, junk in (7, np.nan if target is ONE_CORE else 1000), (210, 1000):
        inputs, expected = kernels.paged_case(length, junk)
        assert_close(kernel(*inputs).astype("f"), expected, SIXTEEN_BIT)
    assert sharers(report := kernel.report(*inputs)) == (4 if target is FOUR_CORES else 1)
    assert "read_pieces" not in report.counts
    assert next(row["tiles"] for row in report.tables["Circular buffers"] if row["buffer"] == "k") == 2 * 4
