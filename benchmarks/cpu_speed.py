"""Times GPU-style kernels on the cpu target beside torch, at equal threads.

usage: python benchmarks/cpu_speed.py [--threads N ...] [--only WORD] [--more] [--rounds N] [--busy]

Both sides take torch tensors and allocate their output, so each call's overhead counts. They take turns, and each one's
figure is its least time. The exit status is 1 if a result is wrong or a ratio is over its limit.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from rich.console import Console

import tilelang
from tilelang.report.report import rich_table

sys.path.insert(0, str(Path(__file__).parent.parent))
from testing import kernels
from testing.cpu import kernels as spellings

TURN_SECONDS = 0.05
REST_SECONDS = 0.02  # idle threads spin for a while, and would slow the other side's turn


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable
    shapes: list[tuple[int, ...]]
    baseline: Callable
    limit: float | None = None
    dtype: torch.dtype = torch.float32


def attention_of(causal):
    def attention(*tensors):
        heads_first = (tensor.transpose(1, 2) for tensor in tensors)
        return F.scaled_dot_product_attention(*heads_first, is_causal=causal).transpose(1, 2)

    return attention


def rms_norm(x, weights):
    return F.rms_norm(x, weights.shape, weights, 1e-6)


def gemm_case(size, block, limit=None, dtype=torch.float32, trans_a=False, trans_b=False):
    name, accum = str(dtype).removeprefix("torch."), "float32" if dtype.is_floating_point else "int32"

    def product(a, b):
        a, b = (a.T if trans_a else a).float(), (b.T if trans_b else b).float()
        return (a @ b).to(dtype if dtype.is_floating_point else torch.int32).to(dtype)

    label = f"GEMM {name} {size}^3, block {'x'.join(map(str, block))}" + ", A^T" * trans_a + ", B^T" * trans_b
    arguments = (size, size, size, block, name, trans_a, trans_b, 2, accum)
    return Case(label, lambda: kernels.gemm(*arguments), [(size, size)] * 2, product, limit, dtype)


def row_cases(m, n, rows, limit=None) -> Iterator[Case]:
    shape, size = (m, n), f"{m}x{n}, {rows} rows"
    yield Case(
        f"softmax {size}", lambda: kernels.softmax(m, n, rows, "float32"), [shape], lambda x: x.softmax(1), limit
    )
    yield Case(f"RMS norm {size}", lambda: kernels.rms_norm(m, n, rows, "float32"), [shape, (n,)], rms_norm, limit)
    yield Case(f"row sum {size}", lambda: spellings.row_sum(m, n, rows), [shape], lambda x: x.sum(1), limit)


def attention_case(block, causal, limit=None, dim=64):
    shape, name = (1, 1024, 8, dim), f"attention 8x1024x{dim}, block {block[0]}x{block[1]}" + ", causal" * causal
    arguments = (1, 8, 1024, dim, block, causal, "float32")
    return Case(name, lambda: kernels.flash_attention(*arguments), [shape] * 3, attention_of(causal), limit)


def main_cases() -> Iterator[Case]:
    yield gemm_case(1024, (128, 128, 32), 1.5)
    yield gemm_case(1024, (64, 64, 32), 1.5)
    yield from row_cases(1024, 1024, 32, 1.5)
    yield from row_cases(4096, 4096, 32, 1.5)
    yield attention_case((64, 64), False, 2)
    yield attention_case((64, 64), True, 2)


def more_cases() -> Iterator[Case]:
    """Other spellings, blocks and dtypes. torch multiplies narrow dtypes slowly, so it is given float32 for those."""
    yield gemm_case(1024, (32, 32, 32))
    yield gemm_case(1024, (128, 256, 64))
    yield gemm_case(1000, (128, 128, 32))
    yield gemm_case(1024, (128, 128, 32), trans_a=True)
    yield gemm_case(1024, (128, 128, 32), trans_b=True)
    yield gemm_case(1024, (64, 64, 32), trans_b=True)
    for dtype in (torch.float16, torch.bfloat16, torch.int8):
        yield gemm_case(1024, (128, 128, 64), dtype=dtype)
    yield from row_cases(4096, 1000, 1)
    m, n = shape = 2048, 4096
    for block in ((32, 128), (4, 1024)):
        label = f"{m}x{n} in tiles of {block[0]}x{block[1]}"
        yield Case(
            f"softmax {label}", lambda b=block: spellings.online_softmax(m, n, b), [shape], lambda x: x.softmax(1)
        )
        yield Case(f"RMS norm {label}", lambda b=block: spellings.tiled_rms_norm(m, n, b), [shape, (n,)], rms_norm)
        yield Case(f"row sum {label}", lambda b=block: spellings.tiled_row_sum(m, n, b), [shape], lambda x: x.sum(1))
    yield Case(f"row sum {m}x{n}, dynamic, reducer", spellings.reducer_row_sum, [shape], lambda x: x.sum(1))
    yield attention_case((32, 32), False)
    yield attention_case((128, 128), False, dim=128)


def least_seconds(calls, rounds, clock):
    least = [float("inf")] * len(calls)
    for _ in range(rounds):
        for side, call in enumerate(calls):
            time.sleep(REST_SECONDS)
            end, count = clock() + TURN_SECONDS, 0
            while (started := clock()) < end or count < 2:
                call()
                # In a virtual machine, the clock of CPU time can stand still for a short call.
                if (seconds := clock() - started) > 0:
                    least[side], count = min(least[side], seconds), count + 1
    return least


def measure(case, threads, rounds, clock):
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    scale = 1 if case.dtype.is_floating_point else 20
    inputs = [(torch.randn(shape) * scale).to(case.dtype) for shape in case.shapes]
    started = time.process_time()
    kernel = tilelang.compile(case.make(), out_idx=[-1], target="cpu", options={"num_threads": threads})
    compile_seconds = time.process_time() - started
    found, expected = kernel(*inputs).double(), case.baseline(*inputs).double()
    error = float((found - expected).abs().max() / expected.abs().max())
    ours, theirs = least_seconds([lambda: kernel(*inputs), lambda: case.baseline(*inputs)], rounds, clock)
    is_right = error <= (2e-2 if case.dtype.itemsize == 2 else 1e-5)
    is_fast = case.limit is None or ours <= case.limit * theirs
    return {
        "kernel": case.name,
        "threads": threads,
        "ms": round(ours * 1e3, 3),
        "torch ms": round(theirs * 1e3, 3),
        "ratio": round(ours / theirs, 2),
        "limit": case.limit or "",
        "error": f"{error:.0e}",
        "compile s": round(compile_seconds, 2),
        "verdict": "WRONG" if not is_right else "" if is_fast else "SLOW",
    }


def main():
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, cores}), choices=range(1, cores + 1))
    parser.add_argument("--only", default="", help="run the kernels whose names contain this")
    parser.add_argument("--more", action="store_true", help="add other spellings, blocks and dtypes")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--busy", action="store_true", help="for a busy machine: time one thread by its CPU time")
    args = parser.parse_args()
    counts, clock = ([1], time.process_time) if args.busy else (args.threads, time.perf_counter)
    os.environ["TILELANG_DISABLE_CACHE"] = "1"
    cases = [case for case in (*main_cases(), *(more_cases() if args.more else ())) if args.only in case.name]
    if not cases:
        parser.error(f"no kernel's name contains {args.only!r}")
    rows = [measure(case, threads, args.rounds, clock) for threads in counts for case in cases]
    Console(width=140).print(rich_table("The cpu target beside torch", rows))
    return int(any(row["verdict"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
