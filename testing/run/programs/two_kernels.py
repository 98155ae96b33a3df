"""Checks each of two kernels, has a worker that imports it afresh, and then fails."""

import multiprocessing
import sys

import torch
from sibling import ONES

import tilelang
import tilelang.language as T


def adding(amount):
    @T.prim_func
    def add(X: T.Tensor((32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = X[i, j] + amount

    return add.with_attr("global_symbol", f"add_{amount}")


def in_worker():
    sys.exit(7 if ONES.is_cuda and torch.cuda.is_available() else 1)


if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=in_worker)
    worker.start()
    worker.join()
    print(sys.argv[1:], worker.exitcode)
    for amount in 1, 2:
        kernel = tilelang.compile(adding(amount), out_idx=1, target="cuda -arch=sm_80")
        assert (kernel(ONES) == 1 + amount).all() and (kernel(ONES * 2) == 2 + amount).all()
        print("PASSED")
    tilelang.compile(adding(3))
    raise ValueError("the program's own")
