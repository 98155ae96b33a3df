"""Runs the same workloads on every accelerator that accepts them, on the built-in simulators.

usage: python benchmarks/compare_backends.py [--json FILE]
"""

import argparse
import json
import time
from pathlib import Path

import ml_dtypes
import numpy as np
from rich.console import Console

import tilelang
from tilelang.cli.demo_kernels import gemm_relu
from tilelang.report import rich_table

# Each target's operands and accumulator.
NUMBERS = {
    "wormhole": (ml_dtypes.bfloat16, "float32"),
    "blackhole": (ml_dtypes.bfloat16, "float32"),
    "tinytpu": (np.int8, "int32"),
}


def gemm(size, dtype, accum_dtype):
    """Gives the kernel, its inputs and NumPy's result. Small integers are exact in every format."""
    a, b = np.random.default_rng(size).integers(-3, 4, (2, size, size))
    expected = np.clip(a @ b, 0, 127 if dtype is np.int8 else None)
    return (
        gemm_relu(size, size, size, np.dtype(dtype).name, accum_dtype),
        [a.astype(dtype), b.astype(dtype)],
        expected,
    )


WORKLOADS = {f"gemm+relu {size}^3": lambda *numbers, size=size: gemm(size, *numbers) for size in (16, 32, 64, 128)}


def measure(name, target):
    func, inputs, expected = WORKLOADS[name](*NUMBERS[target])
    started = time.perf_counter()
    kernel = tilelang.compile(func, out_idx=[-1], target=target, execution_backend="sim")
    compiled = time.perf_counter()
    result = kernel(*inputs)
    simulated = time.perf_counter()
    report = kernel.report()
    return {
        "workload": name,
        "target": target,
        "error": round(float(np.abs(result.astype(np.float64) - expected).max() / np.abs(expected).max()), 4),
        "cycles": report.cycles,
        "origin": report.origin,
        "launches": report.counts["launches"],
        "DRAM bytes read": report.counts.get("dram_read_bytes"),
        "compile s": round(compiled - started, 2),
        "simulate s": round(simulated - compiled, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    args = parser.parse_args()
    rows = [measure(name, target) for name in WORKLOADS for target in NUMBERS]
    shown = [{key: "-" if value is None else value for key, value in row.items()} for row in rows]
    Console(width=120).print(rich_table("Error is the largest, over NumPy's largest value", shown))
    if args.json:
        args.json.write_text(json.dumps(rows, indent=2) + "\n")
    return int(not all(row["error"] <= (0 if row["target"] == "tinytpu" else 0.02) for row in rows))


if __name__ == "__main__":
    tilelang.disable_cache()  # compiling is timed
    raise SystemExit(main())
