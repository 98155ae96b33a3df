"""Spares a guarded exponential its care for NaN, where only a row or a column that it subtracts could bring one.

That statistic's NaNs become -inf beforehand. The exponential then overflows there and its guard sounds, as it would
have for NaN. The same map takes the scale out of the statistic, so that the exponential's own product applies it.
"""

import math

from tvm import tirx

from tilelang.ir import nodes, tile

from ....ir.calls import fpu, sfpu
from ...common.room import Room
from ...vectors.arithmetic import number
from ...vectors.exponentials import EXPONENTIALS
from ...vectors.graph import Node, set_apart, with_graph
from ..ranges import Ranges
from .premises import Kind, Premise, is_finite

_SCALING = sfpu.ON_SCALAR["mul"]


def with_loud_shifts(ranges: Ranges, premises: list[Premise], room: Room) -> dict[tile.TileOp, list[tile.TileOp]]:
    """What stands for each such map."""
    guarded = {premise.op for premise in premises if premise.kind is Kind.FACTOR}
    products = {op.result for op in ranges.ops if isinstance(op, tile.Gemm) and op.addend is None}
    found: dict[tile.TileOp, list[tile.TileOp]] = {}
    for op, root in zip(ranges.ops, ranges.graphs, strict=True):
        if op not in guarded or not isinstance(op, tile.Map) or root is None or root.row not in EXPONENTIALS:
            continue
        (difference,) = root.operands
        if difference.row is not sfpu.ON_TILES["sub"]:
            continue
        scores, shift = difference.operands
        if shift.row not in (fpu.SPREAD_ROW, fpu.SPREAD_COLUMN) or not ranges.of_nodes[shift].may_be_nan:
            continue
        *batch, rows, columns = nodes.static_shape(op.result)
        shape = (*batch, *((1, columns) if shift.row is fpu.SPREAD_ROW else (rows, 1)))
        result = tile.new_value(f"{op.result.name}_shift", shape, "float32")
        if is_finite(ranges.of_nodes[scores]) and room.take(result):
            # A product's last bit must cancel a huge mask's, so only the scale of a gemm's own result may move.
            is_scaled = _is_scaled(scores) and not products.isdisjoint(scores.operands[0].sources)
            found[op] = _rewritten(op, root, result, is_scaled)
    return found


def _is_scaled(scores: Node) -> bool:
    if scores.row is not _SCALING or not isinstance(scale := scores.arguments[0], tirx.FloatImm):
        return False
    return bool(2**-60 < scale.value < 2**60)


def _rewritten(op: tile.Map, root: Node, result: nodes.Buffer, is_scaled: bool) -> list[tile.TileOp]:
    (difference,) = root.operands
    scores, shift = difference.operands
    loud = shift.call(sfpu.ON_SCALAR["max"], [shift.call(fpu.COPY, (), shift.tiles)], [number(-math.inf)])
    loud = loud.call(_SCALING, [loud], [number(1 / scores.arguments[0].value)]) if is_scaled else loud
    assert shift.row is not None
    made, spread = set_apart(op, loud, result, shift.row)
    power = difference.call(sfpu.ON_TILES["sub"], [scores.operands[0] if is_scaled else scores, spread])
    power = difference.call(_SCALING, [power], scores.arguments) if is_scaled else power
    assert root.row is not None
    return [made, with_graph(op, root.call(root.row, [power]))]
