"""The timing model against TTNN's published GEMM times on a 64-core Wormhole, and its prediction for our GEMM.

usage: python benchmarks/tenstorrent_silicon.py [--fit | --ours]

It needs no device. The model plays a schedule like TTNN's, from silicon_programs.py. Half of the published rows set the
model's one fitted constant, which --fit searches for again, and the other half test it.
"""

import argparse
import dataclasses
import random
import resource
import statistics
import time

from rich.console import Console
from silicon_programs import GRID, PAGE, streaming, ttnn_like_gemm
from tenstorrent_multicast import gemm

import tilelang
from tilelang.report.report import rich_table
from tilelang_backends.tenstorrent.ir.machine import machine_of
from tilelang_backends.tenstorrent.timing.model import Timing, assemble

# Microseconds at 1 GHz, by M, K and N, at HiFi2 and at HiFi4: bfloat16, all in DRAM, traced and timed by the host.
# From Tenstorrent's tech_reports/GEMM_FLOPS in tt-metal, at commit a950cbd0.
PUBLISHED = {
    (3072, 3072, 4096): (1136.66, 1638.43),
    (3072, 4096, 4096): (1379.19, 2103.37),
    (4096, 4096, 4096): (1982.96, 2719.92),
    (8192, 8192, 8192): (13634.0, 20661.9),
    (16384, 16384, 16384): (101918.0, 161645.0),
}
# Shapes and fidelities alternate between the halves, as the squares of a chessboard do.
ROWS = [
    (shape, fidelity, 1000 * microseconds, (number + column) % 2 == 0)
    for number, (shape, times) in enumerate(PUBLISHED.items())
    for column, (fidelity, microseconds) in enumerate(zip(("HiFi2", "HiFi4"), times, strict=True))
]
# GB/s of 48 cores placed at random, which each move 1 MiB, by direction and NoC. They set no constant.
# From Tenstorrent's tt-isa-documentation, WormholeB0/DRAMTile/README.md, at commit 3930471.
STREAMING = {("read", 0): 200.3, ("read", 1): 78.2, ("write", 0): 52.3, ("write", 1): 133.7}
STREAMING_CORES, PLACINGS = 48, 8
CARD = machine_of({"arch": "wormhole"})
SIZE = 4096
LIKE_TTNN = {"math_fidelity": "HiFi4", "fp32_dest_acc_en": False}
SMALL, LARGE = (128, 128, 32), (256, 256, 64)
RUNS = [(SMALL, {}), (LARGE, {}), (SMALL, {"multicast": False}), (SMALL, LIKE_TTNN), (LARGE, LIKE_TTNN)]


def ttnn_like_cycles(shape, fidelity, machine):
    program, described = ttnn_like_gemm(*shape, fidelity)
    return Timing(assemble(program), described, machine).cycles


def fit():
    """The stall that gives the least sum of squared relative errors."""

    def error(stall):
        machine = dataclasses.replace(CARD, product_stall=stall)
        fitted = [row for row in ROWS if row[3]]
        return sum(
            (ttnn_like_cycles(shape, fidelity, machine) / cycles - 1) ** 2 for shape, fidelity, cycles, _ in fitted
        )

    # The error is all but a parabola.
    step, (low, middle, high) = 6, map(error, (2, 8, 14))
    print(f"product_stall = {8 - step * (high - low) / (2 * (high - 2 * middle + low)):.1f}")


def gemm_rows():
    """TTNN's measured cycles, and the model's for a schedule like it."""
    return [
        {
            "M x K x N": " x ".join(map(str, shape)),
            "fidelity": fidelity,
            "half": "fitted" if is_fitted else "held out",
            "measured": round(measured),
            "modelled": ttnn_like_cycles(shape, fidelity, CARD),
        }
        for shape, fidelity, measured, is_fitted in ROWS
    ]


def streaming_bandwidth(direction, noc, packet, size=2**20):
    """In GB/s, the mean of several random placings of the cores."""
    bandwidths = []
    for seed in range(PLACINGS):
        places = random.Random(seed).sample(range(GRID**2), STREAMING_CORES)
        program, described = streaming(direction, noc, places, size, packet)
        bandwidths.append(STREAMING_CORES * size / Timing(assemble(program), described, CARD).cycles)
    return statistics.mean(bandwidths)


def contention_rows():
    """The size of the measured packets is our assumption: a long transfer is cut into the largest."""
    return [
        {
            "direction": direction,
            "NoC": noc,
            "measured": measured,
            "modelled": round(streaming_bandwidth(direction, noc, CARD.packet_bytes), 1),
            "modelled, a tile at a time": round(streaming_bandwidth(direction, noc, PAGE), 1),
        }
        for (direction, noc), measured in STREAMING.items()
    ]


def our_gemm_rows():
    shape, rows = (SIZE,) * 3, []
    for block, options in RUNS:
        report = tilelang.compile(gemm(*shape, *block), [-1], target="wormhole", options=options).report()
        rows.append(
            {
                "schedule": f"Ours, in blocks of {' x '.join(map(str, block))}",
                "options": ", ".join(f"{name}={value!r}" for name, value in options.items()) or "default",
                "modelled": report.cycles,
                "floor": report.counts["floor_cycles"],
                "MiB read": report.counts["dram_read_bytes"] >> 20,
            }
        )
    like_ttnn = {"schedule": "Like TTNN's", "modelled": ttnn_like_cycles(shape, "HiFi4", CARD), "MiB read": None}
    return [*rows, rows[-1] | like_ttnn]  # at the options of the last run


TABLES = {
    "gemm": ("TTNN on silicon, and the model of a schedule like it, in cycles", gemm_rows),
    "contention": (f"GB/s of {STREAMING_CORES} cores at random places", contention_rows),
    "our gemm": (f"Modelled cycles of a bfloat16 GEMM at {SIZE} cubed: a prediction", our_gemm_rows),
}


def with_ratio(row):
    if "measured" in row:
        return row | {"error": f"{row['modelled'] / row['measured'] - 1:+.1%}"}
    return row | {"times the floor": f"{row['modelled'] / row['floor']:.2f}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--ours", action="store_true", help="only predict our GEMM")
    args = parser.parse_args()
    if args.fit:
        fit()
        return
    tilelang.disable_cache()
    console = Console(width=130)
    for name in ["our gemm"] if args.ours else TABLES:
        title, compute = TABLES[name]
        started = time.process_time()
        console.print(rich_table(title, [with_ratio(row) for row in compute()]))
        console.print(f"That took {time.process_time() - started:.1f} s of CPU time.")
    console.print(f"The process has peaked at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB.")


if __name__ == "__main__":
    main()
