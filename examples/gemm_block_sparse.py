"""A block-sparse GEMM: a mask says which steps of each output tile's sum are made."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def block_sparse_matmul(M, N, K, block=32, dtype=T.float16):
    @T.prim_func
    def main(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((K, N), dtype),
        mask: T.Tensor((M // block, N // block, K // block), T.bool),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(N // block, M // block, threads=128) as (bx, by):
            A_shared = T.alloc_shared((block, block), dtype)
            B_shared = T.alloc_shared((block, block), dtype)
            C_local = T.alloc_fragment((block, block), T.float32)
            T.use_swizzle(panel_size=10)
            T.clear(C_local)
            for k in T.Pipelined(K // block, num_stages=2):
                if mask[by, bx, k]:
                    T.copy(A[by * block, k * block], A_shared)
                    T.copy(B[k * block, bx * block], B_shared)
                    T.gemm(A_shared, B_shared, C_local)
            T.copy(C_local, C[by * block, bx * block])

    return main


def main():
    a, b, mask = torch.randn(64, 128).half(), torch.randn(128, 96).half(), torch.rand(2, 3, 4) < 0.5
    c = block_sparse_matmul(64, 96, 128)(a, b, mask)
    blocks = a.float().view(2, 32, 4, 32), b.float().view(4, 32, 3, 32)
    expected = torch.einsum("mikp,kpnj,mnk->minj", *blocks, mask.float()).reshape(64, 96)
    torch.testing.assert_close(c.float(), expected, rtol=1e-2, atol=2e-2)


if __name__ == "__main__":
    main()
