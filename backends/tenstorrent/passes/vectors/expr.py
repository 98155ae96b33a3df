"""Expressions over whole tiles: trees of device calls whose DST slots are still to be chosen."""

from collections.abc import Iterable

from tvm import tirx

from tilelang.ir import nodes, scheduled, tile
from tilelang.ir.nodes import Buffer, Expr

from ...ir.calls.row import DeviceCall
from ...ir.calls.sfpu import TRANSPOSE_IN_DST
from ...ir.calls.sfpu_steps import STEP_ROWS
from ...ir.calls.table import CALLS
from ...ir.formats import Format, kind_of
from ...ir.values import retyped

VECTOR = "tt.vector"
SO_FAR = "tt.so_far"
for _op in (VECTOR, SO_FAR):
    nodes.register_op(_op, has_effects=False)

# Tiles that the reader writes once, and that stay for the whole launch.
CONSTANT = "tile.constant"
LANE_NUMBERS, SCALER, WIDE_SCALER, HALF_SCALER = "lane_numbers", "scaler", "wide_scaler", "half_scaler"


def constant(name: str, side: int) -> Buffer:
    made = nodes.buffer(name, (1, 1, side, side), "bfloat16" if name == SCALER else "float32", CONSTANT)
    return retyped(made, format=Format.FLOAT16) if name == HALF_SCALER else made


def result_dtype(call: DeviceCall, dtypes: Iterable[str]) -> str:
    """Of a call, given the dtypes of the tiles that it takes."""
    return call.yields or ("float32" if kind_of([*dtypes][-1]) == "float" else "int32")


def vector(call: DeviceCall, *operands: Expr | int, **attributes: int) -> Expr:
    """`operands` are vector expressions, then the tiles that the call reads, and then scalars."""
    tiles = [x for x in operands if is_vector(x) or isinstance(x, nodes.Load | nodes.Region)]
    dtype = result_dtype(call, map(nodes.dtype_of, tiles))
    return nodes.call(VECTOR, operands, dtype, call=call.name, **call.attributes, **attributes)


def on_tile(call: DeviceCall, operand: Expr, *others: Expr) -> Expr:
    """A call within a map's own expression, which keeps its operand's dtype. A read takes the element's whole tile."""
    return nodes.call(VECTOR, [operand, *others], nodes.dtype_of(operand), call=call.name, **call.attributes)


def across_lanes(call: DeviceCall, operand: Expr, axis: int) -> Expr:
    """A call that works along rows, made to work along a tile's `axis`. `operand` may be a map's own expression."""
    for step in (call,) if axis == 1 else (TRANSPOSE_IN_DST, call, TRANSPOSE_IN_DST):
        operand = on_tile(step, operand)
    return operand


def constant_vector(call: DeviceCall, tile: Buffer) -> Expr:
    return vector(call, scheduled.tile_at(tile, [0, 0]))


def so_far(dtype: str, *in_dst: Expr) -> Expr:
    """What the accumulator's tile already holds. In a map, that is an element of a value that is kept in DST."""
    return nodes.call(SO_FAR, in_dst, dtype)


def is_vector(expr: Expr) -> bool:
    return nodes.op_name(expr) in (VECTOR, SO_FAR)


def call_of(expr: Expr) -> DeviceCall | None:
    if nodes.op_name(expr) != VECTOR:
        return None
    row = STEP_ROWS.get(name := expr.attrs["call"]) or CALLS[name]
    return row.variants(str(expr.attrs["variant"])) if row.variants else row


def vector_of(op: tile.TileOp | None) -> Expr | None:
    """The vector expression of a map that has been given one; None for any other op."""
    if not isinstance(op, tile.Map):
        return None
    expr = op.expr.value if isinstance(op.expr, tirx.Cast) else op.expr
    return expr if is_vector(expr) else None
