"""An index means the same at every size, also where a small one makes it always negative."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .helpers import fails, gives


def shifted(x, by):
    return np.concatenate([np.zeros(by, x.dtype), x])[: len(x)]


@pytest.mark.parametrize("n", [1, 32, 33])
@pytest.mark.parametrize("tiles", ["blocks", "loop", "persistent"])
def test_a_filter_with_a_halo(where, n, tiles):
    @T.macro
    def smooth(X, Y, b):
        window = T.alloc_shared(34, "float32")
        start = b * 32 - 1
        T.copy(X[start], window)
        for i in T.Parallel(32):
            Y[b * 32 + i] = window[i] + window[i + 1] + window[i + 2]

    @T.prim_func
    def main(X: T.Tensor((n,)), Y: T.Tensor((n,))):
        with T.Kernel(T.ceildiv(n, 32) if tiles == "blocks" else 1) as b:
            if tiles == "blocks":
                smooth(X, Y, b)
            else:
                for k in T.serial(T.ceildiv(n, 32)) if tiles == "loop" else T.Persistent([T.ceildiv(n, 32)], 1, b):
                    smooth(X, Y, k)

    x = np.arange(1, n + 1, dtype="f")
    expected = np.convolve(x, np.ones(3))[1:-1]
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(x), expected)


@pytest.mark.parametrize("n", [1, 2, 3])
@pytest.mark.parametrize("over", ["loop", "backward loop", "blocks", "threads"])
def test_a_causal_filter(anywhere, n, over):
    @T.macro
    def tap(X, Y, t):
        Y[t] = X[t] + X[t - 1] + X[t - 2]

    @T.prim_func
    def main(X: T.Tensor((n,), "int8"), Y: T.Tensor((n,), "int32")):
        with T.Kernel(n if over == "blocks" else 1, threads=n if over == "threads" else 128) as b:
            if over == "loop":
                for t in T.Parallel(n):
                    tap(X, Y, t)
            elif over == "backward loop":
                for t in range(n - 1, -1, -1):
                    tap(X, Y, t)
            else:
                tap(X, Y, b if over == "blocks" else T.get_thread_binding())

    x = np.arange(1, n + 1, dtype="int8")
    np.testing.assert_array_equal(tilelang.compile(main, -1, **anywhere)(x), x + shifted(x, 1) + shifted(x, 2))


def test_a_store_before_the_start_is_dropped():
    @gives([99, 99], [1, 2])
    def _(a, out):
        for t in T.Parallel(2):
            out[t - 2] = a[t]


def test_what_only_subtracts_counts_from_the_end():
    @gives([4, 4, 3, 2, 1, 4, 3, 3, 4, 3, 4], [1, 2, 3, 4])
    def _(a, out):
        out[0] = a[-1]
        for i in T.Parallel(4):
            back = -(i + 1)
            out[1 + i] = a[back]
        for i in range(-1, -3, -1):
            out[4 - i] = a[i]
        for i in range(1, -1, -1):
            out[8 - i] = a[-1 - i]
        T.copy(a[-2:], out[-2:])


def test_an_index_with_two_readings_is_refused():
    @fails("may count from the end of the buffer `a`, or lie before its start")
    def _(a, out):
        for i in T.Parallel(4):
            out[i] = a[i - 4]  # here

    @fails("to count from the end, add `8` to it")
    def _(a, out):
        for k, i in T.grid(2, 4):
            out[k * 4 + i] = a[-(k + 1) * 4 + i]  # here

    @fails("may count from the end")
    def _(a, out):
        for i in T.Parallel(4):
            out[i] = T.if_then_else(i < 4, a[i - 4], 0)  # here


def test_an_index_that_never_runs_needs_no_reading():
    @gives([0, 0, 7, 7], [1, 2, 3, 4])
    def _(a, out):
        for i in T.Parallel(2):
            out[i] = T.if_then_else(i >= 2, a[i - 2], 0)
            if i - 2 >= 0:
                out[2 + i] = a[i - 2]
            else:
                out[2 + i] = 7
