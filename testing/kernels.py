"""Kernels that several test modules run, written as their authors would write them for a GPU."""

import tilelang.language as T


def gemm(M, N, K, block=(64, 64, 32), dtype="bfloat16", trans_a=False, trans_b=False, stages=2, accum="float32"):
    bm, bn, bk = block

    @T.prim_func
    def matmul(
        A: T.Tensor((K, M) if trans_a else (M, K), dtype),
        B: T.Tensor((N, K) if trans_b else (K, N), dtype),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm), threads=128) as (bx, by):
            A_shared = T.alloc_shared((bk, bm) if trans_a else (bm, bk), dtype)
            B_shared = T.alloc_shared((bn, bk) if trans_b else (bk, bn), dtype)
            C_local = T.alloc_fragment((bm, bn), accum)
            T.clear(C_local)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=stages):
                T.copy(A[k * bk, by * bm] if trans_a else A[by * bm, k * bk], A_shared)
                T.copy(B[bx * bn, k * bk] if trans_b else B[k * bk, bx * bn], B_shared)
                T.gemm(A_shared, B_shared, C_local, trans_a, trans_b)
            T.copy(C_local, C[by * bm, bx * bn])

    return matmul


def elementwise(shape, element, dtype="float32", block=(32, 64)):
    """`Y = element(a, b, row, column)`, straight from and to the tensors."""
    rows, columns = block

    @T.prim_func
    def pointwise(A: T.Tensor(shape, dtype), B: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(T.ceildiv(shape[1], columns), T.ceildiv(shape[0], rows)) as (bx, by):
            for i, j in T.Parallel(rows, columns):
                r, c = by * rows + i, bx * columns + j
                Y[r, c] = element(A[r, c], B[r, c], r, c)

    return pointwise


def softmax(M, N, rows=32, dtype="bfloat16"):
    @T.prim_func
    def row_softmax(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            x = T.alloc_fragment((rows, N), "float32")
            peak = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")
            T.copy(X[bx * rows, 0], x)
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(rows, N):
                x[i, j] = T.exp(x[i, j] - peak[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(rows, N):
                x[i, j] /= total[i]
            T.copy(x, Y[bx * rows, 0])

    return row_softmax


def rms_norm(M, N, rows=32, dtype="bfloat16"):
    @T.prim_func
    def normalise(X: T.Tensor((M, N), dtype), W: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            x = T.alloc_shared((rows, N), dtype)
            squares = T.alloc_fragment((rows, N), "float32")
            scale = T.alloc_fragment((rows,), "float32")
            T.copy(X[bx * rows : (bx + 1) * rows, :], x)
            for i, j in T.Parallel(rows, N):
                squares[i, j] = x[i, j].astype("float32") * x[i, j].astype("float32")
            T.reduce_sum(squares, scale, dim=1)
            for i in T.Parallel(rows):
                scale[i] = T.rsqrt(scale[i] / N + 1e-6)
            for i, j in T.Parallel(rows, N):
                Y[bx * rows + i, j] = x[i, j] * scale[i] * W[j]

    return normalise


def flash_attention(batch, heads, length, dim, block=(32, 32), causal=False, dtype="float16"):
    """Over tensors laid out as (batch, length, heads, dim)."""
    bm, bn = block
    shape = (batch, length, heads, dim)
    scale = dim**-0.5 * 1.44269504

    @T.prim_func
    def attention(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        Out: T.Tensor(shape, dtype),
    ):
        with T.Kernel(T.ceildiv(length, bm), heads, batch, threads=128) as (bx, h, b):
            q = T.alloc_shared([bm, dim], dtype)
            k_tile = T.alloc_shared([bn, dim], dtype)
            v_tile = T.alloc_shared([bn, dim], dtype)
            scores = T.alloc_fragment([bm, bn], "float32")
            weights = T.alloc_fragment([bm, bn], dtype)
            out = T.alloc_fragment([bm, dim], "float32")
            peak = T.alloc_fragment([bm], "float32")
            old_peak = T.alloc_fragment([bm], "float32")
            rescale = T.alloc_fragment([bm], "float32")
            partial = T.alloc_fragment([bm], "float32")
            total = T.alloc_fragment([bm], "float32")
            T.copy(Q[b, bx * bm : (bx + 1) * bm, h, :], q)
            T.fill(out, 0)
            T.fill(total, 0)
            T.fill(peak, -T.infinity("float32"))
            steps = T.ceildiv(length, bn)
            for k in T.Pipelined(T.min(steps, T.ceildiv((bx + 1) * bm, bn)) if causal else steps, num_stages=2):
                T.copy(K[b, k * bn : (k + 1) * bn, h, :], k_tile)
                for i, j in T.Parallel(bm, bn):
                    visible = bx * bm + i >= k * bn + j if causal else k * bn + j < length
                    scores[i, j] = T.if_then_else(visible, 0, -T.infinity("float32"))
                T.gemm(q, k_tile, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(peak, old_peak)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(bm):
                    rescale[i] = T.exp2(old_peak[i] * scale - peak[i] * scale)
                for i, j in T.Parallel(bm, bn):
                    scores[i, j] = T.exp2(scores[i, j] * scale - peak[i] * scale)
                T.reduce_sum(scores, partial, dim=1)
                for i in T.Parallel(bm):
                    total[i] = total[i] * rescale[i] + partial[i]
                T.copy(scores, weights)
                for i, j in T.Parallel(bm, dim):
                    out[i, j] *= rescale[i]
                T.copy(V[b, k * bn : (k + 1) * bn, h, :], v_tile)
                T.gemm(weights, v_tile, out)
            for i, j in T.Parallel(bm, dim):
                out[i, j] /= total[i]
            T.copy(out, Out[b, bx * bm : (bx + 1) * bm, h, :])

    return attention
