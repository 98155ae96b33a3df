"""Kernels that give the compute optimiser each of its chances."""

import operator

import numpy as np

import tilelang.language as T

from .call_kernels import each_of

BF16, F32 = "bfloat16", "float32"


def linear(M, N, K, block=(64, 64, 32), activation=lambda x: T.max(x, 0)):
    """`activation(A @ B + Residual)`."""
    bm, bn, bk = block

    @T.prim_func
    def layer(
        A: T.Tensor((M, K), BF16), B: T.Tensor((K, N), BF16), R: T.Tensor((M, N), BF16), Y: T.Tensor((M, N), BF16)
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (bx, by):
            a, b = T.alloc_shared((bm, bk), BF16), T.alloc_shared((bk, bn), BF16)
            total = T.alloc_fragment((bm, bn), F32)
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=2):
                T.copy(A[by * bm, k * bk], a)
                T.copy(B[k * bk, bx * bn], b)
                T.gemm(a, b, total)
            for i, j in T.Parallel(bm, bn):
                Y[by * bm + i, bx * bn + j] = activation(total[i, j] + R[by * bm + i, bx * bn + j])

    return layer


def fpu_forms():
    """Each operator on two tiles, with each broadcast, and between DST and a float32 tile."""
    operators, shape = (operator.add, operator.sub, operator.mul), (32, 32)

    @T.prim_func
    def forms(
        A: T.Tensor(shape, BF16),
        B: T.Tensor(shape, BF16),
        Row: T.Tensor((32,), BF16),
        Column: T.Tensor((32, 1), BF16),
        Gain: T.Tensor((1,), BF16),
        Y: T.Tensor((16, *shape), BF16),
    ):
        with T.Kernel(1):
            a, b, wide = T.alloc_shared(shape, BF16), T.alloc_shared(shape, BF16), T.alloc_fragment(shape, F32)
            row, column, gain = T.alloc_shared(32, BF16), T.alloc_shared((32, 1), BF16), T.alloc_shared(1, BF16)
            for tensor, buffer in ((A, a), (B, b), (Row, row), (Column, column), (Gain, gain)):
                T.copy(tensor, buffer)
            for i, j in T.Parallel(*shape):
                wide[i, j] = a[i, j].astype(F32) * 0.7
            for n, combine in enumerate(operators):
                for i, j in T.Parallel(*shape):
                    Y[5 * n, i, j] = combine(a[i, j], b[i, j])
                    Y[5 * n + 1, i, j] = combine(a[i, j], row[j])
                    Y[5 * n + 2, i, j] = combine(a[i, j], column[i, 0])
                    Y[5 * n + 3, i, j] = combine(a[i, j], gain[0])
                    Y[5 * n + 4, i, j] = combine(b[i, j].astype(F32) * 0.3, wide[i, j])
            for i, j in T.Parallel(*shape):
                Y[15, i, j] = wide[i, j] - b[i, j].astype(F32) * 0.3

    return forms


def layer_norm(M, N, rows=32):
    @T.prim_func
    def normalise(X: T.Tensor((M, N), BF16), W: T.Tensor((N,), BF16), Y: T.Tensor((M, N), BF16)):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            x, squares = T.alloc_fragment((rows, N), F32), T.alloc_fragment((rows, N), F32)
            total, variance = T.alloc_fragment(rows, F32), T.alloc_fragment(rows, F32)
            T.copy(X[bx * rows, 0], x)
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(rows, N):
                x[i, j] -= total[i] / N
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, variance, dim=1)
            for i, j in T.Parallel(rows, N):
                Y[bx * rows + i, j] = x[i, j] / T.sqrt(variance[i] / N + 1e-5) * W[j]

    return normalise


def sums_of_squares(M, N, part, rows=32):
    """Each row's, added up elementwise over its parts."""

    @T.prim_func
    def norms(X: T.Tensor((M, N), BF16), Y: T.Tensor((M, 1), BF16)):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            x, squares = T.alloc_shared((rows, part), BF16), T.alloc_fragment((rows, part), F32)
            total = T.alloc_fragment((rows, 1), F32)
            T.clear(squares)
            for k in T.serial(N // part):
                T.copy(X[bx * rows, k * part], x)
                for i, j in T.Parallel(rows, part):
                    squares[i, j] += x[i, j].astype(F32) * x[i, j].astype(F32)
            T.reduce_sum(squares, total, dim=1)
            T.copy(total, Y[bx * rows, 0])

    return norms


_FUNCTIONS = (lambda x: 1 / x, T.rsqrt, T.sqrt, T.exp, T.exp2)


def statistics():
    """The functions that have code of our own for a column and for a row. Their logarithms show relative errors."""

    @T.prim_func
    def functions(X: T.Tensor((32, 32), F32), Columns: T.Tensor((5, 32, 1), F32), Rows: T.Tensor((5, 1, 32), F32)):
        with T.Kernel(1):
            column, row = T.alloc_fragment((32, 1), F32), T.alloc_fragment((1, 32), F32)
            T.copy(X[:, 0:1], column)
            T.copy(X[0:1, :], row)
            for n, function in enumerate(_FUNCTIONS):
                for i in T.Parallel(32):
                    Columns[n, i, 0] = T.log(T.abs(function(column[i, 0])))
                for j in T.Parallel(32):
                    Rows[n, 0, j] = function(row[0, j])

    return functions


def special_numbers():
    x = np.zeros((32, 32), np.float32)
    x[0] = [0.25, *np.linspace(0.25, 4, 27), -1, -3, np.inf, np.nan]
    x[1:, 0] = [0, np.inf, -np.inf, 1e-30, 1e30, -1e30, 88.5, -80, *np.geomspace(1e-3, 80, 23)]
    return [x]


def single_operations():
    """Each is a call of the library's, as there is nothing to chain it with."""
    functions = [
        *(operator.add, operator.sub, operator.mul),
        *(lambda a, _b: a + 2, lambda a, _b: a - 2, lambda a, _b: 2 - a, lambda a, _b: a * 3, lambda a, _b: a * a),
        *(lambda a, _b: T.max(a, 0.5), lambda a, _b: T.min(a, 0.5), lambda a, _b: T.exp(T.max(a, 0))),
        *(lambda a, _b: a.astype(BF16), lambda a, _b: a.astype("float16"), lambda a, _b: 1 / T.exp(a)),
        lambda a, b: T.if_then_else(a > 0, a, b),
    ]
    return each_of(*functions)


def scaled_exponentials():
    """As in attention. A fused multiply-add would leave the last bit of a row that is all masked in the exponent."""

    @T.prim_func
    def main(X: T.Tensor((32, 32), "bfloat16"), Y: T.Tensor((32, 32), "bfloat16")):
        with T.Kernel(1):
            x, top = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment(32, "float32")
            T.copy(X, x)
            T.reduce_max(x, top, dim=1)
            for i, j in T.Parallel(32, 32):
                Y[i, j] = T.exp2(x[i, j] * 0.18033688 - top[i] * 0.18033688)

    return main


def integer_gemm(rows, depth):
    @T.prim_func
    def main(A: T.Tensor((rows, depth), "int8"), B: T.Tensor((depth, 32), "int8"), Y: T.Tensor((rows, 32), "int32")):
        with T.Kernel(rows // 32) as block:
            a, b = T.alloc_shared((32, 32), "int8"), T.alloc_shared((32, 32), "int8")
            y = T.alloc_fragment((32, 32), "int32")
            T.clear(y)
            for k in T.Pipelined(depth // 32, num_stages=2):
                T.copy(A[block * 32, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, y)
            T.copy(y, Y[block * 32, 0])

    return main
