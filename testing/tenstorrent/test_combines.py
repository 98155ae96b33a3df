"""Tile atomics, as a combine between cores."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.simulator.launch import SEED

from ..compare import FLOAT32, TF32, assert_close, random_inputs
from .call_kernels import split_k
from .test_pipes import cores


def updated(kernel, inputs):
    *others, target = inputs
    kernel(*others, target := target.copy())
    return target


def checked(func, target, tolerance, monkeypatch, inputs=None):
    """The counts of a kernel that agrees with the reference, and gives the same bits under another schedule."""
    kernel, reference = (tilelang.compile(func, target=t) for t in (target, "reference"))
    inputs = inputs or random_inputs(reference)
    result = updated(kernel, inputs)
    assert_close(result, updated(reference, inputs), tolerance)
    with monkeypatch.context() as patch:
        patch.setenv(SEED, "3")
        np.testing.assert_array_equal(updated(kernel, inputs), result)
    return kernel.report(*inputs).counts


@pytest.mark.parametrize(
    ("shape", "splits", "grid", "sent"),
    [((32, 32), 4, (2, 2), 3), ((60, 64), 2, (4, 2), 4), ((32, 32), 7, (3, 1), 2), ((64, 64), 2, (1, 1), 0)],
)
def test_split_k_writes_each_tile_once(shape, splits, grid, sent, monkeypatch):
    counts = checked(split_k(*shape, 64 * splits, splits), cores(*grid), TF32, monkeypatch)
    assert counts.get("noc_async_write", 0) == sent
    assert counts["dram_write_bytes"] == -(-shape[0] // 32) * shape[1] // 32 * 4096


def test_split_k_still_multicasts(monkeypatch):
    counts = checked(split_k(64, 64, 128, 2), cores(4, 2), TF32, monkeypatch)
    assert counts["dram_read_bytes"] == 2 * 8 * 2048 + 4 * 4096


def folded(atomic, reduce, rows, dtype):
    @T.prim_func
    def whole(X: T.Tensor((rows, 64), dtype), Y: T.Tensor((1,), dtype)):
        with T.Kernel(2, T.ceildiv(rows, 32)) as (bx, by):
            x, by_row, total = (T.alloc_fragment(shape, dtype) for shape in ((32, 32), 32, 1))
            T.copy(X[by * 32, bx * 32], x)
            reduce(x, by_row, dim=1)
            reduce(by_row, total, dim=0)
            atomic(Y, total)

    return whole


@pytest.mark.parametrize(
    ("atomic", "reduce", "dtype"),
    [
        (T.atomic_add, T.reduce_sum, "float32"),
        (T.atomic_add, T.reduce_sum, "int32"),
        (T.atomic_max, T.reduce_max, "bfloat16"),
        (T.atomic_min, T.reduce_min, "int32"),
    ],
)
def test_a_whole_tensor_is_reduced_on_all_cores(atomic, reduce, dtype, monkeypatch):
    inputs = [np.random.default_rng(0).uniform(-90, 100, shape).astype(dtype) for shape in ((224, 64), (1,))]
    counts = checked(folded(atomic, reduce, 224, dtype), cores(5, 1), FLOAT32, monkeypatch, inputs)
    assert counts["cores"] == 5 and counts["noc_async_write_page"] == 1


def test_a_dynamic_number_of_blocks(monkeypatch):
    func = folded(T.atomic_add, T.reduce_sum, T.dynamic("rows"), "float32")
    kernel = tilelang.compile(func, target=cores(3, 1))
    for rows in (0, 20, 150):
        assert updated(kernel, [np.ones((rows, 64), "f"), np.ones(1, "f")]) == 1 + rows * 64


def scattered(start, trips=lambda _block: 2):
    """Block `b` adds a tile at row `start(b, k)` on each trip `k`."""

    @T.prim_func
    def scatter(X: T.Tensor((6, 32, 32), "float32"), Y: T.Tensor((256, 32), "float32")):
        with T.Kernel(6) as block:
            x = T.alloc_fragment((32, 32), "float32")
            T.copy(X[block, :, :], x)
            for k in T.serial(trips(block)):
                T.atomic_add(Y[start(block, k) * 32, 0], x)

    return scatter


@pytest.mark.parametrize(
    ("func", "busy"),
    [
        (lambda: scattered(lambda b, k: b), 6),
        (lambda: scattered(lambda b, k: k), 6),
        (lambda: scattered(lambda b, k: b // 3 * 2 + k), 6),
        (lambda: scattered(lambda b, k: b % 2, lambda b: b), 6),
        (lambda: scattered(lambda b, k: b + k), 1),
        (lambda: scattered(lambda b, k: k, lambda b: b + 1), 1),
        (lambda: scattered(lambda b, k: b % 2 * 4 + b // 2 + k), 2),
    ],
)
def test_blocks_that_can_meet_out_of_step_take_turns_on_one_core(func, busy, monkeypatch):
    assert checked(func(), cores(3, 2), FLOAT32, monkeypatch)["cores"] == busy


def test_tiles_and_single_elements_update_one_tensor(monkeypatch):
    @T.prim_func
    def both(X: T.Tensor((4, 32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(4, threads=1) as block:
            x = T.alloc_fragment((32, 32), "float32")
            T.copy(X[block, :, :], x)
            T.atomic_add(Y[0, 0], x)
            T.atomic_add(Y[T.cast(x[0, 0] > 0, "int32") * 7, block], 100.0)

    checked(both, cores(2, 2), FLOAT32, monkeypatch)


@pytest.mark.parametrize("offset", [0, 5])
def test_results_that_share_a_tile(offset, monkeypatch):
    @T.prim_func
    def column_sums(X: T.Tensor((96, 36), "float32"), Y: T.Tensor((48,), "float32")):
        with T.Kernel(3, 3) as (bx, by):
            x, sums = T.alloc_fragment((32, 12), "float32"), T.alloc_fragment(12, "float32")
            T.copy(X[by * 32, bx * 12], x)
            T.reduce_sum(x, sums, dim=0)
            T.atomic_add(Y[offset + bx * 12], sums)

    checked(column_sums, cores(3, 3), FLOAT32, monkeypatch)


def test_too_few_semaphores():
    with pytest.raises(tilelang.CompileError, match=r"needs 2 semaphores, and a core has 1:\n +parts_ready \(call_"):
        tilelang.compile(split_k(32, 32, 128, 4), target=cores(2, 2, semaphores=1))
