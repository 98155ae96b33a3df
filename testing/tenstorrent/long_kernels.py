"""Kernels whose loops over Python values make much code."""

import tilelang.language as T


def ragged_loads(count):
    """Sums each block of `count` matrices times its transpose. The matrices end within the blocks."""

    @T.prim_func
    def windows(X: T.Tensor((count, 20, 40), "bfloat16"), Y: T.Tensor((20, 40), "float32")):
        with T.Kernel(2) as bx:
            x, total = T.alloc_shared((32, 32), "bfloat16"), T.alloc_fragment((32, 32), "float32")
            T.clear(total)
            for n in list(range(count)):
                T.copy(X[n, 0:32, bx * 32 : bx * 32 + 32], x)
                T.gemm(x, x, total, transpose_B=True)
            T.copy(total, Y[0, bx * 32])

    return windows


def recurrence(steps):
    @T.prim_func
    def recur(H: T.Tensor((32, 32), "bfloat16"), W: T.Tensor((32, 32), "bfloat16"), Y: T.Tensor((32, 32), "bfloat16")):
        with T.Kernel(1):
            h, w = T.alloc_shared((32, 32), "bfloat16"), T.alloc_shared((32, 32), "bfloat16")
            product = T.alloc_fragment((32, 32), "float32")
            T.copy(H, h)
            T.copy(W, w)
            for _ in list(range(steps)):
                T.gemm(h, w, product, clear_accum=True)
                for i, j in T.Parallel(32, 32):
                    h[i, j] = T.tanh(product[i, j])
            T.copy(h, Y)

    return recur


def gathers(count):
    """Scalar code in both data movers."""

    @T.prim_func
    def gather(X: T.Tensor((64, 32)), Rows: T.Tensor((count, 32), "int32"), Y: T.Tensor((64, 32))):
        with T.Kernel(1):
            x = T.alloc_fragment((32, 32), "float32")
            for n in list(range(count)):
                for i, j in T.Parallel(32, 32):
                    x[i, j] = X[Rows[n, i], j]
                for i, j in T.Parallel(32, 32):
                    x[i, j] *= 2
                for i, j in T.Parallel(32, 32):
                    Y[Rows[n, j], i] = x[i, j]

    return gather
