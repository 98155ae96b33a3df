"""Reducer epochs. Each maker takes a dtype, and gives a kernel, its inputs and NumPy's results."""

import warnings

import numpy as np

import tilelang.language as T

from .support import sample, total_dtype, wide

COMBINE = {
    "sum": np.add,
    "max": np.fmax,
    "min": np.fmin,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
}


def pipelined(dtype, op="sum", rows=20, columns=96):
    out = total_dtype(dtype) if op == "sum" else dtype

    @T.prim_func
    def main(a: T.Tensor((rows, columns), dtype), result: T.Tensor((rows,), out)):
        with T.Kernel(1):
            tile, total = T.alloc_shared((rows, 32), dtype), T.alloc_fragment(rows, out)
            partial = T.alloc_reducer((rows,), out, op=op)
            T.reducer_init(partial)
            for k in T.Pipelined(columns // 32, num_stages=2):
                T.copy(a[0, k * 32], tile)
                for i, j in T.Parallel(rows, 32):
                    T.reducer_update(partial[i], tile[i, j])
            T.finalize_reducer(partial, total)
            T.copy(total, result)

    a = sample((rows, columns), dtype)
    return main, [a], COMBINE[op].reduce(wide(a), axis=1)


def v1_columns(dtype):
    """A cleared max never goes below 0."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)

        @T.prim_func
        def main(a: T.Tensor((3, 40), dtype), result: T.Tensor((40,), dtype)):
            with T.Kernel(1):
                top = T.alloc_reducer(40, dtype, op="max", replication="all")
                T.clear(top)
                for i, j in T.Parallel(3, 40):
                    top[j] = T.max(a[i, j], top[j])
                T.finalize_reducer(top)
                T.copy(top, result)

    a = sample((3, 40), dtype)
    return main, [a], np.maximum(wide(a).max(axis=0), 0)


def v1_scalar(dtype):
    out = total_dtype(dtype)

    @T.prim_func
    def main(a: T.Tensor((2, 5, 24), dtype), result: T.Tensor((2,), out)):
        with T.Kernel(2, threads=128) as b:
            total = T.alloc_reducer(1, out)
            T.fill(total, 0)
            for i, j in T.Parallel(5, 24):
                total[0] += a[b, i, j]
            T.finalize_reducer(total)
            if T.get_thread_binding() == 0:
                result[b] = total[0]

    a = sample((2, 5, 24), dtype)
    return main, [a], wide(a).sum(axis=(1, 2))


def epoch_in_a_loop(dtype):
    """Each trip starts afresh from an `init` that is overwritten before the finalize, and has two sites."""
    out = total_dtype(dtype)

    @T.prim_func
    def main(a: T.Tensor((3, 8, 40), dtype), result: T.Tensor((3, 8), out)):
        with T.Kernel(1):
            start, total = T.alloc_fragment(1, out), T.alloc_fragment(8, out)
            partial = T.alloc_reducer(8, out)
            for k in T.serial(3):
                start[0] = 5
                T.reducer_init(partial, start[0])
                start[0] = 100
                for i, j in T.Parallel(8, 40):
                    if a[k, i, j] > 1:
                        T.reducer_update(partial[i], a[k, i, j])
                if k > 0:
                    for i in T.Parallel(8):
                        T.reducer_update(partial[i], 2)
                T.finalize_reducer(partial, total, batch=4)
                T.copy(total, result[k, :])

    a = sample((3, 8, 40), dtype)
    return main, [a], np.where(wide(a) > 1, wide(a), 0).sum(axis=2) + np.array([[5], [7], [7]])


def histogram(dtype):
    out = total_dtype(dtype)

    @T.prim_func
    def main(a: T.Tensor((70,), dtype), bins: T.Tensor((70,), "int32"), result: T.Tensor((6,), out)):
        with T.Kernel(1):
            partial, total = T.alloc_reducer(6, out), T.alloc_fragment(6, out)
            T.reducer_init(partial)
            for i in T.Parallel(70):
                T.reducer_update(partial[bins[i]], a[i])
            T.finalize_reducer(partial, total)
            T.copy(total, result)

    a, bins = sample(70, dtype), np.random.default_rng(1).integers(0, 5, 70, "int32")
    return main, [a, bins], [wide(a)[bins == n].sum() for n in range(6)]


def groups(dtype):
    out = total_dtype(dtype)

    @T.prim_func
    def main(a: T.Tensor((4, 48), dtype), result: T.Tensor((3, 4), out)):
        with T.Kernel(1):
            partial, total = T.alloc_reducer((3, 4), out), T.alloc_shared((3, 4), out)
            T.reducer_init(partial)
            for i, j in T.Parallel(4, 48):
                T.reducer_update(partial[j // 16, i], a[i, j])
            T.finalize_reducer(partial, total)
            T.copy(total, result)

    a = sample((4, 48), dtype)
    return main, [a], wide(a).reshape(4, 3, 16).sum(axis=2).T
