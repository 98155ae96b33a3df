"""Thread-level code. Each maker takes a dtype, and gives a kernel, its inputs and NumPy's results."""

import numpy as np

import tilelang.language as T

from .reducer_kernels import COMBINE
from .support import sample, total_dtype, wide


def warp_totals(dtype, op="sum", threads=64):
    out, warps = total_dtype(dtype) if op == "sum" else dtype, -(-threads // 32)
    warp_reduce = getattr(T, f"warp_reduce_{op}")

    @T.prim_func
    def main(a: T.Tensor((2, threads), dtype), result: T.Tensor((2, warps), out)):
        with T.Kernel(2, threads=threads) as b:
            tx = T.get_thread_binding()
            total = warp_reduce(T.cast(a[b, tx], out))
            if tx % 32 == 0:
                result[b, tx // 32] = total

    a = sample((2, threads), dtype)
    return main, [a], COMBINE[op].reduceat(wide(a), range(0, threads, 32), axis=1)


def every_lane_receives(dtype):
    @T.prim_func
    def main(a: T.Tensor((32,), dtype), result: T.Tensor((32,), dtype)):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            value = T.alloc_local([1], dtype)
            value[0] = a[tx]
            result[tx] = T.warp_reduce_max(value[0])

    a = sample(32, dtype)
    return main, [a], np.full(32, wide(a).max())


def block_sum(dtype, threads=96, columns=250):
    """Threads stride along a row, warps meet in shared memory, and the first warp finishes."""
    out, warps = total_dtype(dtype), -(-threads // 32)

    @T.prim_func
    def main(a: T.Tensor((2, columns), dtype), result: T.Tensor((2,), out)):
        with T.Kernel(2, threads=threads):
            row, tx = T.get_block_binding(), T.get_thread_binding()
            warp, lane = tx >> 5, tx & 31
            totals, mine = T.alloc_shared(warps, out), T.alloc_var(out)
            for column in T.serial(tx, columns, T.get_thread_extent()):
                mine += a[row, column]
            mine = T.warp_reduce_sum(mine)
            if lane == 0:
                totals[warp] = mine
            T.sync_threads()
            if warp == 0:
                mine = T.warp_reduce_sum(totals[lane] if lane < warps else T.cast(0, out))
                if tx == 0:
                    result[row] = mine

    a = sample((2, columns), dtype)
    return main, [a], wide(a).sum(axis=1)


def local_buffers(dtype):
    out = total_dtype(dtype)

    @T.prim_func
    def main(a: T.Tensor((3, 40), dtype), result: T.Tensor((40,), out)):
        with T.Kernel(1, threads=40):
            tx = T.get_thread_binding()
            mine, total = T.alloc_local(3, dtype), T.alloc_local(1, out)
            T.copy(a[:, tx], mine)
            T.fill(total, 3)
            T.reduce_sum(mine, total, clear=False)
            if tx < 10:
                result[tx] = total[0]
            else:
                result[tx] = total[0] + total[0]

    a = sample((3, 40), dtype)
    return main, [a], (wide(a).sum(axis=0) + 3) * np.where(np.arange(40) < 10, 1, 2)


def two_axes(dtype):
    @T.prim_func
    def main(a: T.Tensor((6, 20), dtype), result: T.Tensor((6, 20), dtype)):
        with T.Kernel(2, threads=(20, 3)) as b:
            tx, ty, _ = T.get_thread_bindings()
            tile = T.alloc_shared((3, 20), dtype)
            tile[ty, tx] = a[b * 3 + ty, tx]
            T.sync_threads()
            if tx == 0:
                T.copy(tile, result[b * 3, 0])

    a = sample((6, 20), dtype)
    return main, [a], a


def shuffles(dtype, width=32):
    @T.prim_func
    def main(a: T.Tensor((64,), dtype), result: T.Tensor((4, 64), dtype)):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            value = a[tx]
            result[0, tx] = T.shfl_sync(value, 5, width)
            result[1, tx] = T.shfl_xor(value, 3, width)
            result[2, tx] = T.shfl_down(value, 2, width)
            result[3, tx] = T.shfl_up(value, 1, width)

    a, t = sample(64, dtype), np.arange(64)
    sources = [t - t % width + 5, t ^ 3, np.where(t % width + 2 < width, t + 2, t), t - (t % width > 0)]
    return main, [a], a[np.array(sources)]


def butterfly(dtype):
    @T.prim_func
    def main(a: T.Tensor((32,), dtype), result: T.Tensor((32,), dtype)):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            best = T.alloc_var(dtype, init=a[tx])
            for step in T.unroll(5):
                best = T.max(best, T.shfl_xor(best, 1 << step))
            result[tx] = best

    a = sample(32, dtype)
    return main, [a], np.full(32, wide(a).max())
