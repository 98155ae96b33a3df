"""How the manual shows each saved result. A function takes the saved rows, and gives the table's, by column title."""

import attention
import models
import production
import tenstorrent_guards
import tenstorrent_timing
import tenstorrent_ttlang
import tenstorrent_ttnn

_MACHINES = {
    "wormhole 1x1": "One Wormhole core",
    "wormhole 2x2": "Four Wormhole cores",
    "blackhole 1x1": "One Blackhole core",
}


def _pair(ours, theirs):
    """A loss is in bold."""
    return f"**{ours:,} / {theirs:,}**" if ours > theirs else f"{ours:,} / {theirs:,}"


def _error(row):
    return f"{round(row['modelled'] / row['measured'] - 1, 3) + 0:+.1%}"  # adding 0 removes the sign of -0.0


def _size(m, k, n):
    return f"{m} cubed" if m == k == n else f"{m}x{k}x{n}"


def ttnn(saved):
    by_case = {(row["case"], row["machine"]): row for row in saved}
    errors = "Error on Wormhole, of the largest value"

    def line(case):
        rows = {title: by_case[case, machine] for machine, title in _MACHINES.items()}
        cycles = {title: f"{_pair(row['ours'], row['TTNN'])} ({row['assume_finite']:,})" for title, row in rows.items()}
        shares = (f"{by_case[case, 'wormhole 1x1'][key]:.2%}" for key in ("our error", "TTNN's error"))
        return {"Case": case, **cycles, errors: " / ".join(shares)}

    def mean(machine):
        default, unguarded = (tenstorrent_ttnn.mean_speed_up(saved, machine, key) for key in ("ours", "assume_finite"))
        return f"{default:.2f} ({unguarded:.2f})"

    means = {title: mean(machine) for machine, title in _MACHINES.items()}
    return [
        *map(line, tenstorrent_ttnn.CASES),
        {"Case": "Geometric mean speed-up of these eight", **means, errors: ""},
        *map(line, tenstorrent_ttnn.AUTHORED | tenstorrent_ttnn.CHEAPER),
    ]


def ttlang(saved):
    for row in map(tenstorrent_ttlang.shown, saved):
        yield {title[0].upper() + title[1:]: cell for title, cell in row.items()}


def multicast(saved):
    for row in saved:
        depth, (rows, columns) = row["schedule"]["depth"], row["schedule"]["subblock"]
        yield {
            "Cores": row["case"].split()[1],
            "Ours": row["ours"],
            "With `assume_finite`": row["assume_finite"],
            "TTNN's best": row["TTNN"],
            "Its configuration": f"Steps of {depth} tiles along K, and {rows}x{columns} subblocks",
        }


def scalar(saved):
    for row in saved:
        name = row["case"].replace("_", " ")
        yield {"Kernel": name, "Modelled cycles": row["modelled"], "Simulated cycles": row["simulated"]}


def functions(saved):
    """The worse of the two chips. Functions with the same errors share a line."""
    titles = {"float32": "float32", "float16": "float16", "bfloat16": "bfloat16", "statistic": "Of a row's statistic"}

    def worst(name, case):
        errors = [row["errors"][name] for row in saved if row["case"].startswith(case) and name in row["errors"]]
        return f"{max(errors):g}" if errors else ""

    groups = {}
    for name in dict.fromkeys(name for row in saved for name in row["errors"]):
        groups.setdefault(tuple(worst(name, case) for case in titles), []).append(f"`{name}`")
    for errors, names in sorted(groups.items(), reverse=True):
        yield {"Function": ", ".join(names), **dict(zip(titles.values(), errors, strict=True))}


def mutations(saved):
    for row in saved:
        yield {
            "Mutation": row["mutation"].capitalize().replace("dst", "DST"),
            "Mutants": row["mutants"],
            "Verifiers object": row["verifiers"],
            "Simulator objects": row["simulator"],
            "Only `check` objects": row["check"],
            "Same result": row["same result"],
            "Unnoticed": row["unnoticed"],
        }


