"""Blocks on several threads."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from . import kernels
from .support import TWO_THREADS, assert_as_reference, is_threaded, whole_numbers

BLOCKS, WIDTH = 2048, 256


def test_atomic_updates_are_not_lost():
    @T.prim_func
    def contend(
        x: T.Tensor((BLOCKS, WIDTH), "int32"),
        sums: T.Tensor((WIDTH,), "int32"),
        counter: T.Tensor((1,), "int32"),
        tickets: T.Tensor((BLOCKS, 8), "int32"),
    ):
        with T.Kernel(BLOCKS) as b:
            row = T.alloc_fragment((WIDTH,), "int32")
            T.copy(x[b, :], row)
            T.atomic_add(sums, row)
            for i in T.Parallel(8):
                tickets[b, i] = T.atomic_add(counter[0], 1, return_prev=True)

    kernel, x = (
        tilelang.compile(contend, [1, 2, 3], target="cpu", options=TWO_THREADS),
        whole_numbers((BLOCKS, WIDTH), "int32"),
    )
    assert is_threaded(kernel)
    for _ in range(30):
        sums, _, tickets = kernel(x)
        np.testing.assert_array_equal(sums, x.sum(0))
        np.testing.assert_array_equal(np.sort(tickets, None), np.arange(tickets.size))


@pytest.mark.parametrize(("back", "threaded"), [(0, True), (1, False)])
def test_blocks_that_read_what_others_write_run_in_turn(back, threaded):
    @T.prim_func
    def update(x: T.Tensor((64, 1024), "int32")):
        with T.Kernel(8, 8) as (bx, by):
            for j in T.Parallel(1024):
                x[bx * 8 + by, j] += x[bx * 8 + by - back, j]

    assert is_threaded(assert_as_reference(update, whole_numbers((64, 1024), "int32"))) == threaded


def test_a_failure_under_the_lock_ends_the_call_and_no_more():
    @T.prim_func
    def shares(x: T.Tensor((BLOCKS, WIDTH), "int32"), sums: T.Tensor((WIDTH,), "int32")):
        with T.Kernel(BLOCKS) as b:
            for j in T.Parallel(WIDTH):
                T.atomic_add(sums[j], 6 // x[b, j])

    kernel, x = tilelang.compile(shares, -1, target="cpu", options=TWO_THREADS), np.full((BLOCKS, WIDTH), 2, "int32")
    for block in (0, BLOCKS // 5, BLOCKS - 1):
        x[block, 7] = 0
        with pytest.raises(tilelang.SimulationError, match=r"(?s)division by zero.*6 // x"):
            kernel(x)
        x[block, 7] = 2
    assert is_threaded(kernel) and set(kernel(x)) == {3 * BLOCKS}


def test_printing_keeps_the_order_of_blocks(capsys):
    @T.prim_func
    def noisy(x: T.Tensor((3, 1 << 14), "bfloat16")):
        with T.Kernel(3) as b:
            tile = T.alloc_shared((1 << 14,), "bfloat16")
            T.copy(x[b, :], tile)
            T.print(tile[0:2], msg='a "tile" %s')
            print("block", b, tile[5], b > 0)

    texts = []
    for target in ("cpu", "reference"):
        tilelang.compile(noisy, target=target)(whole_numbers((3, 1 << 14), "bfloat16"))
        texts.append(capsys.readouterr().out)
    assert texts[0] == texts[1] and texts[0].count("block") >= 3
    assert not is_threaded(tilelang.compile(noisy, target="cpu"))  # threads often keep the order by luck


@pytest.fixture(scope="module")
def row_sum():
    return tilelang.compile(kernels.reducer_row_sum(), -1, target="cpu", options=TWO_THREADS)


def sums_rightly(kernel, rows):
    x = whole_numbers((rows, 700), seed=rows)
    return np.array_equal(kernel(x), x.sum(1))


def test_callers_on_several_threads(row_sum):
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(sums_rightly, [row_sum] * 30, range(0, 600, 20)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_its_parents_threads(row_sum):
    assert sums_rightly(row_sum, 100)
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not sums_rightly(row_sum, 100)))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
