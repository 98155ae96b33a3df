"""A matrix product in blocks, with ragged edges. int8 operands give an exact int32 result."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit
def matmul(A, B, accum_dtype=T.float32, block_M=64, block_N=64, block_K=32):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), A.dtype)
    B: T.Tensor((K, N), A.dtype)
    C = T.empty((M, N), accum_dtype)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
        A_shared = T.alloc_shared((block_M, block_K), A.dtype)
        B_shared = T.alloc_shared((block_K, block_N), A.dtype)
        C_local = T.alloc_fragment((block_M, block_N), accum_dtype)
        T.clear(C_local)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
            T.copy(A[by * block_M, k * block_K], A_shared)
            T.copy(B[k * block_K, bx * block_N], B_shared)
            T.gemm(A_shared, B_shared, C_local)
        T.copy(C_local, C[by * block_M, bx * block_N])
    return C


def main():
    a, b = torch.randn(100, 70).half(), torch.randn(70, 90).half()
    torch.testing.assert_close(matmul(a, b), a.float() @ b.float(), rtol=1e-2, atol=2e-2)

    a, b = (torch.randint(-128, 128, (64, 64), dtype=torch.int8) for _ in range(2))
    assert torch.equal(matmul(a, b, T.int32), a.int() @ b.int())


if __name__ == "__main__":
    main()
