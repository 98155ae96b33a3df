"""RMS norm and layer norm over the rows of a matrix. One compilation serves any number of rows."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit
def rms_norm(x, weight, eps=1e-6, block_M=32):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), x.dtype)
    weight: T.Tensor((N,), x.dtype)
    y = T.empty((M, N), x.dtype)

    with T.Kernel(T.ceildiv(M, block_M), threads=128) as bx:
        rows = T.alloc_fragment((block_M, N), T.float32)
        squares = T.alloc_fragment((block_M, N), T.float32)
        total = T.alloc_fragment(block_M, T.float32)
        T.copy(x[bx * block_M, 0], rows)
        for i, j in T.Parallel(block_M, N):
            squares[i, j] = rows[i, j] * rows[i, j]
        T.reduce_sum(squares, total, dim=1)
        for i, j in T.Parallel(block_M, N):
            y[bx * block_M + i, j] = rows[i, j] * T.rsqrt(total[i] / N + eps) * weight[j]
    return y


@tilelang.jit
def layer_norm(x, weight, bias, eps=1e-5, block_M=32):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), x.dtype)
    weight: T.Tensor((N,), x.dtype)
    bias: T.Tensor((N,), x.dtype)
    y = T.empty((M, N), x.dtype)

    with T.Kernel(T.ceildiv(M, block_M), threads=128) as bx:
        rows = T.alloc_fragment((block_M, N), T.float32)
        squares = T.alloc_fragment((block_M, N), T.float32)
        total = T.alloc_fragment(block_M, T.float32)
        T.copy(x[bx * block_M, 0], rows)
        T.reduce_sum(rows, total, dim=1)
        for i, j in T.Parallel(block_M, N):
            rows[i, j] -= total[i] / N
            squares[i, j] = rows[i, j] * rows[i, j]
        T.reduce_sum(squares, total, dim=1)
        for i, j in T.Parallel(block_M, N):
            y[bx * block_M + i, j] = rows[i, j] * T.rsqrt(total[i] / N + eps) * weight[j] + bias[j]
    return y


def main():
    x, weight, bias = torch.randn(50, 80), torch.randn(80), torch.randn(80)
    functional, bounds = torch.nn.functional, {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(rms_norm(x, weight), functional.rms_norm(x, [80], weight, 1e-6), **bounds)
    torch.testing.assert_close(layer_norm(x, weight, bias), functional.layer_norm(x, [80], weight, bias), **bounds)


if __name__ == "__main__":
    main()
