"""Causal attention over sequences of different lengths, packed end to end with no padding."""

import torch
from online_softmax import LOG2_E, absorb, normalise, start

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def varlen_attention(heads, dim, block_M=32, block_N=32, dtype=T.float16):
    tokens, batch = T.dynamic("tokens, batch")
    shape, scale = (tokens, heads, dim), dim**-0.5 * LOG2_E

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        offsets: T.Tensor((batch + 1,), T.int32),
        longest: T.int32,
        Output: T.Tensor(shape, dtype),
    ):
        with T.Kernel(T.ceildiv(longest, block_M), heads, batch, threads=128) as (bx, head, b):
            Q_shared = T.alloc_shared((block_M, dim), dtype)
            K_shared = T.alloc_shared((block_N, dim), dtype)
            V_shared = T.alloc_shared((block_N, dim), dtype)
            scores = T.alloc_fragment((block_M, block_N), T.float32)
            first = offsets[b]
            length = offsets[b + 1] - first

            if bx * block_M < length:
                T.copy(Q[first + bx * block_M : first + (bx + 1) * block_M, head, :], Q_shared)
                peak, total, out = start(block_M, dim)
                for k in T.Pipelined(T.ceildiv(T.min(length, (bx + 1) * block_M), block_N), num_stages=2):
                    T.copy(K[first + k * block_N : first + (k + 1) * block_N, head, :], K_shared)
                    T.copy(V[first + k * block_N : first + (k + 1) * block_N, head, :], V_shared)
                    for i, j in T.Parallel(block_M, block_N):
                        is_seen = k * block_N + j <= bx * block_M + i
                        scores[i, j] = T.if_then_else(is_seen, 0, -T.infinity(T.float32))
                    T.gemm(Q_shared, K_shared, scores, transpose_B=True)
                    absorb(scores, V_shared, scale, peak, total, out)
                normalise(total, out)
                for i, j in T.Parallel(block_M, dim):
                    if bx * block_M + i < length:
                        Output[first + bx * block_M + i, head, j] = out[i, j]

    return main


def main():
    lengths = [45, 3, 20]
    q, k, v = torch.randn(3, sum(lengths), 2, 32).half()
    out = varlen_attention(2, 32)(q, k, v, torch.tensor([0, *lengths]).cumsum(0).int(), max(lengths))
    for found, *inputs in zip(*(x.float().transpose(0, 1).split(lengths, 1) for x in (out, q, k, v)), strict=True):
        expected = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
