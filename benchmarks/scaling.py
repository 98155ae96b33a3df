"""Shows that time and memory grow no faster than the job: each job at a usual size, and at ten times that.

usage: python benchmarks/scaling.py [--target NAME ...] [--job WORD ...] [--passes]

Time is CPU time, and memory is the peak of what Python and NumPy allocate, in a second run. The exit status is 1 if
either grows more than 15 times. `--passes` names the passes that take longest on the larger kernel.
"""

import argparse
import time
import tracemalloc
from collections import Counter

import numpy as np
import tvm
from rich.console import Console

import tilelang
import tilelang.language as T
from tilelang.cli.demo_kernels import gemm_relu
from tilelang.report.report import rich_table

FACTOR, MOST_GROWTH = 10, 15
NUMBERS = {
    "reference": ("float32", "float32"),
    "cpu": ("float32", "float32"),
    "tenstorrent": ("bfloat16", "float32"),
    "tinytpu": ("int8", "int32"),
}


def steps(count, dtype, _accum_dtype):
    """Elementwise work and reductions, each of which needs the one before."""

    @T.prim_func
    def kernel(A: T.Tensor((64, 64), dtype), B: T.Tensor((64, 64), dtype)):
        with T.Kernel(1):
            x, peak = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment(64, "float32")
            T.copy(A, x)
            for step in list(range(count)):
                T.reduce_max(x, peak, dim=1)
                for i, j in T.Parallel(64, 64):
                    x[i, j] = x[i, j] * (step + 2) - peak[i]
            T.copy(x, B)

    return kernel


def sums(count, dtype, accum_dtype):
    """One loop of gemms after another, in one launch."""

    @T.prim_func
    def kernel(
        A: T.Tensor((32 * count, 64), dtype), B: T.Tensor((64, 32), dtype), C: T.Tensor((32 * count, 32), dtype)
    ):
        with T.Kernel(1):
            a, b = T.alloc_shared((32, 32), dtype), T.alloc_shared((32, 32), dtype)
            total = T.alloc_fragment((32, 32), accum_dtype)
            for step in list(range(count)):
                T.clear(total)
                for k in T.Pipelined(2):
                    T.copy(A[step * 32, k * 32], a)
                    T.copy(B[k * 32, 0], b)
                    T.gemm(a, b, total)
                for i, j in T.Parallel(32, 32):
                    C[step * 32 + i, j] = T.clamp(total[i, j], -128, 127)

    return kernel


def launches(count, dtype, _accum_dtype):
    @T.prim_func
    def kernel(A: T.Tensor((count, 32, 32), dtype), B: T.Tensor((count, 32, 32), dtype)):
        for step in list(range(count)):
            with T.Kernel(1):
                for i, j in T.Parallel(32, 32):
                    B[step, i, j] = T.max(A[step, i, j], 0)

    return kernel


def compiling(make, usual):
    return lambda target, scale: lambda: tilelang.compile(make(usual * scale, *NUMBERS[target]), target=target)


def running(target, scale):
    side, (dtype, accum_dtype) = 64 if target == "tinytpu" else 512, NUMBERS[target]
    kernel = tilelang.compile(gemm_relu(side * scale, side, side, dtype, accum_dtype), [-1], target=target)
    a, b = (np.ones(shape, dtype) for shape in ((side * scale, side), (side, side)))
    kernel(a, b)
    return lambda: kernel(a, b)


JOBS = {
    "compile 10 steps": compiling(steps, 10),
    "compile 4 sums": compiling(sums, 4),
    "compile 4 launches": compiling(launches, 4),
    "compile a GEMM's rows": compiling(lambda rows, *numbers: gemm_relu(rows, 64, 64, *numbers), 256),
    "run a GEMM's rows": running,
}


@tvm.ir.instrument.pass_instrument
class PassTimes:
    def __init__(self, seconds):
        self.seconds = seconds

    def run_before_pass(self, _mod, info):
        self.seconds[str(info.name)] -= time.process_time()

    def run_after_pass(self, _mod, info):
        self.seconds[str(info.name)] += time.process_time()


def timed(work):
    """The seconds in all, and those of each pass."""
    passes, started = Counter(), time.process_time()
    with tvm.transform.PassContext(instruments=[PassTimes(passes)]):
        work()
    return time.process_time() - started, passes


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure(job, target, shows_passes):
    small, large = (JOBS[job](target, scale) for scale in (1, FACTOR))
    small()  # imports are no part of the job
    (before, early), (after, late) = timed(small), timed(large)
    row = {"job": job, "target": target, "seconds": round(before, 3), "time grows": round(after / before, 1)}
    if shows_passes:
        return row | {"slowest": ", ".join(f"{name} {early[name]:.2f} to {s:.2f}" for name, s in late.most_common(5))}
    peak = peak_bytes(small)
    return row | {"MiB": round(peak / 2**20, 1), "memory grows": round(peak_bytes(large) / peak, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", nargs="+", choices=NUMBERS, default=list(NUMBERS))
    parser.add_argument("--job", nargs="+", default=[""], help="only the jobs with one of these words")
    parser.add_argument("--passes", action="store_true", help="time the passes, and leave memory out")
    args = parser.parse_args()
    rows = [
        measure(job, target, args.passes)
        for job in JOBS
        for target in args.target
        if any(word in job for word in args.job)
        and not (target == "tinytpu" and "steps" in job)  # whose products overflow its integers
    ]
    if not rows:
        parser.error(f"the jobs are: {', '.join(JOBS)}")
    Console(width=120).print(rich_table(f"At {FACTOR} times the size", rows))
    return int(any(max(row["time grows"], row.get("memory grows", 0)) > MOST_GROWTH for row in rows))


if __name__ == "__main__":
    tilelang.disable_cache()  # compiling is timed
    raise SystemExit(main())
