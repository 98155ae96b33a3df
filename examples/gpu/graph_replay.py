"""A CUDA graph of a kernel and a torch operation, captured on a side stream and replayed."""

import argparse

import torch

import tilelang
import tilelang.language as T


@tilelang.jit
def accumulate(Total, X):
    M, N = T.const("M, N")
    Total: T.Tensor((M, N), T.float32)
    X: T.Tensor((M, N), T.float32)
    with T.Kernel(T.ceildiv(M, 32)) as block:
        for i, j in T.Parallel(32, N):
            Total[block * 32 + i, j] += X[block * 32 + i, j]


def main(size):
    x, total = torch.zeros(size, size, device="cuda"), torch.zeros(size, size, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        accumulate(total, x)  # compiles it, ahead of the capture
    torch.cuda.current_stream().wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        accumulate(total, x + 1)
        halved = total / 2
    for value in 1, 2, 3:
        x.fill_(value)
        graph.replay()
    assert (total == 9).all() and (halved == 4.5).all()
    print("Three replays made three sums.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=512)
    main(parser.parse_args().size)