def timing_errors(saved):
    for row in tenstorrent_timing.error_rows(saved):
        yield {
            "Kernels": row["kernels"],
            "Machine": _MACHINES[row["machine"]],
            "Median error": f"{row['median']:.1%}",
            "Worst error": f"{row['worst']:.1%}",
        }


def silicon_gemm(saved):
    for row in saved:
        yield {
            "M x K x N": row["M x K x N"],
            "Fidelity": row["fidelity"],
            "Row": row["half"],
            "Measured cycles": row["measured"],
            "Modelled cycles": row["modelled"],
            "Error": _error(row),
        }


def silicon_contention(saved):
    for row in saved:
        yield {
            "Direction": row["direction"],
            "NoC": row["NoC"],
            "Measured GB/s": f"{row['measured']:.1f}",
            "Modelled GB/s": f"{row['modelled']:.1f}",
            "Error": _error(row),
            "Modelled GB/s, a tile at a time": f"{row['modelled, a tile at a time']:.1f}",
        }


def our_gemm(saved):
    for row in saved:
        yield {
            "Schedule": row["schedule"],
            "Options": "Default" if row["options"] == "default" else f"`{row['options']}`",
            "Modelled cycles": row["modelled"],
            "Times the floor": f"{row['modelled'] / row['floor']:.2f}",
            "MiB read from DRAM": row["MiB read"] or "",
        }


def tinytpu_models(saved):
    for row in saved:
        if row["RTL"] != "-":
            yield {
                "Model": f"`{row['model']}`",
                "Published mapping, on RTL": row["RTL"],
                "Baseline": row["baseline"],
                "Standard": row["standard"],
                "Speed-up, standard": f"{row['baseline'] / row['standard']:.2f}",
                "Packed": row["packed"],
                "Speed-up, packed": f"{row['baseline'] / row['packed']:.2f}",
                "Lower bound, packed": row["lower bound"],
            }


def tinytpu_gemmini(saved):
    builds = list(dict.fromkeys("T={T}, MAXDIM={MAXDIM}".format(**row) for row in saved))
    lines = {}
    for row in saved:
        m, k, n = map(int, row["MxKxN"].split("x"))
        line = lines.setdefault((m * k * n, m), {"M x K x N": _size(m, k, n), **dict.fromkeys(builds, "")})
        line["T={T}, MAXDIM={MAXDIM}".format(**row)] = _pair(row["packed"], row["Gemmini"])
    return [lines[size] for size in sorted(lines)]


def tinytpu_burst(saved):
    cycles = {(row["model"], row["mapping"], row["DMA_WORDS"]): row["cycles"] for row in saved}
    for model in dict.fromkeys(row["model"] for row in saved):
        for mapping, title in ("baseline", "Baseline"), ("search", "Our mapper"):
            narrow, wide = cycles[model, mapping, 1], cycles[model, mapping, 16]
            yield {
                "Model": f"`{model}`",
                "Mapping": title,
                "`DMA_WORDS=1`": narrow,
                "`DMA_WORDS=16`": wide,
                "Saves": f"{1 - wide / narrow:.1%}",
            }


# By the name that a page gives the table: the results that it shows, and how.
TABLES = {
    "production": ("production", production.shown),
    "attention": ("attention", attention.shown),
    "attention-library": ("attention", attention.library_shown),
    "models": ("models", models.shown),
    "guards": ("guards", tenstorrent_guards.shown),
    "ttnn": ("ttnn-*", ttnn),
    "ttlang": ("ttlang", ttlang),
    "multicast": ("multicast", multicast),
    "scalar": ("scalar", scalar),
    "functions": ("functions-*", functions),
    "mutations": ("mutations", mutations),
    "timing-errors": ("timing-*", timing_errors),
    "silicon-gemm": ("silicon-gemm", silicon_gemm),
    "silicon-contention": ("silicon-contention", silicon_contention),
    "our-gemm": ("our-gemm", our_gemm),
    "tinytpu-models": ("tinytpu-models", tinytpu_models),
    "tinytpu-gemmini": ("tinytpu-gemmini", tinytpu_gemmini),
    "tinytpu-burst": ("tinytpu-burst", tinytpu_burst),
}
