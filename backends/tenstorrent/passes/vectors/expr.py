"""Expressions over whole tiles: trees of device calls whose DST slots are still to be chosen."""

from tilelang.ir import nodes, scheduled
from tilelang.ir.nodes import Buffer, Expr

from ...calls.row import DeviceCall
from ...calls.sfpu import TRANSPOSE_IN_DST
from ...calls.table import CALLS
from ...formats import kind_of

_VECTOR = "tt.vector"
_SO_FAR = "tt.so_far"
EVALUATE = "tt.evaluate"  # a step of scheduled IR: (accumulator tile, vector expression)
for _op in (_VECTOR, _SO_FAR):
    nodes.register_op(_op, has_effects=False)
nodes.register_op(EVALUATE)

# Tiles that the reader writes once, and that stay for the whole launch.
CONSTANT = "tile.constant"
LANE_NUMBERS, SCALER = "lane_numbers", "scaler"


def constant(name: str, side: int) -> Buffer:
    return nodes.buffer(name, (1, 1, side, side), "bfloat16" if name == SCALER else "float32", CONSTANT)


def vector(call: DeviceCall, *operands: Expr | int) -> Expr:
    """`operands` are vector expressions and then scalars, or else the one tile that the call reads."""
    tiles = [x for x in operands if is_vector(x) or isinstance(x, nodes.Load | nodes.Region)]
    dtype = call.yields or ("float32" if kind_of(nodes.dtype_of(tiles[-1])) == "float" else "int32")
    return nodes.call(_VECTOR, operands, dtype, call=call.name)


def across_lanes(call: DeviceCall, operand: Expr, axis: int) -> Expr:
    """A call that works along rows, made to work along a tile's `axis`. `operand` may be a map's own expression."""
    for step in (call,) if axis == 1 else (TRANSPOSE_IN_DST, call, TRANSPOSE_IN_DST):
        operand = nodes.call(_VECTOR, [operand], nodes.dtype_of(operand), call=step.name)
    return operand


def constant_vector(call: DeviceCall, tile: Buffer) -> Expr:
    return vector(call, scheduled.tile_at(tile, [0, 0]))


def so_far(dtype: str) -> Expr:
    """What the accumulator's tile already holds. It must be the first operand to be evaluated."""
    return nodes.call(_SO_FAR, [], dtype)


def is_vector(expr: Expr) -> bool:
    return nodes.op_name(expr) in (_VECTOR, _SO_FAR)


def call_of(expr: Expr) -> DeviceCall | None:
    return CALLS[expr.attrs["call"]] if nodes.op_name(expr) == _VECTOR else None


def slots_needed(expr: Expr) -> int:
    """Sethi-Ullman numbering: the hungriest operand goes first, and each result holds one slot."""
    needs = sorted((slots_needed(operand) for operand in expr.args if is_vector(operand)), reverse=True)
    return max((held + need for held, need in enumerate(needs)), default=1)
