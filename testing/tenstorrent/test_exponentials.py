"""The short exponentials. test_real_exponentials.py runs some of this on the real stack."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir.numbers import convert

from . import sweep, test_functions

where = test_functions.where

SCALE = 0.1275


def weights(rows, columns, dtype, exponent=lambda x, top: T.exp2(x * SCALE - top * SCALE)):
    @T.prim_func
    def main(
        X: T.Tensor((rows, columns), "float32"), Top: T.Tensor((rows,), "float32"), Y: T.Tensor((rows, columns), dtype)
    ):
        with T.Kernel(1):
            for i, j in T.Parallel(rows, columns):
                Y[i, j] = exponent(X[i, j], Top[i])

    return main


def scores(rows, columns):
    """Rows that are offset, spread widely, masked in part, and masked throughout by a huge number."""
    x = np.random.default_rng(0).normal(0, 20, (rows, columns)).astype(np.float32)
    x[1] += 30000
    x[2] *= 1000
    x[3, 5:], x[4, ::2], x[5] = -np.inf, -1e30, -1e30
    return x, x.max(1)


@pytest.mark.parametrize("options", [{}, {"assume_finite": True}])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_of_scores_are_within_their_last_place(where, dtype, options):
    x, top = scores(20, 50)
    found = tilelang.compile(weights(20, 50, dtype), [-1], **where, options=options)(x, top)
    expected = convert(np.exp2((x.astype(np.float64) - top[:, None]) * SCALE), dtype)
    assert sweep.errors(found, expected).max() <= 1
    assert (found[x == top[:, None]] == 1).all() and not found[3, 5:].view(np.uint16).any()


def test_nan_and_overflow_show(where):
    x, top = scores(20, 50)
    x[0, :3], top[6], x[6, 0] = [np.nan, -np.nan, 1e6], -np.inf, -np.inf
    found = tilelang.compile(weights(20, 50, "bfloat16"), [-1], **where)(x, top).astype(np.float32)
    assert np.argwhere(np.isnan(found)).tolist() == [[0, 0], [0, 1], [6, 0]]
    assert np.isposinf(found[0, 2]) and np.isposinf(found[6, 1:]).all()


def test_a_short_exponential_has_13_bits(where):
    x = np.linspace(-14, 15.9, 2048, dtype=np.float32).reshape(32, 64)
    kernel = tilelang.compile(weights(32, 64, "float16", lambda x, _: T.exp2(x)), [-1], **where)
    exact, found = np.exp2(x.astype(np.float64)), kernel(x, x[:, 0].copy())
    assert "exp2_tile" not in kernel.get_kernel_source()
    assert (convert(exact * (1 - 9e-5), "float16") <= found).all()
    assert (found <= convert(exact * (1 + 9e-5), "float16")).all()


def test_an_approximate_exponential(where):
    x = np.resize(np.float32([-np.inf, -1e30, -200, *np.linspace(-86, 88, 1021)]), (32, 32))
    func = weights(32, 32, "float32", lambda x, _: T.exp(x))
    found = tilelang.compile(func, [-1], **where, options={"math_approx_mode": True})(x, x[:, 0].copy())
    np.testing.assert_allclose(found, np.exp(x), rtol=0.031)


@pytest.mark.parametrize(
    "exponent",
    [lambda x, top: T.exp(x - top), lambda x, top: T.exp((x - top) * 0.3), lambda x, top: 1 / (1 + T.exp(-x))],
)
def test_other_spellings_are_short_too(where, exponent):
    kernel = tilelang.compile(weights(32, 32, "bfloat16", exponent), [-1], **where)
    assert "exp_tile" not in kernel.get_kernel_source()
    x, top = scores(32, 32)
    expected = tilelang.compile(weights(32, 32, "bfloat16", exponent), [-1], target="reference")(x, top)
    assert sweep.errors(kernel(x, top), expected).max() <= 1


def test_an_exponential_that_is_cancelled_keeps_its_bits(where):
    x = np.linspace(-0.01, 0.01, 1024, dtype=np.float32).reshape(32, 32)
    found = tilelang.compile(weights(32, 32, "float16", lambda x, _: T.exp(x) - 1), [-1], **where)(x, x[0])
    np.testing.assert_allclose(found, np.expm1(x), rtol=1e-3, atol=2e-7)


@pytest.mark.parametrize(("gain", "is_short"), [(1, True), (40, False)])
def test_a_logarithm_that_is_undone_passes_its_tolerance_on(where, gain, is_short):
    func = weights(32, 32, "float16", lambda x, top: T.exp(top - gain * T.log(T.exp2(x) + 1)))
    x, top = np.random.default_rng(0).uniform(-4, 0, (32, 32)).astype("float32"), np.full(32, gain / 2, "float32")
    kernel = tilelang.compile(func, [-1], **where)
    assert (" + sfpi::vFloat(-127.0f)" not in kernel.get_kernel_source()) == is_short  # a line of the quintic
    assert sweep.errors(kernel(x, top), tilelang.compile(func, [-1], target="reference")(x, top)).max() <= 1


def test_powers_of_two_are_exact(where):
    x = np.resize(np.arange(-126, 128, dtype=np.float32), (32, 32))
    found = tilelang.compile(weights(32, 32, "float32", lambda x, _: T.exp2(x)), [-1], **where)(x, x[0])
    np.testing.assert_array_equal(found, np.ldexp(np.float32(1), x.astype(int)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_short_sigmoid_is_within_its_last_place(where, dtype):
    x = np.float16([-6e4, -200, 200, 6e4, *np.linspace(-87, 20, 1020)]).astype("float32").reshape(32, 32)
    kernel = tilelang.compile(weights(32, 32, dtype, lambda x, _: T.sigmoid(x)), [-1], **where)
    assert "sigmoid_tile" not in kernel.get_kernel_source()
    expected = convert(np.exp(-np.logaddexp(0, -x.astype(np.float64))), dtype)
    assert sweep.errors(kernel(x, x[1]), expected).max() <= 1


def test_float16_products_still_overflow_at_each_step(where):
    def product(x, top):
        return T.float16(T.float16(T.float16(x) * T.float16(x)) * T.float16(top)) * T.float16(0.3)

    x = np.resize(np.float32([2, 100, 250, 260, -300, 0.01]), (32, 32))
    top = np.resize(np.float32([0.01, 1, 7, -7, 0]), 32)
    func = weights(32, 32, "float16", product)
    found, expected = (tilelang.compile(func, [-1], **how)(x, top) for how in (where, {"target": "reference"}))
    assert np.isinf(expected).any() and sweep.errors(found, expected).max() <= 2
