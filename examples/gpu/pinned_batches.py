"""Batches of any length go from pinned memory through a kernel that works in place."""

import argparse

import torch

import tilelang
import tilelang.language as T


@tilelang.jit
def relu(width):
    rows = T.dynamic("rows")

    @T.prim_func
    def rectify(X: T.Tensor((rows, width), "float32"), Y: T.Tensor((rows, width), "float32")):
        T.assume(rows > 0)
        with T.Kernel(T.ceildiv(rows, 32)) as block:
            for i, j in T.Parallel(32, width):
                Y[block * 32 + i, j] = T.max(X[block * 32 + i, j], 0)

    return rectify


def main(size):
    kernel = relu(size)
    for rows in size, 5:
        batch = torch.randn(rows, size).pin_memory()
        with torch.cuda.nvtx.range("batch"):
            on_gpu = batch.to("cuda", non_blocking=True)
            kernel(on_gpu, on_gpu)
        torch.cuda.current_stream().record_event().synchronize()
        assert (batch < 0).any() and torch.equal(on_gpu.cpu(), batch.relu())
    print("The batches on the host are as they were.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=512)
    main(parser.parse_args().size)
