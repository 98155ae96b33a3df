"""Kernels that only move or pick elements."""

import tilelang.language as T


def upper_triangle_cleared(dtype, n=32):
    @T.prim_func
    def clear(X: T.Tensor((n, n), dtype)):
        with T.Kernel(1):
            for i, j in T.Parallel(n, n):
                if j > i:
                    X[i, j] = 0

    return clear


def moves(dtype, result=None):
    @T.prim_func
    def move(X: T.Tensor((32, 64), dtype), Y: T.Tensor((6, 32, 64), result or dtype)):
        with T.Kernel(1):
            x, square = T.alloc_fragment((32, 64), dtype), T.alloc_fragment((32, 32), dtype)
            row, column = T.alloc_fragment((64,), dtype), T.alloc_fragment((32,), dtype)
            one, turned = T.alloc_fragment((1, 1), dtype), T.alloc_fragment((32, 32), dtype)
            T.copy(X, x)
            T.copy(X[:, :32], square)
            T.copy(X[0, :], row)
            T.copy(X[:, 0], column)
            T.copy(X[:1, :1], one)
            for i, j in T.Parallel(32, 64):
                Y[0, i, j] = x[i, j]
            for i, j in T.Parallel(32, 64):
                Y[1, i, j] = row[j]
            for i, j in T.Parallel(32, 64):
                Y[2, i, j] = column[i]
            for i, j in T.Parallel(32, 64):
                Y[3, i, j] = one[0, 0]
            for i, j in T.Parallel(32, 64):
                Y[4, i, j] = T.if_then_else(j > i, x[i, j], column[i])
            for i, j in T.Parallel(32, 32):
                turned[i, j] = square[j, i]
            T.copy(turned, Y[5, :, :32])
            T.copy(square, Y[5, :, 32:])

    return move
