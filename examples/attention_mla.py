"""Decoding with multi-head latent attention: all heads share one paged cache, whose keys are its values too."""

import torch
from online_softmax import LOG2_E, absorb, normalise, start

import tilelang
import tilelang.language as T


@tilelang.jit
def mla_decode(Q, Q_rope, cache, cache_rope, page_table, lengths, block_H=32):
    batch, heads, dim, rope_dim, pages, page, most_pages = T.const("batch heads dim rope_dim pages page most_pages")
    Q: T.Tensor((batch, heads, dim), T.float16)
    Q_rope: T.Tensor((batch, heads, rope_dim), T.float16)
    cache: T.Tensor((pages, page, dim), T.float16)
    cache_rope: T.Tensor((pages, page, rope_dim), T.float16)
    page_table: T.Tensor((batch, most_pages), T.int32)
    lengths: T.Tensor((batch,), T.int32)
    Output = T.empty((batch, heads, dim), T.float16)
    scale = (dim + rope_dim) ** -0.5 * LOG2_E

    with T.Kernel(T.ceildiv(heads, block_H), batch, threads=256) as (bx, b):
        Q_shared = T.alloc_shared((block_H, dim), T.float16)
        Q_rope_shared = T.alloc_shared((block_H, rope_dim), T.float16)
        latent = T.alloc_shared((page, dim), T.float16)
        rope = T.alloc_shared((page, rope_dim), T.float16)
        scores = T.alloc_fragment((block_H, page), T.float32)

        T.copy(Q[b, bx * block_H, 0], Q_shared)
        T.copy(Q_rope[b, bx * block_H, 0], Q_rope_shared)
        peak, total, out = start(block_H, dim)
        for k in T.Pipelined(T.ceildiv(lengths[b], page), num_stages=2):
            T.copy(cache[page_table[b, k], :, :], latent)
            T.copy(cache_rope[page_table[b, k], :, :], rope)
            T.gemm(Q_shared, latent, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullCol, clear_accum=True)
            T.gemm(Q_rope_shared, rope, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullCol)
            for i, j in T.Parallel(block_H, page):
                scores[i, j] = T.if_then_else(k * page + j < lengths[b], scores[i, j], -T.infinity(T.float32))
            absorb(scores, latent, scale, peak, total, out)
        normalise(total, out)
        T.copy(out, Output[b, bx * block_H, 0])
    return Output


def main():
    q, cache = torch.randn(2, 16, 96).half(), torch.randn(6, 32, 96).half()
    page_table, lengths = torch.randperm(6).view(2, 3), torch.tensor([70, 33])
    halves = [part.contiguous() for whole in (q, cache) for part in whole.split([64, 32], dim=2)]
    out = mla_decode(*halves, page_table.int(), lengths.int())

    keys, mask = cache[page_table].flatten(1, 2).float(), (torch.arange(96) < lengths[:, None])[:, None]
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), keys, keys[..., :64], mask)
    torch.testing.assert_close(out.float(), expected, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
