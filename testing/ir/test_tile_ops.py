"""What copy, fill, gemm and reduce mean."""

import numpy as np
import pytest

import tilelang.language as T
from tilelang.ir.numbers import numpy_dtype

RANDOM = np.random.default_rng(0)


def test_copy_pads_with_the_safe_value_and_drops_writes_axis_by_axis(build):
    @T.prim_func
    def shift(a: T.Tensor((3, 3), "int32"), small: T.Tensor((2, 3), "int32"), big: T.Tensor((5, 5), "int32")):
        with T.Kernel(1) as b:
            T.annotate_safe_value({a: -99})
            tile = T.alloc_shared((5, 5), "int32")
            T.copy(a[b * 3 + small[0, 0] - 1, small[0, 0] - 1], tile)
            T.copy(tile, big)
            T.copy(tile, small[0, 0])

    a, small = np.arange(9, dtype="int32").reshape(3, 3), np.zeros((2, 3), "int32")
    padded = np.pad(a, 1, constant_values=-99)
    np.testing.assert_array_equal(build(shift)(a, small), padded)
    np.testing.assert_array_equal(small, padded[:2, :3])


@pytest.mark.parametrize(("count", "copied"), [(3, 3), (1, 1), (0, 0), (-2, 0)])
def test_copy_of_a_run_time_length(build, count, copied):
    @T.prim_func
    def head(a: T.Tensor((8,), "float32"), n: T.int32, out: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((8,), "float32")
            T.fill(tile, -1)
            T.copy(a[0:n], tile[0:n])
            T.copy(tile, out)

    a = np.arange(8, dtype="float32")
    assert build(head)(a, count).tolist() == [*a[:copied], *[-1] * (8 - copied)]


def test_overlapping_copies_and_fills_read_before_they_write(build):
    n = T.dynamic("n")

    @T.prim_func
    def slide(a: T.Tensor((n,), "int32"), out: T.Tensor((6,), "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared((6,), "int32")
            T.copy(a[0:5], a[1:6])
            T.copy(a[0], tile)
            T.copy(tile[0:4], tile[2:6])
            T.fill(tile[0:2], tile[0] + 10)
            T.copy(tile, out)

    a = np.arange(1, 6, dtype="int32")
    assert build(slide)(a).tolist() == [11, 11, 1, 1, 2, 3]
    assert a.tolist() == [1, 1, 2, 3, 4]


@pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize(
    ("dtype", "accumulator", "tolerance"),
    [
        ("float32", "float32", 1e-6),
        ("bfloat16", "float32", 1e-6),
        ("float16", "float16", 2e-3),
        ("int8", "int32", 0),
        ("int32", "int32", 0),
    ],
)
def test_ragged_gemm(build, dtype, accumulator, tolerance, transposed):
    m, n, k = 20, 27, 37
    flip_a, flip_b = transposed

    def laid_out(pair, flipped):
        return pair[::-1] if flipped else pair

    @T.prim_func
    def matmul(
        a: T.Tensor(laid_out((m, k), flip_a), dtype),
        b: T.Tensor(laid_out((k, n), flip_b), dtype),
        c: T.Tensor((m, n), accumulator),
    ):
        with T.Kernel(T.ceildiv(m, 8), T.ceildiv(n, 12)) as (row, column):
            left = T.alloc_shared(laid_out((8, 16), flip_a), dtype)
            right = T.alloc_shared(laid_out((16, 12), flip_b), dtype)
            total = T.alloc_fragment((8, 12), accumulator)
            for step in T.Pipelined(T.ceildiv(k, 16), num_stages=2):
                T.copy(a[laid_out((row * 8, step * 16), flip_a)], left)
                T.copy(b[laid_out((step * 16, column * 12), flip_b)], right)
                T.gemm(left, right, total, flip_a, flip_b, clear_accum=step == 0)
            T.copy(total, c[row * 8, column * 12])

    scale, exact = (2**31 - 1, np.int64) if "int" in dtype else (1, np.float64)
    a, b = ((RANDOM.uniform(-1, 1, s) * scale).astype(exact).astype(numpy_dtype(dtype)) for s in ((m, k), (k, n)))
    expected = (a.astype(exact) @ b.astype(exact)).astype(accumulator)
    found = build(matmul)(a.T.copy() if flip_a else a, b.T.copy() if flip_b else b)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def reduction(reduce, shape, out_shape, dtype, out_dtype, **keywords):
    @T.prim_func
    def kernel(a: T.Tensor(shape, dtype), out: T.Tensor(out_shape, out_dtype)):
        with T.Kernel(1):
            tile, result = T.alloc_fragment(shape, dtype), T.alloc_shared(out_shape, out_dtype)
            T.copy(a, tile)
            T.copy(out, result)
            reduce(tile, result, **keywords)
            T.copy(result, out)

    return kernel


@pytest.mark.parametrize("clear", [True, False])
@pytest.mark.parametrize(("dim", "out_shape"), [(0, (3, 5)), (1, (2, 1, 5)), (-1, (2, 3))])
@pytest.mark.parametrize(
    ("reduce", "combine"), [(T.reduce_sum, np.add), (T.reduce_max, np.maximum), (T.reduce_min, np.minimum)]
)
def test_reduce(build, reduce, combine, dim, out_shape, clear):
    a = RANDOM.integers(-128, 128, (2, 3, 5)).astype("int8")
    out = RANDOM.integers(-128, 128, out_shape).astype("int32")
    result = combine.reduce(a.astype("int32"), axis=dim).reshape(out_shape)
    expected = result if clear else combine(out, result)
    build(reduction(reduce, a.shape, out_shape, "int8", "int32", dim=dim, clear=clear), None)(a, out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("reduce", "keywords", "expected"),
    [
        (T.reduce_sum, {}, [np.nan, np.nan, 3]),
        (T.reduce_max, {}, [2, -np.inf, 2]),
        (T.reduce_min, {}, [2, np.inf, 1]),
        (T.reduce_max, {"clear": False}, [2, -1, 2]),
        (T.reduce_max, {"nan_propagate": True}, [np.nan, np.nan, 2]),
        (T.reduce_min, {"nan_propagate": True, "clear": False}, [np.nan, np.nan, np.nan]),
    ],
)
def test_reduce_with_nan(build, reduce, keywords, expected):
    a, out = (
        np.array([[np.nan, 2], [np.nan, np.nan], [1, 2]], "float16"),
        np.array([-1, -1, np.nan], "float16"),
    )
    build(reduction(reduce, (3, 2), (3,), "float16", "float16", **keywords), None)(a, out)
    np.testing.assert_array_equal(out, expected)


def test_a_sum_converts_each_term_but_does_not_stall(build):
    out = np.zeros(1, numpy_dtype("bfloat16"))
    kernel = build(reduction(T.reduce_sum, (1024,), (1,), "float32", "bfloat16"), None)
    kernel(np.array([257, -256] * 256 + [1] * 512, "float32"), out)
    assert out.item() == 512


def test_reduce_honours_slices(build):
    @T.prim_func
    def part(a: T.Tensor((2, 3, 4), "int32"), out: T.Tensor((2, 3), "int32")):
        with T.Kernel(1):
            tile, sums = T.alloc_shared((2, 3, 4), "int32"), T.alloc_shared((2, 3), "int32")
            T.copy(a, tile)
            for k in T.serial(2):
                T.reduce_sum(tile[k, :, 1:3], sums[1 - k, :])
            T.copy(sums, out)

    a = np.arange(24, dtype="int32").reshape(2, 3, 4)
    np.testing.assert_array_equal(build(part)(a), a[::-1, :, 1:3].sum(axis=2))
