"""Kernels for the compiler's tests, and the check that they all go through."""

import numpy as np

import tilelang
import tilelang.language as T


def saturate(x, *_):
    return T.clamp(x, -128, 127)


def relu(x, *_):
    return T.clamp(T.max(x, 0), -128, 127)


def gemm(
    M, K, N, epilogue=saturate, blocks=(32, 32, 32), out="int8", bias="int32", transposed=(False, False)
):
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
