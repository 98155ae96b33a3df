"""Causal linear attention in chunks: a masked product within each, and a running state for all before it."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-2, -1])
def linear_attention(batch, length, heads, dim, chunk=32, dtype=T.float16):
    shape, scale = (batch, length, heads, dim), dim**-0.5

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        Output: T.Tensor(shape, T.float32),
        final_state: T.Tensor((batch, heads, dim, dim), T.float32),
    ):
        with T.Kernel(heads, batch, threads=128) as (head, b):
            q, k, v = (T.alloc_shared((chunk, dim), dtype) for _ in range(3))
            state, state_shared = T.alloc_fragment((dim, dim), T.float32), T.alloc_shared((dim, dim), dtype)
            scores, masked = T.alloc_fragment((chunk, chunk), T.float32), T.alloc_shared((chunk, chunk), dtype)
            out = T.alloc_fragment((chunk, dim), T.float32)
            T.clear(state)
            for c in T.Pipelined(T.ceildiv(length, chunk), num_stages=2):
                for i, j in T.Parallel(chunk, dim):
                    q[i, j] = Q[b, c * chunk + i, head, j] * scale
                T.copy(K[b, c * chunk : (c + 1) * chunk, head, :], k)
                T.copy(V[b, c * chunk : (c + 1) * chunk, head, :], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(chunk, chunk):
                    masked[i, j] = T.if_then_else(j <= i, scores[i, j], 0)
                T.gemm(masked, v, out, clear_accum=True)
                T.copy(state, state_shared)
                T.gemm(q, state_shared, out)
                T.gemm(k, v, state, transpose_A=True)
                T.copy(out, Output[b, c * chunk : (c + 1) * chunk, head, :])
            T.copy(state, final_state[b, head, :, :])

    return main


def main():
    inputs = (torch.randn(3, 1, 80, 2, 32) / 2).half()
    out, state = linear_attention(1, 80, 2, 32)(*inputs)
    q, k, v = inputs.float().transpose(2, 3)
    torch.testing.assert_close(out.transpose(1, 2), (q @ k.mT).tril() @ v * 32**-0.5, rtol=1e-2, atol=1e-2)
    torch.testing.assert_close(state, k.mT @ v, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
