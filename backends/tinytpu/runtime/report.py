"""What a kernel costs by the timing model, where the time goes, and what the search turned down."""

from collections import Counter
from functools import partial
from typing import Any

from tilelang.report import Report

from ..mapper.bounds import busy_cycles, lower_bound
from ..mapper.search import TIMED
from ..mapper.task import CHUNK, GROUP, STEP, TILE
from ..target import KIND
from .kernel import Kernel
from .launches import Binary
from .profile import bottleneck, profile


def report(kernel: Kernel) -> Report:
    runs = kernel.launch_counts()
    binaries = [(binary, runs[binary.name]) for binary in kernel.binaries.values()]
    bounds = {binary.name: lower_bound(binary.plan.task, kernel.settings) for binary, _ in binaries}
    fates = sum((Counter(binary.plan.fates) for binary, _ in binaries), Counter())
    tables: dict[str, list[dict[str, Any]]] = {"Launches": [], "Mapping": [], "Busy share": []}
    for binary, count in binaries:
        task, busy, name = binary.plan.task, busy_cycles(binary.program), {"program": binary.name}
        tables["Launches"].append(
            {
                **name,
                "launches": count,
                "rows": task.rows,
                "columns": task.tiles * kernel.settings.build.T,
                "passes": task.recipe.passes,
                "cycles each": binary.cycles,
                "lower bound": bounds[binary.name],
                "critical unit": max(busy, key=busy.__getitem__),
            }
        )
        tables["Mapping"].append({**name, "mapping": str(binary.plan.mapping)})
        tables["Busy share"].append(name | {unit: f"{each / binary.cycles:.0%}" for unit, each in busy.items()})
    tables["Candidates"] = [{"fate": fate, "candidates": count} for fate, count in fates.most_common()]
    caveats = dict.fromkeys(caveat for binary, _ in binaries for caveat in binary.timing.caveats)
    tables["Limits of the model"] = [{"limit": caveat} for caveat in caveats]
    counts = {
        "launches": sum(runs.values()),
        "programs": len(binaries),
        "lower_bound": sum(count * bounds[binary.name] for binary, count in binaries),
        "candidates": sum(fates.values()),
        "candidates_timed": fates[TIMED],
    }
    cycles = sum(count * binary.cycles for binary, count in binaries)
    return Report(
        kernel.name,
        KIND,
        cycles,
        "model",
        counts,
        _host_work(kernel),
        tables,
        bottleneck(kernel),
        partial(profile, kernel),
    )


def _host_work(kernel: Kernel) -> list[str]:
    work = ["copy each launch's operands into regions A and B, and its result out of region C"]
    for binary in kernel.binaries.values():
        work += _rearrangements(binary)
    return list(dict.fromkeys(work + kernel.host_work()))


def _rearrangements(binary: Binary) -> list[str]:
    recipe, work = binary.plan.task.recipe, []
    activations, weights = (binary.layout.operands[number] for number in recipe.products[0][:2])
    if any(weights.axes.get(axis, 1) > 1 and axis in weights.across for axis in (CHUNK, STEP)) or any(
        weights.down.get(axis, 1) > 1 for axis in (GROUP, TILE)
    ):
        work.append("pack the weights into fewer DRAM rows")
    if STEP in activations.across and CHUNK in activations.down:
        work.append("fold the activations over several DRAM rows, as K is wider than one")
    if recipe.passes > 1:
        work.append(f"assemble each result from the signs of {recipe.passes} read-out passes")
    return work
