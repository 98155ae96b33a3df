"""Kernels for the compiler's tests, and the check that they all go through."""

import numpy as np

import tilelang
import tilelang.language as T


def saturate(x, *_):
    return T.clamp(x, -128, 127)


def relu(x, *_):
    return T.clamp(T.max(x, 0), -128, 127)


def gemm(M, K, N, epilogue=saturate, blocks=(32, 32, 32), out="int8", bias="int32", transposed=(False, False)):
    """`epilogue(product, bias of the column, residual)`, in blocks that need not divide the problem."""
    bm, bk, bn = blocks
    ta, tb = transposed

    @T.prim_func
    def main(
        A: T.Tensor((K, M) if ta else (M, K), "int8"),
        B: T.Tensor((N, K) if tb else (K, N), "int8"),
        Bias: T.Tensor((N,), bias),
        R: T.Tensor((M, N), "int8"),
        C: T.Tensor((M, N), out),
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (bx, by):
            a = T.alloc_shared((bk, bm) if ta else (bm, bk), "int8")
            b = T.alloc_shared((bn, bk) if tb else (bk, bn), "int8")
            acc = T.alloc_fragment((bm, bn), "int32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=2):
                T.copy(A[k * bk, by * bm] if ta else A[by * bm, k * bk], a)
                T.copy(B[bx * bn, k * bk] if tb else B[k * bk, bx * bn], b)
                T.gemm(a, b, acc, transpose_A=ta, transpose_B=tb)
            for i, j in T.Parallel(bm, bn):
                acc[i, j] = epilogue(acc[i, j], Bias[bx * bn + j], R[by * bm + i, bx * bn + j])
            T.copy(acc, C[by * bm, bx * bn])

    return main


def random_inputs(func, seed):
    """Seeds take turns at small numbers that a clamp lets through, the whole range, and its two ends."""
    rng, arrays = np.random.default_rng(seed), []
    for param in func.params:
        limits, shape = np.iinfo(str(param.dtype)), [int(size) for size in param.shape]
        choices = (
            rng.integers(max(limits.min, -4), 5, shape),
            rng.integers(limits.min, limits.max, shape, endpoint=True),
            rng.choice([limits.min, limits.min, limits.max], shape),
        )
        arrays.append(choices[seed % 3].astype(limits.dtype))
    return arrays


def check(func, target="tinytpu", options=None, seeds=3):
    """Compiles `func`, and compares every tensor after a call with what the reference target leaves."""
    kernel = tilelang.compile(func, target=target, options=options)
    reference = tilelang.compile(func, target="reference")
    for seed in range(seeds):
        found, expected = random_inputs(func, seed), random_inputs(func, seed)
        kernel(*found)
        reference(*expected)
        for actual, wanted in zip(found, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)
    return kernel


def elementwise(M, N, function, dtype="int8", out="int8"):
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype), Z: T.Tensor((M, N), out)):
        with T.Kernel(T.ceildiv(M, 8), T.ceildiv(N, 8)) as (bx, by):
            for i, j in T.Parallel(8, 8):
                row, column = bx * 8 + i, by * 8 + j
                Z[row, column] = function(T.int32(X[row, column]), T.int32(Y[row, column]))

    return main


def batched_gemm(batch, M, K, N):
    @T.prim_func
    def main(
        A: T.Tensor((batch, M, K), "int8"),
        B: T.Tensor((batch, K, N), "int8"),
        C: T.Tensor((batch, M, N), "int8"),
    ):
        with T.Kernel(T.ceildiv(N, 8), T.ceildiv(M, 8), batch) as (bx, by, bz):
            a, b = T.alloc_shared((8, 8), "int8"), T.alloc_shared((8, 8), "int8")
            acc = T.alloc_fragment((8, 8), "int32")
            for k in T.serial(T.ceildiv(K, 8)):
                T.copy(A[bz, by * 8, k * 8], a)
                T.copy(B[bz, k * 8, bx * 8], b)
                T.gemm(a, b, acc, clear_accum=k == 0)
            for i, j in T.Parallel(8, 8):
                C[bz, by * 8 + i, bx * 8 + j] = saturate(acc[i, j])

    return main


def convolution(H, W, channels, filters, size=3, pad=1, taps=T.grid):
    """One gemm for each tap, over a shifted slice of a row. `taps` may also unroll them while tracing."""
    OH, OW = H + 2 * pad - size + 1, W + 2 * pad - size + 1

    @T.prim_func
    def main(
        X: T.Tensor((H, W, channels), "int8"),
        F: T.Tensor((size, size, channels, filters), "int8"),
        Y: T.Tensor((OH, OW, filters), "int8"),
    ):
        with T.Kernel(OH) as y:
            x, f = T.alloc_shared((OW, channels), "int8"), T.alloc_shared((channels, filters), "int8")
            acc = T.alloc_fragment((OW, filters), "int32")
            T.clear(acc)
            for dy, dx in taps(size, size):
                for i, c in T.Parallel(OW, channels):
                    x[i, c] = X[y + dy - pad, i + dx - pad, c]
                T.copy(F[dy, dx, :, :], f)
                T.gemm(x, f, acc)
            for i, j in T.Parallel(OW, filters):
                Y[y, i, j] = relu(acc[i, j])

    return main
