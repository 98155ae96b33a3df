"""Work on whole tiles. Each maker takes a dtype, and gives a kernel, its inputs and NumPy's results."""

import numpy as np

import tilelang.language as T

from .reducer_kernels import COMBINE
from .support import sample, total_dtype, wide

KINDS = ("sum", "abssum", "max", "absmax", "min", "bitand", "bitor", "bitxor")


def out_dtype(kind, dtype):
    return total_dtype(dtype) if "sum" in kind or "abs" in kind else dtype


def numpy_reduce(kind, a, dim, old=None):
    terms = a.astype(a.dtype if a.dtype.kind not in "iu" else out_dtype(kind, a.dtype.name))
    terms = wide(np.abs(terms) if "abs" in kind else terms)
    combine = COMBINE[kind.removeprefix("abs")]
    start = {"absmax": 0, "max": -np.inf, "min": np.inf} if terms.dtype.kind == "f" else {"absmax": 0}
    result = combine.reduce(terms, axis=dim, **({"initial": start[kind]} if kind in start else {}))
    return result if old is None else combine(result, wide(old).reshape(result.shape))


def reduction(a, kind, dim, clear=True, keeps_dim=False, **keywords):
    dtype, shape, out = a.dtype.name, a.shape, out_dtype(kind, a.dtype.name)
    reduced = np.zeros(shape).sum(axis=dim, keepdims=keeps_dim).shape or (1,)

    @T.prim_func
    def main(a: T.Tensor(shape, dtype), old: T.Tensor(reduced, out), result: T.Tensor(reduced, out)):
        with T.Kernel(1):
            tile, total = T.alloc_shared(shape, dtype), T.alloc_fragment(reduced, out)
            T.copy(a, tile)
            if not clear:
                T.copy(old, total)
            T.reduce(tile, total, kind, dim, clear, **keywords)
            T.copy(total, result)

    old = sample(reduced, out, seed=1)
    if out != dtype:
        old = sample(reduced, dtype, seed=1).astype(out)
    return main, [a, old], numpy_reduce(kind, a, dim, None if clear else old)


def nan_propagation(dtype, kind="max"):
    a = sample((20, 44), dtype)
    a[3, 40] = a[7] = np.nan if "float" in dtype else 0
    main, inputs, expected = reduction(a, kind, 1, False, annotations={"nan_propagate": True})
    inputs[1][9] = np.nan
    expected[[3, 7, 9]] = np.nan
    return main, inputs, expected


def slices(dtype):
    out = total_dtype(dtype)

    @T.prim_func
    def main(a: T.Tensor((2, 8, 64), dtype), result: T.Tensor((8,), out)):
        with T.Kernel(1):
            tile, total = T.alloc_fragment((2, 8, 64), dtype), T.alloc_fragment(8, out)
            T.copy(a, tile)
            T.reduce_sum(tile[1, :, 32:52], total)
            T.copy(total, result)

    a = sample((2, 8, 64), dtype)
    return main, [a], wide(a)[1, :, 32:52].sum(axis=1)


def group_sums(dtype, group=32):
    out = total_dtype(dtype)

    @T.prim_func
    def main(a: T.Tensor((8, 3 * group), dtype), result: T.Tensor((8, 3), out)):
        with T.Kernel(1):
            tile, total = T.alloc_fragment((8, 3 * group), dtype), T.alloc_fragment((8, 3), out)
            T.copy(a, tile)
            T.reduce_sum(T.reshape(tile, (8, 3, group)), total, dim=2)
            T.copy(total, result)

    a = sample((8, 3 * group), dtype)
    return main, [a], wide(a).reshape(8, 3, group).sum(axis=2)


def first_best(a, kind, dim):
    dtype, shape = a.dtype.name, a.shape
    reduced = np.zeros(shape).sum(axis=dim).shape or (1,)
    find = getattr(T, f"reduce_{kind}")

    @T.prim_func
    def main(a: T.Tensor(shape, dtype), result: T.Tensor(reduced, "int32")):
        with T.Kernel(1):
            tile, index = T.alloc_fragment(shape, dtype), T.alloc_fragment(reduced, "int32")
            T.copy(a, tile)
            find(tile, index, dim)
            T.copy(index, result)

    return main, [a], getattr(np, kind)(wide(a), axis=dim)


def scan(a, kind, dim, reverse=False):
    dtype, shape = a.dtype.name, a.shape
    out, run_along = total_dtype(dtype) if kind == "cumsum" else dtype, getattr(T, kind)

    @T.prim_func
    def main(a: T.Tensor(shape, dtype), result: T.Tensor(shape, out)):
        with T.Kernel(1):
            tile = T.alloc_shared(shape, out)
            T.copy(a, tile)
            run_along(tile, dim=dim, reverse=reverse)
            T.copy(tile, result)

    ordered = np.flip(wide(a), dim) if reverse else wide(a)
    running = COMBINE[kind.removeprefix("cum")].accumulate(ordered, axis=dim)
    return main, [a], np.flip(running, dim) if reverse else running
