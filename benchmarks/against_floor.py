"""What the benchmarks at real shapes share: a row's measurement, its aim, and the command line."""

import argparse
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import results

import tilelang


@dataclass(frozen=True)
class Case:
    """`most` is the aim, in times the floor. `steering` gives the inputs of a kernel whose report needs some."""

    title: str
    build: Callable
    most: float = 8
    steering: Callable = lambda _kernel: ()
    floor: Callable = lambda _kernel, report: report.counts["floor_cycles"]
    target: str = "wormhole"

    def measure(self):
        """Times are of the CPU. The first compilation and the first large report of a process are part of them."""
        start = time.process_time()
        try:
            kernel = self.build(target=self.target)
            compiled = time.process_time()
            report = kernel.report(*self.steering(kernel))
        except tilelang.CompileError as refusal:
            return {"refused": str(refusal).partition("\n")[0]}
        return {
            "compile seconds": round(compiled - start, 1),
            "cycles": report.cycles,
            "floor": self.floor(kernel, report),
            "bottleneck": report.bottleneck,
            "report seconds": round(time.process_time() - compiled, 1),
            "MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }


def authored(kernel, *sizes, outputs=(-1,), **keywords):
    return lambda **how: tilelang.compile(kernel(*sizes, **keywords), list(outputs), **how)


def ratio(row):
    return row["cycles"] / row["floor"] if "cycles" in row else float("inf")


def mean_ratio(rows, cases):
    return statistics.geometric_mean(ratio(row) for row in rows if row["case"] in cases)


def table(saved, averaged, others):
    """The rows of the manual's table, with a mean after the first cases. A ratio that misses its aim is in bold."""
    by_case = {row["case"]: row for row in saved}

    def line(name):
        row, case = by_case[name], (averaged | others)[name]
        times = f"{ratio(row):.2f}" if ratio(row) <= case.most else f"**{ratio(row):.2f}**"
        return {"Kernel": case.title, "Modelled cycles": row["cycles"], "Floor": row["floor"], "Times the floor": times}

    mean = {"Kernel": f"Geometric mean of these {len(averaged)}", "Modelled cycles": "", "Floor": ""}
    mean["Times the floor"] = f"{mean_ratio(saved, averaged):.2f}"
    return [*map(line, averaged), mean, *map(line, others)]


def missed_ratios(rows, cases, averaged, most_mean):
    for row in rows:
        if row["case"] in cases and ratio(row) > (most := cases[row["case"]].most):
            yield f"{row['case']}: {row.get('refused') or f'{ratio(row):.2f} times the floor, and the aim is {most}'}"
    if set(averaged) <= {row["case"] for row in rows} and (mean := mean_ratio(rows, averaged)) > most_mean:
        yield f"the geometric mean is {mean:.2f}, and the aim is {most_mean}"


def main(description, saved_as, names, measure, shortfalls, is_cached=False):
    """Each row runs in a process of its own, so that its times and its memory are its own."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"run only these rows, of {', '.join(names)}")
    parser.add_argument("--save", action="store_true", help="keep the results for the manual")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if not is_cached:
        tilelang.disable_cache()
    rows = []
    for name in arguments.names or names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            rows.append(row := {"case": name} | process.submit(measure, name).result())
        times = f" {ratio(row):.2f} times the floor." if "floor" in row else ""
        print(f"{name}:{times}", *(f"{key}: {row[key]}" for key in list(row)[1:]), sep="  ", flush=True)
        if arguments.save:
            results.save_case(saved_as, row)
    missed = list(shortfalls(rows))
    print(*missed, sep="\n")
    return int(bool(missed))
