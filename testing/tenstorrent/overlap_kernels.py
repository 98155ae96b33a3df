"""Kernels with SFPU work between two gemms, for the tests of the units' overlap."""

import ml_dtypes
import numpy as np

import tilelang
import tilelang.language as T
from tilelang import ops

from ..compare import SIXTEEN_BIT, assert_close, random_inputs

_LIKE_TTNN = {"math_fidelity": "HiFi2", "math_approx_mode": True, "fp32_dest_acc_en": False, "assume_finite": True}
# The approximate exponential errs by 3%.
_ACCURACIES = {"default": ({}, SIXTEEN_BIT), "like TTNN": (_LIKE_TTNN, 0.05)}


def polynomial(x):
    """Near a sigmoid for small x. It is one long chain."""
    square = x * x
    return 0.5 + x * (0.25 + square * (-0.015625 + square * 0.0005))


def weighted_mean(rows, keys, depth, block, is_shifted=True, dtype="bfloat16"):
    """Attention with a polynomial in place of the exponential. Unless it `is_shifted`, that is a gemm's epilogue."""
    bm, bn = block

    @T.prim_func
    def main(
        Q: T.Tensor((rows, depth), dtype),
        K: T.Tensor((keys, depth), dtype),
        V: T.Tensor((keys, depth), dtype),
        Out: T.Tensor((rows, depth), dtype),
    ):
        with T.Kernel(T.ceildiv(rows, bm)) as bx:
            q = T.alloc_shared((bm, depth), dtype)
            k = T.alloc_shared((bn, depth), dtype)
            v = T.alloc_shared((bn, depth), dtype)
            scores = T.alloc_fragment((bm, bn), "float32")
            weights = T.alloc_fragment((bm, bn), dtype)
            out = T.alloc_fragment((bm, depth), "float32")
            total = T.alloc_fragment(bm, "float32")
            peak = T.alloc_fragment(bm, "float32")
            T.copy(Q[bx * bm, 0], q)
            T.clear(out)
            T.clear(total)
            for step in T.Pipelined(keys // bn):
                T.copy(K[step * bn, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                if is_shifted:
                    T.reduce_max(scores, peak, dim=1)
                for i, j in T.Parallel(bm, bn):
                    weights[i, j] = polynomial(scores[i, j] - peak[i] if is_shifted else scores[i, j])
                T.reduce_sum(weights, total, dim=1, clear=False)
                T.copy(V[step * bn, 0], v)
                T.gemm(weights, v, out)
            for i, d in T.Parallel(bm, depth):
                Out[bx * bm + i, d] = out[i, d] / total[i]

    return main


def weighted_mean_of(q, k, v, block, is_shifted=True):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scores = (q @ k.T).reshape(len(q), -1, block[1])
    weights = polynomial(scores - is_shifted * scores.max(axis=2, keepdims=True)).reshape(len(q), -1)
    return weights @ v / weights.sum(axis=1, keepdims=True)


def activated_product(rows, depth, columns, dtype="bfloat16"):
    """The polynomial of one matrix, times another."""

    @T.prim_func
    def main(
        X: T.Tensor((rows, depth), dtype), W: T.Tensor((depth, columns), dtype), Y: T.Tensor((rows, columns), dtype)
    ):
        with T.Kernel(1):
            x, w = T.alloc_shared((rows, depth), dtype), T.alloc_shared((depth, columns), dtype)
            y = T.alloc_fragment((rows, columns), "float32")
            for i, j in T.Parallel(rows, depth):
                x[i, j] = polynomial(T.cast(X[i, j], "float32"))
            T.copy(W, w)
            T.gemm(x, w, y, clear_accum=True)
            T.copy(y, Y)

    return main


def lower_triangle(rows, depth, dtype="bfloat16"):
    """Of a matrix's product with its transpose, with twice as many columns as rows."""

    @T.prim_func
    def main(X: T.Tensor((2 * rows, depth), dtype), Y: T.Tensor((rows, 2 * rows), dtype)):
        with T.Kernel(1):
            a, b = T.alloc_shared((rows, depth), dtype), T.alloc_shared((2 * rows, depth), dtype)
            y = T.alloc_fragment((rows, 2 * rows), "float32")
            T.copy(X[0, 0], a)
            T.copy(X, b)
            T.gemm(a, b, y, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(rows, 2 * rows):
                Y[i, j] = T.if_then_else(j <= i + 50, y[i, j], 0)

    return main


def check_causal_attention(length, depth, accuracy, **how):
    """Of the library's, on one head."""
    options, tolerance = _ACCURACIES[accuracy]
    arrays = np.random.default_rng(0).normal(size=(3, 1, 1, length, depth)).astype(ml_dtypes.bfloat16)
    attention = ops.flash_attention.compile(*arrays, is_causal=True, options=options, **how)
    q, k, v = arrays[:, 0, 0].astype(np.float64)
    weights = np.tril(np.exp(q @ k.T / np.sqrt(depth)))
    expected = weights @ v / weights.sum(axis=1, keepdims=True)
    assert_close(attention(*arrays)[0, 0], expected.astype(arrays.dtype), tolerance)
    return attention.kernel


def check_hidden_tiles(**how):
    @T.prim_func
    def main(X: T.Tensor((64, 256), "bfloat16"), Y: T.Tensor((64, 256), "bfloat16")):
        with T.Kernel(1):
            for i, j in T.Parallel(64, 256):
                Y[i, j] = T.if_then_else(j <= i, T.exp(X[i, j]), 0)

    kernel = tilelang.compile(main, [-1], **how)
    (x,) = inputs_of(kernel)
    assert_close(kernel(x), np.tril(np.exp(x.astype(np.float64))).astype(x.dtype), SIXTEEN_BIT)


def inputs_of(kernel):
    return random_inputs(kernel, 0, -0.4, 0.4)
