"""Which reductions the FPU may do. The SFPU does the others, in float32 and by IEEE's rules."""

from tilelang.ir import nodes, tile

from ...ir.calls import fpu
from ...ir.tensix import Tensix
from ...ir.values import Tolerance, fits, type_of
from .op_steps import lane_axis


def reduces_on_fpu(op: tile.Reduce, tensix: Tensix) -> bool:
    return is_precise_enough(op, tensix) and not (type_of(op.source).may_be_nan or type_of(op.result).may_be_nan)


def is_precise_enough(op: tile.Reduce, tensix: Tensix) -> bool:
    if (op.kind, lane_axis(op)) not in fpu.REDUCE or not nodes.is_float(nodes.dtype_of(op.source)):
        return False
    if not tensix.dst_is_32_bit:
        return True
    if op.kind == "max":  # cut to tf32 it equals none of its terms, which only `relax_maxima` allows
        return fits(op.source, "float16") or fits(op.result, "float16")
    tolerance = type_of(op.result).tolerance
    if min(tolerance, type_of(op.source).tolerance) >= Tolerance.FLOAT16:
        return True
    # A sum down the columns takes its terms through SrcA, which drops float16's last bit.
    return tolerance >= Tolerance.SUMS and fits(op.source, "float16" if lane_axis(op) == 1 else "bfloat16")
