"""Kernels whose loops have other shapes than a plain gemm's, each with its result in NumPy."""

import numpy as np

import tilelang.language as T

BF16, F32 = "bfloat16", "float32"


def scaled_gemm(M, N, K, block=(32, 32, 32), weights=BF16, first=0):
    """The weights are dequantised by a scale for each column, and A is shifted. The loop starts at trip `first`."""
    bm, bn, bk = block

    @T.prim_func
    def main(
        A: T.Tensor((M, K), BF16), W: T.Tensor((K, N), weights), S: T.Tensor((N,), BF16), Y: T.Tensor((M, N), BF16)
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (bx, by):
            a, w, b = T.alloc_shared((bm, bk), BF16), T.alloc_shared((bk, bn), weights), T.alloc_shared((bk, bn), BF16)
            total = T.alloc_fragment((bm, bn), F32)
            T.clear(total)
            for k in T.Pipelined(first, T.ceildiv(K, bk), num_stages=2):
                T.copy(W[k * bk, bx * bn], w)
                for i, j in T.Parallel(bk, bn):
                    b[i, j] = w[i, j].astype(F32) * S[bx * bn + j] + 0.25
                T.copy(A[by * bm, k * bk], a)
                T.gemm(a, b, total)
            T.copy(total, Y[by * bm, bx * bn])

    return main, lambda a, w, s: a[:, first * bk :] @ (w * s + 0.25)[first * bk :]


def grouped_gemm(M, N, K, block=(32, 32, 32), group=32):
    """Each `group` rows of the weights have a row of scales of their own."""
    bm, bn, bk = block

    @T.prim_func
    def main(
        A: T.Tensor((M, K), BF16),
        W: T.Tensor((K, N), BF16),
        S: T.Tensor((K // group, N), BF16),
        Y: T.Tensor((M, N), BF16),
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (bx, by):
            a, b, total = (
                T.alloc_shared((bm, bk), BF16),
                T.alloc_shared((bk, bn), BF16),
                T.alloc_fragment((bm, bn), F32),
            )
            T.clear(total)
            for k in T.Pipelined(K // bk, num_stages=2):
                T.copy(A[by * bm, k * bk], a)
                for i, j in T.Parallel(bk, bn):
                    b[i, j] = W[k * bk + i, bx * bn + j] * S[k * bk // group, bx * bn + j]
                T.gemm(a, b, total)
            T.copy(total, Y[by * bm, bx * bn])

    return main, lambda a, w, s: a @ (w * s.repeat(group, 0))


def two_gemms(M, N, K, block=(32, 32, 32), is_gated=True, stages=2):
    """A gated MLP's two products of one factor, or else their sum in one accumulator."""
    bm, bn, bk = block

    @T.prim_func
    def main(
        X: T.Tensor((M, K), BF16), G: T.Tensor((N, K), BF16), U: T.Tensor((K, N), BF16), Y: T.Tensor((M, N), BF16)
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (bx, by):
            x, g, u = T.alloc_shared((bm, bk), BF16), T.alloc_shared((bn, bk), BF16), T.alloc_shared((bk, bn), BF16)
            gate, up = T.alloc_fragment((bm, bn), F32), T.alloc_fragment((bm, bn), F32)
            T.clear(gate)
            T.clear(up)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=stages):
                T.copy(G[bx * bn, k * bk], g)
                T.copy(X[by * bm, k * bk], x)
                T.gemm(x, g, gate if is_gated else up, transpose_B=True)
                T.copy(U[k * bk, bx * bn], u)
                T.gemm(x, u, up)
            for i, j in T.Parallel(bm, bn):
                Y[by * bm + i, bx * bn + j] = up[i, j] * T.max(gate[i, j], 0) if is_gated else up[i, j]

    return main, lambda x, g, u: x @ u * np.maximum(x @ g.T, 0) if is_gated else x @ (g.T + u)


def normed_gemm(M, N, K, block=(32, 32, 32)):
    """An RMS norm's sum of squares is taken in the loop of the gemm that follows it."""
    bm, bn, bk = block

    @T.prim_func
    def main(X: T.Tensor((M, K), BF16), G: T.Tensor((K,), BF16), W: T.Tensor((K, N), BF16), Y: T.Tensor((M, N), BF16)):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (bx, by):
            x, w, total = (
                T.alloc_shared((bm, bk), BF16),
                T.alloc_shared((bk, bn), BF16),
                T.alloc_fragment((bm, bn), F32),
            )
            squares, power = T.alloc_fragment((bm, bk), F32), T.alloc_fragment((bm,), F32)
            T.clear(total)
            T.clear(power)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=2):
                T.copy(X[by * bm, k * bk], x)
                T.copy(W[k * bk, bx * bn], w)
                for i, j in T.Parallel(bm, bk):
                    squares[i, j] = x[i, j].astype(F32) * x[i, j].astype(F32)
                T.reduce_sum(squares, power, dim=1, clear=False)
                for i, j in T.Parallel(bm, bk):
                    x[i, j] *= G[k * bk + j]
                T.gemm(x, w, total)
            for i, j in T.Parallel(bm, bn):
                Y[by * bm + i, bx * bn + j] = total[i, j] * T.rsqrt(power[i] / K)

    return main, lambda x, g, w: (x * g) @ w / np.sqrt((x * x).mean(1, keepdims=True))


def row_statistics(M, N, block=(32, 32), stages=0):
    """One loop takes each row's maximum, by a mask, and a second one its sum and then the shifted row."""
    bm, bn = block

    @T.prim_func
    def main(X: T.Tensor((M, N), BF16), Y: T.Tensor((M, N), BF16)):
        with T.Kernel(T.ceildiv(M, bm)) as bx:
            x, peak, part = T.alloc_fragment((bm, bn), F32), T.alloc_fragment((bm,), F32), T.alloc_fragment((bm,), F32)
            total = T.alloc_fragment((bm,), F32)
            T.fill(peak, -T.infinity(F32))
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(N, bn), num_stages=stages):
                T.copy(X[bx * bm, k * bn], x)
                T.reduce_sum(x, part, dim=1)
                for i in T.Parallel(bm):
                    total[i] += part[i]
                for i, j in T.Parallel(bm, bn):
                    x[i, j] = T.if_then_else(k * bn + j < N, x[i, j] - 2, -T.infinity(F32))
                T.reduce_max(x, peak, dim=1, clear=False)
            for k in T.Pipelined(T.ceildiv(N, bn), num_stages=stages):
                for i, j in T.Parallel(bm, bn):
                    Y[bx * bm + i, k * bn + j] = X[bx * bm + i, k * bn + j] * peak[i] + total[i] / N

    return main, lambda x: x * (x.max(1, keepdims=True) - 2) + x.mean(1, keepdims=True)


def fused_mlp(M, D, H, block=(32, 32)):
    """Each trip makes a part of the hidden layer from the same `x`, and adds that part's share to the result."""
    bm, bh = block

    @T.prim_func
    def main(
        X: T.Tensor((M, D), BF16), U: T.Tensor((D, H), BF16), V: T.Tensor((H, D), BF16), Y: T.Tensor((M, D), BF16)
    ):
        with T.Kernel(T.ceildiv(M, bm)) as bx:
            x, u, v = T.alloc_shared((bm, D), BF16), T.alloc_shared((D, bh), BF16), T.alloc_shared((bh, D), BF16)
            hidden, active = T.alloc_fragment((bm, bh), F32), T.alloc_fragment((bm, bh), BF16)
            total = T.alloc_fragment((bm, D), F32)
            T.copy(X[bx * bm, 0], x)
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(H, bh), num_stages=2):
                first = k * bh
                T.copy(U[0, first], u)
                T.gemm(x, u, hidden, clear_accum=True)
                for i, j in T.Parallel(bm, bh):
                    active[i, j] = T.max(hidden[i, j], 0)
                T.copy(V[first, 0], v)
                T.gemm(active, v, total)
            T.copy(total, Y[bx * bm, 0])

    return main, lambda x, u, v: np.maximum(x @ u, 0) @ v


def residual_norm(M, N):
    """Its weights are loaded once, and the two loads of each block have work between them."""

    @T.prim_func
    def main(X: T.Tensor((M, N), BF16), W: T.Tensor((N,), BF16), R: T.Tensor((M, N), BF16), Y: T.Tensor((M, N), BF16)):
        with T.Kernel(T.ceildiv(M, 32)) as bx:
            x, total = T.alloc_fragment((32, N), BF16), T.alloc_fragment((32,), F32)
            T.copy(X[bx * 32, 0], x)
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(32, N):
                Y[bx * 32 + i, j] = (x[i, j] - total[i] / N) * W[j] + R[bx * 32 + i, j]

    return main, lambda x, w, r: (x - x.mean(1, keepdims=True)) * w + r


def gemm_with_two_results(M, N, K, block=(32, 32, 32)):
    """Stores the product, and in the blocks of even rows its ReLU too."""
    bm, bn, bk = block

    @T.prim_func
    def main(A: T.Tensor((M, K), BF16), B: T.Tensor((K, N), BF16), Y: T.Tensor((2, M, N), BF16)):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (bx, by):
            a, b, total = (
                T.alloc_shared((bm, bk), BF16),
                T.alloc_shared((bk, bn), BF16),
                T.alloc_fragment((bm, bn), F32),
            )
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=2):
                T.copy(A[by * bm, k * bk], a)
                T.copy(B[k * bk, bx * bn], b)
                T.gemm(a, b, total)
            T.copy(total, Y[0, by * bm, bx * bn])
            if by % 2 == 0:
                for i, j in T.Parallel(bm, bn):
                    Y[1, by * bm + i, bx * bn + j] = T.max(total[i, j], 0)

    is_even = np.arange(M)[:, None] // bm % 2 == 0
    return main, lambda a, b: np.stack([a @ b, np.maximum(a @ b, 0) * is_even])


def masked_distance(a, b, row, column):
    """One sum, and then only steps that commute with its rounding."""
    return T.if_then_else(row >= column, T.min(T.abs(a - b) * 0.5, 0.75), T.if_then_else(a > b, -a, b))
