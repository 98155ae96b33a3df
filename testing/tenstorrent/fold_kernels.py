"""Kernels on one long axis, as people write them for a GPU. Each has X, Y and Z, and its twin in NumPy gives Z."""

import numpy as np

import tilelang.language as T

BLOCK = 128


def by_elements(n, dtype):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype), Z: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, BLOCK), threads=64) as bx:
            for i in T.Parallel(BLOCK):
                if bx * BLOCK + i < n:
                    Z[bx * BLOCK + i] = X[bx * BLOCK + i] + Y[bx * BLOCK + i]

    return main, np.add


def by_threads(n, dtype):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype), Z: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, BLOCK), threads=BLOCK) as bx:
            at = bx * BLOCK + T.get_thread_binding(0)
            if at < n:
                Z[at] = X[at] + Y[at]

    return main, np.add


def by_vectors(n, dtype):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype), Z: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, BLOCK), threads=BLOCK // 4) as bx:
            for i, j in T.Parallel(BLOCK // 4, 4):
                at = (bx * (BLOCK // 4) + i) * 4 + j
                Z[at] = X[at] + Y[at]

    return main, np.add


def by_strides(n, dtype, workers=32):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype), Z: T.Tensor((n,), dtype)):
        with T.Kernel(workers) as bx:
            for k in T.serial(T.ceildiv(n, workers * BLOCK)):
                for i in T.Parallel(BLOCK):
                    at = (k * workers + bx) * BLOCK + i
                    Z[at] = X[at] + Y[at]

    return main, np.add


def in_batches(n, dtype):
    @T.prim_func
    def main(X: T.Tensor((3, n), dtype), Y: T.Tensor((n,), dtype), Z: T.Tensor((3, n), dtype)):
        with T.Kernel(T.ceildiv(n, BLOCK), 3) as (bx, by):
            for i in T.Parallel(BLOCK):
                Z[by, bx * BLOCK + i] = X[by, bx * BLOCK + i] + Y[bx * BLOCK + i]

    return main, np.add


def largest_of_each_block(n, dtype):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype), Z: T.Tensor((T.ceildiv(n, BLOCK),), dtype)):
        with T.Kernel(T.ceildiv(n, BLOCK)) as bx:
            x, y = T.alloc_fragment(BLOCK, dtype), T.alloc_fragment(BLOCK, dtype)
            largest = T.alloc_fragment(1, dtype)
            T.annotate_safe_value({X: -100})
            T.copy(X[bx * BLOCK], x)
            T.copy(Y[bx * BLOCK], y)
            for i in T.Parallel(BLOCK):
                x[i] -= T.abs(y[i]) + 50
            T.reduce_max(x, largest, dim=0)
            Z[bx] = largest[0]

    return main, lambda x, y: np.maximum.reduceat(x - abs(y) - 50, range(0, len(x), BLOCK))


SPELLINGS = [by_elements, by_threads, by_vectors, by_strides, in_batches, largest_of_each_block]


def inputs_of(kernel, n):
    random = np.random.default_rng(0)
    shapes = ([size if isinstance(size, int) else n for size in param.shape] for param in kernel.params[:2])
    return [random.integers(-20, 20, shape).astype(kernel.params[0].dtype) for shape in shapes]
