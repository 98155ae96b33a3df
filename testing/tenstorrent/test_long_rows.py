"""Blocks whose long axis is cut into passes, or shared among cores."""

import re

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.passes.blocks import cut_long_axes
from tilelang_backends.tenstorrent.passes.blocks.long_axes.chunks import Cut, Keeps

from ..compare import FLOAT32, SIXTEEN_BIT, assert_close
from .resident import guard_every_tensor, has_run_exact_form
from .row_kernels import (
    centre_in_place,
    check_centring,
    check_greatest,
    check_weighted_squares,
    checked_layer_norm,
    cores_to_a_block,
    index_of_greatest,
    normal,
    rms_norm_by_reducer,
    rms_norm_of,
    softmax,
    softmax_of,
    weighted_squares,
)
from .test_pipes import cores


def compiled(func, target, **options):
    return tilelang.compile(func, [-1], target=target, options=options)


@pytest.mark.parametrize(("l1_bytes", "reads"), [(550_000, 1), (100_000, 3)])
def test_a_row_that_is_too_long_goes_in_passes_and_is_read_again_only_if_it_cannot_stay(l1_bytes, reads):
    x, target = normal((32, 1024)), cores(1, 1, l1_bytes=l1_bytes)
    kernel = compiled(softmax(*x.shape), target)
    assert_close(kernel(x), softmax_of(x), FLOAT32)
    assert kernel.report().counts["dram_read_bytes"] == reads * 32 * 4096


def test_one_block_uses_many_cores_and_is_read_once():
    x = normal((32, 2048), "bfloat16")
    kernel = compiled(softmax(*x.shape, 32, "bfloat16"), "wormhole")
    counts = kernel.report().counts
    assert counts["cores"] == cores_to_a_block(kernel) >= 16 and counts["dram_read_bytes"] == x.nbytes


@pytest.mark.parametrize(
    ("cut", "grid"),
    [
        (Cut(1, 4, Keeps.LOADS, 2), (2, 1)),
        (Cut(3, 2, Keeps.NOTHING, 2), (2, 2)),  # two waves, and a core to spare
        (Cut(5, 2, Keeps.EVERYTHING, 1), (4, 3)),  # the second block starts in the middle of a row of cores
        (Cut(35, 4, Keeps.EVERYTHING, 2), (8, 8)),  # the partial results are more than one tile
    ],
)
def test_any_cut_is_right_for_ragged_rows(cut, grid, monkeypatch):
    monkeypatch.setattr(cut_long_axes._Search, "best", lambda _search: cut)
    x = normal((40, 1190)) - np.float32(20)
    kernel = compiled(softmax(*x.shape, 32), cores(*grid))
    assert_close(kernel(x), softmax_of(x), FLOAT32)
    assert cores_to_a_block(kernel) == cut.parts


def test_nan_in_one_cores_stretch_reaches_the_whole_row():
    x = normal((32, 1024), "bfloat16")
    kernel = guard_every_tensor(compiled(softmax(*x.shape, 32, "bfloat16"), cores(2, 2)))
    assert_close(kernel(x), softmax_of(x), SIXTEEN_BIT)
    assert cores_to_a_block(kernel) == 4 and not has_run_exact_form(kernel)
    x[3, 1000], x[4, :512] = np.nan, -np.inf
    assert_close(kernel(x), softmax_of(x), SIXTEEN_BIT)


def test_columns_of_integers_are_updated_in_place():
    kernel = compiled(centre_in_place(40, 1000), cores(3, 2))
    check_centring(kernel, 40, 1000)
    assert cores_to_a_block(kernel) > 1


def test_the_number_of_rows_may_be_dynamic():
    kernel = compiled(softmax(T.dynamic("rows"), 1024), cores(2, 2, l1_bytes=200_000))
    for x in normal((3, 1024)), normal((40, 1024)):
        assert_close(kernel(x), softmax_of(x), FLOAT32)


@pytest.mark.parametrize("step", [None, 64])
def test_a_reducer_leaves_the_sfpu_only_each_rows_scale(step):
    x = normal((64, 128), "bfloat16")
    kernel = compiled(rms_norm_by_reducer(*x.shape, step=step), cores(1, 1))
    assert_close(kernel(x), rms_norm_of(x), SIXTEEN_BIT)
    counts = kernel.report().counts
    assert counts["sfpu_chain"] == 2 and not {"add_unary_tile", "add_binary_tile", "mul_binary_tile"} & counts.keys()


