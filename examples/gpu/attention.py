"""Attention with an online softmax, with the GPU as torch's default device."""

import argparse

import torch

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[3])
def attention(length, width=32, block=32):
    shape = length, width

    @T.prim_func
    def attend(
        Q: T.Tensor(shape, "bfloat16"),
        K: T.Tensor(shape, "bfloat16"),
        V: T.Tensor(shape, "bfloat16"),
        Out: T.Tensor(shape, "bfloat16"),
    ):
        with T.Kernel(length // block, threads=128) as row:
            q, k, v = (T.alloc_shared((block, width), "bfloat16") for _ in range(3))
            scores, weights = T.alloc_fragment((block, block), "float32"), T.alloc_fragment((block, block), "bfloat16")
            mixed = T.alloc_fragment((block, width), "float32")
            top, old_top, total, part = (T.alloc_fragment(block, "float32") for _ in range(4))
            T.copy(Q[row * block, 0], q)
            T.clear(mixed)
            T.clear(total)
            T.fill(top, -T.infinity("float32"))
            for step in T.Pipelined(length // block, num_stages=2):
                T.copy(K[step * block, 0], k)
                T.copy(V[step * block, 0], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(top, old_top)
                T.reduce_max(scores, top, clear=False)
                for i, j in T.Parallel(block, block):
                    scores[i, j] = T.exp(scores[i, j] - top[i])
                T.reduce_sum(scores, part)
                for i in T.Parallel(block):
                    total[i] = total[i] * T.exp(old_top[i] - top[i]) + part[i]
                for i, j in T.Parallel(block, width):
                    mixed[i, j] *= T.exp(old_top[i] - top[i])
                T.copy(scores, weights)
                T.gemm(weights, v, mixed)
            for i, j in T.Parallel(block, width):
                Out[row * block + i, j] = mixed[i, j] / total[i]

    return attend


def main(size):
    torch.set_default_device("cuda")
    torch.cuda.manual_seed_all(0)
    q, k, v = (torch.randn(size, 32, dtype=torch.bfloat16) / 2 for _ in range(3))
    kernel = attention(size)
    expected = torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], scale=1)[0]
    torch.testing.assert_close(kernel(q, k, v), expected, rtol=0.02, atol=0.02)
    print(f"{kernel.get_profiler().do_bench(warmup=1, rep=5):.4f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=256)
    main(parser.parse_args().size)
