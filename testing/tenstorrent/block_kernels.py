"""Kernels whose blocks, or whose way of dealing them out, suit a GPU."""

import numpy as np

import tilelang.language as T


def gemm(M, N, K, m, n, dtype="bfloat16"):
    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m)) as (bx, by):
            total = T.alloc_fragment((m, n), "float32")
            _product(A, B, total, by * m, bx * n, 0, K // 32)
            T.copy(total, C[by * m, bx * n])

    return main


@T.macro
def _product(A, B, total, row, column, first, trips):
    a, b = T.alloc_shared((total.shape[0], 32), A.dtype), T.alloc_shared((32, total.shape[1]), B.dtype)
    T.clear(total)
    for k in T.Pipelined(trips, num_stages=2):
        T.copy(A[row, (first + k) * 32], a)
        T.copy(B[(first + k) * 32, column], b)
        T.gemm(a, b, total)


def swizzled_gemm(M, N, K, workers, dtype="bfloat16"):
    """Each worker strides through the blocks, which are numbered in groups of two rows."""
    rows, columns = M // 32, N // 32

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(workers) as worker:
            total = T.alloc_fragment((32, 32), "float32")
            for wave in T.serial(T.ceildiv(rows * columns, workers)):
                block = wave * workers + worker
                if block < rows * columns:
                    row, column = block // (2 * columns) * 2 + block % 2, block // 2 % columns
                    _product(A, B, total, row * 32, column * 32, 0, K // 32)
                    T.copy(total, C[row * 32, column * 32])

    return main


def stream_k(M, N, K, workers, dtype="bfloat16"):
    """A block that one worker has whole is stored, and the others are added to."""
    columns, steps = N // 32, K // 32
    work = M // 32 * columns * steps

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), "float32")):
        with T.Kernel(workers) as worker:
            total, start = T.alloc_fragment((32, 32), "float32"), T.alloc_var("int32")
            start = work * worker // workers
            last = work * (worker + 1) // workers
            while start < last:
                first, trips = start % steps, T.min(steps - start % steps, last - start)
                row, column = start // steps // columns * 32, start // steps % columns * 32
                _product(A, B, total, row, column, first, trips)
                if trips == steps:
                    T.copy(total, C[row, column])
                else:
                    T.atomic_add(C[row, column], total)
                start = start + trips

    return main


def split_k(M, N, K, parts, epilogue=lambda total: total, dtype="bfloat16"):
    trips = K // 32 // parts

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), "float32")):
        with T.Kernel(N // 32, M // 32, parts) as (bx, by, bz):
            total = T.alloc_fragment((32, 32), "float32")
            _product(A, B, total, by * 32, bx * 32, bz * trips, trips)
            for i, j in T.Parallel(32, 32):
                T.atomic_add(C[by * 32 + i, bx * 32 + j], epilogue(total[i, j]))

    return main


def centred_rows(M, N, rows_a_block=1, blocks=None, dtype="bfloat16"):
    """Each row, less its maximum, plus its number. A block takes its rows one at a time."""

    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(blocks or T.ceildiv(M, rows_a_block)) as block:
            row, most = T.alloc_fragment((N,), "float32"), T.alloc_fragment((1,), "float32")
            for n in T.serial(rows_a_block):
                T.copy(X[block * rows_a_block + n, :], row)
                T.reduce_max(row, most, dim=0)
                for j in T.Parallel(N):
                    Y[block * rows_a_block + n, j] = row[j] - most[0] + (block * rows_a_block + n) / 64.0

    return main


def running_sum(blocks):
    """Each trip reads what the one before has stored."""

    @T.prim_func
    def main(X: T.Tensor((32 * (blocks + 1), 32), "float32")):
        with T.Kernel(1):
            for n in T.serial(blocks):
                for i, j in T.Parallel(32, 32):
                    X[n * 32 + 32 + i, j] = X[n * 32 + 32 + i, j] + X[n * 32 + i, j]

    return main


def gathered_gemm(blocks, N, K, dtype="bfloat16"):
    """Tables give each row of blocks its rows of A, and how deep its sum goes."""

    @T.prim_func
    def main(
        A: T.Tensor((blocks * 32, K), dtype),
        B: T.Tensor((K, N), dtype),
        order: T.Tensor((blocks,), "int32"),
        depths: T.Tensor((blocks,), "int32"),
        C: T.Tensor((blocks * 32, N), dtype),
    ):
        with T.Kernel(N // 32, blocks) as (bx, by):
            total, row = T.alloc_fragment((32, 32), "float32"), order[by]
            _product(A, B, total, row * 32, bx * 32, 0, depths[row])
            T.copy(total, C[by * 32, bx * 32])

    return main


def routed_gemm(blocks, N, K, is_searched=False, experts=2):
    """`Table` has the expert of each block of rows, or, if it `is_searched`, each expert's first block."""

    @T.prim_func
    def main(
        A: T.Tensor((blocks * 32, K), "bfloat16"),
        B: T.Tensor((experts, K, N), "bfloat16"),
        Table: T.Tensor((experts if is_searched else blocks,), "int32"),
        C: T.Tensor((blocks * 32, N), "float32"),
    ):
        with T.Kernel(blocks, N // 32) as (bx, by):
            a, b = T.alloc_shared((32, 128), "bfloat16"), T.alloc_shared((128, 32), "bfloat16")
            total = T.alloc_fragment((32, 32), "float32")
            if is_searched:
                expert = T.alloc_var("int32")
                for n in T.serial(1, experts):
                    expert = T.if_then_else(bx >= Table[n], n, expert)
            else:
                expert = Table[bx]
            T.clear(total)
            for k in T.Pipelined(K // 128, num_stages=2):
                T.copy(A[bx * 32, k * 128], a)
                T.copy(B[expert, k * 128, by * 32], b)
                T.gemm(a, b, total)
            T.copy(total, C[bx * 32, by * 32])

    return main


def routed_inputs(table, N, K, is_searched=False):
    """With their exact result."""
    a, b = (np.random.default_rng(0).integers(-1, 2, shape) for shape in [(len(table), 32, K), (2, K, N)])
    expected = a @ np.pad(b, [(0, 1), (0, 0), (0, 0)])[table]
    table = np.searchsorted(table, [0, 1]) if is_searched else np.array(table)
    return [a.reshape(-1, K).astype("bfloat16"), b.astype("bfloat16"), table.astype("int32")], expected.reshape(-1, N)


def added_products(keys, queries):
    """Each block of keys adds its share of `(K @ Q.T).T @ K` to the result, as backward attention does."""

    @T.prim_func
    def main(
        K: T.Tensor((keys, 32), "bfloat16"),
        Q: T.Tensor((queries, 32), "bfloat16"),
        Out: T.Tensor((queries, 32), "float32"),
    ):
        with T.Kernel(keys // 32) as b:
            k, q, narrow = [T.alloc_shared((32, 32), "bfloat16") for _ in range(3)]
            scores, share = [T.alloc_fragment((32, 32), "float32") for _ in range(2)]
            T.copy(K[b * 32, 0], k)
            for n in T.Pipelined(queries // 32):
                T.copy(Q[n * 32, 0], q)
                T.gemm(k, q, scores, transpose_B=True, clear_accum=True)
                T.copy(scores, narrow)
                T.gemm(narrow, k, share, transpose_A=True, clear_accum=True)
                for i, j in T.Parallel(32, 32):
                    T.atomic_add(Out[n * 32 + i, j], share[i, j])

    return main
