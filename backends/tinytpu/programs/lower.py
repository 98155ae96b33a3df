"""Lowers each launch's scheduled loops to instructions, and proves the result legal and free of hangs."""

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc

from ..machine import IllegalProgram, assemble, time_program
from ..mapper.layout import lay_out
from ..mapper.select import select
from ..mapper.unroll import Unroller
from ..target import Settings
from . import launch


@nodes.function_pass
def select_instructions(func: PrimFunc, mod: Module) -> PrimFunc:
    """Needs scheduled IR. Leaves device IR, peeled and unrolled as the mapping says."""
    if not launch.is_launch(func):
        return func
    settings, (task, mapping, _) = Settings.of(mod), launch.Plan.of(func)
    body = select(launch.nest_of(func.body), task, mapping, lay_out(task, mapping, settings.build), settings)
    return nodes.with_body(func, launch.device_ir(Unroller(body, settings).instructions(dict(mapping.unroll))))


@nodes.function_pass
def verify_programs(func: PrimFunc, mod: Module) -> PrimFunc:
    """Applies the ISA's rules, and runs the timing model, because a legal program can hang the hardware."""
    if launch.is_launch(func):
        try:
            program = assemble(launch.instructions_of(func.body), Settings.of(mod).build)
        except IllegalProgram as error:
            raise CompileError(f"malformed device IR: {error}") from None
        if hang := time_program(program).hang:
            raise CompileError(f"malformed device IR: {hang}")
    return func
