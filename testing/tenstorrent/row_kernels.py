"""Kernels whose blocks hold whole rows, each with what NumPy gives."""

import numpy as np

import tilelang.language as T
from tilelang import ops


def softmax(rows, length, height=1, dtype="float32"):
    @T.prim_func
    def main(X: T.Tensor((rows, length), dtype), Y: T.Tensor((rows, length), dtype)):
        with T.Kernel(T.ceildiv(rows, height)) as bx:
            x, powers = T.alloc_fragment((height, length), dtype), T.alloc_fragment((height, length), "float32")
            peak, total = T.alloc_fragment(height, dtype), T.alloc_fragment(height, "float32")
            T.copy(X[bx * height, 0], x)
            T.reduce_max(x, peak)
            for i, j in T.Parallel(height, length):
                powers[i, j] = T.exp(T.float32(x[i, j]) - T.float32(peak[i]))
            T.reduce_sum(powers, total)
            for i, j in T.Parallel(height, length):
                Y[bx * height + i, j] = powers[i, j] / total[i]

    return main


def softmax_of(x):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype("d") - np.fmax.reduce(x.astype("d"), -1, keepdims=True))
        return (powers / powers.sum(-1, keepdims=True)).astype(x.dtype)


def centre_in_place(rows, length):
    """Takes the middle of each column's range from it, and keeps that. The long axis runs down the tensor."""

    @T.prim_func
    def main(X: T.Tensor((length, rows), "int32"), Middle: T.Tensor((rows,), "int32")):
        with T.Kernel(T.ceildiv(rows, 32)) as bx:
            x = T.alloc_fragment((length, 32), "int32")
            low, high = T.alloc_fragment(32, "int32"), T.alloc_fragment(32, "int32")
            T.copy(X[0, bx * 32], x)
            T.reduce_min(x, low, dim=0)
            T.reduce_max(x, high, dim=0)
            for i, j in T.Parallel(length, 32):
                X[i, bx * 32 + j] = x[i, j] - ((low[j] + high[j]) >> 1)
            for j in T.Parallel(32):
                Middle[bx * 32 + j] = (low[j] + high[j]) >> 1

    return main


def check_centring(kernel, rows, length):
    x = np.random.default_rng(0).integers(-(2**20), 2**20, (length, rows), np.int32)
    middle, centred = (x.min(0) + x.max(0)) >> 1, x.copy()
    np.testing.assert_array_equal(kernel(centred), middle)
    np.testing.assert_array_equal(centred, x - middle)


def rms_norm_by_reducer(rows, length, height=32, step=None, dtype="bfloat16"):
    """With a `step`, it goes along the rows in a loop."""
    width = step or length

    @T.prim_func
    def main(X: T.Tensor((rows, length), dtype), Y: T.Tensor((rows, length), dtype)):
        with T.Kernel(T.ceildiv(rows, height)) as bx:
            x, scale = T.alloc_shared((height, width), dtype), T.alloc_fragment(height, "float32")
            squares = T.alloc_reducer(height, "float32")
            T.reducer_init(squares)
            for k in T.Pipelined(T.ceildiv(length, width), num_stages=2) if step else range(1):
                T.copy(X[bx * height, k * width], x)
                for i, j in T.Parallel(height, width):
                    T.reducer_update(squares[i], T.float32(x[i, j]) * T.float32(x[i, j]))
            T.finalize_reducer(squares, scale)
            for i in T.Parallel(height):
                scale[i] = T.rsqrt(scale[i] / length + 1e-5)
            for k in T.Pipelined(T.ceildiv(length, width), num_stages=2) if step else range(1):
                if step:
                    T.copy(X[bx * height, k * width], x)
                for i, j in T.Parallel(height, width):
                    Y[bx * height + i, k * width + j] = T.float32(x[i, j]) * scale[i]

    return main


def rms_norm_of(x):
    return (x.astype("d") / np.sqrt((x.astype("d") ** 2).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)


def index_of_greatest(first):
    """The last one in each row, counted from `first`, and -1 for a row of NaN."""

    @T.prim_func
    def main(X: T.Tensor((32, 100)), Index: T.Tensor((32,), "int32")):
        with T.Kernel(1):
            x, found = T.alloc_fragment((32, 100), "float32"), T.alloc_fragment((32, 100), "int32")
            best, index = T.alloc_fragment(32, "float32"), T.alloc_fragment(32, "int32")
            T.copy(X, x)
            T.reduce_max(x, best)
            for i, j in T.Parallel(32, 100):
                found[i, j] = T.if_then_else(x[i, j] == best[i], first + j, -1)
            T.reduce_max(found, index)
            T.copy(index, Index)

    return main


def check_greatest(kernel, first):
    x = normal((32, 100))
    expected = first + x.argmax(1)
    x[5], expected[5] = np.nan, -1
    np.testing.assert_array_equal(kernel(x), expected)


def weighted_squares(rows, length):
    @T.prim_func
    def main(X: T.Tensor((rows, length)), W: T.Tensor((length,)), Y: T.Tensor((2, rows))):
        with T.Kernel(1):
            terms, total = T.alloc_fragment((rows, length), "float32"), T.alloc_fragment(rows, "float32")
            x = T.alloc_fragment((rows, length), "float32")
            T.copy(X, x)
            for i, j in T.Parallel(rows, length):
                terms[i, j] = x[i, j] * x[i, j] * W[j]
            T.reduce_sum(terms, total)
            T.copy(total, Y[0, :])
            for i, j in T.Parallel(rows, length):
                terms[i, j] = T.if_then_else(j % 50 < 40, x[i, j], 9.0)
            T.reduce_min(terms, total)
            T.copy(total, Y[1, :])

    return main


def check_weighted_squares(kernel, rows, length):
    x, w = normal((rows, length)), np.linspace(1, 2, length, dtype=np.float32)
    x[1, 70] = np.nan
    least = np.fmin.reduce(np.where(np.arange(length) % 50 < 40, x, 9), 1)
    np.testing.assert_allclose(kernel(x, w), [(x * x * w).sum(1), least], 1e-5)


def checked_layer_norm(length, **how):
    """The library's, of 32 rows."""
    x, (weight, bias) = normal((32, length), "bfloat16"), normal((2, length), "bfloat16")
    deviation = x.astype("d") - x.astype("d").mean(1, keepdims=True)
    expected = deviation / np.sqrt(deviation.var(1, keepdims=True) + 1e-5) * weight.astype("d") + bias.astype("d")
    np.testing.assert_allclose(ops.layer_norm(x, length, weight, bias, **how).astype("d"), expected, 2**-8, 1e-3)
    return ops.layer_norm.compile(x, length, weight, bias, **how).kernel


def normal(shape, dtype="float32"):
    return np.random.default_rng(0).normal(0, 2, shape).astype(dtype)


def cores_to_a_block(kernel, *inputs):
    return kernel.report(*inputs).tables["Cores"][0]["cores to a block"]
