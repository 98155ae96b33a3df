"""An eager softmax, timed beside torch's with do_bench."""

import argparse

import torch

import tilelang
import tilelang.language as T
from tilelang.profiler import do_bench


@tilelang.jit
def softmax(X, rows=32):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), T.float32)
    Y = T.empty((M, N), T.float32)
    with T.Kernel(T.ceildiv(M, rows), threads=128) as block:
        values = T.alloc_fragment((rows, N), T.float32)
        top, total = T.alloc_fragment(rows, T.float32), T.alloc_fragment(rows, T.float32)
        T.copy(X[block * rows, 0], values)
        T.reduce_max(values, top, dim=1)
        for i, j in T.Parallel(rows, N):
            values[i, j] = T.exp(values[i, j] - top[i])
        T.reduce_sum(values, total, dim=1)
        for i, j in T.Parallel(rows, N):
            Y[block * rows + i, j] = values[i, j] / total[i]
    return Y


def main(size):
    assert torch.cuda.is_available(), "this needs a GPU"
    x = torch.randn(size, size, device="cuda:0")
    y = softmax(x)
    assert y.is_cuda and y.device == x.device
    torch.testing.assert_close(y, x.softmax(1), rtol=1e-3, atol=1e-6)
    ours, torchs = do_bench(lambda: softmax(x), warmup=1, rep=5), do_bench(lambda: x.softmax(1), warmup=1, rep=5)
    print(f"{ours:.4f} ms, and {torchs:.4f} ms for torch")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=512)
    main(parser.parse_args().size)
