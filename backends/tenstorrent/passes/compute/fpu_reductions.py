"""Which reductions the FPU may do. The SFPU does the others, in float32 and by IEEE's rules."""

from collections.abc import Sequence

from tilelang.ir import nodes, tile

from ...ir.calls import fpu
from ...ir.tensix import Tensix
from ...ir.values import Tolerance, type_of
from ..vectors.short_values import true_float16
from .op_steps import lane_axis


class FpuReductions:
    def __init__(self, ops: Sequence[tile.TileOp], tensix: Tensix) -> None:
        self.tensix, self.float16 = tensix, true_float16(ops)

    def suits(self, op: tile.Reduce) -> bool:
        return self.is_precise_enough(op) and not (type_of(op.source).may_be_nan or type_of(op.result).may_be_nan)

    def is_precise_enough(self, op: tile.Reduce) -> bool:
        dtype, tolerance = nodes.dtype_of(op.source), type_of(op.result).tolerance
        if (op.kind, lane_axis(op)) not in fpu.REDUCE or not nodes.is_float(dtype):
            return False
        is_short = dtype == "bfloat16" or not self.tensix.dst_is_32_bit
        if op.kind == "max":  # it must not be cut to tf32, or it equals none of its terms
            return is_short or op.source in self.float16
        if min(tolerance, type_of(op.source).tolerance) >= Tolerance.FLOAT16 or not self.tensix.dst_is_32_bit:
            return True
        # A sum down the columns takes its terms through SrcA, which drops float16's last bit.
        return tolerance >= Tolerance.SUMS and (is_short or (op.source in self.float16 and lane_axis(op) == 1))
