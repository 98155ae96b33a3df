"""The reference runs threads side by side, and the cpu target runs what `lower_threads` makes of them."""

import numpy as np
import pytest
import tvm

import tilelang
import tilelang.language as T
from tilelang.ir import nodes, tile
from tilelang.transform.pipeline import TO_TILE_IR

from ..language.helpers import refused
from . import reducer_kernels, thread_kernels
from .support import check, run

INDEX = np.arange(64)


def each_thread(body, target, threads=64):
    """Runs `body(tx, a, out)`, where `a` counts from 0 and `out` starts as -1s."""

    @T.prim_func
    def main(a: T.Tensor(threads, "int32"), out: T.Tensor(threads, "int32")):
        with T.Kernel(1, threads=threads):
            T.macro(body)(T.get_thread_binding(), a, out)

    out = np.full(threads, -1, "int32")
    tilelang.compile(main, target=target)(np.arange(threads, dtype="int32"), out)
    return out.tolist()


def test_each_warp_has_its_own_sum(host):
    def body(tx, a, out):
        out[tx] = T.warp_reduce_sum(tx)

    assert each_thread(body, host) == [496] * 32 + [1520] * 32


def test_absent_threads_take_no_part(host):
    def body(tx, a, out):
        if a[tx] % 2 == 1:
            out[tx] = T.warp_reduce_min(a[tx]) * 100 + T.shfl_down(a[tx], 2)

    expected = [-1 if t % 2 == 0 else (1, 33)[t // 32] * 100 + {31: 31, 39: 0}.get(t, t + 2) for t in range(40)]
    assert each_thread(body, host, 40) == expected


def test_a_branch_keeps_the_condition_that_it_tested(host):
    def body(tx, a, out):
        value = T.alloc_var("int32", init=a[tx])
        if value < 10:
            value += 100
            out[tx] = value
        else:
            out[tx] = 0

    assert each_thread(body, host) == np.where(INDEX < 10, INDEX + 100, 0).tolist()


def test_threads_leave_loops_at_different_times(host):
    def body(tx, a, out):
        left, bits, odd = T.alloc_var("int32", init=a[tx]), T.alloc_var("int32"), T.alloc_var("int32")
        while left > 0:
            left >>= 1
            bits += 1
        for k in T.serial(8):
            if k >= bits:
                break
            if k % 2 == 0:
                continue
            odd += 1
        out[tx] = bits * 10 + odd + T.warp_reduce_max(bits) * 100

    bits = np.array([t.bit_length() for t in range(64)])
    assert each_thread(body, host) == (bits * 10 + bits // 2 + np.where(INDEX < 32, 500, 600)).tolist()


def test_a_tree_in_shared_memory(host):
    def body(tx, a, out):
        sums = T.alloc_shared(64, "int32")
        sums[tx] = a[tx]
        for level in T.serial(6):
            T.sync_threads()
            if tx < 32 >> level:
                sums[tx] += sums[tx + (32 >> level)]
        T.sync_threads()
        out[63 - tx] = sums[0] + tx

    assert each_thread(body, host) == (2016 + 63 - INDEX).tolist()


def test_all_threads_read_before_any_writes(host):
    def body(tx, a, out):
        T.copy(a, out)
        out[tx] = out[tx - 1]

    assert each_thread(body, host) == [0, *range(63)]


def test_a_local_buffer_that_no_thread_index_reaches_serves_the_block(host):
    def body(tx, a, out):
        scale = T.alloc_local(2, "int32")
        T.copy(a[2:4], scale)
        if tx == 7:
            for i in T.Parallel(64):
                out[i] = a[i] * scale[1]

    assert each_thread(body, host) == (INDEX * 3).tolist()


def test_a_variable_that_all_threads_agree_on_serves_the_block(host):
    def body(tx, a, out):
        if tx == 0:
            out[0] = 9
        start = T.alloc_var("int32", init=a[2])
        T.copy(a[start : start + 3], out[1:4])

    assert each_thread(body, host, 5) == [9, 2, 3, 4, -1]


def test_a_loop_that_no_thread_enters(host):
    def body(tx, a, out):
        if a[tx] < 0:
            while out[0] < 5:
                out[0] += 1

    assert each_thread(body, host, 2) == [-1, -1]


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
def test_threads_stride_over_a_dynamic_size(target):
    size = T.dynamic("size")

    @T.prim_func
    def main(a: T.Tensor(size, "float32"), out: T.Tensor(1, "float32")):
        with T.Kernel(1, threads=32):
            mine = T.alloc_var("float32")
            for i in T.serial(T.get_thread_binding(), size, 32):
                mine += a[i] + 1
            out[0] = T.warp_reduce_sum(mine)

    check(target, "warp reductions", main, [np.arange(100, dtype="float32")], [5050])


def test_indices_and_extents(host):
    @T.prim_func
    def main(out: T.Tensor((3, 2, 2, 3, 4), "int32")):
        with T.Kernel(2, 3, threads=(4, 3, 2)):
            (bx, by, bz), (tx, ty, tz) = T.get_block_bindings(), T.get_thread_bindings()
            sizes = T.get_block_extent(1) * T.get_thread_extent(2) + T.get_block_extents()[2] + bz
            out[by, bx, tz, ty, tx] = T.shfl_xor(((by * 2 + bx) * 2 + tz) * 12 + ty * 4 + tx, 1) + sizes

    np.testing.assert_array_equal(run(main, host)[0].ravel(), (np.arange(144) ^ 1) + 7)


def test_shuffles_within_groups(host):
    check(host, "shuffles", *thread_kernels.shuffles("int32", width=8))


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
def test_a_butterfly_of_shuffles(target):
    check(target, "shuffles", *thread_kernels.butterfly("float32"))


def tile_ir(func):
    return tvm.transform.Sequential(list(TO_TILE_IR))(tvm.IRModule({"main": func}))["main"].body


def reductions_in(body):
    return [op for op in tile.ops_in(body) if isinstance(op, tile.Reduce)]


def test_a_warp_is_a_row():
    (op,) = reductions_in(tile_ir(thread_kernels.warp_totals("float32", threads=128)[0]))
    assert (nodes.static_shape(op.source), op.dim) == ((4, 32), 1)


def test_an_epoch_crosses_lanes_once():
    body = tile_ir(reducer_kernels.pipelined("float32")[0])
    (trips,) = (stmt for stmt in nodes.statements(body.body) if "tl.num_stages" in getattr(stmt, "annotations", ()))
    assert len(reductions_in(body)) == 1 and not reductions_in(trips)


def test_a_block_statement_cannot_use_a_threads_value():
    def body(tx, a, out):
        for i in T.Parallel(4):
            out[i] = tx  # here

    with refused("differs between threads"):
        each_thread(body, "reference")


def test_a_thread_cannot_update_a_reducer_alone():
    def body(tx, a, out):
        total = T.alloc_reducer(1, "int32")
        T.clear(total)
        if tx < 4:
            total[0] += 1  # here
        T.finalize_reducer(total)

    with refused("counts once for the block"):
        each_thread(body, "reference")


def test_local_buffers_stay_out_of_parallel_loops():
    def indexed(tx, a, out):
        mine = T.alloc_local(4, "int32")
        for i in T.Parallel(4):
            out[i] = mine[i]  # here

    def written(tx, a, out):
        mine = T.alloc_local(4, "int32")
        for i in T.Parallel(4):
            mine[0] = a[i]
        out[0] = mine[0]  # here

    with refused("`T.Parallel` cannot index it"):
        each_thread(indexed, "reference")
    with refused("has no single value here"):
        each_thread(written, "reference")


def test_threads_that_data_sends_different_ways(host):
    def chosen_by_data(tx, a, out):
        if a[tx] > 3:
            T.fill(out, 0)

    def parted(tx, a, out):
        for _ in T.serial(a[tx]):
            out[tx] = T.warp_reduce_sum(tx)

    assert each_thread(chosen_by_data, host) == [0] * 64
    assert each_thread(parted, host) == [-1] + [sum(range(tx, tx // 32 * 32 + 32)) for tx in range(1, 64)]


def test_misused_warp_calls():
    def in_parallel(tx, a, out):
        for i in T.Parallel(4):
            out[i] = T.warp_reduce_sum(a[i])  # here

    def bits_of_floats(tx, a, out):
        T.warp_reduce_bitor(1.5)  # here

    def odd_width(tx, a, out):
        T.shfl_xor(tx, 1, width=12)  # here

    for body, message in (
        (in_parallel, "inside `T.Parallel`"),
        (bits_of_floats, "float32"),
        (odd_width, "power of two"),
    ):
        with refused(message):
            each_thread(body, "reference")
