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
from silicon_programs import GRID, streaming, ttnn_like_gemm
from tenstorrent_multicast import gemm

import tilelang
from tilelang.report.report import rich_table
from tilelang_backends.tenstorrent.ir.formats import FIDELITIES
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
CARD = machine_of({"arch": "wormhole"})
SIZE = 4096
LIKE_TTNN = {"math_fidelity": "HiFi4", "fp32_dest_acc_en": False}
DEFAULT_FIDELITY = "HiFi3"  # on Wormhole, with the default 32-bit DST
SMALL, LARGE = (128, 128, 32), (256, 256, 64)
RUNS = [(SMALL, {}), (LARGE, {}), (SMALL, {"multicast": False}), (SMALL, LIKE_TTNN), (LARGE, LIKE_TTNN)]


def ttnn_like_cycles(shape, fidelity, machine):
    program, described = ttnn_like_gemm(*shape, fidelity)
    return Timing(assemble(program), described, machine).cycles


def share_of_peak(shape, fidelity, cycles):
    products = shape[0] * shape[1] * shape[2] / 32**3
    return products * 16 * (FIDELITIES.index(fidelity) + 1) / GRID**2 / cycles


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


def compare_with_silicon():
    rows = []
    for shape, fidelity, measured, is_fitted in sorted(ROWS, key=lambda row: not row[3]):
        predicted = ttnn_like_cycles(shape, fidelity, CARD)
        rows.append(
            {
                "M x K x N": " x ".join(map(str, shape)),
                "fidelity": fidelity,
                "half": "fitted" if is_fitted else "held out",
                "measured": round(measured),
                "predicted": predicted,
                "error": f"{predicted / measured - 1:+.1%}",
            }
        )
    return rich_table("TTNN on silicon, and the model of a schedule like it, in cycles", rows)


def compare_contention():
    def bandwidth(direction, noc, seed):
        program, described = streaming(direction, noc, random.Random(seed).sample(range(GRID**2), 48), 2**20)
        return 48 * 2**20 / Timing(assemble(program), described, CARD).cycles

    rows = []
    for (direction, noc), measured in STREAMING.items():
        predicted = statistics.mean(bandwidth(direction, noc, seed) for seed in range(8))
        rows.append({"direction": direction, "NoC": noc, "measured": measured, "predicted": round(predicted, 1)})
    return rich_table("GB/s of 48 cores at random places; the prediction is the mean of eight placings", rows)


def predict():
    shape = (SIZE,) * 3

    def row(name, fidelity, cycles, read="", seconds=""):
        return {
            "schedule": name,
            "fidelity": fidelity,
            "cycles": cycles,
            "of peak": f"{share_of_peak(shape, fidelity, cycles):.1%}",
            "MiB read": read,
            "report(), s": seconds,
        }

    rows = []
    for block, options in RUNS:
        kernel = tilelang.compile(gemm(*shape, *block), [-1], target="wormhole", options=options)
        started = time.process_time()
        report = kernel.report()
        name = f"ours, {' x '.join(map(str, block))}, {options or 'default options'}"
        figures = report.cycles, report.counts["dram_read_bytes"] >> 20
        seconds = round(time.process_time() - started, 1)
        rows.append(row(name, options.get("math_fidelity", DEFAULT_FIDELITY), *figures, seconds))
    rows.append(row("like TTNN's", "HiFi4", ttnn_like_cycles(shape, "HiFi4", CARD)))
    return rich_table(f"Modelled cycles of a bfloat16 GEMM at {SIZE} cubed: a prediction", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--ours", action="store_true", help="only predict our GEMM")
    args = parser.parse_args()
    if args.fit:
        fit()
        return
    tilelang.disable_cache()
    console = Console(width=120)
    console.print(predict())
    console.print(f"The process has peaked at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB.")
    if not args.ours:
        console.print(compare_with_silicon(), compare_contention())


if __name__ == "__main__":
    main()
