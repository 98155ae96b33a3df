"""Rounding to 8-bit floats, `T.reinterpret` and integer steps, on tiles. test_real_bit_steps.py runs these there."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir.numbers import numpy_dtype
from tilelang_backends.tenstorrent.ir.formats import SMALL_FLOATS

from .bit_kernels import of_pairs
from .test_bits import any_bits, assert_same_bits


@pytest.fixture
def where():
    return {"target": {"kind": "tenstorrent", "grid": [1, 1]}, "execution_backend": "sim"}


def on_tiles(func, where, **options):
    kernel = tilelang.compile(func, [-1], options=options, **where)
    assert "subroutine" not in kernel.get_kernel_source()
    return kernel


def every_code(dtype):
    return np.resize(np.arange(256, dtype=np.uint8), (32, 32)).view(numpy_dtype(dtype))


def near_ties(dtype):
    """Each number of a format, each tie between two, the floats beside the ties, and some beyond its range."""
    numbers = np.unique(np.abs(every_code(dtype).astype(np.float64)))
    numbers = numbers[np.isfinite(numbers) & ((numbers == 0) | (numbers >= 2.0**-126))]
    beyond = 2 * numbers[-1] - numbers[-2]
    with np.errstate(over="ignore"):
        ties = ((numbers + np.append(numbers[1:], beyond)) / 2).astype(np.float32)
    beside = [np.nextafter(ties, np.float32(end)) for end in (0, np.inf)]
    sizes = np.concatenate([[0, 1e-30, 1e30, 3.4e38, np.inf, np.nan], ties, *beside, numbers]).astype(np.float32)
    return np.resize(np.stack([sizes, -sizes], 1), (2, 32, 32))


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_rounding_to_a_small_float(where, dtype):
    x = near_ties(dtype)
    func = of_pairs("float32", dtype, [lambda a, *_: a, lambda _a, b, *_: b])
    with np.errstate(all="ignore"):
        assert_same_bits(on_tiles(func, where)(*x), x.astype(numpy_dtype(dtype)))


def test_the_bits_of_small_floats(where):
    functions = [lambda a, *_, dtype=dtype: T.reinterpret(a, dtype).astype("float32") for dtype in SMALL_FLOATS]
    codes = every_code("uint8")
    expected = np.stack([every_code(dtype).astype(np.float32) for dtype in SMALL_FLOATS])
    assert_same_bits(on_tiles(of_pairs("uint8", "float32", functions), where)(codes, codes), expected)

    functions = [lambda a, *_, dtype=dtype: T.reinterpret(a.astype(dtype), "uint8") for dtype in SMALL_FLOATS]
    x = near_ties("float8_e5m2")[0]
    x[np.isnan(x)] = np.nan
    with np.errstate(all="ignore"):
        expected = np.stack([x.astype(numpy_dtype(dtype)).view(np.uint8) for dtype in SMALL_FLOATS])
    np.testing.assert_array_equal(on_tiles(of_pairs("float32", "uint8", functions), where)(x, x), expected)


@pytest.mark.parametrize(("dtype", "word"), [("float32", "int32"), ("bfloat16", "uint16"), ("float16", "int16")])
def test_the_bits_of_other_floats(where, dtype, word):
    x = any_bits((32, 32), dtype)
    bits = x.view(word)
    found = on_tiles(of_pairs(word, dtype, [lambda a, *_: T.reinterpret(a, dtype)]), where)(bits, bits)
    assert_same_bits(found[0], x, is_narrow=dtype != "float32")
    found = on_tiles(of_pairs(dtype, word, [lambda a, *_: T.reinterpret(a, word)]), where)(x, x)
    assert_same_bits(found[0].view(x.dtype), x, is_narrow=dtype != "float32")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32"])
def test_integer_steps(where, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a = rng.integers(limits.min, limits.max, (32, 32), dtype, endpoint=True)
    a[:2] = [[limits.min], [limits.max]]
    b = rng.integers(-4, 70, (32, 32)).astype(dtype)
    i, j = np.indices(a.shape)
    functions = [
        lambda a, b, *_: (a << b) ^ (a >> b),
        lambda a, b, *_: (a >> 3) - (a << 5) + (~b | 6),
        lambda a, _b, _i, j: (a >> (j % 2 * 4).astype(dtype)) & 15,
        lambda a, b, i, _j: (a & 63) * (b & 127) + a // 8 * 4 + (i // 4).astype(dtype),
        lambda a, b, *_: (
            (a.astype("int8").astype("float32") * 0.5).astype("int32").astype(dtype) + (a < b).astype(dtype)
        ),
    ]
    expected = np.stack([function(a, b, i, j) for function in functions])
    np.testing.assert_array_equal(on_tiles(of_pairs(dtype, dtype, functions), where)(a, b), expected)


def test_a_16_bit_dst_rounds_in_scalar_code(where):
    x = any_bits((32, 32), "bfloat16")
    func = of_pairs("bfloat16", "float8_e4m3fn", [lambda a, *_: a])
    kernel = tilelang.compile(func, [-1], options={"fp32_dest_acc_en": False}, **where)
    with np.errstate(all="ignore"):
        assert_same_bits(kernel(x, x)[0], x.astype(numpy_dtype("float8_e4m3fn")))


def test_a_quotient_by_a_constant_is_exact_for_its_multiples(where):
    @T.prim_func
    def sevenths(X: T.Tensor((32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = T.trunc(X[i, j] / -7)

    x = 7 * np.arange(-512, 512, dtype=np.float32).reshape(32, 32) ** 2
    x[0, :3] = np.inf, -np.inf, np.nan
    np.testing.assert_array_equal(on_tiles(sevenths, where, assume_finite=True)(x), x / -7)


def test_a_quotient_by_a_number_for_each_row_keeps_its_last_bit(where):
    @T.prim_func
    def scaled(X: T.Tensor((64, 32), "float32"), S: T.Tensor((64,), "float32"), Y: T.Tensor((2, 64, 32), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(64, 32):
                quotient = X[i, j] / S[i]
                Y[0, i, j], Y[1, i, j] = quotient, quotient.astype("float8_e4m3fn")

    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 32)).astype("bfloat16").astype("float32")
    scales = abs(x).max(1) / np.float32(448)
    scales[:8] = 0, -0.0, np.inf, np.nan, 3e38, -1.3e-38, 1e30, -7
    x[:8, :6] = 0, np.inf, -np.inf, np.nan, 3.3e38, 1e-20
    kernel = on_tiles(scaled, where, assume_finite=True)
    assert "divide_rows" in kernel.get_kernel_source()
    with np.errstate(all="ignore"):
        found, expected = kernel(x, scales), x / scales[:, None]
    np.testing.assert_allclose(found[0], expected, 2.0**-23, 2.0**-126)
    np.testing.assert_array_equal(found[1, 8:], expected[8:].astype("float8_e4m3fn").astype("float32"))
