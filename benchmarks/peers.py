"""Our figure beside each peer's, in one form, for compare_backends.py. The other scripts do the measuring."""

import time
from functools import partial
from itertools import islice

import results
import tenstorrent_ttlang
import tinytpu_mapper


class Unavailable(Exception):
    """A comparison that cannot be made here, and why."""


def pair(workload, machine, unit, ours, theirs):
    """Each side is a figure and its origin. Less is better."""
    sides = dict(zip(("ours", "our origin", "theirs", "their origin"), (*ours, *theirs), strict=True))
    return {"workload": workload, "machine": machine, "unit": unit, **sides}


def ttnn(_workloads):
    for row in results.load("ttnn-*"):
        yield pair(row["case"], row["machine"], "cycles", (row["ours"], "simulated"), (row["TTNN"], "simulated"))


def ttlang(_workloads):
    for row in tenstorrent_ttlang.rows():
        for unit, ours, theirs in zip(tenstorrent_ttlang.COLUMNS, row["ours"], row["TT-Lang"], strict=True):
            yield pair(row["case"], "wormhole 1x1", unit, (ours, "counted"), (theirs, "counted"))


def tinytpu_baseline(_workloads):
    for name, (layers, on_rtl, *_) in tinytpu_mapper.MODELS.items():
        row = tinytpu_mapper.side_by_side(layers)
        theirs = (on_rtl, "measured") if isinstance(on_rtl, int) else (row["baseline"], "model")
        yield pair(name, "tinytpu", "cycles", (row["packed"], "model"), theirs)


def gemmini(_workloads):
    for row in tinytpu_mapper.gemmini_at_defaults():
        sides = (row["packed"], "model"), (row["Gemmini"], "measured")
        yield pair(f"gemm {row['MxKxN']}", "T={T} MAXDIM={MAXDIM}".format(**row), "cycles", *sides)


def torch(workloads):
    try:
        import cpu_speed
    except ModuleNotFoundError as error:
        raise Unavailable(f"{error.name} is not installed") from None
    for each in workloads:
        case = cpu_speed.Case(each.name, partial(each.make, "float32", "float32"), each.shapes, each.in_torch)
        row = cpu_speed.measure(case, 1, 5, time.process_time)
        sides = (row["ms"], "timed here"), (row["torch ms"], "timed here")
        yield pair(each.name, "cpu, 1 thread", "ms", *sides) | {"is right": row["verdict"] != "WRONG"}


# Each peer's rows, and where its figures are from.
SECTIONS = {
    "ttnn": (ttnn, "both sides on the wolfpine simulator, as last saved by tenstorrent_ttnn.py"),
    "ttlang": (ttlang, "calls for a block, against the code that TT-Lang 1.1.6 emits"),
    "tinytpu": (tinytpu_baseline, "the design's own mapping, on RTL where github.com/sunwookim028/allo publishes it"),
    "gemmini": (gemmini, "as published by github.com/sunwookim028/allo, with its dispatch, which ours leave out"),
    "torch": (torch, "the least CPU time of a call, in float32"),
}


def compare(name, workloads, is_quick):
    rows, source = SECTIONS[name]
    return [{"peer": name, **row, "source": source} for row in islice(rows(workloads), 1 if is_quick else None)]
