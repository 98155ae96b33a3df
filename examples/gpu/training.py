"""A kernel with a gradient of its own, in a few steps of an optimiser."""

import argparse

import torch

import tilelang
import tilelang.language as T


@tilelang.jit
def multiply(A, B, Out):
    M, N = T.const("M, N")
    A: T.Tensor((M, N), T.float32)
    B: T.Tensor((M, N), T.float32)
    Out: T.Tensor((M, N), T.float32)
    with T.Kernel(T.ceildiv(M, 32)) as block:
        for i, j in T.Parallel(32, N):
            Out[block * 32 + i, j] = A[block * 32 + i, j] * B[block * 32 + i, j]


class Square(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(context, x):
        context.save_for_backward(x)
        multiply(x, x, result := torch.empty_like(x))
        return result

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(context, gradient):
        assert gradient.is_cuda
        multiply(context.saved_tensors[0], gradient, result := torch.empty(gradient.shape, device="cuda"))
        return 2 * result


def main(size):
    generator = torch.Generator(device="cuda").manual_seed(0)
    x = torch.randn(size, size, generator=generator, device="cuda", requires_grad=True)
    first = x.detach().cpu()
    for _ in range(2):
        Square.apply(x).sum().backward()
        with torch.no_grad():
            x -= x.grad / 4
        x.grad = None
    torch.testing.assert_close(x.detach().cpu(), first / 4)
    print("Each step halved the weights.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=512)
    main(parser.parse_args().size)
