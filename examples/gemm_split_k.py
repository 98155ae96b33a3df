"""Split-K: several blocks share the sum for one output tile, and add their parts atomically."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit
def matmul_split_k(M, N, K, split_k, block_M=32, block_N=64, block_K=32, dtype=T.float16):
    steps = T.ceildiv(K, split_k * block_K)

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), T.float32)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), split_k, threads=128) as (bx, by, bz):
            A_shared = T.alloc_shared((block_M, block_K), dtype)
            B_shared = T.alloc_shared((block_K, block_N), dtype)
            C_local = T.alloc_fragment((block_M, block_N), T.float32)
            T.clear(C_local)
            for k in T.Pipelined(steps, num_stages=2):
                T.copy(A[by * block_M, (bz * steps + k) * block_K], A_shared)
                T.copy(B[(bz * steps + k) * block_K, bx * block_N], B_shared)
                T.gemm(A_shared, B_shared, C_local)
            for i, j in T.Parallel(block_M, block_N):
                T.atomic_add(C[by * block_M + i, bx * block_N + j], C_local[i, j])

    return main


def main():
    a, b, c = torch.randn(50, 256).half(), torch.randn(256, 64).half(), torch.zeros(50, 64)
    matmul_split_k(50, 64, 256, split_k=4)(a, b, c)
    torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-2, atol=5e-2)


if __name__ == "__main__":
    main()