def test_a_reducers_loop_is_shared_among_spare_cores():
    @T.prim_func
    def main(A: T.Tensor((64, 1000)), X: T.Tensor((1000,)), Y: T.Tensor((64,))):
        with T.Kernel(2) as bx:
            a, x, y = (
                T.alloc_shared((32, 128), "float32"),
                T.alloc_shared(128, "float32"),
                T.alloc_fragment(32, "float32"),
            )
            sums = T.alloc_reducer(32, "float32")
            T.reducer_init(sums, 3)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(A[bx * 32, k * 128], a)
                T.copy(X[k * 128], x)
                for i, j in T.Parallel(32, 128):
                    T.reducer_update(sums[i], a[i, j] * x[j])
            T.finalize_reducer(sums, y)
            T.copy(y, Y[bx * 32])

    kernel, a, x = compiled(main, cores(2, 2)), normal((64, 1000)), normal(1000)
    assert_close(kernel(a, x), (a.astype("d") @ x + 3).astype("f"), FLOAT32)
    assert cores_to_a_block(kernel) == 2


@pytest.mark.parametrize(("first", "is_on_fpu"), [(0, True), (1000, False), (2**24, False)])
def test_indices_are_compared_as_floats_only_if_those_hold_them(first, is_on_fpu):
    kernel = compiled(index_of_greatest(first), cores(1, 1))
    check_greatest(kernel, first)
    assert ("reduce_tile" in kernel.report().counts) == is_on_fpu


def test_rows_with_a_label_and_a_length_each_are_stacked():
    @T.prim_func
    def main(
        X: T.Tensor((40, 200)), Labels: T.Tensor((40,), "int32"), Ends: T.Tensor((40,), "int32"), Loss: T.Tensor((40,))
    ):
        with T.Kernel(40) as row:
            powers, picked = T.alloc_fragment(200, "float32"), T.alloc_fragment(200, "float32")
            total, score = T.alloc_fragment(1, "float32"), T.alloc_fragment(1, "float32")
            end = Ends[row] + 1
            for j in T.Parallel(200):
                powers[j] = T.if_then_else(j < end, T.exp(X[row, j]), 0)
                picked[j] = T.if_then_else(j == Labels[row], X[row, j], 0)
            T.reduce_sum(powers, total)
            T.reduce_sum(picked, score)
            Loss[row] = T.log(total[0]) - score[0]

    x, labels, ends = normal((40, 200)), np.arange(40, dtype=np.int32) * 3, np.arange(40, dtype=np.int32) * 5
    expected = np.log((np.exp(x) * (np.arange(200) <= ends[:, None])).sum(1)) - x[np.arange(40), labels]
    kernel = compiled(main, cores(1, 1))
    assert_close(kernel(x, labels, ends), expected, FLOAT32)
    assert kernel.report(x, labels, ends).counts["blocks"] <= 2


def running_sums(length, step):
    @T.prim_func
    def main(X: T.Tensor((4, length)), Y: T.Tensor((4, length))):
        with T.Kernel(4) as row:
            x = T.alloc_fragment(step, "float32")
            for k in T.serial(length // step):
                T.copy(X[row, k * step], x)
                T.cumsum(x)
                T.copy(x, Y[row, k * step])

    return main


def test_a_row_that_is_needed_whole_is_refused_with_a_length_that_fits():
    with pytest.raises(tilelang.CompileError, match="bytes of L1") as refusal:
        compiled(running_sums(16384, 16384), "wormhole")
    assert "smaller blocks" not in str(refusal.value)
    step = int(re.search(r"at most ([\d,]+) elements at a time", str(refusal.value))[1].replace(",", ""))
    assert step >= 1024 and compiled(running_sums(16384, step), "wormhole").report().counts["launches"] == 1


def test_without_resizing_the_refusal_names_the_option():
    with pytest.raises(tilelang.CompileError, match="leave resize_blocks on"):
        compiled(softmax(32, 8192), "wormhole", resize_blocks=False)


@pytest.mark.parametrize("length", [96, 90])
def test_the_terms_of_a_reduction_on_the_sfpu_stay_in_dst(length):
    kernel = compiled(weighted_squares(40, length), cores(1, 1), resize_blocks=False)
    check_weighted_squares(kernel, 40, length)
    buffers = [name for row in kernel.report().tables["Circular buffers"] for name in row["buffer"].split(", ")]
    assert ("terms_masked" if length % 32 else "terms") not in buffers


def test_cores_that_share_rows_read_no_padding_of_a_vector():
    kernel = checked_layer_norm(3072, target=cores(8, 4))
    assert cores_to_a_block(kernel) > 12 and kernel.report().counts["dram_read_bytes"] == (32 + 2) * 3072 * 2
