"""How the mapper's programs compare with TinyTPU's published mapping and with Gemmini.

    python benchmarks/tinytpu_mapper.py [models] [gemmini] [random] [search]

Every program is run and compared with NumPy. Our cycles come from the timing model. The measured figures are
from the documents of github.com/sunwookim028/allo. The exit status is 1 if a goal is missed.
"""

import argparse
import random
import sys
import time
from functools import cache

import numpy as np
from rich.console import Console

import tilelang
import tilelang.language as T
from tilelang.report.report import rich_table
from tilelang.workloads import sweep

# Layers as (M, K, N, ReLU), the published mapping's cycles on RTL, and our goals: standard and packed.
MODELS = {
    "mlp_tiny": ([(4, 16, 16, True), (4, 16, 16, False)], 1150, 1106, 751),
    "mlp_deep": ([(4, 16, 16, True)] * 2 + [(4, 16, 12, True), (4, 12, 8, False)], 2117, 2030, 1394),
    "mlp_small": ([(8, 32, 32, True), (8, 32, 16, False)], 2781, 2414, 1802),
    "mlp_wide": ([(64, 64, 64, True), (64, 64, 64, False)], "hangs", 39642, 39642),
    "64x64x64": ([(64, 64, 64, False)], "-", 19309, 19309),
}

# Gemmini's measured cycles, dispatch included, by the array's side and the MAXDIM that it was matched with.
GEMMINI = {
    (4, 64): "4:208 8:324 12:458 16x16x8:527 16:691 32:2977 48:9100 64:20287 64x32x64:11175 32x64x32:5570",
    (8, 64): "8:305 16x16x8:500 16:535 32:1280 48:3028 64:6033 64x32x64:3897 32x64x32:1866",
    (4, 16): "4:161 8:220 12:347 16x16x8:391 16:593",
}
SEARCH_SECONDS = 10


def linear_layer(M, K, N, relu):
    @T.prim_func
    def layer(X: T.Tensor((M, K), "int8"), W: T.Tensor((K, N), "int8"), Y: T.Tensor((M, N), "int8")):
        with T.Kernel(T.ceildiv(M, 32), T.ceildiv(N, 32)) as (row, column):
            x, w = T.alloc_shared((32, 32), "int8"), T.alloc_shared((32, 32), "int8")
            y = T.alloc_fragment((32, 32), "int32")
            for k in T.Pipelined(T.ceildiv(K, 32)):
                T.copy(X[row * 32, k * 32], x)
                T.copy(W[k * 32, column * 32], w)
                T.gemm(x, w, y, clear_accum=k == 0)
            for i, j in T.Parallel(32, 32):
                Y[row * 32 + i, column * 32 + j] = T.clamp(y[i, j], 0 if relu else -128, 127)

    return layer


@cache
def measure(layer, flags, **build):
    """The report of a layer that has been checked against NumPy, and the seconds that it took to compile."""
    M, K, N, relu = layer
    func, started = linear_layer(*layer), time.perf_counter()
    kernel = tilelang.compile(func, out_idx=[-1], target={"kind": "tinytpu", **build}, options=flags)
    seconds = time.perf_counter() - started
    rng = np.random.default_rng(0)
    for reach in (4, 128):  # Small numbers pass the clamp, and large ones meet it.
        x, w = (rng.integers(-reach, reach, shape, np.int8) for shape in ((M, K), (K, N)))
        np.testing.assert_array_equal(kernel(x, w), np.clip(x.astype(int) @ w, 0 if relu else -128, 127))
    return kernel.report(), seconds


def side_by_side(layers, **build):
    try:
        baseline = sum(measure(layer, "--tpu-mapping baseline", **build)[0].cycles for layer in layers)
    except tilelang.CompileError as error:
        baseline = "hangs" if "it hangs" in str(error) else "refused"
    standard, packed = (
        [measure(layer, f"--tpu-layout {layout}", **build)[0] for layer in layers] for layout in ("standard", "packed")
    )
    return {
        "baseline": baseline,
        "standard": sum(report.cycles for report in standard),
        "packed": sum(report.cycles for report in packed),
        "lower bound": sum(report.counts["lower_bound"] for report in packed),
    }


def models():
    rows = []
    for name, (layers, measured, *goals) in MODELS.items():
        row = side_by_side(layers)
        is_met = row["standard"] <= goals[0] and row["packed"] <= goals[1]
        rows.append({"model": name, "RTL": measured, **row, "goals": "{} / {}".format(*goals), "met": is_met})
    return "Default build: modelled cycles, and the published mapping measured on RTL", rows


