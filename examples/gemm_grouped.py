"""A grouped GEMM, as in a mixture of experts: each run of rows of A has a weight matrix of its own."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit
def grouped_matmul(A, B, row_offsets, block_M=32, block_N=64, block_K=32):
    """Group g has the rows from `row_offsets[g]` up to `row_offsets[g + 1]`."""
    M, N, K, groups = T.const("M, N, K, groups")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((groups, K, N), T.float16)
    row_offsets: T.Tensor((groups + 1,), T.int32)
    C = T.empty((M, N), T.float16)

    # Each group may end in a block that is only partly full.
    with T.Kernel(M // block_M + groups, T.ceildiv(N, block_N), threads=128) as (bx, by):
        A_shared = T.alloc_shared((block_M, block_K), T.float16)
        B_shared = T.alloc_shared((block_K, block_N), T.float16)
        C_local = T.alloc_fragment((block_M, block_N), T.float32)

        group, block = T.alloc_var(T.int32, init=0), T.alloc_var(T.int32, init=bx)
        for g in T.serial(groups):
            blocks = T.ceildiv(row_offsets[g + 1] - row_offsets[g], block_M)
            if block < blocks:
                break
            block -= blocks
            group += 1

        if group < groups:
            first_row = row_offsets[group] + block * block_M
            rows = row_offsets[group + 1] - first_row
            T.clear(C_local)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                T.copy(A[first_row, k * block_K], A_shared)
                T.copy(B[group, k * block_K, by * block_N], B_shared)
                T.gemm(A_shared, B_shared, C_local)
            for i, j in T.Parallel(block_M, block_N):
                if i < rows:
                    C[first_row + i, by * block_N + j] = C_local[i, j]
    return C


def main():
    sizes = [40, 0, 7, 33]
    a, b = torch.randn(sum(sizes), 64).half(), torch.randn(len(sizes), 64, 64).half()
    c = grouped_matmul(a, b, torch.tensor([0, *sizes]).cumsum(0).int())
    expected = torch.cat([rows.float() @ weights.float() for rows, weights in zip(a.split(sizes), b, strict=True)])
    torch.testing.assert_close(c.float(), expected, rtol=1e-2, atol=2e-2)


if __name__ == "__main__":
    main()
