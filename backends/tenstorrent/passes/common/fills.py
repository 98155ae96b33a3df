"""The constants that fill values: what a load holds outside its tensor, and what a state starts with."""

from collections.abc import Sequence

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.launch import safe_value
from tilelang.ir.nodes import Buffer, PrimFunc, Stmt

from ...ir.moderate import MODERATE


def has_moderate_fill(op: tile.TileOp, func: PrimFunc) -> bool:
    """Whether `op` loads floats, and all of them are moderate if the tensor's are."""
    if not isinstance(op, tile.Load) or not nodes.is_float(nodes.dtype_of(op.result)):
        return False
    is_filled = op.fills_padding or bool(op.ragged_axes)
    return not is_filled or abs(safe_value(func, op.window.source).value) <= MODERATE


def constant_after(statements: Sequence[Stmt], state: Buffer) -> float | None:
    """The constant that they leave in all of a state, if there is one."""
    last = next((s for s in reversed(statements) if any(state.same_as(op.result) for op in tile.ops_in(s))), None)
    if last is None or not isinstance(carry := tile.parse(last), tile.Carry):
        return None
    maker = next((op for op in tile.ops_in(nodes.seq(statements)) if carry.source.same_as(op.result)), None)
    return float(maker.expr.value) if isinstance(maker, tile.Map) and isinstance(maker.expr, tirx.FloatImm) else None
