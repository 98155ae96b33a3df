"""A quick screen of what a wider DRAM burst is worth to each layer, with no second machine compiled for."""

from typing import Any

from ..errors import CompileError
from ..host.options import given_options
from ..targets.resolve import resolve_target
from .workload import Workload


def burst_screen(
    workload: Workload, target: Any, options: Any = None, words: int | None = None
) -> list[dict[str, Any]]:
    """The saving is an upper bound for the same program, as the rest of a launch's start-up hides part of a burst."""
    resolved = resolve_target(target)
    testbench = resolved.backend.testbench
    if testbench is None:
        raise CompileError(f"{resolved.backend.kind} has no operand burst to widen")
    rows = []
    for each in workload.compile(
        resolved, given_options(resolved.backend, testbench.published_options, options)
    )._specs():
        bursts = testbench(each.kernel._executable).bursts(words)
        now, widened = (
            sum(x.launches * cycles(x) for x in bursts) for cycles in (lambda x: x.cycles, lambda x: x.widened_cycles)
        )
        rows.append(
            {
                "layer": each.spec.name,
                "shape": "x".join(map(str, each.spec.dims.values())),
                **{f"rows of {region}": max(x.rows[region] for x in bursts) for region in bursts[0].rows},
                "cycles": each.report().cycles,
                "burst": now,
                "widened": widened,
                "saves at most": now - widened,
            }
        )
    return rows
