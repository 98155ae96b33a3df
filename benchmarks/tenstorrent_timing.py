"""The timing model, with wolfpine's cost model, against the wolfpine simulator.

    python benchmarks/tenstorrent_timing.py               # on the real stack; once for each machine
    python benchmarks/tenstorrent_timing.py --summary     # anywhere: the saved simulations, against today's model

It needs what tenstorrent_ttnn.py does, and saves its results as measured/timing-*.json. A case is simulated again only
if its generated code has changed. None of these kernels sets a constant of the model: tenstorrent_calls.py does.
"""

import argparse
import dataclasses
import hashlib
import json
import re
import statistics
from functools import partial
from pathlib import Path

import ml_dtypes
from rich.console import Console
from stopwatch import logged_cycles
from tenstorrent_multicast import gemm
from tenstorrent_ttnn import CASES, uniform

import tilelang
import tilelang.language as T
from tilelang import ops
from tilelang.report.report import rich_table
from tilelang_backends.tenstorrent.emit.description import describe
from tilelang_backends.tenstorrent.ir.program import Program
from tilelang_backends.tenstorrent.ir.tensors import Distribution, Placement
from tilelang_backends.tenstorrent.runtime.devices import chip_of, default_device, import_ttnn
from tilelang_backends.tenstorrent.runtime.rehearsal import Rehearsal
from tilelang_backends.tenstorrent.runtime.tensors import StoredTensor, stored_as
from tilelang_backends.tenstorrent.timing.model import Timing, assemble

BFLOAT16 = ml_dtypes.bfloat16
MEASURED = Path(__file__).parent / "measured"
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


def doubled(x, block, **how):
    """Each block of `x` is doubled. The block's shape decides the layout in which the kernel takes it."""
    shape, dtype = x.shape, x.dtype.name
    counts = [-(-extent // size) for extent, size in zip(shape, block, strict=True)]

    @T.prim_func
    def double(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(*counts) as (a, b, c):
            for i, j, k in T.Parallel(*block):
                at = a * block[0] + i, b * block[1] + j, c * block[2] + k
                Y[at] = X[at] * 2

    return tilelang.compile(double, [-1], **how)


# These take ttnn tensors, which are placed as `PLACED` says, or else interleaved in DRAM.
RESIDENT = {
    "in DRAM": (partial(doubled, block=(1, 32, 64)), [(1, 128, 64)], BFLOAT16, {}),
    "in L1": (partial(doubled, block=(1, 32, 64)), [(1, 128, 64)], BFLOAT16, {}),
    "sharded in L1": (partial(doubled, block=(1, 32, 64)), [(1, 128, 64)], BFLOAT16, {}),
    "rearranged by ttnn.permute": (partial(doubled, block=(32, 1, 64)), [(64, 3, 64)], BFLOAT16, {}),
    "rearranged by ttnn.reshape": (partial(doubled, block=(1, 24, 64)), [(1, 96, 64)], BFLOAT16, {}),
    "rearranged by our copy": (partial(doubled, block=(32, 1, 32)), [(32, 3, 32)], "float32", {}),
}
PLACED = {"in L1": Placement.L1, "sharded in L1": Placement.L1_SHARDED}
GROUPS = {"The eight": BASELINE, "The ten others": OTHERS, "On ttnn tensors": RESIDENT}
ALL = BASELINE | OTHERS | RESIDENT


def compile_case(name, machine, execution_backend=None):
    """`machine` is a chip and a grid, such as "wormhole 2x2"."""
    arch, grid = machine.split()
    target = {"kind": arch, "grid": [int(side) for side in grid.split("x")], "cost_model": "wolfpine"}
    compile, shapes, dtype, options = ALL[name]
    arrays = [uniform(shape, seed).astype(dtype) for seed, shape in enumerate(shapes)]
    return compile(*arrays, target=target, options=options, execution_backend=execution_backend), arrays


def fingerprint(kernel):
    """Of the generated code without its comments, which name files and lines."""
    kernel = getattr(kernel, "kernel", kernel)  # that of an operation of the library
    return hashlib.sha256("".join(re.sub("//.*", "", kernel.get_kernel_source()).split()).encode()).hexdigest()[:16]


def upload(array, placement):
    """A sharded tensor has a band of its rows on each core."""
    ttnn, device = import_ttnn(), default_device()
    config = ttnn.L1_MEMORY_CONFIG if placement is Placement.L1 else ttnn.DRAM_MEMORY_CONFIG
    if placement is Placement.L1_SHARDED:
        size = device.compute_with_storage_grid_size()
        cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(size.x - 1, size.y - 1))])
        band = [array.shape[-2] // (size.x * size.y), array.shape[-1]]
        shards = ttnn.ShardSpec(cores, band, ttnn.ShardOrientation.ROW_MAJOR)
        config = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, shards)
    tiled = ttnn.Tensor(array.astype("float32"), getattr(ttnn, array.dtype.name)).to(ttnn.TILE_LAYOUT)
    return ttnn.to_device(tiled, device, memory_config=config)


