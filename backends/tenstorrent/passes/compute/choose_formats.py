"""Gives each temporary the narrowest format that loses nothing of what DST held.

A temporary goes from one computation to another. What the writer takes keeps the format of its tensor.
Needs all the values that the compute kernel will have.
"""

from tilelang.ir import tile
from tilelang.ir.nodes import Module, PrimFunc

from ...ir.formats import Format
from ...ir.tensix import Tensix
from ...ir.values import with_types
from ..common.kinds import launch_pass


@launch_pass
def choose_formats(func: PrimFunc, mod: Module) -> PrimFunc:
    if Tensix.of(mod).dst_is_32_bit:
        return func
    ops = list(tile.ops_in(func.body))
    computed = {op.result for op in ops if isinstance(op, tile.Map | tile.Reduce | tile.Gemm)}
    temporaries = computed - {op.source for op in ops if isinstance(op, tile.Store)}
    return with_types(func, {value: {"format": Format.BFLOAT16} for value in temporaries})
