"""The names that are traced in terms of others, as written and after each shared pass."""

import numpy as np
import pytest
import tvm
from tvm import tirx

import tilelang.language as T
from tilelang import quantize

from .helpers import fails, on_each_level

A = np.array([5, 0, -3, 7, 0, 0, 2, 1], "int32")
THREAD = np.arange(64)


def leaves(expected, values=A, blocks=1, threads=64):
    """Decorates a body, and checks at once what it makes of an `out` of 99s."""

    def check(body):
        shape = np.shape(expected)

        @T.prim_func
        def main(a: T.Tensor(values.shape, values.dtype), out: T.Tensor(shape, "int64")):
            with T.Kernel(blocks, threads=threads):
                T.macro(body)(a, out)

        on_each_level(main, [values, np.full(shape, 99, "int64")], expected)

    return check


@pytest.mark.parametrize("workers", [1, 4, 5, 9])
def test_persistent_workers_visit_each_tuple_once(workers):
    @leaves(99 + np.arange(6).reshape(2, 3), blocks=workers)
    def _(a, out):
        for i, j in T.Persistent([2, 3], workers, T.get_block_binding()):
            out[i, j] += i * 3 + j


def test_transpose():
    @leaves(np.arange(9).reshape(3, 3).T[:, :2], np.arange(9, dtype="int32").reshape(3, 3))
    def _(a, out):
        square, tall = T.alloc_shared((3, 3), "int32"), T.alloc_shared((3, 2), "int32")
        T.transpose(a, square)
        T.transpose(square, square)
        T.transpose(square[:2, :], tall)
        T.copy(tall, out)


def test_im2col():
    image = np.arange(1, 101, dtype="int32").reshape(2, 5, 5, 2)
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    patches = [padded[n, y : y + 3 : 2, x : x + 3 : 2].ravel() for n in range(2) for y in (0, 2, 4) for x in (0, 2, 4)]

    @leaves(np.pad(patches, [(0, 2), (0, 1)]), image, blocks=4)
    def _(a, out):
        col, b = T.alloc_shared((5, 3), "int32"), T.get_block_binding()
        for k in T.serial(3):
            T.im2col(a, col, b, k, 2, 2, 2, 1)
            T.copy(col, out[b * 5, k * 3])


def test_any_of_and_all_of():
    @leaves([1, 0, 0, 1, 1, 0], np.tile(A, 10))
    def _(a, out):
        out[0], out[1], out[2], out[3] = T.any_of(a[:2]), T.any_of(a[4:6]), T.all_of(a[:2]), T.all_of(a[2:4])
        out[4] = T.any_of(a)
        out[5] = T.all_of(a[0 : a[0]])


def test_older_spellings_of_control_flow():
    @leaves([1, 2, 2, 99])
    def _(a, out):
        for i in T.serial(4):
            with T.If(a[i] > 5), T.Then():
                T.loop_break()
            with T.If(a[i] > 0):
                with T.Then():
                    out[i] = 1
                with T.Else():
                    out[i] = 2


def test_thread_return():
    @leaves([[0, 1, 2, 99], [0, 99, 99, 99], [1, 99, 99, 99]], threads=8)
    def _(a, out):
        thread = T.get_thread_binding()
        if thread >= 3:
            T.thread_return()
        out[0, thread] = thread
        for k in T.serial(2):
            if a[thread + k * 3] <= 0:
                T.thread_return()
            out[1 + k, thread] = k


def test_thread_binding_is_a_value_and_a_loop():
    @leaves([[0, 1, 2, 99], [10, 11, 12, 99]], threads=(4, 2))
    def _(a, out):
        y = T.thread_binding(0, 2, thread="threadIdx.y")
        for x in T.thread_binding(3, "threadIdx.x"):
            out[y, x] = y * 10 + x


def test_votes():
    holds = THREAD % 5 == 0
    ballots = np.repeat((holds.reshape(2, 32) << np.arange(32)).sum(1), 32)
    halves = np.where(THREAD % 32 < 16, 0xFFFF, 0xFFFF0000)

    @leaves([ballots, THREAD >= 32, THREAD < 32, [13] * 64, halves, [0] * 64, THREAD % 32 + THREAD // 32 * 100])
    def _(a, out):
        thread = T.get_thread_binding()
        out[0, thread] = T.ballot(thread % 5 == 0)
        out[1, thread] = T.any_sync(thread == 40)
        out[2, thread] = T.all_sync(thread != 40)
        out[3, thread] = T.syncthreads_count(thread % 5 == 0)
        out[4, thread] = T.match_any_sync(thread // 16)
        out[5, thread] = T.match_all_sync(thread // 16) + T.syncthreads_and(thread > 0)
        out[6, thread] = T.get_lane_idx() + T.get_warp_idx() * 100


def test_stock_expressions_and_dtypes():
    def sign_extended(value: tirx.PrimExpr, position: tirx.PrimExpr):
        nibble = (value >> (position.astype("uint8") * tirx.const(4, "uint8"))) & tirx.const(15, "uint8")
        return tirx.reinterpret("int8", nibble << tirx.const(4, "uint8")) >> tirx.const(4, "int8")

    @leaves([-2, 7, 6, 25, 2, 12, 16], np.array([0x7E], "uint8"))
    def _(a, out):
        for i in T.Parallel(2):
            out[i] = sign_extended(a[0], i)
        out[2], out[3] = tirx.popcount(a[0]), tirx.clz(a[0].astype("int32"))
        out[4] = tirx.round(T.cast(a[0], tvm.DataType("float32")) / 60)
        out[5], out[6] = T.ldexp(a[0] - 123, 2), tvm.DataType(T.bfloat16).bits


def test_unpacking_helpers():
    @leaves([[14, 6, -2], [7, -1, 7]], np.array([0x7E], "int8"))
    def _(a, out):
        for i in T.Parallel(2):
            out[i, 0] = quantize._tir_packed_to_unsigned_convert("int", 8)(4, a[0], i, dtype="float16")
            out[i, 1] = quantize._tir_packed_to_signed_convert("int", 8)(4, a[0], i, "int8")
            out[i, 2] = quantize._tir_packed_int_to_int_convert("int", 8)(4, a[0], i, "int8")


def test_dp4a_and_exact_arithmetic():
    @leaves([99 - 6 + 7, 38], A.astype("int8"))
    def _(a, out):
        T.dp4a(a[0], a[4], out[0])
        out[1] = T.ieee_fmaf(T.float32(a[0]), T.float32(a[3]), T.ieee_fsqrt(9.0))


def test_misuse():
    @fails("cannot transpose")
    def _(a, out):
        T.transpose(T.alloc_shared((2, 3), "int32"), T.alloc_shared((2, 3), "int32"))  # here

    @fails("threadIdx.x has an extent of 128, not 256")
    def _(a, out):
        T.thread_binding(256, "threadIdx.x")  # here

    @fails("must stand outside every launch")
    def _(a, out):
        T.alloc_global(4, "int32")  # here

    @fails("needs an ordered loop")
    def _(a, out):
        T.loop_break()  # here
