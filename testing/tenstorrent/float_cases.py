"""Checks of NaN, infinity and precision, for the built-in simulator and for the real stack.

Each takes `compile`, which gives a function of NumPy arrays for a kernel and its options.
"""

import ml_dtypes
import numpy as np

import tilelang
import tilelang.language as T

from .. import kernels
from ..compare import SIXTEEN_BIT, assert_close

BF16, NAN, INF = ml_dtypes.bfloat16, np.nan, np.inf
SQUARE = (32, 32)


def uniform(shape, dtype=BF16, low=-1.0, high=1.0, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def reference(func):
    return tilelang.compile(func, [-1], target="reference")


def check_softmax_of_nan_and_of_a_masked_row(compile):
    x = np.ones((32, 64), BF16)
    x[0, 1], x[1], x[2, 5], x[3, ::2], x[4, 7] = NAN, -INF, INF, -INF, -NAN
    y = compile(kernels.softmax(32, 64))(x).astype("f")
    assert np.isnan(y[[0, 1, 2, 4]]).all()
    np.testing.assert_allclose(y[3], np.tile([0, 1 / 32], 32), rtol=SIXTEEN_BIT)
    np.testing.assert_allclose(y[5:], 1 / 64, rtol=SIXTEEN_BIT)


def check_products_and_differences_follow_ieee(compile):
    a, b = uniform((32, 64)), uniform((32, 64), seed=1)
    a[0, :4], b[0, :4] = [NAN, INF, INF, -INF], [1, 0.5, 0, 2**-100]
    product = compile(kernels.elementwise(a.shape, lambda a, b, *_: a * b, "bfloat16"))(a, b)
    np.testing.assert_array_equal(product[0, :4].astype("f"), [NAN, INF, NAN, -INF])
    b[0, :4] = [1, INF, -INF, -3e38]
    difference = compile(kernels.elementwise(a.shape, lambda a, b, *_: a - b, "bfloat16"))(a, b)
    np.testing.assert_array_equal(difference[0, :4].astype("f"), [NAN, NAN, INF, -INF])
    assert_close(difference[1:], a[1:] - b[1:], SIXTEEN_BIT)


def check_a_gemm_keeps_nan_and_infinity(compile):
    a, b = uniform((32, 40)), uniform((40, 32), low=-1 / 64, high=1 / 64)
    a[3, 5], a[7, 0], b[0, 2], b[9, 20] = NAN, INF, 0, -INF
    func = kernels.gemm(32, 32, 40, (32, 32, 32))
    kernel, expected = compile(func), reference(func)(a, b)
    assert np.isnan(expected[3].astype("f")).all() and np.isinf(expected[7].astype("f")).sum() > 20
    assert_close(kernel(a, b), expected, SIXTEEN_BIT)
    a, b = uniform(a.shape), uniform(b.shape)  # the alarm must not outlast its call
    assert_close(kernel(a, b), reference(func)(a, b), SIXTEEN_BIT)


def check_a_maximum_keeps_or_skips_nan(compile):
    @T.prim_func
    def maxima(X: T.Tensor(SQUARE, "bfloat16"), Y: T.Tensor((2, 32), "bfloat16")):
        with T.Kernel(1):
            x, kept, skipped = (T.alloc_fragment(shape, "bfloat16") for shape in (SQUARE, 32, 32))
            T.copy(X, x)
            T.reduce_max(x, kept, nan_propagate=True)
            T.reduce_max(x, skipped)
            for n, i in T.Parallel(2, 32):
                Y[n, i] = T.if_then_else(n == 0, kept[i], skipped[i])

    x = uniform(SQUARE)
    x[0, 3], x[1, 4], x[2] = NAN, -NAN, NAN
    y = compile(maxima)(x).astype("f")
    np.testing.assert_array_equal(y, [x.astype("f").max(1), np.fmax.reduce(x.astype("f"), 1, initial=-INF)])


def subtraction(has_unused_parameter):
    @T.prim_func
    def plain(A: T.Tensor(SQUARE, "bfloat16"), B: T.Tensor(SQUARE, "bfloat16"), Y: T.Tensor(SQUARE, "bfloat16")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = A[i, j] - B[i, j]

    @T.prim_func
    def with_unused(
        A: T.Tensor(SQUARE, "bfloat16"),
        B: T.Tensor(SQUARE, "bfloat16"),
        Unused: T.Tensor(SQUARE, "int32"),
        Y: T.Tensor(SQUARE, "bfloat16"),
    ):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = A[i, j] - B[i, j]

    return with_unused if has_unused_parameter else plain


def check_an_unused_parameter_changes_nothing(compile):
    a, b, unused = uniform(SQUARE), uniform(SQUARE, seed=1), np.zeros(SQUARE, "int32")
    plain, other = compile(subtraction(False)), compile(subtraction(True))
    np.testing.assert_array_equal(plain(a, b).view("uint16"), other(a, b, unused).view("uint16"))
    a[0, 0] = b[0, 0] = INF
    assert np.isnan(plain(a, b).astype("f")[0, 0]) and np.isnan(other(a, b, unused).astype("f")[0, 0])


def norm_from_two_moments(dtype, columns=64):
    @T.prim_func
    def layer_norm(X: T.Tensor((32, columns), dtype), Y: T.Tensor((32, columns), dtype)):
        with T.Kernel(1):
            x, squares = (T.alloc_fragment((32, columns), "float32") for _ in range(2))
            first, second = (T.alloc_fragment(32, "float32") for _ in range(2))
            T.copy(X, x)
            for i, j in T.Parallel(32, columns):
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(x, first)
            T.reduce_sum(squares, second)
            for i, j in T.Parallel(32, columns):
                mean = first[i] / columns
                Y[i, j] = (x[i, j] - mean) * T.rsqrt(second[i] / columns - mean * mean + 1e-5)

    return layer_norm


def check_a_variance_from_two_moments(compile):
    for dtype in ("bfloat16", "float16"):
        x = np.random.default_rng(0).normal(100, 1, (32, 64)).astype(dtype)
        exact = (x.astype("d") - x.astype("d").mean(1, keepdims=True)) / x.astype("d").std(1, keepdims=True)
        assert_close(compile(norm_from_two_moments(dtype))(x).astype("d"), exact, 0.01)


def check_a_cast_rounds_ties_to_even(compile):
    @T.prim_func
    def cast(X: T.Tensor(SQUARE, "float32"), Y: T.Tensor(SQUARE, "bfloat16")):
        with T.Kernel(1):
            T.copy(X, Y)

    x = (np.arange(1024, dtype="f").reshape(SQUARE) - 512) / 2
    y = compile(cast)(x)
    assert y[x == 128.5].item() == 128 and y[x == 129.5].item() == 130
    np.testing.assert_array_equal(y, x.astype(BF16))


def masked_attention(length=64, start=-INF, least_total=None):
    """As upstream writes it, with a mask of -inf to start the scores from. Its first query sees no key."""

    @T.prim_func
    def attention(
        Q: T.Tensor(SQUARE, "bfloat16"), KV: T.Tensor((length, 32), "bfloat16"), Y: T.Tensor(SQUARE, "bfloat16")
    ):
        with T.Kernel(1):
            q, kv, weights = (T.alloc_shared(SQUARE, "bfloat16") for _ in range(3))
            scores, out = (T.alloc_fragment(SQUARE, "float32") for _ in range(2))
            peak, old, part, total = (T.alloc_fragment(32, "float32") for _ in range(4))
            T.copy(Q, q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, start)
            for k in T.Pipelined(length // 32, num_stages=2):
                T.copy(KV[k * 32, 0], kv)
                for i, j in T.Parallel(32, 32):
                    scores[i, j] = T.if_then_else(k * 32 + j < 2 * i, 0, -T.infinity("float32"))
                T.gemm(q, kv, scores, transpose_B=True)
                T.copy(peak, old)
                T.reduce_max(scores, peak, clear=False)
                for i, j in T.Parallel(32, 32):
                    scores[i, j] = T.exp(scores[i, j] - peak[i])
                T.reduce_sum(scores, part)
                T.copy(scores, weights)
                for i in T.Parallel(32):
                    old[i] = T.exp(old[i] - peak[i])
                    total[i] = total[i] * old[i] + part[i]
                for i, j in T.Parallel(32, 32):
                    out[i, j] *= old[i]
                T.gemm(weights, kv, out)
            for i, j in T.Parallel(32, 32):
                Y[i, j] = out[i, j] / (total[i] if least_total is None else T.max(total[i], least_total))

    return attention


def check_nan_that_finite_inputs_make(compile):
    q, kv = uniform(SQUARE), uniform((64, 32), seed=1)
    expected = reference(masked_attention())(q, kv)
    assert np.isnan(expected.astype("f")).sum(1).tolist() == [32] + [0] * 31
    assert_close(compile(masked_attention())(q, kv), expected, SIXTEEN_BIT)


def check_an_angle_from_a_gemm(compile):
    @T.prim_func
    def rotations(A: T.Tensor((32, 2), "float32"), B: T.Tensor((2, 32), "float32"), Y: T.Tensor(SQUARE, "float32")):
        with T.Kernel(1):
            a, b, angles = (T.alloc_fragment(shape, "float32") for shape in ((32, 2), (2, 32), SQUARE))
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, angles, clear_accum=True)
            for i, j in T.Parallel(32, 32):
                Y[i, j] = T.cos(angles[i, j])

    rates, positions = uniform((32, 2), "f"), uniform((2, 32), "f", 1900, 2100)
    exact = np.cos(rates.astype("d") @ positions.astype("d"))
    np.testing.assert_allclose(compile(rotations)(rates, positions), exact, atol=1e-3)


CHECKS = {name.removeprefix("check_"): each for name, each in list(globals().items()) if name.startswith("check_")}


def adding_a_product():
    @T.prim_func
    def add_product(A: T.Tensor(SQUARE, "bfloat16"), B: T.Tensor(SQUARE, "bfloat16"), C: T.Tensor(SQUARE, "float32")):
        with T.Kernel(1):
            a, b, c = (
                T.alloc_shared(SQUARE, "bfloat16"),
                T.alloc_shared(SQUARE, "bfloat16"),
                T.alloc_fragment(SQUARE, "float32"),
            )
            T.copy(A, a)
            T.copy(B, b)
            T.copy(C, c)
            T.gemm(a, b, c)
            T.copy(c, C)

    return add_product