def measure(name, machine, saved):
    kernel, inputs = compile_case(name, machine, "ttnn")
    row = {"machine": machine, "case": name, "code": fingerprint(kernel)}
    if name in RESIDENT:
        inputs = [upload(array, PLACED.get(name)) for array in inputs]
    is_saved = name in saved and saved[name]["code"] == row["code"]
    row["simulated"] = saved[name]["simulated"] if is_saved else logged_cycles(lambda: kernel(*inputs))
    row["modelled"] = (kernel.report(*inputs) if name in RESIDENT else kernel.report()).cycles
    if name in RESIDENT:
        row["tensors"] = [dataclasses.asdict(stored_as(tensor)) for tensor in inputs]
    return row


def recomputed(row):
    """A saved row with today's "code" and "modelled". It needs no device. If "code" differs, simulate again."""
    kernel, _ = compile_case(row["case"], row["machine"])
    if "tensors" not in row:
        return row | {"code": fingerprint(kernel), "modelled": kernel.report().cycles}
    program, given = Program(kernel._lowered), {}
    described = describe(program, {})
    for name, tensor in zip(described["tensors"], row["tensors"], strict=False):
        distribution = tensor["distribution"] and Distribution(**tensor["distribution"])
        form = tuple(tensor["shape"]), tuple(tensor["padded_shape"]), tensor["dtype"]
        given[name] = StoredTensor(*form, Placement(tensor["placement"]), distribution)
    rehearsal = Rehearsal(given, tuple(program.grid)).run(described)
    timing = Timing(assemble(program, rehearsal), described, program.machine, moves=rehearsal.moves)
    return row | {"code": fingerprint(kernel), "modelled": timing.cycles}


def saved_rows(pattern="timing-*.json"):
    return [row for path in sorted(MEASURED.glob(pattern)) for row in json.loads(path.read_text())["rows"]]


def error_of(row):
    return row["modelled"] / row["simulated"] - 1


def error_rows(rows):
    """The median and the worst error, for each group of kernels on each machine."""
    found = []
    for title, names in GROUPS.items():
        for machine in dict.fromkeys(row["machine"] for row in rows):
            misses = [abs(error_of(row)) for row in rows if row["case"] in names and row["machine"] == machine]
            if misses:
                median, worst = statistics.median(misses), max(misses)
                found.append({"kernels": title, "machine": machine, "median": median, "worst": worst})
    return found


def summarise(rows):
    """Prints the figures, and says whether they are within the bounds."""
    console, errors = Console(width=120), error_rows(rows)
    columns = ("machine", "case", "simulated", "modelled")
    cycles = [{name: row[name] for name in columns} | {"error": f"{error_of(row):+.1%}"} for row in rows]
    percentages = [row | {name: f"{row[name]:.1%}" for name in ("median", "worst")} for row in errors]
    console.print(rich_table("Cycles", cycles), rich_table("The model's errors", percentages))
    return all(row["median"] <= MEDIAN_BOUND and row["worst"] <= WORST_BOUND for row in errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--case", action="append", choices=ALL, help="by default, those that the machine has saved")
    parser.add_argument("--summary", action="store_true", help="run nothing")
    args = parser.parse_args()
    if args.summary:
        saved = saved_rows()
        rows = [recomputed(row) for row in saved]
        stale = [new for old, new in zip(saved, rows, strict=True) if new["code"] != old["code"]]
        for row in stale:
            print(f"The code of {row['case']} on {row['machine']} has changed since it was simulated")
        return int(not summarise(rows) or bool(stale))
    device = default_device()
    grid = device.compute_with_storage_grid_size()
    machine, file = f"{chip_of(device)} {grid.x}x{grid.y}", f"timing-{chip_of(device)}-{grid.x * grid.y}.json"
    rows = {row["case"]: row for row in saved_rows(file)}
    for name in args.case or list(rows or ALL):
        rows[name] = measure(name, machine, rows)
        results = {"format_version": 1, "rows": [rows[case] for case in ALL if case in rows]}
        (MEASURED / file).write_text(json.dumps(results, indent=2) + "\n")
    return int(not summarise(list(rows.values())))


if __name__ == "__main__":
    raise SystemExit(main())
