"""Quantises each group of a row to fp8 with a scale of its own, and converts it back."""

import torch

import tilelang
import tilelang.language as T

FP8_MAX = 448.0


@tilelang.jit
def to_fp8(x, group=32, block_M=32):
    M, N = T.const("M, N")
    x: T.Tensor((M, N), T.float32)
    quantised, scales = T.empty((M, N), T.float8_e4m3fn), T.empty((M, N // group), T.float32)

    with T.Kernel(T.ceildiv(M, block_M), N // group, threads=128) as (bx, by):
        tile = T.alloc_fragment((block_M, group), T.float32)
        narrow = T.alloc_fragment((block_M, group), T.float8_e4m3fn)
        scale = T.alloc_fragment(block_M, T.float32)
        T.copy(x[bx * block_M, by * group], tile)
        T.reduce_absmax(tile, scale, dim=1)
        for i in T.Parallel(block_M):
            scale[i] = T.max(scale[i], 1e-4) / FP8_MAX
            scales[bx * block_M + i, by] = scale[i]
        for i, j in T.Parallel(block_M, group):
            narrow[i, j] = T.clamp(tile[i, j] / scale[i], -FP8_MAX, FP8_MAX)
        T.copy(narrow, quantised[bx * block_M, by * group])
    return quantised, scales


@tilelang.jit
def from_fp8(quantised, scales, group=32, block_M=32):
    M, N = T.const("M, N")
    quantised: T.Tensor((M, N), T.float8_e4m3fn)
    scales: T.Tensor((M, N // group), T.float32)
    x = T.empty((M, N), T.float32)

    with T.Kernel(T.ceildiv(M, block_M), N // group, threads=128) as (bx, by):
        for i, j in T.Parallel(block_M, group):
            row, column = bx * block_M + i, by * group + j
            x[row, column] = quantised[row, column] * scales[row, by]
    return x


def main():
    x = torch.randn(40, 64)
    quantised, scales = to_fp8(x)
    torch.testing.assert_close(scales, x.view(40, 2, 32).abs().amax(2) / FP8_MAX)

    wide_scales = scales.repeat_interleave(32, dim=1)
    expected = (x / wide_scales).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
    # A quotient that is off in its last bit may, once in a while, round to the neighbouring code.
    steps = (quantised.view(torch.uint8).int() - expected.view(torch.uint8).int()).abs()
    assert steps.max() <= 1 and steps.sum() <= 2
    torch.testing.assert_close(from_fp8(quantised, scales), quantised.float() * wide_scales)


if __name__ == "__main__":
    main()
