"""Flash attention: causal or not, with grouped queries, any lengths, and heads before or after the sequence."""

import torch
from online_softmax import LOG2_E, absorb, normalise, start

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1], pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def flash_attention(batch, heads, kv_heads, q_len, kv_len, dim, causal=False, layout="BHSD", block_M=32, block_N=32):
    scale, dtype = dim**-0.5 * LOG2_E, T.float16
    past = kv_len - q_len  # under a causal mask, the last query sees the last key

    def arranged(b, head, positions, features):
        return (b, head, positions, features) if layout == "BHSD" else (b, positions, head, features)

    def rows(tensor, b, head, first, count):
        return tensor[arranged(b, head, slice(first, first + count), slice(None))]

    q_shape, kv_shape = arranged(batch, heads, q_len, dim), arranged(batch, kv_heads, kv_len, dim)

    @T.prim_func
    def main(
        Q: T.Tensor(q_shape, dtype),
        K: T.Tensor(kv_shape, dtype),
        V: T.Tensor(kv_shape, dtype),
        Output: T.Tensor(q_shape, dtype),
    ):
        with T.Kernel(T.ceildiv(q_len, block_M), heads, batch, threads=128) as (bx, head, b):
            Q_shared = T.alloc_shared((block_M, dim), dtype)
            K_shared = T.alloc_shared((block_N, dim), dtype)
            V_shared = T.alloc_shared((block_N, dim), dtype)
            scores = T.alloc_fragment((block_M, block_N), T.float32)
            kv_head = head // (heads // kv_heads)

            T.copy(rows(Q, b, head, bx * block_M, block_M), Q_shared)
            peak, total, out = start(block_M, dim)
            keys = T.min(kv_len, (bx + 1) * block_M + past) if causal else kv_len
            for k in T.Pipelined(T.ceildiv(keys, block_N), num_stages=2):
                T.copy(rows(K, b, kv_head, k * block_N, block_N), K_shared)
                T.copy(rows(V, b, kv_head, k * block_N, block_N), V_shared)
                for i, j in T.Parallel(block_M, block_N):
                    last = bx * block_M + i + past if causal else kv_len - 1
                    scores[i, j] = T.if_then_else(k * block_N + j <= last, 0, -T.infinity(T.float32))
                T.gemm(Q_shared, K_shared, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                absorb(scores, V_shared, scale, peak, total, out)
            normalise(total, out)
            T.copy(out, rows(Output, b, head, bx * block_M, block_M))

    return main


def main():
    q, k, v = torch.randn(1, 4, 40, 32).half(), torch.randn(1, 2, 70, 32).half(), torch.randn(1, 2, 70, 32).half()
    for causal, layout in ((False, "BHSD"), (True, "BSHD")):
        mask = torch.ones(40, 70, dtype=torch.bool).tril(30) if causal else None
        attend = torch.nn.functional.scaled_dot_product_attention
        expected = attend(q.float(), k.float(), v.float(), mask, enable_gqa=True)

        axes = (0, 1, 2, 3) if layout == "BHSD" else (0, 2, 1, 3)
        out = flash_attention(1, 4, 2, 40, 70, 32, causal, layout)(*(x.permute(axes).contiguous() for x in (q, k, v)))
        torch.testing.assert_close(out.permute(axes).float(), expected, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
