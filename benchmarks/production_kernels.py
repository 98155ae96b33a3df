"""Kernels that people run, written as their authors write them for a GPU: with a GPU's blocks, threads and dtypes.

The kinds, shapes and blocks are those of upstream TileLang's examples. Nothing here is chosen for Tenstorrent.
"""

import tilelang.language as T

LOG2_E = 1.4426950408889634
FP8_MAX = 448.0


def gemm(M, N, K, block_M=128, block_N=128, block_K=32, dtype=T.float16):
    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            A_shared = T.alloc_shared((block_M, block_K), dtype)
            B_shared = T.alloc_shared((block_K, block_N), dtype)
            C_local = T.alloc_fragment((block_M, block_N), T.float32)
            T.clear(C_local)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
                T.copy(A[by * block_M, k * block_K], A_shared)
                T.copy(B[k * block_K, bx * block_N], B_shared)
                T.gemm(A_shared, B_shared, C_local)
            T.copy(C_local, C[by * block_M, bx * block_N])

    return main


def persistent_gemm(M, N, K, workers=132, block_M=128, block_N=256, block_K=64, dtype=T.float16):
    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(workers, threads=256) as worker:
            A_shared = T.alloc_shared((block_M, block_K), dtype)
            B_shared = T.alloc_shared((block_K, block_N), dtype)
            C_local = T.alloc_fragment((block_M, block_N), T.float32)
            C_shared = T.alloc_shared((block_M, block_N), dtype)
            for row, column in T.Persistent([T.ceildiv(M, block_M), T.ceildiv(N, block_N)], workers, worker):
                T.clear(C_local)
                for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
                    T.copy(A[row * block_M, k * block_K], A_shared)
                    T.copy(B[k * block_K, column * block_N], B_shared)
                    T.gemm(A_shared, B_shared, C_local)
                T.copy(C_local, C_shared)
                T.copy(C_shared, C[row * block_M, column * block_N])

    return main


def split_k_gemm(M, N, K, parts=4, block_M=128, block_N=128, block_K=32, dtype=T.float16):
    depth = K // parts

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), T.float32)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), parts, threads=128) as (bx, by, bz):
            A_shared = T.alloc_shared((block_M, block_K), dtype)
            B_shared = T.alloc_shared((block_K, block_N), dtype)
            C_local = T.alloc_fragment((block_M, block_N), T.float32)
            T.clear(C_local)
            for k in T.Pipelined(T.ceildiv(depth, block_K), num_stages=0):
                T.copy(A[by * block_M, bz * depth + k * block_K], A_shared)
                T.copy(B[bz * depth + k * block_K, bx * block_N], B_shared)
                T.gemm(A_shared, B_shared, C_local)
            for i, j in T.Parallel(block_M, block_N):
                T.atomic_add(C[by * block_M + i, bx * block_N + j], C_local[i, j])

    return main


