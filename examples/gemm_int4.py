"""A dequantising GEMM: the weights are 4-bit integers, two to a byte, with a scale for each group of them."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def int4_matmul(M, N, K, group=32, block_M=32, block_N=32, dtype=T.float16):
    @T.prim_func
    def main(
        A: T.Tensor((M, K), dtype),
        packed: T.Tensor((N, K // 2), T.uint8),
        scales: T.Tensor((N, K // group), dtype),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            A_shared = T.alloc_shared((block_M, group), dtype)
            packed_local = T.alloc_fragment((block_N, group // 2), T.uint8)
            weights = T.alloc_fragment((block_N, group), dtype)
            C_local = T.alloc_fragment((block_M, block_N), T.float32)
            T.clear(C_local)
            for k in T.Pipelined(K // group, num_stages=2):
                T.copy(A[by * block_M, k * group], A_shared)
                T.copy(packed[bx * block_N, k * group // 2], packed_local)
                for i, j in T.Parallel(block_N, group):
                    nibble = (packed_local[i, j // 2] >> (j % 2 * 4)) & 0xF
                    weights[i, j] = T.cast(nibble - 8, dtype) * scales[bx * block_N + i, k]
                T.gemm(A_shared, weights, C_local, transpose_B=True)
            T.copy(C_local, C[by * block_M, bx * block_N])

    return main


def main():
    a, scales = torch.randn(32, 64).half(), (torch.rand(64, 2) / 8).half()
    nibbles = torch.randint(0, 16, (64, 64), dtype=torch.uint8)
    c = int4_matmul(32, 64, 64)(a, nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales)
    weights = (nibbles.float() - 8) * scales.float().repeat_interleave(32, dim=1)
    torch.testing.assert_close(c.float(), a.float() @ weights.T, rtol=1e-2, atol=2e-2)


if __name__ == "__main__":
    main()
