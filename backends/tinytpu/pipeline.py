"""TinyTPU's passes, in order."""

import tvm

from tilelang.ir import nodes
from tilelang.ir.nodes import Module
from tilelang.ir.signature import scalar_vars
from tilelang.transform.pipeline import TO_TILE_IR

from .formulas.axes import merge_axes
from .formulas.formula import verify_formulas
from .formulas.recover import recover_formulas
from .formulas.screen import screen_operations
from .layers.layer import verify_layers
from .layers.plan import plan_layers
from .programs.lower import select_instructions, verify_programs
from .programs.schedule import schedule_launches, verify_schedules

TO_PROGRAMS = (
    *TO_TILE_IR,
    recover_formulas,
    merge_axes,
    verify_formulas,
    plan_layers,
    verify_layers,
    schedule_launches,
    verify_schedules,
    select_instructions,
    verify_programs,
)


@nodes.module_pass
def lower_if_static(mod: Module) -> Module:
    """A program has no arguments, so a kernel with scalars or dynamic sizes is lowered when called."""
    return mod if scalar_vars(mod["main"]) else tvm.transform.Sequential(list(TO_PROGRAMS))(mod)


PIPELINE = (screen_operations, lower_if_static)
