"""The timing model, with wolfpine's cost model, against the wolfpine simulator.

    python benchmarks/tenstorrent_timing.py               # on the real stack; once for each machine
    python benchmarks/tenstorrent_timing.py --summary     # anywhere: the saved results

It needs what tenstorrent_ttnn.py does, and saves its results as measured/timing-*.json. A case is simulated again only
if its generated code has changed. None of these kernels sets a constant of the model: tenstorrent_calls.py does.
"""

import argparse
import dataclasses
import statistics
from functools import partial

import ml_dtypes
import results
from rich.console import Console
from stopwatch import logged_cycles
from tenstorrent_multicast import gemm
from tenstorrent_ttnn import CASES, uniform

import tilelang
import tilelang.language as T
from tilelang import ops
from tilelang.report.report import rich_table
from tilelang_backends.tenstorrent.ir.tensors import Distribution, Placement
from tilelang_backends.tenstorrent.runtime.devices import chip_of, default_device, import_ttnn
from tilelang_backends.tenstorrent.runtime.tensors import StoredTensor, stored_as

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


def doubled(x, block, rounds=1, **how):
    """Each block of `x` is doubled. The block's shape decides the layout in which the kernel takes it.

    A tensor that is read for many `rounds` is rearranged to that layout, and otherwise it is read in pieces.
    """
    shape, dtype = x.shape, x.dtype.name
    counts = [-(-extent // size) for extent, size in zip(shape, block, strict=True)]

    @T.prim_func
    def double(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(*counts) as (a, b, c):
            for _ in T.serial(rounds):
                for i, j, k in T.Parallel(*block):
                    at = a * block[0] + i, b * block[1] + j, c * block[2] + k
                    Y[at] = X[at] * 2

    return tilelang.compile(double, [-1], **how)


# These take ttnn tensors, which are placed as `PLACED` says, or else interleaved in DRAM.
RESIDENT = {
    "in DRAM": (partial(doubled, block=(1, 32, 64)), [(1, 128, 64)], BFLOAT16, {}),
    "in L1": (partial(doubled, block=(1, 32, 64)), [(1, 128, 64)], BFLOAT16, {}),
    "sharded in L1": (partial(doubled, block=(1, 32, 64)), [(1, 128, 64)], BFLOAT16, {}),
    "rearranged by ttnn.permute": (partial(doubled, block=(32, 1, 64), rounds=9), [(64, 3, 64)], BFLOAT16, {}),
    "read in pieces": (partial(doubled, block=(32, 1, 64)), [(64, 3, 64)], BFLOAT16, {}),
    "rearranged by our copy": (partial(doubled, block=(32, 1, 32), rounds=9), [(32, 3, 32)], "float32", {}),
}
PLACED = {"in L1": Placement.L1, "sharded in L1": Placement.L1_SHARDED}
GROUPS = {"The eight": BASELINE, "The ten others": OTHERS, "On ttnn tensors": RESIDENT}
ALL = BASELINE | OTHERS | RESIDENT


def compile_case(name, machine, execution_backend=None):
    target = results.target_of(machine, "wolfpine")
    compile, shapes, dtype, options = ALL[name]
    arrays = [uniform(shape, seed).astype(dtype) for seed, shape in enumerate(shapes)]
    return compile(*arrays, target=target, options=options, execution_backend=execution_backend), arrays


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


def measure(name, machine):
    kernel, inputs = compile_case(name, machine, "ttnn")
    row = {"machine": machine, "case": name, "code": results.fingerprint(kernel, name in RESIDENT)}
    if name in RESIDENT:
        inputs = [upload(array, PLACED.get(name)) for array in inputs]
    if saved := results.unchanged(results.file_of("timing", machine), name, row["code"]):
        row["simulated"] = saved["simulated"]
    else:
        row["simulated"] = logged_cycles(lambda: kernel(*inputs))
    row["modelled"] = (kernel.report(*inputs) if name in RESIDENT else kernel.report()).cycles
    if name in RESIDENT:
        row["tensors"] = [dataclasses.asdict(stored_as(tensor)) for tensor in inputs]
    return row


def recomputed(row):
    """A saved row with today's code and modelled cycles. It needs no device."""
    kernel, _ = compile_case(row["case"], row["machine"])
    if "tensors" not in row:
        return row | {"code": results.fingerprint(kernel), "modelled": kernel.report().cycles}
    given = {}
    for param, tensor in zip(kernel.params, row["tensors"], strict=False):
        distribution = tensor["distribution"] and Distribution(**tensor["distribution"])
        form = tuple(tensor["shape"]), tuple(tensor["padded_shape"]), tensor["dtype"]
        given[param.name] = StoredTensor(*form, Placement(tensor["placement"]), distribution)
    timing = kernel._executable.timing_on_device(given)
    return row | {"code": results.fingerprint(kernel, is_on_device=True), "modelled": timing.cycles}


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
        return int(not summarise(results.load("timing-*")))
    device = default_device()
    grid = device.compute_with_storage_grid_size()
    machine = f"{chip_of(device)} {grid.x}x{grid.y}"
    file = results.file_of("timing", machine)
    for name in args.case or [row["case"] for row in results.load(file)] or ALL:
        results.save_case(file, measure(name, machine))
    return int(not summarise(results.load(file)))


if __name__ == "__main__":
    raise SystemExit(main())
