"""Masks of indices cost only where they cut a tile, and blocks of unequal length are dealt evenly."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from ..test_attention_kernels import kernels
from .mask_kernels import SEEN, check_masked_product, masked_product

TARGET = {"kind": "wormhole", "grid": [2, 2]}


@pytest.mark.parametrize(
    ("name", "is_seed", "hidden"), [*((name, False, -np.inf) for name in SEEN), ("ragged", True, -64.0)]
)
def test_a_mask_hides_what_it_says(name, is_seed, hidden):
    kernel = tilelang.compile(masked_product(name, is_seed, hidden), [-1], target=TARGET)
    assert "mask_tile" in kernel.get_kernel_source()
    check_masked_product(kernel, name, is_seed, hidden, [-5, 31, 70, 2**31 - 100])


def test_only_the_tiles_that_are_cut_are_masked():
    counts = (
        tilelang.compile(
            kernels.forward(1, 1, 256, 32, causal=True, block_M=32, block_N=32),
            [-1],
            target=TARGET,
            options={"merge_trips": False, "resize_blocks": False},
        )
        .report()
        .counts
    )
    assert counts["mask_tile"] == 256 // 32


def test_a_mask_that_hides_nothing_is_dropped():
    assert "mask_tile" not in tilelang.compile(kernels.forward(1, 1, 256, 32), [-1], target=TARGET).get_kernel_source()


def test_a_mask_under_a_branch_is_made_only_on_its_trip():
    @T.prim_func
    def main(X: T.Tensor((32, 96), "float32"), Y: T.Tensor((32, 96), "float32")):
        with T.Kernel(1):
            x = T.alloc_fragment((32, 32), "float32")
            for step in T.serial(3):
                T.copy(X[0, step * 32], x)
                if step == 1:
                    for i, j in T.Parallel(32, 32):
                        x[i, j] = T.if_then_else(j > i, -1.0, x[i, j])
                for i, j in T.Parallel(32, 32):
                    Y[i, step * 32 + j] = x[i, j] * 2

    x = np.random.default_rng(0).standard_normal((32, 96), np.float32)
    kernel, (i, j) = tilelang.compile(main, [-1], target=TARGET), np.indices(x.shape)
    np.testing.assert_array_equal(kernel(x), 2 * np.where((j // 32 == 1) & (j - 32 > i), -1, x))
    assert kernel.report().counts["mask_tile"] == 1


def triangle(blocks, copies, grows):
    """Block b sums the first b + 1 tiles of X, or all from the b-th on."""

    @T.prim_func
    def main(X: T.Tensor((blocks * 32, 32), "float32"), Y: T.Tensor((copies, blocks * 32, 32), "float32")):
        with T.Kernel(blocks, copies) as (bx, by):
            total = T.alloc_fragment((32, 32), "float32")
            T.fill(total, by)
            for step in T.serial(0 if grows else bx, bx + 1 if grows else blocks):
                for i, j in T.Parallel(32, 32):
                    total[i, j] += T.sin(X[step * 32 + i, j])
            T.copy(total, Y[by, bx * 32 : (bx + 1) * 32, :])

    return main


@pytest.mark.parametrize(
    ("blocks", "copies", "grid", "grows"), [(7, 1, [2, 2], False), (5, 3, [2, 2], True), (9, 5, [3, 2], True)]
)
def test_each_block_of_unequal_length_runs_once(blocks, copies, grid, grows):
    x = np.random.default_rng(0).standard_normal((blocks, 32, 32), np.float32)
    sums = np.sin(x).cumsum(0) if grows else np.sin(x)[::-1].cumsum(0)[::-1]
    kernel = tilelang.compile(triangle(blocks, copies, grows), [-1], target={"kind": "wormhole", "grid": grid})
    expected = sums.reshape(-1, 32) + np.arange(copies)[:, None, None]
    np.testing.assert_allclose(kernel(x.reshape(-1, 32)), expected, atol=1e-5)


@pytest.mark.parametrize("grows", [True, False])
def test_cores_with_blocks_of_unequal_length_end_together(grows):
    def cycles(grid):
        return tilelang.compile(triangle(16, 1, grows), [-1], target={"kind": "wormhole", "grid": grid}).report().cycles

    # Dealt in turn, the last of four cores would make 40 of the 136 trips, and not 34.
    assert cycles([2, 2]) < cycles([1, 1]) * 36 / 136
