"""Tells the values that the compiler adds from the author's, and refuses them if it is asked to."""

from tilelang.errors import CompileError
from tilelang.ir import tile
from tilelang.ir.nodes import Module, PrimFunc

from ...ir.tensix import option
from ...ir.types import LaunchType
from ...ir.values import Home, type_of
from ..common.kinds import launch_pass


@launch_pass
def note_authors_values(func: PrimFunc, mod: Module) -> PrimFunc:
    """Needs tile IR as the shared passes leave it. The backend gives its own values other names."""
    if option(mod, "compiler_dfbs") and option(mod, "reuse_user_dfbs"):
        return func
    names = {op.result.name for op in tile.ops_in(func.body) if op.result is not None}
    return LaunchType.update(func, authors_values=sorted(names))


@launch_pass
def check_intermediates(func: PrimFunc, mod: Module) -> PrimFunc:
    """Without `compiler_dfbs`, refuses a value of the compiler's that passes from one computation to another."""
    if option(mod, "compiler_dfbs"):
        return func
    ops = list(tile.ops_in(func.body))
    stored, authors = {op.source for op in ops if isinstance(op, tile.Store)}, LaunchType.of(func).authors_values
    for op in (op for op in ops if isinstance(op, tile.Map | tile.Reduce | tile.Gemm)):
        is_queued = type_of(op.result).home is not Home.DST and not type_of(op.result).is_for_guard
        if is_queued and op.result not in stored and op.result.name not in authors:
            message = f"this needs an intermediate buffer, {op.result.name}, and compiler_dfbs is off"
            raise CompileError(message, op.span, "leave it on, or write the step's result to a buffer of your own")
    return func
