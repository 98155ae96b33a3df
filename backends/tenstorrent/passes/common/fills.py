"""What a load holds outside its tensor."""

from tilelang.ir import nodes, tile
from tilelang.ir.launch import safe_value
from tilelang.ir.nodes import PrimFunc

from ...ir.moderate import MODERATE


def has_moderate_fill(op: tile.TileOp, func: PrimFunc) -> bool:
    """Whether `op` loads floats, and all of them are moderate if the tensor's are."""
    if not isinstance(op, tile.Load) or not nodes.is_float(nodes.dtype_of(op.result)):
        return False
    is_filled = op.fills_padding or bool(op.ragged_axes)
    return not is_filled or abs(safe_value(func, op.window.source).value) <= MODERATE
