"""Kernels with masks of indices, and what they should give. A mask is a function of a row, a column and a length."""

import ml_dtypes
import numpy as np

import tilelang.language as T

ROWS, COLUMNS, DEPTH = 96, 150, 32

# Each is written twice, since NumPy has no `and`.
SEEN = {
    "causal": (lambda i, j, n: j <= i + n, lambda i, j, n: j <= i + n),
    "window": (lambda i, j, n: T.And(j <= i, j > i - n), lambda i, j, n: (j <= i) & (j > i - n)),
    "ragged": (lambda i, j, n: T.Not(T.Or(i >= n, j >= n)), lambda i, j, n: (i < n) & (j < n)),
    "corner": (lambda i, j, n: T.And(i + j >= n, i > 3), lambda i, j, n: (i + j >= n) & (i > 3)),
    "outside": (lambda i, j, n: T.Or(j > i, j < n), lambda i, j, n: (j > i) | (j < n)),
    "switched": (lambda i, j, n: T.Or(n < 0, j < i), lambda i, j, n: (n < 0) | (j < i)),
}


def masked_product(name, is_seed, hidden, dtype="float16", accumulator="float32"):
    """`hidden` replaces the products that are not seen, or with `is_seed` is what their sums start from."""
    seen = SEEN[name][0]

    @T.prim_func
    def main(
        A: T.Tensor((ROWS, DEPTH), dtype),
        B: T.Tensor((DEPTH, COLUMNS), dtype),
        n: T.int32,
        C: T.Tensor((ROWS, COLUMNS), accumulator),
    ):
        with T.Kernel(T.ceildiv(COLUMNS, 64)) as bx:
            a, b = T.alloc_shared((ROWS, DEPTH), dtype), T.alloc_shared((DEPTH, 64), dtype)
            c = T.alloc_fragment((ROWS, 64), accumulator)
            T.copy(A, a)
            T.copy(B[0, bx * 64], b)
            if is_seed:
                for i, j in T.Parallel(ROWS, 64):
                    c[i, j] = T.if_then_else(seen(i, bx * 64 + j, n), 0, T.cast(hidden, accumulator))
            T.gemm(a, b, c, clear_accum=not is_seed)
            if not is_seed:
                for i, j in T.Parallel(ROWS, 64):
                    c[i, j] = T.if_then_else(seen(i, bx * 64 + j, n), c[i, j], hidden)
            T.copy(c, C[0, bx * 64])

    return main


def check_masked_product(kernel, name, is_seed, hidden, lengths):
    """Small integers, so that every result is exact."""
    random, dtype = np.random.default_rng(0), np.dtype(getattr(ml_dtypes, kernel.params[0].dtype, "float16"))
    a, b = (random.integers(-1, 2, shape).astype(dtype) for shape in [(ROWS, DEPTH), (DEPTH, COLUMNS)])
    products = a.astype(np.float64) @ b.astype(np.float64)
    for n in lengths:
        seen = SEEN[name][1](*np.indices(products.shape), n)
        expected = np.where(seen, products, hidden + products * is_seed)
        np.testing.assert_array_equal(kernel(a, b, n).astype(np.float64), expected, f"length {n}")
    return a, b, n
