"""Runs the same workloads on every backend that accepts them, beside the roofline and the peers.

usage: python benchmarks/compare_backends.py [--out FOLDER] [--json FILE] [--only SECTION ...] [--quick]

It needs no device. The folder gets results.json, roofline.svg and peers.svg. The exit status is 1 if a result is wrong.
"""

import argparse
import json
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import peers
from plots import plot_peers, plot_rooflines
from rich.console import Console
from tenstorrent_ttnn import softmax

import tilelang
from tilelang.cli import demo_kernels
from tilelang.report.pictures.roofline import ceiling
from tilelang.report.report import rich_table

FORMAT_VERSION = 1
# Each target's operands, its accumulator, and the error that it is allowed, as a share of the largest value.
NUMBERS = {
    "cpu": (np.float32, "float32", 1e-5),
    "wormhole": (ml_dtypes.bfloat16, "float32", 0.02),
    "blackhole": (ml_dtypes.bfloat16, "float32", 0.02),
    "tinytpu": (np.int8, "int32", 0),
}


@dataclass(frozen=True)
class Workload:
    name: str
    make: Callable  # takes the dtypes of the operands and of the accumulator
    shapes: list[tuple[int, int]]
    exact: Callable
    in_torch: Callable


def workloads(sizes):
    for size in sizes:
        yield Workload(
            f"gemm+relu {size}^3",
            partial(demo_kernels.gemm_relu, size, size, size),
            [(size, size)] * 2,
            lambda a, b: np.maximum(a @ b, 0),
            lambda a, b: (a @ b).relu(),
        )
    side = sizes[-1]
    yield Workload(
        f"softmax {side}x{side}",
        lambda dtype, _accum_dtype: demo_kernels.softmax(side, side, dtype),
        [(side, side)],
        softmax,
        lambda x: x.softmax(1),
    )


def timed(work):
    started = time.process_time()
    return work(), time.process_time() - started


def measure(workload, target):
    dtype, accum_dtype, most_error = NUMBERS[target]
    row = {"workload": workload.name, "target": target, "dtype": np.dtype(dtype).name}
    try:
        kernel, compiling = timed(
            lambda: tilelang.compile(
                workload.make(row["dtype"], accum_dtype), [-1], None if target == "cpu" else "sim", target
            )
        )
    except tilelang.CompileError as error:
        return row | {"refused": str(error).partition("\n")[0]}
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, shape).astype(float) for shape in workload.shapes]  # exact in every format
    expected = np.minimum(workload.exact(*arrays), 127 if dtype is np.int8 else np.inf)
    result, running = timed(partial(kernel, *(array.astype(dtype) for array in arrays)))
    error = float(np.abs(result.astype(float) - expected).max() / np.abs(expected).max())
    row |= {"error": error, "is right": error <= most_error, "compile s": compiling}
    report = kernel.report()
    if report.cycles is None:
        return row
    roofline = report.profile.roofline
    return row | {
        "cycles": report.cycles,
        "origin": report.origin,
        "launches": report.counts["launches"],
        "DRAM bytes read": report.counts.get("dram_read_bytes"),
        "roofline": roofline._asdict(),
        "roofline cycles": round(roofline.operations / ceiling(roofline)),
        "simulate s": running,
    }


def shown_run(row):
    cycles = row.get("cycles")
    return {
        **{key: row[key] for key in ("workload", "target", "dtype")},
        "error": "refused" if "refused" in row else f"{row['error']:.1e}" + " WRONG" * (not row["is right"]),
        **{key: row.get(key) for key in ("cycles", "origin", "roofline cycles")},
        **{key: round(row[key], 2) if key in row else None for key in ("compile s", "simulate s")},
        "cycles a second": cycles and round(cycles / row["simulate s"]),
    }


def shown_peer(row):
    return {
        **{key: row[key] for key in ("workload", "machine", "unit")},
        "ours": f"{row['ours']:,g} ({row['our origin']})",
        "theirs": f"{row['theirs']:,g} ({row['their origin']})",
        "theirs / ours": round(row["theirs"] / row["ours"], 2),
    }


def main():
    sections = ["backends", *peers.SECTIONS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"), metavar="FOLDER")
    parser.add_argument("--json", type=Path, help="also write the backends' rows to this file")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--quick", action="store_true", help="the smallest cases alone")
    args = parser.parse_args()
    chosen, console = list(workloads([16] if args.quick else [16, 32, 64, 128, 256])), Console(width=140)
    runs, comparisons, missing = [], [], {}
    if "backends" in args.only:
        for target in NUMBERS:
            measure(chosen[0], target)  # imports are no part of compile time
        runs = [measure(workload, target) for workload in chosen for target in NUMBERS]
        title = "The same source on each backend. Error is a share of NumPy's largest value, and seconds are CPU time"
        console.print(rich_table(title, [shown_run(row) for row in runs]))
    for name in (name for name in peers.SECTIONS if name in args.only):
        try:
            rows = peers.compare(name, chosen, args.quick)
        except peers.Unavailable as reason:
            missing[name] = str(reason)
            console.print(f"No comparison with {name}: {reason}\n")
        else:
            comparisons += rows
            console.print(rich_table(f"Beside {name}: {rows[0]['source']}", [shown_peer(row) for row in rows]))

    args.out.mkdir(parents=True, exist_ok=True)
    host = {"platform": platform.platform(), "python": platform.python_version()}
    results = {"format_version": FORMAT_VERSION, "host": host, "runs": runs, "peers": comparisons, "missing": missing}
    (args.out / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    if args.json:
        args.json.write_text(json.dumps(runs, indent=2) + "\n")
    for file, plot, rows in ("roofline.svg", plot_rooflines, runs), ("peers.svg", plot_peers, comparisons):
        (args.out / file).unlink(missing_ok=True)
        if rows:
            plot(rows).savefig(args.out / file)
    print(f"The figures and plots are in {args.out}")
    return int(not all(row.get("is right", True) for row in (*runs, *comparisons)))


if __name__ == "__main__":
    tilelang.disable_cache()  # compiling is timed
    raise SystemExit(main())
