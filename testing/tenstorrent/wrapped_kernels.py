"""Kernels of a few short rows, which wrap round within tiles, and of choices by a comparison."""

import numpy as np

import tilelang.language as T

from .row_kernels import normal

EDGES = np.array([0, -0.0, 1, -1, 1e-40, 2e-38, 2.1e-38, -2e-38, 3e38, np.inf, -np.inf, np.nan, -np.nan], np.float32)


def is_wrapped(kernel):
    return "fold_wrapped_rows" in kernel.get_kernel_source()


def greatest_few(rows, width, count, block=32):
    """Of equal elements, it gives the last one's column and strikes all of them out."""

    @T.prim_func
    def main(
        X: T.Tensor((rows, width), "float32"),
        Values: T.Tensor((rows, count), "float32"),
        Columns: T.Tensor((rows, count), "int32"),
    ):
        with T.Kernel(T.ceildiv(rows, block)) as bx:
            x, found = T.alloc_fragment((block, width), "float32"), T.alloc_fragment((block, width), "int32")
            best, column = T.alloc_fragment(block, "float32"), T.alloc_fragment(block, "int32")
            T.copy(X[bx * block, 0], x)
            for rank in T.serial(count):
                T.reduce_max(x, best, dim=1)
                for i, j in T.Parallel(block, width):
                    found[i, j] = T.if_then_else(x[i, j] == best[i], j, -1)
                    x[i, j] = T.if_then_else(x[i, j] == best[i], -100.0, x[i, j])
                T.reduce_max(found, column, dim=1)
                for i in T.Parallel(block):
                    Values[bx * block + i, rank] = best[i]
                    Columns[bx * block + i, rank] = column[i]

    return main


def check_greatest_few(kernel, rows, width, count):
    x = normal((rows, width))
    x[0], x[1], x[2, ::3], x[3, 1::2] = np.round(x[0]), np.nan, -np.nan, np.nan
    x[4], x[5, -1], x[6] = -np.abs(x[4]), np.inf, -np.inf
    x[4, 5], x[4, 40] = 0, -0.0
    values, columns = kernel(x)
    for rank in range(count):
        best = np.fmax.reduce(x, 1, initial=-np.inf, keepdims=True)
        np.testing.assert_array_equal(values[:, rank], best[:, 0])
        np.testing.assert_array_equal(columns[:, rank], np.where(x == best, np.arange(width), -1).max(1))
        x = np.where(x == best, np.float32(-100), x)


def integer_totals(rows, width):
    @T.prim_func
    def main(
        X: T.Tensor((rows, width), "int32"),
        Row: T.Tensor((rows,), "int32"),
        Column: T.Tensor((width,), "int32"),
        Y: T.Tensor((rows, width), "int32"),
    ):
        with T.Kernel(1):
            x = T.alloc_fragment((rows, width), "int32")
            least, total = T.alloc_fragment(rows, "int32"), T.alloc_fragment(rows, "int32")
            T.copy(X, x)
            T.reduce_min(x, least, dim=1)
            for i, j in T.Parallel(rows, width):
                x[i, j] = (x[i, j] - least[i] + Column[j]) ^ Row[i]
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(rows, width):
                Y[i, j] = x[i, j] + total[i]

    return main


def check_integer_totals(kernel, rows, width):
    random = np.random.default_rng(0)
    x, row, column = (random.integers(-(2**31), 2**31, shape, np.int32) for shape in ((rows, width), rows, width))
    terms = (x - x.min(1, keepdims=True) + column) ^ row[:, None]
    np.testing.assert_array_equal(kernel(x, row, column), terms + terms.sum(1, np.int32, keepdims=True))


def choices():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float32"), B: T.Tensor((32, 32), "float32"), Y: T.Tensor((6, 32, 32), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[0, i, j] = T.if_then_else(A[i, j] == B[i, j], 2.0, 3.0)
                Y[1, i, j] = T.if_then_else(A[i, j] != B[i, j], 2.0, 3.0)
                Y[2, i, j] = T.if_then_else(A[i, j] < B[i, j], 2.0, 3.0)
                Y[3, i, j] = T.if_then_else(A[i, j] <= B[i, j], 2.0, 3.0)
                Y[4, i, j] = T.if_then_else(A[i, j] > B[i, j], 2.0, 3.0)
                Y[5, i, j] = T.if_then_else(A[i, j] >= B[i, j], 2.0, 3.0)

    return main


def check_choices(kernel):
    a, b = np.meshgrid(*[np.resize(EDGES, 32)] * 2)
    x, y = (np.where(np.abs(each) < 2.0**-126, 0, each) for each in (a, b))  # the SFPU flushes subnormal numbers
    tests = np.array([x == y, x != y, x < y, x <= y, x > y, x >= y])
    np.testing.assert_array_equal(kernel(a, b), np.where(tests, 2, 3))
    assert "lane_if_less" in kernel.get_kernel_source()
