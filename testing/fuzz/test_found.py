"""The smallest case of each fault that the long run has found."""

import numpy as np

import tilelang
import tilelang.language as T

from ..compare import SIXTEEN_BIT, assert_agrees

TILE = T.Tensor((32, 32), "bfloat16")


def test_a_state_that_is_first_written_after_a_gemm_of_one_trip():
    @T.prim_func
    def main(A: TILE, Y: T.Tensor((64, 32), "bfloat16")):
        with T.Kernel(2) as bx:
            a, b = T.alloc_shared((32, 32), "bfloat16"), T.alloc_shared((32, 32), "bfloat16")
            total, y = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
            if bx == 0:
                T.fill(y, 1)
            else:
                T.clear(total)
                for k in T.Pipelined(1, num_stages=2):
                    T.copy(A[0, k * 32], a)
                    T.copy(A[k * 32, 0], b)
                    T.gemm(a, b, total)
                for i, j in T.Parallel(32, 32):
                    y[i, j] = T.tanh(total[i, j])
            T.copy(y, Y[bx * 32, 0])

    assert_agrees(main, SIXTEEN_BIT)


def test_a_state_that_is_updated_in_place_by_subblocks():
    @T.prim_func
    def main(A: TILE, Y: TILE):
        with T.Kernel(1):
            y = T.alloc_fragment((32, 32), "float32")
            T.copy(A, y)
            for _ in T.serial(3):
                for i, j in T.Parallel(32, 32):
                    y[i, j] = T.sin(y[i, j])
            T.copy(y, Y)

    assert_agrees(main, SIXTEEN_BIT, options={"subblock_sync": True})


def test_a_writer_that_stores_what_it_has_loaded():
    @T.prim_func
    def main(X: T.Tensor((96, 32), "bfloat16"), Y: T.Tensor((96, 32), "bfloat16")):
        with T.Kernel(3) as bx:
            x = T.alloc_fragment((32, 32), "bfloat16")
            T.copy(X[bx * 32 + 1, 0], x)
            T.copy(x, Y[bx * 32, 0])

    assert_agrees(main, 0, target={"kind": "tenstorrent", "grid": [1, 1]})


def test_threads_that_read_each_other_go_round_a_loop_in_step(where):
    @T.prim_func
    def main(X: T.Tensor((4,), "int32"), Y: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=4):
            tx, ring = T.get_thread_binding(), T.alloc_shared(4, "int32")
            T.copy(X, ring)
            left = T.alloc_var("int32", init=(3 - tx) % 3)
            while left > 0:
                left -= 1
                ring[tx] = ring[(tx + 3) % 4] + 1
            T.copy(ring, Y)

    assert tilelang.compile(main, -1, **where)(np.int32([10, 20, 30, 40])).tolist() == [10, 11, 21, 40]


def test_a_serial_loop_whose_index_wraps(where):
    @T.prim_func
    def main(X: T.Tensor((2, 48), "int32"), row: T.int32, Sums: T.Tensor((64,), "int32")):
        with T.Kernel(1):
            for warp in T.serial(2):
                for lane in T.serial(32):
                    if warp * 32 + lane < 48:
                        at = warp * 32 + lane + row - 1
                        Sums[lane % 4] += T.if_then_else(at >= 0 and at < 48, X[row, at], 0) - row

    sums = tilelang.compile(main, -1, **where)(np.arange(96, dtype="int32").reshape(2, 48), 1)
    assert sums.tolist() == [828, 840, 852, 864, *[0] * 60]


def test_two_spellings_of_one_read_in_a_map_that_fills_dst():
    @T.prim_func
    def main(X: T.Tensor((2, 48), "int32"), Y: T.Tensor((2, 48), "int32")):
        with T.Kernel(2, threads=48) as b:
            tx, shared = T.get_thread_binding(0), T.alloc_shared(48, "int32")
            s, turns = T.alloc_var("int32", init=X[b, tx]), T.alloc_var("int32", init=3)
            T.copy(X[1 - b, 0], shared)
            while turns > 0:
                turns -= 1
                if b == 0:
                    s = T.warp_reduce_bitor(s)
                    break
                for _ in T.serial(tx % 3):
                    shared[tx] = T.max(s - shared[tx], 3)
            Y[b, tx] = s + shared[tx]

    assert_agrees(main, 0, options={"separate_output_region": True})


def test_a_narrow_cast_of_what_simplifies_to_a_large_constant():
    @T.prim_func
    def main(X: T.Tensor((2, 32), "int32"), Y: T.Tensor((2, 32), "int32")):
        with T.Kernel(2) as b:
            step = T.cast(T.cast(T.max(b, 2147483647), "uint8"), "int32") + 1
            for j in T.Parallel(32):
                Y[b, j] = X[b, j] + step

    assert_agrees(main, 0)
