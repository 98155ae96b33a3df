"""Finds the conditions on a map's indices that are straight edges, and makes a choice by one into a single call.

That call works in place, so it can end a gemm's section, and only a tile that an edge cuts pays for it.
"""

from typing import NamedTuple

from tvm import tirx

from tilelang.ir import indices, nodes
from tilelang.ir.nodes import Expr
from tilelang.transform.check_overflow import overflows

from ...ir.calls import masks, sfpu
from ...ir.calls.masks import Edge
from .arithmetic import is_number, number
from .expr import vector
from .graph import Node
from .lane_indices import LaneIndices

_FAR = 64  # an edge with a limit beyond this misses the tile


class _Bound(NamedTuple):
    edge: Edge
    limit: Expr


def within_edges(condition: Expr, lanes: LaneIndices, is_negated: bool = False) -> Expr | None:
    """A vector of 1 where the condition holds and 0 elsewhere, if it is true just within some edges."""
    if not (lanes.varies(condition) and lanes.is_index_work(condition)):
        return None
    quotients: dict[nodes.Var, Expr] = {}

    def within_tile(step: Expr) -> Expr:
        """A quotient of an axis by whole tiles is the same all over a tile."""
        if step.a not in set(lanes.axes) or max(nodes.as_int(step.b) or 1, 1) % lanes.tensix.tile:
            return step
        quotients[name := nodes.var("quotient")] = step.a // step.b
        indices.bind(lanes.analyzer, name, int(lanes.analyzer.const_int_bound(step.a // step.b).max_value) + 1)
        return name if isinstance(step, tirx.FloorDiv) else step.a - name * step.b

    bounds = _bounds(nodes.rewrite(condition, (tirx.FloorDiv, tirx.FloorMod), within_tile), lanes, is_negated)
    if bounds is None or len(bounds) > masks.MOST_EDGES:
        return None
    bounds = [_Bound(edge, nodes.substitute(limit, quotients)) for edge, limit in bounds]
    row = masks.masking([bound.edge for bound in bounds])
    return vector(row, vector(sfpu.FILL, number(1)), *(bound.limit for bound in bounds), number(0))


def _bounds(condition: Expr, lanes: LaneIndices, is_negated: bool) -> list[_Bound] | None:
    def only_if(test: Expr, limit: Expr | int, otherwise: int) -> Expr:
        sides = [nodes.index(limit), nodes.const(otherwise)]
        return tirx.Select(test, *(sides[::-1] if is_negated else sides))

    if not lanes.varies(condition):
        return [_Bound(Edge(0, 0), only_if(condition, 0, -1))]
    if isinstance(condition, tirx.Not):
        return _bounds(condition.a, lanes, not is_negated)
    if isinstance(condition, tirx.Or if is_negated else tirx.And):
        first, second = (_bounds(part, lanes, is_negated) for part in (condition.a, condition.b))
        return None if first is None or second is None else first + second
    if isinstance(condition, tirx.And | tirx.Or):
        # Either part will do, so one must be the same for the whole tile.
        same, varying = sorted((condition.a, condition.b), key=lanes.varies)
        if lanes.varies(same) or (bounds := _bounds(varying, lanes, is_negated)) is None:
            return None
        return [_Bound(edge, only_if(tirx.Not(same), limit, _FAR)) for edge, limit in bounds]
    if not isinstance(condition, tirx.LT | tirx.LE | tirx.GT | tirx.GE):
        return None
    is_less, is_strict = isinstance(condition, tirx.LT | tirx.LE), isinstance(condition, tirx.LT | tirx.GT)
    less, more = (condition.a, condition.b) if is_less != is_negated else (condition.b, condition.a)
    bound = _bound(less, more, int(is_strict != is_negated), lanes)
    return None if bound is None else [bound]


def _bound(less: Expr, more: Expr, gap: int, lanes: LaneIndices) -> _Bound | None:
    """Of `less + gap <= more`. A call's scalars are taken at the first element of its tile."""
    lower, upper = (indices.linear_form(side, lanes.axes) for side in (less, more))
    if lower is None or upper is None:
        return None
    edge = Edge(*(a - b for a, b in zip(lower[0], upper[0], strict=True)))
    if max(map(abs, edge)) > 1:
        return None
    wide = nodes.cast(more, "int64") - nodes.cast(less, "int64") - gap
    if nodes.dtype_of(less) == "int32" and not any(overflows(lanes.analyzer, wide + n) for n in (-_FAR, _FAR)):
        return _Bound(edge, more - less - gap)
    return _Bound(edge, nodes.cast(tirx.min(tirx.max(wide, -_FAR), _FAR), "int32"))


def with_masks_in_place(node: Node, _original: Node) -> Node:
    """A choice between a tile and a constant by some edges, or a sum with such a choice between 0 and a constant."""
    if edges := edges_of_choice(node):
        condition, seen, hidden = node.operands
        return node.call(masks.masking(edges), [seen], [*condition.arguments[:-1], *hidden.arguments])
    if node.row is sfpu.ON_TILES["add"]:
        for term, mask in (node.operands, node.operands[::-1]):
            if edges := _masked_fill(mask, 0):
                return node.call(masks.masking(edges, adds=True), [term], mask.arguments)
    return node


def edges_of_choice(node: Node) -> list[Edge]:
    """Those within which a choice gives a tile, and beyond which a constant. None for any other node."""
    if node.row not in (sfpu.WHERE, sfpu.SELECT):
        return []
    condition, _, hidden = node.operands
    edges = _masked_fill(condition, 1)
    return edges if edges and is_number(condition.arguments[-1], 0) and hidden.row is sfpu.FILL else []


def _masked_fill(node: Node, value: float) -> list[Edge]:
    """The edges of a mask that sets part of a tile of `value`; none for any other node."""
    if node.row is None or not masks.is_mask(node.row) or masks.adds_value(node.row):
        return []
    (seen,) = node.operands
    return masks.edges_of(node.row) if seen.row is sfpu.FILL and is_number(seen.arguments[0], value) else []
