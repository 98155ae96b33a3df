"""The k greatest elements of each row and their columns, as the router of a mixture of experts needs them."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit
def topk(scores, k, block_M=32):
    M, N = T.const("M, N")
    scores: T.Tensor((M, N), T.float32)
    values, columns = T.empty((M, k), T.float32), T.empty((M, k), T.int32)

    with T.Kernel(T.ceildiv(M, block_M), threads=128) as bx:
        remaining = T.alloc_fragment((block_M, N), T.float32)
        candidates = T.alloc_fragment((block_M, N), T.int32)
        best = T.alloc_fragment(block_M, T.float32)
        column = T.alloc_fragment(block_M, T.int32)
        T.copy(scores[bx * block_M, 0], remaining)
        for rank in T.serial(k):
            T.reduce_max(remaining, best, dim=1)
            for i, j in T.Parallel(block_M, N):
                candidates[i, j] = T.if_then_else(remaining[i, j] == best[i], j, N)
            T.reduce_min(candidates, column, dim=1)
            for i, j in T.Parallel(block_M, N):
                remaining[i, j] = T.if_then_else(j == column[i], -T.infinity(T.float32), remaining[i, j])
            for i in T.Parallel(block_M):
                values[bx * block_M + i, rank] = best[i]
                columns[bx * block_M + i, rank] = column[i]
    return values, columns


def main():
    scores = torch.randn(40, 48)
    (values, columns), expected = topk(scores, 3), scores.topk(3)
    assert torch.equal(values, expected.values) and torch.equal(columns.long(), expected.indices)


if __name__ == "__main__":
    main()