def gemmini_figures():
    """Each build and (M, K, N) that Gemmini was measured on, with its cycles."""
    for (lanes, maxdim), figures in GEMMINI.items():
        for figure in figures.split():
            sizes, measured = figure.split(":")
            yield {"T": lanes, "MAXDIM": maxdim}, tuple(map(int, (sizes.split("x") * 3)[:3])), int(measured)


def gemmini():
    rows = []
    for build, shape, measured in gemmini_figures():
        row = side_by_side([(*shape, False)], **build)
        ratios = {f"{layout} / Gemmini": f"{row[layout] / measured:.2f}" for layout in ("standard", "packed")}
        rows.append({**build, "MxKxN": "x".join(map(str, shape)), **row, "Gemmini": measured, **ratios})
    return "Modelled cycles with no host time, beside Gemmini's measured cycles with its dispatch", rows


def gemmini_at_defaults():
    for build, shape, measured in gemmini_figures():
        report, _ = measure((*shape, False), "--tpu-layout packed", **build)
        yield {**build, "MxKxN": "x".join(map(str, shape)), "packed": report.cycles, "Gemmini": measured}


def burst():
    """The published models on a narrow and a wide burst, for the manual's page on sweeps."""
    grid = {"DMA_WORDS": [1, 16], "mapping": ["baseline", "search"]}
    points = sweep(["mlp_tiny", "mlp_deep", "mlp_small"], grid).points
    return [{key: point[key] for key in ("model", *grid, "cycles")} for point in points]


def random_builds(count=200):
    rng, ratios, hangs, slower, below_bound = random.Random(0), [], 0, 0, 0
    for _ in range(count):
        lanes = rng.choice([4, 4, 8])
        build = {
            "T": lanes,
            "MAXDIM": rng.choice([16, 32, 48, 64]),
            "QD": rng.choice([4, 8, 16, 16, 32]),
            "DMA_WORDS": rng.choice([1, 1, 4, 16]),
        }
        most = rng.choice([build["MAXDIM"] // 2, build["MAXDIM"], build["MAXDIM"] * 5 // 4])
        layer = (*(rng.randint(1, most) for _ in range(3)), rng.random() < 0.5)
        report, _ = measure(layer, f"--tpu-layout {rng.choice(['standard', 'packed'])}", **build)
        below_bound += report.cycles < report.counts["lower_bound"]
        try:
            ratios.append(measure(layer, "--tpu-mapping baseline", **build)[0].cycles / report.cycles)
        except tilelang.CompileError as error:
            hangs += "it hangs" in str(error)
        else:
            slower += ratios[-1] < 1
    row = {
        "exact and hang-free": count,
        "baseline finishes": len(ratios),
        "baseline hangs": hangs,
        "slower than it": slower,
        "mean speed-up": f"{np.exp(np.mean(np.log(ratios))):.2f}",
        "below the bound": below_bound,
        "met": not slower and not below_bound,
    }
    return "Seeded random shapes, builds and layouts (modelled cycles, geometric mean)", [row]


def search():
    rows = []
    for shape, build in (
        ((12, 24, 24), {}),
        ((48, 48, 60), {}),
        ((60, 64, 64), {}),
        ((4, 1024, 4), {}),
        ((72, 72, 72), {"MAXDIM": 72}),
        ((96, 96, 96), {"T": 8, "MAXDIM": 128}),
        ((96, 96, 96), {"T": 16, "MAXDIM": 176}),
        ((1024, 64, 1024), {"DMA_WORDS": 16}),
    ):
        report, seconds = measure((*shape, True), "", **build)
        rows.append(
            {
                "MxKxN": "x".join(map(str, shape)),
                "build": " ".join(f"{name}={value}" for name, value in build.items()) or "default",
                **{name: report.counts[name] for name in ("launches", "programs", "candidates")},
                "seconds": round(seconds, 1),
                "met": seconds < SEARCH_SECONDS,
            }
        )
    return "Time to compile, search included (measured, wall clock)", rows


def main():
    sections = {"models": models, "gemmini": gemmini, "random": random_builds, "search": search}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="section", help=", ".join(sections))
    chosen = parser.parse_args().sections or list(sections)
    if unknown := set(chosen) - set(sections):
        parser.error(f"there is no section {unknown.pop()!r}")
    is_met = True
    for name in chosen:
        title, rows = sections[name]()
        Console(width=120).print(rich_table(title, rows))
        is_met &= all(row.get("met", True) for row in rows)
    return 0 if is_met else 1


if __name__ == "__main__":
    tilelang.disable_cache()  # compiling is timed
    sys.exit(main())