def stream_k_gemm(M, N, K, workers=108, block_M=16, block_N=128, block_K=32, dtype=T.float16):
    """The blocks that would make a ragged last wave go first. Each worker takes an even share of their trips, and adds
    to the blocks that it shares with others. The rest are whole waves of whole blocks.
    """
    columns, trips = T.ceildiv(N, block_N), T.ceildiv(K, block_K)
    waves, streamed = divmod(T.ceildiv(M, block_M) * columns, workers)
    if waves > 1:
        waves, streamed = waves - 1, streamed + workers
    share, extra = divmod(streamed * trips, workers)

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((N, K), dtype), C: T.Tensor((M, N), T.float32)):
        with T.Kernel(workers, threads=64) as worker:
            A_shared = T.alloc_shared((block_M, block_K), dtype)
            B_shared = T.alloc_shared((block_N, block_K), dtype)
            C_local = T.alloc_fragment((block_M, block_N), T.float32)
            start, end = T.alloc_var(T.int32), T.alloc_var(T.int32)
            start = worker * share + T.min(worker, extra)
            last = (worker + 1) * share + T.min(worker + 1, extra)
            while start < last:
                end = T.min(start + trips - start % trips, last)
                row, column, first = start // trips // columns, start // trips % columns, start % trips
                T.clear(C_local)
                for k in T.Pipelined(end - start, num_stages=2):
                    T.copy(A[row * block_M, (first + k) * block_K], A_shared)
                    T.copy(B[column * block_N, (first + k) * block_K], B_shared)
                    T.gemm(A_shared, B_shared, C_local, transpose_B=True)
                if first == 0 and end % trips == 0:
                    T.copy(C_local, C[row * block_M, column * block_N])
                else:
                    for i, j in T.Parallel(block_M, block_N):
                        T.atomic_add(C[row * block_M + i, column * block_N + j], C_local[i, j])
                start = end
            for wave in T.serial(waves):
                block = streamed + wave * workers + worker
                T.clear(C_local)
                for k in T.Pipelined(trips, num_stages=1):
                    T.copy(A[block // columns * block_M, k * block_K], A_shared)
                    T.copy(B[block % columns * block_N, k * block_K], B_shared)
                    T.gemm(A_shared, B_shared, C_local, transpose_B=True)
                T.copy(C_local, C[block // columns * block_M, block % columns * block_N])

    return main


def float8_gemm(M, N, K, block_M=128, block_N=128, block_K=64, dtype=T.float8_e4m3fn):
    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((N, K), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            A_shared = T.alloc_shared((block_M, block_K), dtype)
            B_shared = T.alloc_shared((block_N, block_K), dtype)
            C_local = T.alloc_fragment((block_M, block_N), T.float32)
            T.clear(C_local)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
                T.copy(A[by * block_M, k * block_K], A_shared)
                T.copy(B[bx * block_N, k * block_K], B_shared)
                T.gemm(A_shared, B_shared, C_local, transpose_B=True)
            T.copy(C_local, C[by * block_M, bx * block_N])

    return main


def _signed_nibble(byte, position):
    nibble = (byte >> (position * 4).astype(T.uint8)) & T.uint8(15)
    return T.reinterpret(nibble << T.uint8(4), T.int8) >> T.int8(4)


def int4_gemm(M, N, K, block_M=32, block_N=32, block_K=128):
    """The transposed product of int8 activations and 4-bit weights, two to a byte."""

    @T.prim_func
    def main(A: T.Tensor((M, K), T.int8), B: T.Tensor((N, K // 2), T.uint8), Ct: T.Tensor((N, M), T.int32)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            A_shared = T.alloc_shared((block_M, block_K), T.int8)
            B_shared = T.alloc_shared((block_N, block_K // 2), T.uint8)
            B_local = T.alloc_fragment((block_N, block_K // 2), T.uint8)
            weights = T.alloc_fragment((block_N, block_K), T.int8)
            Ct_local = T.alloc_fragment((block_N, block_M), T.int32)
            T.clear(Ct_local)
            for k in T.Pipelined(K // block_K, num_stages=1):
                T.copy(A[by * block_M, k * block_K], A_shared)
                T.copy(B[bx * block_N, k * block_K // 2], B_shared)
                T.copy(B_shared, B_local)
                for i, j in T.Parallel(block_N, block_K):
                    weights[i, j] = _signed_nibble(B_local[i, j // 2], j % 2)
                T.gemm(weights, A_shared, Ct_local, transpose_B=True)
            T.copy(Ct_local, Ct[bx * block_N, by * block_M])

    return main


def _float4_nibble(byte, position):
    """A sign, two bits of exponent and one of mantissa, moved to their places in a bfloat16."""
    nibble = (byte.astype(T.uint16) >> (position * 4).astype(T.uint16)) & T.uint16(15)
    sign, exponent = nibble >> T.uint16(3), ((nibble & T.uint16(6)) >> T.uint16(1)) + T.uint16(126)
    bits = (sign << T.uint16(15)) | (exponent << T.uint16(7)) | ((nibble & T.uint16(1)) << T.uint16(6))
    return T.reinterpret(bits.astype(T.uint16), T.bfloat16)


def float4_gemm(M, N, K, group=32, block_M=256, block_N=128, block_K=128, dtype=T.bfloat16):
    """The weights are 4-bit floats, two to a byte. Each group of them has a scale, which is a power of two."""

    @T.prim_func
    def main(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((N, K // 2), T.uint8),
        Scale: T.Tensor((N, K // group), T.uint8),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=256) as (bx, by):
            A_shared = T.alloc_shared((block_M, block_K), dtype)
            B_shared = T.alloc_shared((block_N, block_K // 2), T.uint8)
            B_local = T.alloc_fragment((block_N, block_K // 2), T.uint8)
            weights = T.alloc_fragment((block_N, block_K), dtype)
            weights_shared = T.alloc_shared((block_N, block_K), dtype)
            C_local = T.alloc_fragment((block_M, block_N), T.float32)
            T.clear(C_local)
            for k in T.Pipelined(K // block_K, num_stages=2):
                T.copy(A[by * block_M, k * block_K], A_shared)
                T.copy(B[bx * block_N, k * block_K // 2], B_shared)
                T.copy(B_shared, B_local)
                for i, j in T.Parallel(block_N, block_K):
                    scale = T.shift_left(1, Scale[bx * block_N + i, k * block_K // group + j // group])
                    weights[i, j] = _float4_nibble(B_local[i, j // 2], j % 2) * scale
                T.copy(weights, weights_shared)
                T.gemm(A_shared, weights_shared, C_local, transpose_B=True)
            T.copy(C_local, C[by * block_M, bx * block_N])

    return main


def routed_experts(tokens, experts, hidden, inner, block=128, dtype=T.float16):
    """A gated MLP for each expert. Its tokens are `sizes[e]` rows from `offsets[e]`, in the blocks from its first."""
    blocks = T.ceildiv(tokens, block) + experts

    @T.prim_func
    def main(
        X: T.Tensor((tokens, hidden), dtype),
        Gate: T.Tensor((experts, inner, hidden), dtype),
        Up: T.Tensor((experts, inner, hidden), dtype),
        Down: T.Tensor((experts, hidden, inner), dtype),
        Weights: T.Tensor((tokens,), dtype),
        sizes: T.Tensor((experts,), T.int32),
        offsets: T.Tensor((experts,), T.int32),
        first_blocks: T.Tensor((experts,), T.int32),
        expert_of_block: T.Tensor((blocks,), T.int32),
        Inner: T.Tensor((tokens, inner), dtype),
        Y: T.Tensor((tokens, hidden), dtype),
    ):
        with T.Kernel(blocks, T.ceildiv(inner, block), threads=256) as (bx, by):
            x = T.alloc_shared((block, block), dtype)
            gate_weights, up_weights = T.alloc_shared((block, block), dtype), T.alloc_shared((block, block), dtype)
            gate, up = T.alloc_fragment((block, block), T.float32), T.alloc_fragment((block, block), T.float32)
            expert = expert_of_block[bx]
            done = (bx - first_blocks[expert]) * block
            start, rows = offsets[expert] + done, T.max(0, T.min(block, sizes[expert] - done))
            T.clear(gate)
            T.clear(up)
            for k in T.Pipelined(T.ceildiv(hidden, block), num_stages=1):
                T.copy(X[start, k * block], x)
                T.copy(Gate[expert, by * block, k * block], gate_weights)
                T.gemm(x, gate_weights, gate, transpose_B=True)
                T.copy(Up[expert, by * block, k * block], up_weights)
                T.gemm(x, up_weights, up, transpose_B=True)
            for i, j in T.Parallel(block, block):
                up[i, j] *= gate[i, j] * (1.0 / (1.0 + T.exp2(-gate[i, j] * LOG2_E)))
            for i, j in T.Parallel(block, block):
                if i < rows:
                    Inner[start + i, by * block + j] = up[i, j]

        with T.Kernel(blocks, T.ceildiv(hidden, block), threads=256) as (bx, by):
            x, down_weights = T.alloc_shared((block, block), dtype), T.alloc_shared((block, block), dtype)
            y = T.alloc_fragment((block, block), T.float32)
            expert = expert_of_block[bx]
            done = (bx - first_blocks[expert]) * block
            start, rows = offsets[expert] + done, T.max(0, T.min(block, sizes[expert] - done))
            T.clear(y)
            for k in T.Pipelined(T.ceildiv(inner, block), num_stages=1):
                T.copy(Inner[start, k * block], x)
                T.copy(Down[expert, by * block, k * block], down_weights)
                T.gemm(x, down_weights, y, transpose_B=True)
            for i, j in T.Parallel(block, block):
                if i < rows:
                    Y[start + i, by * block + j] = y[i, j] * Weights[start + i]

    return main


def gemv_by_reducer(N, K, block_N=128, block_K=128, dtype=T.float16):
    @T.prim_func
    def main(A: T.Tensor((N, K), dtype), x: T.Tensor((K,), dtype), y: T.Tensor((N,), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), threads=256) as bx:
            A_shared = T.alloc_shared((block_N, block_K), dtype)
            A_local, x_local = T.alloc_fragment((block_N, block_K), dtype), T.alloc_fragment(block_K, dtype)
            sums, y_local = T.alloc_reducer(block_N, T.float32), T.alloc_fragment(block_N, T.float32)
            T.reducer_init(sums)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                T.copy(A[bx * block_N, k * block_K], A_shared)
                T.copy(A_shared, A_local)
                T.copy(x[k * block_K], x_local)
                for i, j in T.Parallel(block_N, block_K):
                    T.reducer_update(sums[i], A_local[i, j] * x_local[j])
            T.finalize_reducer(sums, y_local)
            T.copy(y_local, y[bx * block_N])

    return main


def gemv_by_threads(N, K, block_N=128, block_K=128, dtype=T.float16):
    @T.prim_func
    def main(A: T.Tensor((N, K), dtype), x: T.Tensor((K,), dtype), y: T.Tensor((N,), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), threads=block_N) as bx:
            row = T.get_thread_binding(0)
            A_shared, x_shared = T.alloc_shared((block_N, block_K), dtype), T.alloc_shared(block_K, dtype)
            total = T.alloc_local(1, T.float32)
            T.clear(total)
            for k in T.serial(T.ceildiv(K, block_K)):
                for j in T.serial(block_K):
                    x_shared[j] = x[k * block_K + j]
                    A_shared[row, j] = A[bx * block_N + row, k * block_K + j]
                for j in T.serial(block_K):
                    total[0] += x_shared[j].astype(T.float32) * A_shared[row, j].astype(T.float32)
            y[bx * block_N + row] = total[0]

    return main


def rms_norm(M, N, block_M=1, dtype=T.float32):
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, block_M), threads=128) as bx:
            X_shared = T.alloc_shared((block_M, N), dtype)
            x, squares = T.alloc_fragment((block_M, N), dtype), T.alloc_fragment((block_M, N), dtype)
            total = T.alloc_fragment(block_M, dtype)
            T.copy(X[bx * block_M : (bx + 1) * block_M, :], X_shared)
            T.copy(X_shared, x)
            for i, j in T.Parallel(block_M, N):
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, total, dim=1)
            for i in T.Parallel(block_M):
                total[i] = T.rsqrt(total[i] / N + 1e-12)
            for i, j in T.Parallel(block_M, N):
                x[i, j] *= total[i]
            T.copy(x, Y[bx * block_M : (bx + 1) * block_M, :])

    return main


def layer_norm(M, N, block_M=1, dtype=T.bfloat16):
    """It keeps each row's statistics, for the backward pass."""

    @T.prim_func
    def main(
        X: T.Tensor((M, N), dtype),
        Gamma: T.Tensor((N,), dtype),
        Beta: T.Tensor((N,), dtype),
        Y: T.Tensor((M, N), dtype),
        Mean: T.Tensor((M,), T.float32),
        Rstd: T.Tensor((M,), T.float32),
    ):
        with T.Kernel(T.ceildiv(M, block_M), threads=256) as bx:
            X_shared = T.alloc_shared((block_M, N), dtype)
            gamma, beta = T.alloc_shared(N, dtype), T.alloc_shared(N, dtype)
            x, squares = T.alloc_fragment((block_M, N), T.float32), T.alloc_fragment((block_M, N), T.float32)
            mean, rstd = T.alloc_fragment(block_M, T.float32), T.alloc_fragment(block_M, T.float32)
            T.copy(X[bx * block_M, 0], X_shared)
            T.copy(Gamma, gamma)
            T.copy(Beta, beta)
            for i, j in T.Parallel(block_M, N):
                x[i, j] = X_shared[i, j]
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(x, mean, dim=1)
            T.reduce_sum(squares, rstd, dim=1)
            for i in T.Parallel(block_M):
                mean[i] /= N
                rstd[i] = T.rsqrt(rstd[i] / N - mean[i] * mean[i] + 1e-5)
                Mean[bx * block_M + i] = mean[i]
                Rstd[bx * block_M + i] = rstd[i]
            for i, j in T.Parallel(block_M, N):
                X_shared[i, j] = (x[i, j] - mean[i]) * rstd[i] * T.float32(gamma[j]) + T.float32(beta[j])
            T.copy(X_shared, Y[bx * block_M, 0])

    return main


def softmax(M, N, block_N=8192, dtype=T.float16):
    """A block takes one row, and goes through it twice: for the logarithm of its sum, and for the result."""

    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=128) as row:
            x, y = T.alloc_fragment(block_N, dtype), T.alloc_fragment(block_N, dtype)
            powers = T.alloc_fragment(block_N, T.float32)
            peak, total, lse = (
                T.alloc_fragment(1, dtype),
                T.alloc_fragment(1, T.float32),
                T.alloc_fragment(1, T.float32),
            )
            T.fill(lse, -T.infinity(T.float32))
            for n in T.Pipelined(T.ceildiv(N, block_N)):
                T.copy(X[row, n * block_N : (n + 1) * block_N], x)
                T.reduce_max(x, peak, dim=0)
                for j in T.Parallel(block_N):
                    powers[j] = T.exp2(x[j] * LOG2_E - peak[0] * LOG2_E)
                T.reduce_sum(powers, total, dim=0)
                lse[0] = peak[0] * LOG2_E + T.log2(T.exp2(lse[0] - peak[0] * LOG2_E) + total[0])
            for n in T.Pipelined(T.ceildiv(N, block_N)):
                T.copy(X[row, n * block_N : (n + 1) * block_N], x)
                for j in T.Parallel(block_N):
                    y[j] = T.exp2(x[j] * LOG2_E - lse[0])
                T.copy(y, Y[row, n * block_N : (n + 1) * block_N])

    return main


def top_k(M, N, k, block_M=64):
    @T.prim_func
    def main(X: T.Tensor((M, N), T.float32), Values: T.Tensor((M, k), T.float32), Columns: T.Tensor((M, k), T.int32)):
        with T.Kernel(T.ceildiv(M, block_M), threads=128) as bx:
            x, found = T.alloc_fragment((block_M, N), T.float32), T.alloc_fragment((block_M, N), T.int32)
            best, column = T.alloc_fragment(block_M, T.float32), T.alloc_fragment(block_M, T.int32)
            T.copy(X[bx * block_M, 0], x)
            for rank in T.serial(k):
                T.fill(found, -1)
                T.reduce_max(x, best, dim=1)
                for i, j in T.Parallel(block_M, N):
                    found[i, j] = T.if_then_else(best[i] == x[i, j], j, found[i, j])
                T.reduce_max(found, column, dim=1)
                for i, j in T.Parallel(block_M, N):
                    x[i, j] = T.if_then_else(best[i] == x[i, j], -10000.0, x[i, j])
                for i in T.Parallel(block_M):
                    Values[bx * block_M + i, rank] = best[i]
                    Columns[bx * block_M + i, rank] = column[i]

    return main


def convolution(N, H, W, C, F, size=3, block_M=64, block_N=128, block_K=32, dtype=T.float16):
    """Of NHWC images, which are padded so that they keep their size."""

    @T.prim_func
    def main(
        Images: T.Tensor((N, H, W, C), dtype),
        Filters: T.Tensor((size, size, C, F), dtype),
        Out: T.Tensor((N, H, W, F), dtype),
    ):
        with T.Kernel(T.ceildiv(F, block_N), T.ceildiv(N * H * W, block_M), threads=256) as (bx, by):
            patches, weights = T.alloc_shared((block_M, block_K), dtype), T.alloc_shared((block_K, block_N), dtype)
            out_local, out_shared = (
                T.alloc_fragment((block_M, block_N), T.float32),
                T.alloc_shared((block_M, block_N), dtype),
            )
            filter_matrix = T.Tensor((size * size * C, F), dtype, Filters.data)
            out_matrix = T.Tensor((N * H * W, F), dtype, Out.data)
            T.clear(out_local)
            for k in T.Pipelined(T.ceildiv(size * size * C, block_K), num_stages=3):
                T.im2col(Images, patches, by, k, size, 1, 1, size // 2)
                T.copy(filter_matrix[k * block_K, bx * block_N], weights)
                T.gemm(patches, weights, out_local)
            T.copy(out_local, out_shared)
            T.copy(out_shared, out_matrix[by * block_M, bx * block_N])

    return main


def cast_to_float8(M, N, group=128, block_M=8):
    @T.prim_func
    def main(
        X: T.Tensor((M, N), T.float32),
        Y: T.Tensor((M, N), T.float8_e4m3fn),
        Scales: T.Tensor((M, T.ceildiv(N, group)), T.float32),
    ):
        with T.Kernel(T.ceildiv(M, block_M), T.ceildiv(N, group), threads=128) as (bx, by):
            x, scaled = T.alloc_fragment((block_M, group), T.float32), T.alloc_fragment((block_M, group), T.float32)
            largest, scale = T.alloc_fragment(block_M, T.float32), T.alloc_fragment(block_M, T.float32)
            y = T.alloc_fragment((block_M, group), T.float8_e4m3fn)
            T.copy(X[bx * block_M : (bx + 1) * block_M, by * group : (by + 1) * group], x)
            T.reduce_absmax(x, largest, dim=1)
            for i in T.Parallel(block_M):
                scale[i] = T.max(largest[i], 1e-4) / FP8_MAX
            for i, j in T.Parallel(block_M, group):
                scaled[i, j] = T.clamp(x[i, j] / scale[i], -FP8_MAX, FP8_MAX)
            T.copy(scaled, y)
            for i in T.Parallel(block_M):
                Scales[bx * block_M + i, by] = scale[i]
            T.copy(y, Y[bx * block_M : (bx + 1) * block_M, by * group : (by + 1) * group])

    return main


def rotary(M, N, block_M=16, dtype=T.bfloat16):
    """Turns each pair of neighbouring elements."""

    @T.prim_func
    def main(
        X: T.Tensor((M, N), dtype),
        Cos: T.Tensor((M, N), dtype),
        Sin: T.Tensor((M, N), dtype),
        Y: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(M, block_M), threads=128) as bx:
            x = T.alloc_shared((block_M, N), dtype)
            T.copy(X[bx * block_M, 0], x)
            for i, j in T.Parallel(block_M, N):
                row, other = bx * block_M + i, T.if_then_else(j % 2 == 0, -x[i, j ^ 1], x[i, j ^ 1])
                Y[row, j] = T.float32(x[i, j]) * Cos[row, j] + T.float32(other) * Sin[row, j]

    return main


def append_to_cache(batch, heads, length, dim, dtype=T.bfloat16):
    @T.prim_func
    def main(
        Cache: T.Tensor((batch, heads, length, dim), dtype),
        New: T.Tensor((batch, heads, dim), dtype),
        position: T.int32,
    ):
        with T.Kernel(batch, heads, threads=128) as (b, h):
            for d in T.Parallel(dim):
                Cache[b, h, position, d] = New[b, h, d]

    return main
