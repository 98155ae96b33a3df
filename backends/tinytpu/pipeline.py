"""TinyTPU's passes, in order."""

import tvm

from tilelang.ir.signature import scalar_vars
from tilelang.transform import refusals
from tilelang.transform.pipeline import TO_TILE_IR

from .formulas.axes import merge_axes
from .formulas.formula import verify_formulas
from .formulas.observers import drop_observers
from .formulas.recover import recover_formulas
from .formulas.screen import screen_operations
from .layers.layer import verify_layers
from .layers.plan import plan_layers
from .programs.lower import select_instructions, verify_programs
from .programs.schedule import schedule_launches, verify_schedules

TO_PROGRAMS = (
    *TO_TILE_IR,
    refusals.refuse("TinyTPU", refusals.atomic_stores, refusals.scalar_code, refusals.fetches),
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


def _if_static(step: tvm.transform.Pass) -> tvm.transform.Pass:
    """A program has no arguments, so a kernel with scalars or dynamic sizes is lowered when called."""
    return tvm.transform.module_pass(
        lambda mod, _context: mod if scalar_vars(mod["main"]) else step(mod), opt_level=0, name=step.info.name
    )


PIPELINE = (drop_observers, screen_operations, *map(_if_static, TO_PROGRAMS))
