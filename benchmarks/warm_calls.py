"""Times a warm call on the CPU target, of kernels so small that the time is the host's own.

usage: python benchmarks/warm_calls.py

Each figure is the least of many rounds. It fails if a call takes longer than its budget.
"""

import os
import sys
import timeit
from functools import partial

import numpy as np
from rich.console import Console

import tilelang
import tilelang.language as T
from tilelang.report.report import rich_table

ROUNDS, SECONDS_A_ROUND = 20, 0.02
STEP = 16


@tilelang.jit(target="cpu")
def halve(x):
    n = T.const("n")
    x: T.Tensor((n,), T.float32)
    y = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, STEP)) as block:
        for i in T.Parallel(STEP):
            y[block * STEP + i] = x[block * STEP + i] / 2
    return y


@tilelang.jit(target="cpu")
def halve_as_told(x):
    n, step = T.const("n"), int(os.environ.get("STEP", STEP))
    x: T.Tensor((n,), T.float32)
    y = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, step)) as block:
        for i in T.Parallel(step):
            y[block * step + i] = x[block * step + i] / 2
    return y


@T.prim_func
def count_down(x: T.Tensor((64,), T.float32)):
    with T.Kernel(1):
        while x[0] > 1:
            x[0] -= 1


def microseconds(call):
    call()
    number = max(int(SECONDS_A_ROUND / timeit.timeit(call, number=1)), 1)
    return min(timeit.repeat(call, number=number, repeat=ROUNDS)) / number * 1e6


def main():
    x = np.ones(64, "float32")
    cases = [
        ("a compiled kernel", partial(halve.compile(x), x), 30),
        ("a compiled kernel with a `while`", partial(tilelang.compile(count_down, target="cpu"), x), 100),
        ("a jit function", partial(halve, x), 300),
        ("a jit function that reads `os.environ`", partial(halve_as_told, x), 10_000),
        ("`tilelang.ops.softmax`", partial(tilelang.ops.softmax, x, target="cpu"), 1000),
    ]
    rows = [{"call": name, "time": round(microseconds(call), 1), "budget": budget} for name, call, budget in cases]
    Console().print(rich_table("Microseconds (measured)", rows))
    return int(any(row["time"] > row["budget"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
