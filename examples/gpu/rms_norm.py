"""A module with a kernel inside, moved to the GPU and run after a layer under autocast."""

import argparse

import torch

import tilelang
import tilelang.language as T


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def rms_norm(X, W, rows=32):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), T.bfloat16)
    W: T.Tensor((N,), T.float32)
    Y = T.empty((M, N), T.float32)
    with T.Kernel(T.ceildiv(M, rows)) as block:
        values, squares = T.alloc_fragment((rows, N), T.float32), T.alloc_fragment((rows, N), T.float32)
        total = T.alloc_fragment(rows, T.float32)
        T.copy(X[block * rows, 0], values)
        for i, j in T.Parallel(rows, N):
            squares[i, j] = values[i, j] * values[i, j]
        T.reduce_sum(squares, total)
        for i, j in T.Parallel(rows, N):
            Y[block * rows + i, j] = values[i, j] * T.rsqrt(total[i] / N + 1e-6) * W[j]
    return Y


class Norm(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(size))

    def forward(self, x):
        if not (x.is_cuda and self.weight.is_cuda):
            raise ValueError("move the model and its input to the GPU")
        return rms_norm(x, self.weight)


def main(size):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    layer, norm = torch.nn.Linear(size, size).cuda(), Norm(size).to(device)
    with torch.no_grad(), torch.autocast("cuda", dtype=torch.bfloat16):
        hidden = layer(torch.randn(size, size).to(device))
        result = norm(hidden)
    expected = torch.nn.functional.rms_norm(hidden.float(), [size], norm.weight.detach(), 1e-6)
    torch.testing.assert_close(result, expected, rtol=0.02, atol=0.02)
    print("The norm agrees with torch.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=512)
    main(parser.parse_args().size)
