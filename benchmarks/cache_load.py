"""Times how long a second process takes to load a kernel from the disk cache, on every target.

usage: python benchmarks/cache_load.py

Each figure is the least of several fresh processes, each of which loads one kernel. Imports, the backend's too, come
before the clock starts. Tracing, which every process does to find the key, is timed apart.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console

import tilelang
from tilelang.cli.demo_kernels import gemm_relu
from tilelang.report.report import rich_table
from tilelang.targets.resolve import find_backend

sys.path.insert(0, str(Path(__file__).parents[1]))
from testing.kernels import flash_attention

BUDGET_MS = 50
PROCESSES = 3
KERNELS = {
    "GEMM": lambda: gemm_relu(1024, 1024, 1024, "bfloat16", "float32"),
    "int8 GEMM": lambda: gemm_relu(64, 64, 64, "int8", "int32"),
    "attention": lambda: flash_attention(1, 8, 512, 64, causal=True),
}
CASES = [
    *((target, kernel) for target in ("reference", "cpu", "wormhole") for kernel in ("GEMM", "attention")),
    ("tinytpu", "int8 GEMM"),
]


def time_here(target, kernel):
    find_backend(target)
    started = time.perf_counter()
    func = KERNELS[kernel]()
    traced, cpu_before = time.perf_counter(), time.process_time()
    tilelang.compile(func, out_idx=[-1], target=target, verbose=True)
    seconds = {"trace": traced - started, "wall": time.perf_counter() - traced, "cpu": time.process_time() - cpu_before}
    print(json.dumps({name: 1000 * each for name, each in seconds.items()}))


def time_in_new_process(case, folder, verb):
    environment = {**os.environ, "TILELANG_CACHE_DIR": folder, "TILELANG_DISABLE_CACHE": "0"}
    done = subprocess.run([sys.executable, __file__, *case], env=environment, capture_output=True, text=True)
    if done.returncode or f"tilelang: {verb} " not in done.stderr:
        raise RuntimeError(f"{case} was not {verb}:\n{done.stderr}")
    return json.loads(done.stdout)


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for target, kernel in CASES:
            cold = time_in_new_process((target, kernel), folder, "compiled")
            warm = [time_in_new_process((target, kernel), folder, "loaded") for _ in range(PROCESSES)]
            least = {name: round(min(each[name] for each in warm), 1) for name in cold}
            times = {"trace": least["trace"], "compile": round(cold["wall"]), "load": least["wall"]}
            rows.append({"target": target, "kernel": kernel, **times, "load, CPU time": least["cpu"]})
    Console().print(rich_table("Milliseconds (measured)", rows))
    return int(any(row["load"] >= BUDGET_MS for row in rows))


if __name__ == "__main__":
    sys.exit(time_here(*sys.argv[1:]) if sys.argv[1:] else main())
