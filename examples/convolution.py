"""A 2-D convolution of NHWC images as a GEMM, whose left operand is gathered a tile at a time."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def conv2d(N, H, W, C, F, size, stride=1, dilation=1, pad=0, block_M=32, block_N=32, block_K=32, dtype=T.float16):
    out_H, out_W = ((side + 2 * pad - dilation * (size - 1) - 1) // stride + 1 for side in (H, W))

    @T.prim_func
    def main(
        images: T.Tensor((N, H, W, C), dtype),
        filters: T.Tensor((size, size, C, F), dtype),
        out: T.Tensor((N, out_H, out_W, F), dtype),
    ):
        with T.Kernel(T.ceildiv(F, block_N), T.ceildiv(N * out_H * out_W, block_M), threads=128) as (bx, by):
            patches = T.alloc_shared((block_M, block_K), dtype)
            weights = T.alloc_shared((block_K, block_N), dtype)
            out_local = T.alloc_fragment((block_M, block_N), T.float32)
            filter_matrix = T.Tensor((size * size * C, F), dtype, filters.data)
            out_matrix = T.Tensor((N * out_H * out_W, F), dtype, out.data)
            T.clear(out_local)
            for k in T.Pipelined(T.ceildiv(size * size * C, block_K), num_stages=2):
                T.im2col(images, patches, by, k, size, stride, dilation, pad)
                T.copy(filter_matrix[k * block_K, bx * block_N], weights)
                T.gemm(patches, weights, out_local)
            T.copy(out_local, out_matrix[by * block_M, bx * block_N])

    return main


def main():
    images, filters = torch.randn(2, 9, 9, 8).half(), torch.randn(3, 3, 8, 32).half()
    out = conv2d(2, 9, 9, 8, 32, size=3, stride=2, pad=1)(images, filters)
    channels_first = images.float().permute(0, 3, 1, 2), filters.float().permute(3, 2, 0, 1)
    expected = torch.nn.functional.conv2d(*channels_first, stride=2, padding=1).permute(0, 2, 3, 1)
    torch.testing.assert_close(out.float(), expected, rtol=1e-2, atol=2e-2)


if __name__ == "__main__":
    main()
