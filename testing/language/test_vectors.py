"""Short vectors, the loads and stores of their bits, and stepped slices."""

import numpy as np

import tilelang
import tilelang.language as T

from .helpers import fails, gives

RNG = np.random.default_rng(0)


def test_arithmetic_on_lanes(where):
    @T.prim_func
    def main(x: T.Tensor((32, 4), "float32"), out: T.Tensor((32, 4), "float32")):
        with T.Kernel(threads=32):
            row, total = T.get_thread_binding(), T.alloc_var(T.float32x2, init=1)
            for half in T.serial(2):
                total = T.add2(total, x[row, T.Ramp(half * 2, 1, 2)])
            both = T.vectorcombine(total, T.float32x2(T.extract_lane(total, 1), 3))
            out[row, :] = T.max(2 * both - x[row, ::-1], T.Broadcast(x[row, 0], 4))

    x = RNG.integers(-9, 9, (32, 4)).astype("float32")
    total = 1 + x[:, :2] + x[:, 2:]
    expected = np.maximum(2 * np.c_[total, total[:, 1], np.full(32, 3)] - x[:, ::-1], x[:, :1])
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(x), expected)


def test_loads_and_stores_of_bits(where):
    dtype, count = "float16", 4

    @T.prim_func
    def main(x: T.Tensor((8, count), dtype), words: T.Tensor((8, 2), "uint32"), out: T.Tensor((8, count), dtype)):
        with T.Kernel(threads=8):
            row, staged = T.get_thread_binding(), T.alloc_shared((8, 2), "uint32")
            T.sts64(staged[row, 0], T.ldg64(x[row, :], pred=row != 2))
            words[row, 0:2] = T.lds64(staged[row, 0])
            T.stg64(out[row, 0], T.lds64(staged[row, :]), pred=row < 6)

    x = RNG.integers(1, 99, (8, count)).astype(dtype) * np.array([1, -1] * (count // 2), dtype)
    words, out, row = np.ones((8, 2), "uint32"), np.ones_like(x), np.arange(8)[:, None]
    tilelang.compile(main, **where)(x, words, out)
    np.testing.assert_array_equal(words, np.where(row != 2, x.view("uint32"), 0))
    np.testing.assert_array_equal(out, np.where(row < 6, x * (row != 2), 1))


def test_wide_atomics_give_the_old_values(where):
    @T.prim_func
    def main(x: T.Tensor(6, "float32"), total: T.Tensor(6, "float32"), old: T.Tensor(6, "float32")):
        with T.Kernel(threads=1):
            old[0:4] = T.atomic_addx4(total[0:4], x[0], return_prev=True)
            old[4:6] = T.atomic_addx2(total[T.Ramp(4, 1, 2)], T.float32x2(x[5], 7), return_prev=True)

    x, total = np.arange(6, dtype="float32"), np.arange(10, 16, dtype="float32")
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(x, total), np.arange(10, 16))
    np.testing.assert_array_equal(total, [10, 12, 14, 16, 19, 22])


def test_stepped_slices(where):
    @T.prim_func
    def main(x: T.Tensor((9, 64), "int32"), out: T.Tensor((6, 64), "int32")):
        with T.Kernel():
            tile, sums = T.alloc_shared((5, 32), "int32"), T.alloc_fragment(3, "int32")
            T.copy(x[::2, 1::2], tile)
            T.copy(tile[::-1, :], out[:5, ::2])
            T.fill(out[:5, 1::2], 7)
            T.reduce_sum(tile[::2, :], sums)
            T.copy(sums, out[5, 9:2:-3])

    x, expected = RNG.integers(-99, 99, (9, 64)).astype("int32"), np.zeros((6, 64), "int32")
    expected[:5, ::2], expected[:5, 1::2], expected[5, 9:2:-3] = x[::-2, 1::2], 7, x[::4, 1::2].sum(1)
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(x), expected)


def test_a_vector_is_read_before_it_is_stored():
    @gives([4, 3, 2, 1], [1, 2, 3, 4])
    def _(a, out):
        T.copy(a, out)
        out[:] = out[::-1]

    @gives([3, 4, 1, 2], [1, 2, 3, 4])
    def _(a, out):
        low = a[0:2]
        a[0:2] = a[2:4]
        a[2:4] = low
        T.copy(a, out)


def test_buffers_of_vectors():
    @gives([3, 4, 2, 4], [1, 2, 3, 4])
    def _(a, out):
        pairs, own = T.view(a, (2,), T.int32x2), T.alloc_local(2, "int32x2")
        own[0], own[1] = pairs[1], pairs[0] * 2
        T.copy(own, out)


def test_conversions():
    @gives([0x0403FE01, 1, -2], [1, -2, 3, 4])
    def _(a, out):
        word = T.reinterpret(T.cast(a[:], T.int8x4), "int32")
        out[0] = word
        out[1:3] = T.vectorlow(T.reinterpret(T.int8x4, word)).astype("int32")

    @gives([0x040302, 0x03], np.array([[9, 2], [3, 4], [0, 0]], "uint8"), "int32")
    def _(a, out):
        out[0] = T.ldg32(a[0, 1])  # it goes on in the next row
        out[1] = T.__ldg(a[1, 0])


def test_misuse():
    @fails("a vector of 4 lanes stands where 3 are needed")
    def _(a, out):
        out[0:5:2] = a[0:8:2]  # here

    @fails("cannot be zero")
    def _(a, out):
        T.copy(a[::0], out)  # here

    @fails("stores 64 bits, but is given 32")
    def _(a, out):
        T.stg64(out[0], a[0])  # here

    @fails("cannot reinterpret int32x2 as float32x4")
    def _(a, out):
        T.reinterpret(a[0:2], T.float32x4)  # here

    @fails("a lane must be a compile-time integer from 0 to 1")
    def _(a, out):
        T.extract_lane(a[0:2], 2)  # here

    @fails("expected a scalar, but got a vector of 2 lanes")
    def _(a, out):
        out[0] = T.Broadcast(1, 2)  # here

    @fails("the vector dtype `float32x4` cannot stand here")
    def _(a, out):
        T.Tensor(4, T.float32x4)  # here
