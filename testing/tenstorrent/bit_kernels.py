"""Kernels that round to 8-bit floats, look at a number's bits, or move elements within a tile."""

import tilelang.language as T


def of_pairs(dtype, result, functions, shape=(32, 32)):
    """A slice of the result for each function of two elements, their row and their column."""

    @T.prim_func
    def pairs(A: T.Tensor(shape, dtype), B: T.Tensor(shape, dtype), Y: T.Tensor((len(functions), *shape), result)):
        with T.Kernel(1):
            a, b = T.alloc_fragment(shape, dtype), T.alloc_fragment(shape, dtype)
            T.copy(A, a)
            T.copy(B, b)
            for n, function in enumerate(functions):
                for i, j in T.Parallel(*shape):
                    Y[n, i, j] = function(a[i, j], b[i, j], i, j)

    return pairs
