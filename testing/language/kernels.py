"""Whole kernels, written as TileLang programs usually are."""

import tilelang.language as T


def matmul(M, N, K, block_M=32, block_N=32, block_K=32, dtype=T.float16, accum_dtype=T.float32):
    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            A_shared = T.alloc_shared((block_M, block_K), dtype)
            B_shared = T.alloc_shared((block_K, block_N), dtype)
            C_local = T.alloc_fragment((block_M, block_N), accum_dtype)
            T.use_swizzle(panel_size=10)
            T.clear(C_local)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
                T.copy(A[by * block_M, k * block_K], A_shared)
                T.copy(B[k * block_K, bx * block_N], B_shared)
                T.gemm(A_shared, B_shared, C_local)
            for i, j in T.Parallel(block_M, block_N):
                C_local[i, j] = T.max(C_local[i, j], 0)
            T.copy(C_local, C[by * block_M, bx * block_N])

    return main


def softmax(rows, cols, block=8):
    @T.prim_func
    def main(X: T.Tensor[(rows, cols), T.float32], Y: T.Tensor[(rows, cols), T.float32]):
        with T.Kernel(T.ceildiv(rows, block)) as b:
            x = T.alloc_fragment((block, cols), X.dtype)
            top, total = T.alloc_fragment(block, X.dtype), T.alloc_fragment(block, X.dtype)
            T.copy(X[b * block : (b + 1) * block, :], x)
            T.reduce_max(x, top, dim=1)
            for i, j in T.Parallel(*x.shape):
                x[i, j] = T.exp(x[i, j] - top[i])
            T.reduce_sum(x, total)
            for i, j in T.Parallel(block, cols):
                x[i, j] /= total[i]
            T.copy(x, Y[b * block, 0])

    return main


def attention(batch, heads, length, dim, is_causal, block=16):
    scale = dim**-0.5 * 1.44269504
    shape = [batch, length, heads, dim]
    dtype, wide = "float16", "float"

    @T.macro
    def rescale(scores: T.FragmentBuffer([block, block], wide), top, total, acc):
        previous = T.alloc_fragment([block], wide)
        part = T.alloc_fragment([block], wide)
        T.copy(top, previous)
        T.reduce_max(scores, top, dim=1, clear=False)
        for i, j in T.Parallel(block, block):
            scores[i, j] = T.exp2(scores[i, j] * scale - top[i] * scale)
        T.reduce_sum(scores, part, dim=1)
        for i in T.Parallel(block):
            previous[i] = T.exp2((previous[i] - top[i]) * scale)
            total[i] = total[i] * previous[i] + part[i]
        for i, j in T.Parallel(block, dim):
            acc[i, j] *= previous[i]

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        Y: T.Tensor(shape, dtype),
    ):
        with T.Kernel(T.ceildiv(length, block), heads, batch) as (bx, h, b):
            q, k, v = (T.alloc_shared([block, dim], dtype) for _ in range(3))
            scores = T.alloc_fragment([block, block], wide)
            weights = T.alloc_fragment([block, block], dtype)
            acc = T.alloc_fragment([block, dim], wide)
            top = T.alloc_fragment([block], wide)
            total = T.alloc_fragment([block], wide)
            T.copy(Q[b, bx * block : (bx + 1) * block, h, :], q)
            T.fill(acc, 0)
            T.fill(total, 0)
            T.fill(top, -T.infinity(wide))
            steps = T.min(T.ceildiv(length, block), bx + 1) if is_causal else T.ceildiv(length, block)
            for s in T.Pipelined(steps, num_stages=2):
                T.copy(K[b, s * block : (s + 1) * block, h, :], k)
                if is_causal:
                    for i, j in T.Parallel(block, block):
                        scores[i, j] = T.if_then_else(bx * block + i >= s * block + j, 0, -T.infinity(scores.dtype))
                else:
                    T.clear(scores)
                T.gemm(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                rescale(scores, top, total, acc)
                T.copy(scores, weights)
                T.copy(V[b, s * block : (s + 1) * block, h, :], v)
                T.gemm(weights, v, acc)
            for i, j in T.Parallel(block, dim):
                acc[i, j] /= total[i]
            T.copy(acc, Y[b, bx * block : (bx + 1) * block, h, :])

    return main
