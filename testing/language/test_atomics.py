import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .helpers import fails, on_each_level

X = np.arange(-20, 28, dtype="float32").reshape(6, 8)


@pytest.mark.parametrize(
    ("atomic", "fold"), [(T.atomic_add, np.add), (T.atomic_max, np.maximum), (T.atomic_min, np.minimum)]
)
@pytest.mark.parametrize("spelling", ["corner", "slice", "elements"])
def test_blocks_combine_tiles(atomic, fold, spelling):
    @T.prim_func
    def main(x: T.Tensor((6, 8)), out: T.Tensor((2, 7))):
        with T.Kernel(3) as b:
            tile = T.alloc_fragment((2, 8), "float32")
            T.copy(x[b * 2, 0], tile)
            if spelling == "corner":
                atomic(out[0, 0], tile)
            elif spelling == "slice":
                atomic(out[:, :], tile, memory_order="relaxed")
            else:
                for i, j in T.Parallel(2, 8):
                    atomic(out[i, j], tile[i, j])

    expected = fold(1, fold.reduce(X.reshape(3, 2, 8))[:, :7])
    on_each_level(main, [X, np.ones((2, 7), "float32")], expected)


def test_iterations_may_share_an_element_and_be_guarded():
    @T.prim_func
    def main(x: T.Tensor((6, 8)), out: T.Tensor((6,))):
        with T.Kernel(2):
            sums = T.alloc_shared(6, "float32")
            T.fill(sums, 1)
            for i, j in T.Parallel(6, 8):
                if x[i, j] > 0:
                    T.atomic_add(sums[i], x[i, j])
            T.atomic_add(out, sums)

    on_each_level(main, [X, np.zeros(6, "float32")], 2 * (1 + np.maximum(X, 0).sum(1)))


def test_each_thread_makes_a_bare_update():
    @T.prim_func
    def main(out: T.Tensor((4,), "int32")):
        with T.Kernel(2, threads=48):
            T.atomic_add(out[0], 1)
            if T.get_thread_binding() == 0:
                T.atomic_add(out[1], 1)
            T.atomic_max(out[2], T.get_thread_binding())
            T.atomic_or(out[3], 1 << T.get_thread_binding() % 3)

    on_each_level(main, [np.zeros(4, "int32")], [96, 2, 47, 7])


def test_runs_loads_and_stores():
    @T.prim_func
    def main(x: T.Tensor((6, 8)), out: T.Tensor((2, 8))):
        with T.Kernel(1):
            for i in T.Parallel(2):
                T.atomic_addx4(out[0, i * 4], x[0, i * 4])
            for i in T.Parallel(8):
                T.atomic_store(out[1, i], T.atomic_load(x[1, i], "acquire"), "release")

    (tilelang.compile(main, target="reference"))(X, out := np.ones((2, 8), "float32"))
    np.testing.assert_array_equal(out, [X[0] + 1, X[1]])


def test_misuse():
    @fails("returns the old value only of one element")
    def _(a, out):
        T.atomic_add(out, a, return_prev=True)  # here

    @fails("no memory order 'eventual'")
    def _(a, out):
        T.atomic_add(out[0], 1, memory_order="eventual")  # here

    @fails("needs integers or bools", [0.0])
    def _(a, out):
        T.atomic_or(out[0], 1)  # here


def test_a_tile_from_a_threads_buffer_counts_once(where):
    @T.prim_func
    def main(Y: T.Tensor((1,)), Z: T.Tensor((6, 4))):
        with T.Kernel(1):
            tx, one, four = T.get_thread_binding(), T.alloc_local(1, "float32"), T.alloc_local(4, "float32")
            one[0] = 2
            T.atomic_add(Y, one)
            for i in T.serial(4):
                four[i] = tx * 10 + i
            T.atomic_add(Z[0, :], four)  # the threads take turns
            if tx == 5:
                T.atomic_add(Z[1, 0], four)
            if tx < 126:
                pass
            else:
                T.atomic_max(Z[2, :], four)
            if tx < 2:
                T.atomic_add(Z[3 + tx, :], four)  # each has a destination of its own
            T.atomic_add(Z[5, :], one[0])

    y, z = np.zeros(1, "f"), np.zeros((6, 4), "f")
    tilelang.compile(main, **where)(y, z)
    assert y == 2
    rows = [[0, 11, 22, 33], [50, 51, 52, 53], [1260, 1271, 1262, 1273], [0, 1, 2, 3], [10, 11, 12, 13], [2] * 4]
    np.testing.assert_array_equal(z, rows)


def test_a_tile_atomic_needs_to_know_its_threads():
    @fails("which threads get here is known only at run time")
    def _(a, out):
        own = T.alloc_local(8, "int32")
        T.fill(own, 1)
        if T.get_thread_binding() < a[0]:
            T.atomic_add(out, own)  # here


def test_one_element_goes_to_all_of_a_slice(where):
    @T.prim_func
    def main(x: T.Tensor(4, "int32"), y: T.Tensor(8, "int32")):
        with T.Kernel():
            T.atomic_add(y[1:4], x[1])
            T.atomic_max(y[5:8], x[2:3])

    assert tilelang.compile(main, -1, **where)(np.array([1, 2, 3, 4], "int32")).tolist() == [0, 2, 2, 2, 0, 3, 3, 3]
