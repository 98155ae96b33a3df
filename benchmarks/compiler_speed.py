"""Times the compiler and the Tenstorrent simulator on this machine.

usage: python benchmarks/compiler_speed.py
"""

import resource
import statistics
import sys
import time

import ml_dtypes
import numpy as np
from rich.console import Console

import tilelang
from tilelang.cli.demo_kernels import gemm_relu
from tilelang.report.report import rich_table

REPEATS = 7


def compile_seconds(size, target, dtype, accum_dtype):
    """The median time to trace and compile, in a process that has compiled before."""
    times = []
    for _ in range(REPEATS + 1):
        started = time.perf_counter()
        tilelang.compile(gemm_relu(size, size, size, dtype, accum_dtype), out_idx=[-1], target=target)
        times.append(time.perf_counter() - started)
    return round(statistics.median(times[1:]), 3)


def simulate(size, block):
    a, b = np.random.default_rng(0).normal(size=(2, size, size)).astype(ml_dtypes.bfloat16)
    func = gemm_relu(size, size, size, "bfloat16", "float32", block)
    kernel = tilelang.compile(func, out_idx=[-1], target="tenstorrent", execution_backend="sim")
    seconds = []
    for _ in range(2):
        started = time.process_time()
        result = kernel(a, b)
        seconds.append(round(time.process_time() - started, 1))
    expected = np.maximum(a.astype(np.float32) @ b.astype(np.float32), 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    error = float(np.abs(result.astype(np.float32) - expected).max() / expected.max())
    return {
        "size": size,
        "block": block,
        "first call, s of CPU": seconds[0],
        "next call": seconds[1],
        "peak MiB": round(peak),
        "error": round(error, 4),
    }


def main():
    console = Console()
    compiles = [
        {
            "target": "tenstorrent",
            "size": size,
            "seconds": compile_seconds(size, "tenstorrent", "bfloat16", "float32"),
        }
        for size in (256, 1024, 8192)
    ]
    console.print(rich_table("Compiling a GEMM", compiles))
    console.print(
        rich_table("Simulating a bfloat16 GEMM on Wormhole", [simulate(1024, block) for block in (128, 64, 32)])
    )


if __name__ == "__main__":
    tilelang.disable_cache()  # compiling is timed
    main()
