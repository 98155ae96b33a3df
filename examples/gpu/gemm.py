"""A float16 GEMM, checked against torch and timed with CUDA events."""

import argparse

import torch

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1], target="cuda")
def gemm(size, block=64):
    shape = size, size

    @T.prim_func
    def product(A: T.Tensor(shape, "float16"), B: T.Tensor(shape, "float16"), C: T.Tensor(shape, "float16")):
        with T.Kernel(T.ceildiv(size, block), T.ceildiv(size, block), threads=128) as (column, row):
            left, right = T.alloc_shared((block, 32), "float16"), T.alloc_shared((32, block), "float16")
            total = T.alloc_fragment((block, block), "float32")
            T.use_swizzle(panel_size=8)
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(size, 32), num_stages=3):
                T.copy(A[row * block, step * 32], left)
                T.copy(B[step * 32, column * block], right)
                T.gemm(left, right, total)
            T.copy(total, C[row * block, column * block])

    return product


def main(size):
    a, b = torch.randn(size, size).half().cuda(), torch.randn(size, size).half().cuda()
    kernel = gemm(size)
    torch.testing.assert_close(kernel(a, b), a @ b, rtol=0.01, atol=0.1)
    print("The product agrees with torch.")

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(20):
        kernel(a, b)
    end.record()
    torch.cuda.synchronize()
    print(f"{start.elapsed_time(end) / 20:.4f} ms on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=512)
    main(parser.parse_args().size)
