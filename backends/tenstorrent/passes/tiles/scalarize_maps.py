"""Turns the parts of a map that the vector unit cannot compute into scalar code. Needs tile axes last."""

from tilelang.errors import CompileError
from tilelang.ir import evaluate, indices, nodes, tile
from tilelang.ir.nodes import Expr, Module, PrimFunc

from ...ir.formats import SMALL_FLOATS, WIDE
from ...ir.tensix import Tensix
from ..common.cutting import Cutter
from ..common.element_loops import with_ops_rewritten
from ..common.kinds import launch_pass
from ..vectors.expr import LANE_NUMBERS, constant
from ..vectors.translate import Translator


@launch_pass
def scalarize_maps(func: PrimFunc, mod: Module) -> PrimFunc:
    tensix, analyzer = Tensix.of(mod), indices.analyzer_for(func)
    lane_numbers = constant(LANE_NUMBERS, tensix.tile)

    def is_refused(op: tile.Map) -> bool:
        for axis, extent in zip(op.axes, op.result.shape, strict=True):
            indices.bind(analyzer, axis, extent)
        try:
            Translator(op, analyzer, tensix, lane_numbers).translate(False)
        except CompileError:
            return True
        return False

    def expand(op: tile.TileOp) -> list[tile.TileOp]:
        return Cutter(op, analyzer, is_refused, _reason).ops() if isinstance(op, tile.Map) else [op]

    return with_ops_rewritten(func, expand)


def _reason(expr: Expr) -> str:
    dtypes = [nodes.dtype_of(part) for part in (expr, *evaluate.operands(expr))]
    if dtypes[0] in SMALL_FLOATS and not isinstance(expr, nodes.Call):
        return f"rounding to {dtypes[0]}"
    if wide := [dtype for dtype in dtypes if dtype in WIDE]:
        return f"arithmetic in {wide[0]}"
    if type(expr) in evaluate.DIVISIONS:
        return "an integer division"
    return f"{(nodes.op_name(expr) or type(expr).__name__).rpartition('.')[2].lower()} of {dtypes[-1]}"
