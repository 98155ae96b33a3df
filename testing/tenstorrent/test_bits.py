"""Whatever only moves or picks elements keeps their bits. test_real_bits.py runs these on the real stack."""

import re

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir.numbers import numpy_dtype

from .. import kernels
from .move_kernels import moves, upper_triangle_cleared

# By default, NaN sends a call to the kernel's exact form. Moves must keep their bits without that too.
FAST = {"assume_finite": True}
WIDTHS = [pytest.param(FAST | {"fp32_dest_acc_en": wide}, id=f"dst{32 if wide else 16}") for wide in (False, True)]
DEFAULT = pytest.param({}, id="default")


@pytest.fixture
def where():
    return {"target": {"kind": "tenstorrent", "grid": [1, 1]}, "execution_backend": "sim"}


def any_bits(shape, dtype, seed=0):
    """Random patterns, of which half have the least or the greatest exponent, and some are zeros and infinities."""
    dtype, rng = numpy_dtype(dtype), np.random.default_rng(seed)
    word = np.dtype(f"uint{8 * dtype.itemsize}")
    bits = rng.integers(0, np.iinfo(word).max, shape, word, endpoint=True)
    exponent, sign = np.array([np.inf, -0.0]).astype(dtype).view(word)
    kinds = [bits & ~exponent, bits | exponent, bits & sign, bits & sign | exponent]
    return np.choose(rng.integers(0, 6, shape), [bits, bits, *kinds]).view(dtype)


def assert_same_bits(found, expected, is_narrow=True):
    """A narrow NaN need only stay one, since the host's conversions change its payload."""
    word = f"uint{8 * expected.dtype.itemsize}"
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected.astype("float32")) & is_narrow
        assert np.isnan(found.astype("float32"))[is_nan].all()
    np.testing.assert_array_equal(found.view(word)[~is_nan], np.ascontiguousarray(expected).view(word)[~is_nan])


def check_moves(where, dtype, result=None, options=FAST):
    x = any_bits((32, 64), dtype)
    x[0, 0] = -0.0
    spread = [np.broadcast_to(part, x.shape) for part in (x, x[:1], x[:, :1], x[:1, :1])]
    picked = np.where(np.arange(64) > np.arange(32)[:, None], x, x[:, :1])
    expected = np.stack([*spread, picked, np.hstack([x[:, :32].T, x[:, :32]])])
    found = tilelang.compile(moves(dtype, result), [1], options=options, **where)(x)
    with np.errstate(invalid="ignore"):
        assert_same_bits(found, expected.astype(found.dtype), is_narrow=dtype != "float32")


@pytest.mark.parametrize("options", WIDTHS)
def test_bfloat16_moves(where, options):
    check_moves(where, "bfloat16", options=options)


@pytest.mark.parametrize(
    "dtypes", [("float32",), ("float16",), ("float8_e5m2",), ("bfloat16", "float32")], ids="-".join
)
def test_other_moves(where, dtypes):
    check_moves(where, *dtypes)


@pytest.mark.parametrize("options", [DEFAULT, *WIDTHS])
def test_an_element_that_is_not_stored_keeps_its_bits(where, options):
    x = any_bits((40, 40), "bfloat16")
    expected = np.where(np.tri(40, dtype=bool), x, np.zeros_like(x))
    tilelang.compile(upper_triangle_cleared("bfloat16", 40), options=options, **where)(x)
    assert_same_bits(x, expected)


def test_what_is_computed_beside_a_move_is_rounded(where):
    @T.prim_func
    def scale(A: T.Tensor((32, 32), "float32"), X: T.Tensor((32, 32), "bfloat16")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                if j > i:
                    X[i, j] = A[i, j] * 2

    a, x = np.random.default_rng(0).normal(size=(32, 32)).astype("float32"), any_bits((32, 32), "bfloat16")
    expected = np.where(np.tri(32, dtype=bool), x, (a * 2).astype(x.dtype))
    tilelang.compile(scale, options=FAST, **where)(a, x)
    assert_same_bits(x, expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_wider_state_carries_bits_round_a_loop(where, dtype):
    @T.prim_func
    def latest(X: T.Tensor((3, 32, 32), dtype), Y: T.Tensor((32, 32), dtype)):
        with T.Kernel(1):
            state = T.alloc_fragment((32, 32), "float32")
            T.copy(Y, state)
            for k in T.serial(3):
                for i, j in T.Parallel(32, 32):
                    if i > 8 * k + 7:
                        state[i, j] = X[k, i, j]
            T.copy(state, Y)

    x, y = any_bits((3, 32, 32), dtype), any_bits((32, 32), dtype, 1)
    expected = np.vstack([y[:8], x[0, 8:16], x[1, 16:24], x[2, 24:]])
    tilelang.compile(latest, options=FAST, **where)(x, y)
    assert_same_bits(y, expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e5m2"])
def test_scalar_code_gathers_bits(where, dtype):
    @T.prim_func
    def gather(X: T.Tensor((8, 32), dtype), Index: T.Tensor((32,), "int32"), Y: T.Tensor((8, 32), dtype)):
        with T.Kernel(1):
            x, y = T.alloc_fragment((8, 32), dtype), T.alloc_fragment((8, 32), dtype)
            T.copy(X, x)
            for i, j in T.Parallel(8, 32):
                y[i, j] = x[i, Index[j]]
            T.copy(y, Y)

    x, index = any_bits((8, 32), dtype), np.random.default_rng(0).permutation(32).astype("int32")
    assert_same_bits(tilelang.compile(gather, [2], options=FAST, **where)(x, index), np.ascontiguousarray(x[:, index]))


def test_a_store_within_a_tile_leaves_the_rest(where):
    @T.prim_func
    def patch(X: T.Tensor((8, 8), "bfloat16"), Y: T.Tensor((32, 40), "bfloat16")):
        with T.Kernel(1):
            whole = T.alloc_fragment((32, 40), "bfloat16")
            T.copy(Y, whole)
            T.copy(X, whole[3:11, 27:35])
            T.copy(whole, Y)

    x, y = any_bits((8, 8), "bfloat16"), any_bits((32, 40), "bfloat16", 1)
    expected = y.copy()
    expected[3:11, 27:35] = x
    tilelang.compile(patch, options=FAST, **where)(x, y)
    assert_same_bits(y, expected)


@pytest.mark.parametrize("options", WIDTHS)
def test_selects_that_do_not_fit_dst(where, options):
    def picked(a, b, i, j):
        return T.if_then_else(j > i, T.if_then_else(j > 15, a, b), T.if_then_else(i > 15, b, a))

    a, b, (i, j) = any_bits((32, 32), "bfloat16"), any_bits((32, 32), "bfloat16", 1), np.indices((32, 32))
    func = kernels.elementwise((32, 32), picked, "bfloat16")
    found = tilelang.compile(func, [2], options=options | {"dst_capacity": 3}, **where)(a, b)
    assert_same_bits(found, np.where(np.where(j > i, j > 15, i <= 15), a, b))


def test_arithmetic_keeps_the_usual_calls():
    func = kernels.elementwise((32, 32), lambda a, b, *_: T.exp(a) * b, "bfloat16")
    assert not re.search(
        "read_bits|pack_.*_bits", tilelang.compile(func, target="wormhole", options=FAST).get_kernel_source()
    )
