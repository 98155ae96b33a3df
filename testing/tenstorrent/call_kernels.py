"""Small kernels, and their inputs, that are written to make some of the device's calls."""

import itertools

import numpy as np

import tilelang.language as T


def each_of(*functions, dtype="float32"):
    """One tile of output for each function of (a, b)."""

    @T.prim_func
    def table(
        A: T.Tensor((32, 32), dtype),
        B: T.Tensor((32, 32), dtype),
        Y: T.Tensor((len(functions), 32, 32), dtype),
    ):
        with T.Kernel(1):
            a, b = T.alloc_fragment((32, 32), dtype), T.alloc_fragment((32, 32), dtype)
            T.copy(A, a)
            T.copy(B, b)
            for n, function in enumerate(functions):
                for i, j in T.Parallel(32, 32):
                    Y[n, i, j] = function(a[i, j], b[i, j])

    return table


def unary(*names, dtype="float32"):
    return each_of(*(lambda a, _b, name=name: getattr(T, name)(a) for name in names), dtype=dtype)


def of_roots(*functions, dtype="float32"):
    """Each function of a square root, which is NaN for a negative number, and of b."""
    return each_of(*(lambda a, b, function=function: function(T.sqrt(a), b) for function in functions), dtype=dtype)


def running_maxima_of_roots():
    @T.prim_func
    def maxima(X: T.Tensor((32, 40), "float32"), Y: T.Tensor((2, 32, 40), "float32")):
        with T.Kernel(1):
            roots, running = T.alloc_fragment((32, 40), "float32"), T.alloc_fragment((32, 40), "float32")
            for i, j in T.Parallel(32, 40):
                roots[i, j] = T.sqrt(X[i, j])
            for n, reverse in enumerate((False, True)):
                T.cummax(roots, running, dim=1, reverse=reverse)
                T.copy(running, Y[n, :, :])

    return maxima


def coarse_inputs():
    """Quarters, so that comparisons and roundings meet their ties."""
    return list(np.random.default_rng(0).integers(-12, 13, (2, 32, 32)).astype(np.float32) / 4)


def reductions(shape, dtype):
    """The sum, maximum and minimum along each axis."""
    rows, columns = shape

    @T.prim_func
    def statistics(X: T.Tensor(shape, dtype), Rows: T.Tensor((3, rows), dtype), Columns: T.Tensor((3, columns), dtype)):
        with T.Kernel(1):
            x = T.alloc_fragment(shape, "float32")
            by_row, by_column = T.alloc_fragment(rows, "float32"), T.alloc_fragment(columns, "float32")
            T.copy(X, x)
            for n, reduce in enumerate((T.reduce_sum, T.reduce_max, T.reduce_min)):
                reduce(x, by_row, dim=1)
                T.copy(by_row, Rows[n, :])
                reduce(x, by_column, dim=0)
                T.copy(by_column, Columns[n, :])

    return statistics


def broadcasts(dtype):
    @T.prim_func
    def spread(
        X: T.Tensor((40, 50), dtype),
        Row: T.Tensor((50,), dtype),
        Column: T.Tensor((40,), dtype),
        Gain: T.Tensor((1,), dtype),
        Y: T.Tensor((40, 50), dtype),
    ):
        with T.Kernel(2) as bx:
            for i, j in T.Parallel(32, 64):
                Y[bx * 32 + i, j] = (X[bx * 32 + i, j] + Row[j]) * Gain[0] - Column[bx * 32 + i]

    return spread


