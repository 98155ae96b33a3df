"""Reads format 1 of saved IR, whose loops did not poll for interrupts."""

import tvm
from tvm import tirx

from ...ir import nodes
from ...ir.nodes import Module
from .lowering.poll_for_interrupts import DURATION


def upgrade_ir(mod: Module, passes_run: list[str]) -> tuple[Module, list[str]]:
    if "OutlineLoops" not in passes_run:
        return mod, passes_run
    func, place = mod["main"].with_attr(DURATION, "brief"), passes_run.index("OutlineLoops")
    if "FlattenMemory" in passes_run:
        func = tirx.PrimFunc(
            [*func.params, nodes.var("flag.address", "int64")], func.body, attrs=func.attrs, span=func.span
        )
    return tvm.IRModule({"main": func}, attrs=mod.attrs), [
        *passes_run[:place],
        "PollForInterrupts",
        *passes_run[place:],
    ]
