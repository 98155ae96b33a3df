"""The timing model against the wolfpine simulator, on the kernels of tenstorrent_ttnn.py and on ten others.

    python benchmarks/tenstorrent_timing.py --save wormhole-1.json     # on the real stack; once for each machine
    python benchmarks/tenstorrent_timing.py --summary *.json           # anywhere

It needs what tenstorrent_ttnn.py does. None of these kernels sets a constant of the model: tenstorrent_calls.py does.
"""

import argparse
import json
import statistics
from functools import partial
from pathlib import Path

import ml_dtypes
from rich.console import Console
from stopwatch import logged_cycles
from tenstorrent_silicon import gemm
from tenstorrent_ttnn import CASES, uniform

import tilelang
from tilelang import ops
from tilelang.report.report import rich_table
from tilelang_backends.tenstorrent.runtime.devices import default_device

BFLOAT16 = ml_dtypes.bfloat16
MEDIAN_BOUND, WORST_BOUND = 0.10, 0.25


def plain_gemm(a, _b, **how):
    return tilelang.compile(gemm(len(a), len(a), len(a), 64, 64, 32), [-1], **how)


# By name: what compiles it, the shapes of its inputs, their dtype, and its options.
BASELINE = {name: (case.ours, case.shapes, BFLOAT16, case.options) for name, case in CASES.items()}
OTHERS = {
    "mul 96x160": (ops.mul.compile, [(96, 160)] * 2, BFLOAT16, {}),
    "add float32 64x192": (ops.add.compile, [(64, 192)] * 2, "float32", {}),
    "silu 64x96": (ops.silu.compile, [(64, 96)], BFLOAT16, {}),
    "column max 160x96": (lambda x, **how: ops.amax.compile(x, 0, **how), [(160, 96)], BFLOAT16, {}),
    "ragged softmax 70x100": (ops.softmax.compile, [(70, 100)], BFLOAT16, {}),
    "rms_norm 64x384": (partial(ops.rms_norm.compile, eps=1e-5), [(64, 384)], BFLOAT16, {}),
    "layer_norm float32 64x96": (ops.layer_norm.compile, [(64, 96)], "float32", {}),
    "matmul 96x320x64": (ops.matmul.compile, [(96, 320), (320, 64)], BFLOAT16, {}),
    "tiled GEMM 128 cubed": (plain_gemm, [(128, 128)] * 2, BFLOAT16, {"fp32_dest_acc_en": False}),
    "causal attention 128x32": (
        partial(ops.flash_attention.compile, is_causal=True),
        [(1, 1, 128, 32)] * 3,
        BFLOAT16,
        {},
    ),
}


def compile_case(name, target):
    compile, shapes, dtype, options = (BASELINE | OTHERS)[name]
    arrays = [uniform(shape, seed).astype(dtype) for seed, shape in enumerate(shapes)]
    return compile(*arrays, target=target, options=options, execution_backend="ttnn"), arrays


def measure(name):
    device = default_device()
    grid, arch = device.compute_with_storage_grid_size(), device.arch().name.lower().removesuffix("_b0")
    kernel, arrays = compile_case(
        name, {"kind": "tenstorrent", "arch": arch, "grid": [grid.x, grid.y], "cost_model": "wolfpine"}
    )
    simulated = logged_cycles(lambda: kernel(*arrays))
    return {
        "machine": f"{arch} {grid.x}x{grid.y}",
        "case": name,
        "simulated": simulated,
        "modelled": kernel.report().cycles,
    }


def summarise(rows):
    """Prints the figures, and says whether they are within the bounds."""
    console, is_within = Console(width=120), True
    errors = [row["modelled"] / row["simulated"] - 1 for row in rows]
    console.print(rich_table("Cycles", [row | {"error": f"{e:+.1%}"} for row, e in zip(rows, errors, strict=True)]))
    for title, names in (("The baseline's kernels", BASELINE), ("The others", OTHERS)):
        if misses := [abs(error) for row, error in zip(rows, errors, strict=True) if row["case"] in names]:
            median, worst = statistics.median(misses), max(misses)
            console.print(f"{title}, {len(misses)} runs: off by {median:.1%} at the median and {worst:.1%} at worst")
            is_within &= median <= MEDIAN_BOUND and worst <= WORST_BOUND
    return is_within


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--case", action="append", choices=BASELINE | OTHERS)
    parser.add_argument("--save", type=Path)
    parser.add_argument("--summary", type=Path, nargs="+", help="print saved figures, and run nothing")
    args = parser.parse_args()
    if args.summary:
        return int(not summarise([row for path in args.summary for row in json.loads(path.read_text())]))
    rows = [measure(name) for name in args.case or BASELINE | OTHERS]
    if args.save:
        args.save.write_text(json.dumps(rows, indent=2))
    return int(not summarise(rows))


if __name__ == "__main__":
    raise SystemExit(main())