def swapped_pairs():
    @T.prim_func
    def swapped(X: T.Tensor((32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = X[i ^ 1, j ^ 1] / T.exp(X[i, 5]) > 0.25

    return swapped


def scaled_rows():
    n = T.dynamic("n")

    @T.prim_func
    def scale(X: T.Tensor((n, 32), "float32"), gain: T.float32, skip: T.int32, Y: T.Tensor((n, 32), "float32")):
        with T.Kernel(T.ceildiv(n, 32)) as bx:
            for i, j in T.Parallel(32, 32):
                Y[bx * 32 + i, j] = T.if_then_else(bx * 32 + i < skip, 0, X[bx * 32 + i, j] * gain + (bx - 1) // 2)

    return scale


def accumulate_in_place():
    @T.prim_func
    def add_thrice(X: T.Tensor((32, 40), "float32"), Y: T.Tensor((32, 40), "float32")):
        with T.Kernel(1):
            for k in T.serial(3):
                for i, j in T.Parallel(32, 40):
                    if j % 3 != k:
                        Y[i, j] += X[i, j]

    return add_thrice


def single_product():
    @T.prim_func
    def product(A: T.Tensor((32, 64), "bfloat16"), B: T.Tensor((64, 32), "bfloat16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((32, 64), "bfloat16"), T.alloc_shared((64, 32), "bfloat16")
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    return product


def along_rows(dtype, reductions=(), scans=(), shape=(32, 40)):
    """The named reductions of each row; and the named scans of each row, forwards and backwards."""
    rows = shape[0]

    @T.prim_func
    def folds(
        X: T.Tensor(shape, dtype),
        Totals: T.Tensor((max(len(reductions), 1), rows, 1), dtype),
        Running: T.Tensor((max(2 * len(scans), 1), *shape), dtype),
    ):
        with T.Kernel(1):
            x, running = T.alloc_fragment(shape, dtype), T.alloc_fragment(shape, dtype)
            totals = T.alloc_fragment((rows, 1), dtype)
            T.copy(X, x)
            for n, kind in enumerate(reductions):
                T.reduce(x, totals, kind, 1, True)
                T.copy(totals, Totals[n, :, :])
            for n, (scan, reverse) in enumerate(itertools.product(scans, (False, True))):
                getattr(T, scan)(x, running, dim=1, reverse=reverse)
                T.copy(running, Running[n, :, :])

    return folds


def integers(dtype, *shapes):
    """Random bits, with the extremes among them."""
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    arrays = [rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) for shape in shapes]
    for place, array in enumerate(arrays):
        array[place : place + 4, :2] = [[limits.min, limits.max], [limits.max, 0], [0, limits.min], [1, 1]]
    return arrays


def regrouped(dtype):
    @T.prim_func
    def group_sums(X: T.Tensor((2, 48), dtype), Y: T.Tensor((8,), dtype)):
        with T.Kernel(1):
            x, sums = T.alloc_shared((2, 48), dtype), T.alloc_fragment(8, dtype)
            T.copy(X, x)
            T.reduce_sum(T.reshape(x, (8, 12)), sums)
            T.copy(sums, Y)

    return group_sums


def reducer_epoch():
    @T.prim_func
    def positive_sum(X: T.Tensor((20, 96), "bfloat16"), Y: T.Tensor((20,), "float32")):
        with T.Kernel(1):
            tile, out = T.alloc_shared((20, 32), "bfloat16"), T.alloc_fragment(20, "float32")
            total = T.alloc_reducer((20,), "float32", op="sum")
            T.reducer_init(total, 2.0)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(X[0, k * 32], tile)
                for i, j in T.Parallel(20, 32):
                    if tile[i, j] > 0:
                        T.reducer_update(total[i], tile[i, j])
            T.finalize_reducer(total, out)
            T.copy(out, Y)

    return positive_sum


def warp_totals():
    @T.prim_func
    def by_warp(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            Y[thread] = T.warp_reduce_sum(X[thread]) - T.warp_reduce_max(X[thread] + thread)

    return by_warp


def first_extremes():
    @T.prim_func
    def where_from(X: T.Tensor((32, 40), "float16"), Most: T.Tensor((32,), "int32"), Least: T.Tensor((40,), "int32")):
        with T.Kernel(1):
            x = T.alloc_fragment((32, 40), "float32")
            most, least = T.alloc_fragment(32, "int32"), T.alloc_fragment(40, "int32")
            for i, j in T.Parallel(32, 40):
                x[i, j] = X[i, j] * 1.1
            T.reduce_argmax(x, most, dim=1)
            T.reduce_argmin(x, least, dim=0)
            T.copy(most, Most)
            T.copy(least, Least)

    return where_from


def through_float16():
    return each_of(lambda a, b: a.astype("float16").astype("float32") * b)


def every_magnitude():
    """Numbers from below float16's subnormals to above its range, and the powers of two that bring them near 1."""
    rng = np.random.default_rng(0)
    scales = np.exp2(rng.integers(-27, 18, (32, 32)), dtype=np.float32)
    return [(rng.integers(-(2**12), 2**12, (32, 32)) / 2**11).astype(np.float32) * scales, 1 / scales]


def wide_scalars():
    @T.prim_func
    def scalars(s: T.int32, Y: T.Tensor((32, 32), "int32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = T.min(T.cast(s, "int64") * s, 5).astype("int32") + ((s * 1103515245 + j) >> 16)

    return scalars


def not_finite():
    x = np.ones((6, 32), np.float32)
    x[0, 3], x[1, :20], x[2, 4], x[3, 5], x[4, 8:], x[5, 2] = np.nan, np.nan, np.inf, -np.inf, -np.inf, -np.nan
    return [x]


def chain(a, b, _row, _column):
    return T.max(T.exp(a * b) - 1.0, 0) + T.sigmoid(b) * a


def split_k(M, N, K, splits, block=32, dtype="bfloat16"):
    @T.prim_func
    def matmul_in_parts(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(N, block), T.ceildiv(M, block), splits) as (bx, by, bz):
            a, b = T.alloc_shared((block, 32), dtype), T.alloc_shared((32, block), dtype)
            c = T.alloc_fragment((block, block), "float32")
            T.clear(c)
            for k in T.Pipelined(K // splits // 32, num_stages=2):
                T.copy(A[by * block, bz * (K // splits) + k * 32], a)
                T.copy(B[bz * (K // splits) + k * 32, bx * block], b)
                T.gemm(a, b, c)
            T.atomic_add(C[by * block, bx * block], c)

    return matmul_in_parts
