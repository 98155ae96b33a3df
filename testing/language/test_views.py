"""Aliases, strides, other dtypes and 4-bit elements, as written and after each shared pass."""

import ml_dtypes
import numpy as np
import pytest

import tilelang.language as T

from .helpers import fails, on_each_level, refused

X = np.arange(24, dtype="float32").reshape(4, 6) - 7.5


@pytest.mark.parametrize("dtype", ["int32", "uint8", "int16", "int64"])
def test_a_view_reads_and_writes_the_same_bits(dtype):
    bits = X.view(dtype)

    @T.prim_func
    def read(x: T.Tensor(X.shape), out: T.Tensor(bits.shape, dtype)):
        with T.Kernel(1):
            tile = T.alloc_shared(X.shape, "float32")
            T.copy(x, tile)
            T.copy(T.view(tile, bits.shape, dtype), out)

    @T.prim_func
    def write(x: T.Tensor(bits.shape, dtype), out: T.Tensor(X.shape)):
        with T.Kernel(1):
            seen = T.view(out, bits.shape, dtype=dtype)
            for i, j in T.Parallel(*bits.shape):
                seen[i, j] = x[i, j]

    on_each_level(read, [X, np.zeros_like(bits)], bits)
    on_each_level(write, [bits, np.zeros_like(X)], X)


def test_aliases_through_data():
    @T.prim_func
    def main(x: T.Tensor((4, 6)), out: T.Tensor((2, 3, 2))):
        with T.Kernel(1):
            columns = T.StridedTensor((6, 2), (1, 12), "float32", data=x.data)
            T.copy(columns, T.Tensor((6, 2), "float32", out.data))

    on_each_level(main, [X, np.zeros((2, 3, 2), "float32")], X[::2].T.reshape(2, 3, 2))


@pytest.mark.parametrize("dtype", ["float4_e2m1fn", "int4", "uint4"])
def test_four_bit_tensors_are_packed_low_nibble_first(dtype):
    kind = getattr(ml_dtypes, dtype)
    x = np.linspace(-8, 7.75, 64, dtype="float32").reshape(2, 32)
    narrow = np.clip(x, -6, 6).astype(kind) if "float" in dtype else x.astype("int32").astype(kind)
    codes = narrow.view("uint8") & 15
    packed = codes[:, ::2] | codes[:, 1::2] << 4

    @T.prim_func
    def pack(x: T.Tensor((2, 32)), out: T.Tensor((2, 32), dtype)):
        with T.Kernel(2) as b:
            row = T.alloc_fragment(32, dtype)
            for j in T.Parallel(32):
                row[j] = x[b, j]
            T.copy(row, out[b, 0])

    @T.prim_func
    def unpack(x: T.Tensor((2, 32), dtype), out: T.Tensor((2, 32))):
        with T.Kernel(1):
            T.copy(x[0, :], out[0, :])
            for j in T.Parallel(32):
                out[1, j] = x[1, j]

    on_each_level(pack, [x, np.zeros_like(packed)], packed)
    on_each_level(unpack, [packed, np.zeros_like(x)], narrow.astype("float32"))


def test_a_product_of_float8_and_float4():
    @T.prim_func
    def main(x: T.Tensor((2, 6)), out: T.Tensor((2, 2))):
        with T.Kernel(1):
            a, b = T.alloc_shared((2, 6), T.float8_e5m2), T.alloc_shared((2, 6), T.float4_e2m1fn)
            c = T.alloc_fragment((2, 2), T.float32)
            T.copy(x, a)
            T.copy(x, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, out)

    a, b = (X[:2].astype(kind).astype("float32") for kind in (ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn))
    on_each_level(main, [X[:2], np.zeros((2, 2), "float32")], a @ b.T)


def test_misuse():
    @fails("the sizes differ")
    def _(a, out):
        T.view(a, dtype="int16")  # here

    @fails("the sizes differ")
    def _(a, out):
        T.view(a, (3,), strides=(4,))  # here

    with refused("needs an even last dimension"):

        @T.prim_func
        def main(a: T.Tensor((3,), "int4")):  # here
            pass
