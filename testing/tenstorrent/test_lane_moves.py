"""Reads and stores that move elements within tiles. test_real_bit_steps.py runs these on the real stack."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from . import test_bit_steps
from .test_bit_steps import on_tiles
from .test_bits import any_bits, assert_same_bits

where = test_bit_steps.where


def moves(dtype, places, shape=(40, 64)):
    """A slice of the result for each function of a row, a column and a trip."""

    @T.prim_func
    def moved(X: T.Tensor((96, 128), dtype), Y: T.Tensor((len(places), 2, *shape), dtype)):
        with T.Kernel(1):
            x = T.alloc_shared((96, 128), dtype)
            T.copy(X, x)
            for k in T.serial(2):
                for n, place in enumerate(places):
                    for i, j in T.Parallel(*shape):
                        Y[n, k, i, j] = x[place(i, j, k)]

    return moved


@pytest.mark.parametrize(
    ("dtype", "places"),
    [
        ("int32", [lambda i, j, _: (i, j // 2), lambda i, j, k: (i // 8 + k * 30, 2 * j + 1)]),
        ("bfloat16", [lambda i, j, _: (i, j ^ 1), lambda i, j, k: (i, k * 35 + j // 32), lambda i, j, _: (63 - j, i)]),
        ("float32", [lambda i, j, k: (i + k * 27, (j + 64) % 128), lambda i, j, _: (i ^ 3, j ^ 17)]),
    ],
    ids=["int32", "bfloat16", "float32"],
)
def test_moves_keep_every_bit(where, dtype, places):
    x = any_bits((96, 128), "float32").view("int32") if dtype == "int32" else any_bits((96, 128), dtype)
    k, i, j = np.indices((2, 40, 64))
    expected = np.stack([x[place(i, j, k)] for place in places])
    assert_same_bits(on_tiles(moves(dtype, places), where)(x), expected, is_narrow=dtype == "bfloat16")


def test_nibbles_with_a_scale_for_each_group_are_read_from_tensors(where):
    @T.prim_func
    def decode(B: T.Tensor((40, 96), "uint8"), S: T.Tensor((40, 6), "float32"), W: T.Tensor((40, 192), "float32")):
        with T.Kernel(3) as bx:
            for i, j in T.Parallel(40, 64):
                column = bx * 64 + j
                nibble = (B[i, column // 2] >> (column % 2 * 4).astype("uint8")) & 15
                W[i, column] = (nibble.astype("float32") - 8) * S[i, column // 32]

    rng = np.random.default_rng(0)
    b, s = rng.integers(0, 256, (40, 96), "uint8"), rng.integers(-99, 99, (40, 6)).astype("float32")
    nibbles = np.stack([b & 15, b >> 4], -1).reshape(40, 192)
    np.testing.assert_array_equal(on_tiles(decode, where)(b, s), (nibbles - 8.0) * s.repeat(32, 1))


def test_pairs_are_read_and_stored_with_a_stride(where):
    @T.prim_func
    def swap(X: T.Tensor((32, 80), "float32"), Y: T.Tensor((32, 80), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 40):
                Y[i, 2 * j] = X[i, 2 * j + 1]
                Y[i, 2 * j + 1] = X[i, 2 * j]

    x = any_bits((32, 80), "float32")
    assert_same_bits(on_tiles(swap, where)(x), x[:, np.arange(80) ^ 1], is_narrow=False)


@pytest.mark.parametrize("is_overwritten", [False, True])
def test_threads_unpack_runs_of_bytes_through_local_arrays(where, is_overwritten):
    @T.prim_func
    def unpack(B: T.Tensor((32, 32), "uint8"), W: T.Tensor((32, 64), "float32")):
        with T.Kernel(1, threads=128):
            b, w = T.alloc_shared((32, 32), "uint8"), T.alloc_shared((32, 64), "float32")
            packed, own, thread = T.alloc_local(4, "uint8"), T.alloc_local(8, "float32"), T.get_thread_binding()
            T.copy(B, b)
            for n in T.serial(2):
                for v in T.vectorized(4):
                    index = n * 512 + thread * 4 + v
                    packed[v] = b[index // 32, index % 32]
                if is_overwritten:
                    T.fill(b, 0x21)
                for v in T.serial(8):
                    own[v] = (packed[v // 2] >> (v % 2 * 4).astype("uint8")) & 15
                for v in T.vectorized(8):
                    index = n * 1024 + thread * 8 + v
                    w[index // 64, index % 64] = own[v]
            T.copy(w, W)

    b = np.random.default_rng(0).integers(0, 256, (32, 32), "uint8")
    found = (tilelang.compile(unpack, [-1], **where) if is_overwritten else on_tiles(unpack, where))(b)
    b[16:] = 0x21 if is_overwritten else b[16:]
    np.testing.assert_array_equal(found, np.stack([b & 15, b >> 4], -1).reshape(32, 64))


def test_one_row_of_bytes_is_decoded_before_it_moves(where):
    x = np.random.default_rng(0).integers(0, 256, (96, 128), "uint8")
    found = on_tiles(moves("uint8", [lambda _i, j, k: (k * 15 + 3, j), lambda _i, j, _: (0, j // 2)]), where)(x)
    k, _, j = np.indices((2, 40, 64))
    np.testing.assert_array_equal(found, [x[k * 15 + 3, j], x[0, j // 2]])
