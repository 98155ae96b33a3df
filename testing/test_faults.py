"""An on-chip overrun or a division by zero is an error at its line on every target, and only where it is made."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .language.helpers import refused

OVERRUN, DIVISION = "outside the on-chip buffer", "division by zero"
X = np.arange(64 * 32).reshape(64, 32).astype("int8")


def stops(message):
    return refused(message, tilelang.SimulationError)


@pytest.mark.parametrize("access", ["copy", "elements", "store"])
def test_an_overrun_by_a_scalar(anywhere, access):
    @T.prim_func
    def main(X: T.Tensor((64, 32), "int8"), part: T.int32, Y: T.Tensor((32, 32), "int8")):
        with T.Kernel(1):
            s = T.alloc_shared((64, 32), "int8")
            T.copy(X, s)
            if access == "copy":
                T.copy(s[part * 32 : part * 32 + 32, :], Y)  # here
            elif access == "elements":
                for i, j in T.Parallel(32, 32):
                    Y[i, j] = s[part * 32 + i, j]  # here
            else:
                T.copy(X[32:, :], s[part * 32 : part * 32 + 32, :])  # here
                T.copy(s[32:, :], Y)

    kernel, y = tilelang.compile(main, **anywhere), np.zeros((32, 32), "int8")
    kernel(X, 1, y)
    np.testing.assert_array_equal(y, X[32:])
    for part in (2, -1, 2):
        with stops(OVERRUN):
            kernel(X, part, y)


def test_an_overrun_by_a_dynamic_size_in_a_later_block(anywhere):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n, 32), "int8"), Y: T.Tensor((n, 32), "int8")):
        with T.Kernel(T.ceildiv(n, 32)) as b:
            s = T.alloc_shared((64, 32), "int8")
            T.copy(X[0, 0], s)
            T.copy(s[b * 32 : b * 32 + 32, :], Y[b * 32, 0])  # here

    kernel = tilelang.compile(main, -1, **anywhere)
    np.testing.assert_array_equal(kernel(X[:40]), X[:40])
    with stops(OVERRUN):
        kernel(np.ones((65, 32), "int8"))


def test_an_overrun_by_a_slices_length(anywhere):
    @T.prim_func
    def main(X: T.Tensor((64, 32), "int8"), count: T.int32, Y: T.Tensor((32, 32), "int8")):
        with T.Kernel(1):
            s = T.alloc_shared((32, 32), "int8")
            T.clear(s)
            T.copy(X[:count, :], s[:count, :])  # here
            T.copy(s, Y)

    kernel = tilelang.compile(main, -1, **anywhere)
    np.testing.assert_array_equal(kernel(X, 32), X[:32])
    with stops(OVERRUN):
        kernel(X, 33)


def test_an_overrun_by_a_counter(where):
    @T.prim_func
    def main(X: T.Tensor((64, 32), "int8"), parts: T.int32, Y: T.Tensor((32, 32), "int8")):
        with T.Kernel(1):
            s, row = T.alloc_shared((64, 32), "int8"), T.alloc_var("int32")
            T.copy(X, s)
            while row < parts * 32:
                T.copy(s[row : row + 32, :], Y)  # here
                row += 32

    kernel = tilelang.compile(main, -1, **where)
    np.testing.assert_array_equal(kernel(X, 2), X[32:])
    with stops(OVERRUN):
        kernel(X, 3)


@pytest.mark.parametrize("access", ["tile", "gather", "scatter", "histogram", "thread"])
def test_an_overrun_by_data(where, access):
    @T.prim_func
    def main(At: T.Tensor((4,), "int32"), Y: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=4):
            s = T.alloc_shared(8, "int32")
            for i in T.Parallel(8):
                s[i] = i * 10
            if access == "tile":
                T.copy(s[At[0] : At[0] + 4], Y)  # here
            elif access == "thread":
                Y[T.get_thread_binding()] = s[At[T.get_thread_binding()]]  # here
            else:
                for i in T.Parallel(4):
                    if access == "gather":
                        Y[i] = s[At[i]]  # here
                    elif access == "scatter":
                        s[At[i]] = i  # here
                    else:
                        T.atomic_add(s[At[i]], 1)  # here
                if access != "gather":
                    T.copy(s[:4], Y)

    kernel = tilelang.compile(main, -1, **where)
    expected = {"tile": [20, 30, 40, 50], "scatter": [1, 10, 0, 3], "histogram": [1, 10, 21, 31]}
    np.testing.assert_array_equal(kernel(np.int32([2, 0, 7, 3])), expected.get(access, [20, 0, 70, 30]))
    for at in (8, -1, 2**20):
        with stops(OVERRUN):
            kernel(np.int32([at, 0, 7, 3]))


def test_an_access_that_is_skipped_is_no_overrun(where):
    @T.prim_func
    def main(At: T.Tensor((4,), "int32"), shift: T.int32, Y: T.Tensor((2, 4), "int32")):
        with T.Kernel(1):
            s = T.alloc_shared(8, "int32")
            for i in T.Parallel(8):
                s[i] = i * 10
            for i in T.Parallel(4):
                Y[0, i] = s[At[i]] if At[i] < 100 else -1
                if i + shift < 8:
                    Y[1, i] = s[i + shift]

    found = tilelang.compile(main, -1, **where)(np.int32([1, 100, 7, 999]), 6)
    np.testing.assert_array_equal(found, [[10, -1, 70, -1], [60, 70, 0, 0]])


@pytest.mark.parametrize("guard", ["branch", "named", "choice", "none", "tiles", "atomic"])
@pytest.mark.parametrize("operation", ["floordiv", "truncmod"])
def test_padding_is_not_divided_by(where, guard, operation):
    divide = getattr(T, operation)

    @T.prim_func
    def main(A: T.Tensor((40,), "int32"), B: T.Tensor((40,), "int32"), Q: T.Tensor((40,), "int32")):
        with T.Kernel(2) as b:
            a, d = T.alloc_shared(32, "int32"), T.alloc_shared(32, "int32")
            T.copy(A[b * 32], a)
            T.copy(B[b * 32], d)
            for i in T.Parallel(32):
                at = b * 32 + i
                if guard == "choice":
                    Q[at] = divide(A[at], B[at]) if at < 40 else 0  # here
                elif guard == "none":
                    Q[at] = divide(A[at], B[at])  # here
                elif guard == "atomic":
                    T.atomic_add(Q[at], divide(A[at], B[at]))  # here
                elif at < 40:
                    if guard == "branch":
                        Q[at] = divide(A[at], B[at])  # here
                    elif guard == "named":
                        quotient = divide(A[at], B[at])  # here
                        Q[at] = quotient
                    else:
                        a[i] = divide(a[i], d[i])  # here
            if guard == "tiles":
                T.copy(a, Q[b * 32])

    kernel, a, b = tilelang.compile(main, -1, **where), np.full(40, 7, "int32"), np.full(40, 2, "int32")
    np.testing.assert_array_equal(kernel(a, b), np.full(40, 3 if operation == "floordiv" else 1))
    b[39] = 0
    with stops(DIVISION):
        kernel(a, b)


@pytest.mark.parametrize("use", ["value", "offset", "grid"])
def test_a_scalar_divisor(anywhere, use):
    @T.prim_func
    def main(X: T.Tensor((64, 32), "int8"), n: T.int32, Y: T.Tensor((32, 32), "int32")):
        with T.Kernel(1 // n if use == "grid" else 1):  # here
            for i, j in T.Parallel(32, 32):
                Y[i, j] = X[(32 // n if use == "offset" else 32) + i, j] + (0 // n if use == "value" else 0)  # here

    kernel = tilelang.compile(main, -1, **anywhere)
    np.testing.assert_array_equal(kernel(X, 1), X[32:])
    with stops(DIVISION):
        kernel(X, 0)


def test_a_scalar_divisor_that_is_not_used(where):
    @T.prim_func
    def main(X: T.Tensor((64, 32), "int8"), n: T.int32, Y: T.Tensor((32, 32), "int32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = T.if_then_else(i < n, X[1 // n * 32 + i, j] + 7 // n, 5)

    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(X, 0), np.full((32, 32), 5))
