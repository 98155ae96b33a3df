"""Split decoding with grouped queries: blocks share out the cached keys, and a second launch merges their parts."""

import torch
from online_softmax import LOG2_E, absorb, normalise, start

import tilelang
import tilelang.language as T


@tilelang.jit
def decode(Q, K, V, lengths, splits=2, block_N=32):
    batch, heads, kv_heads, capacity, dim = T.const("batch, heads, kv_heads, capacity, dim")
    Q: T.Tensor((batch, heads, dim), T.float16)
    K: T.Tensor((batch, capacity, kv_heads, dim), T.float16)
    V: T.Tensor((batch, capacity, kv_heads, dim), T.float16)
    lengths: T.Tensor((batch,), T.int32)
    Output = T.empty((batch, heads, dim), T.float16)
    parts = T.alloc_global((batch, heads, splits, dim), T.float32)
    log_totals = T.alloc_global((batch, heads, splits), T.float32)
    group, scale = heads // kv_heads, dim**-0.5 * LOG2_E

    with T.Kernel(batch, kv_heads, splits, threads=128) as (b, kv_head, split):
        Q_shared = T.alloc_shared((group, dim), T.float16)
        K_shared = T.alloc_shared((block_N, dim), T.float16)
        V_shared = T.alloc_shared((block_N, dim), T.float16)
        scores = T.alloc_fragment((group, block_N), T.float32)
        steps = T.ceildiv(lengths[b], splits * block_N)

        T.copy(Q[b, kv_head * group, 0], Q_shared)
        peak, total, out = start(group, dim)
        for k in T.Pipelined(steps, num_stages=2):
            first = (split * steps + k) * block_N
            T.copy(K[b, first : first + block_N, kv_head, :], K_shared)
            T.copy(V[b, first : first + block_N, kv_head, :], V_shared)
            T.gemm(Q_shared, K_shared, scores, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(group, block_N):
                scores[i, j] = T.if_then_else(first + j < lengths[b], scores[i, j], -T.infinity(T.float32))
            absorb(scores, V_shared, scale, peak, total, out)
        normalise(total, out)
        T.copy(out, parts[b, kv_head * group : (kv_head + 1) * group, split, :])
        for i in T.Parallel(group):
            log_totals[b, kv_head * group + i, split] = T.log2(total[i]) + peak[i] * scale

    with T.Kernel(batch, heads, threads=128) as (b, head):
        greatest = T.alloc_var(T.float32, init=-T.infinity(T.float32))
        denominator = T.alloc_var(T.float32, init=0)
        merged = T.alloc_fragment(dim, T.float32)
        T.clear(merged)
        for split in T.serial(splits):
            greatest = T.max(greatest, log_totals[b, head, split])
        for split in T.serial(splits):
            weight = T.exp2(log_totals[b, head, split] - greatest)
            denominator += weight
            for j in T.Parallel(dim):
                merged[j] += parts[b, head, split, j] * weight
        for j in T.Parallel(dim):
            Output[b, head, j] = merged[j] / denominator
    return Output


def main():
    q, (k, v), lengths = torch.randn(2, 4, 32).half(), torch.randn(2, 2, 128, 2, 32).half(), torch.tensor([100, 20])
    mask = (torch.arange(128) < lengths[:, None]).view(2, 1, 1, 128)
    inputs = q.float()[:, :, None], k.float().transpose(1, 2), v.float().transpose(1, 2)
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, mask, enable_gqa=True)[:, :, 0]
    torch.testing.assert_close(decode(q, k, v, lengths.int()).float(), expected, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
