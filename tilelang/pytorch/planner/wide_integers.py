"""Token ids and masks are int64 in torch, and int32 on a device. This finds the inputs for which that loses nothing."""

import math
from collections.abc import Sequence

import numpy as np

from ...ir.nodes import is_float
from ...ir.numbers import integer_range
from ...ops.channel_op import plan_pool_places
from ...ops.gather_op import plan_embedding
from ...ops.index_op import plan_gather, plan_scatter
from ...ops.order_op import plan_places_of_best, plan_position, plan_values_of_best
from ...ops.reduce_op import plan_reduction
from ...ops.scan_op import plan_cumsum
from ..graph.nodes import Library, Move, Node, Pointwise, Pool, in_order, resolved

_MOST = 2**31 - 1
_PICKING = ("convert", "where", "abs", "neg", "relu", "maximum", "minimum", "clamp", "clamp_min", "clamp_max")


def int64_limit(outputs: Sequence[Node]) -> tuple[int, list[Node]]:
    """The largest magnitude that an uploaded int64 may have, and the nodes that may overflow however small that is."""
    nodes = [node for node in in_order(outputs) if node.dtype == "int64" and not node.is_on_host]
    for limit in (2**bits - 1 for bits in range(31, 0, -1)):
        reaches: dict[Node, float] = {}
        for node in nodes:
            reaches[node] = _reach(node, [reaches.get(each) or _given(each, limit) for each in node.inputs])
        if not (overflowing := [node for node in nodes if reaches[node] > _MOST]):
            return limit, []
    return _MOST, [node for node in overflowing if not set(node.inputs) & set(overflowing)]


def _given(node: Node, limit: int) -> float:
    if is_float(node.dtype):
        return math.inf
    if node.array is not None:
        return float(np.abs(node.array.astype(float)).max(initial=0))
    return limit if node.dtype == "int64" else max(map(abs, integer_range(node.dtype)))


def _reach(node: Node, inputs: list[float]) -> float:
    match node.op:
        case Move() | Pool(divisor=None):
            return max(inputs)
        case Library(plan, (kind, *_)) if plan is plan_reduction:
            return inputs[0] * (
                math.prod(node.inputs[0].shape) // max(math.prod(node.shape), 1) if kind == "sum" else 1
            )
        case Library(plan) if plan in (plan_gather, plan_embedding):
            return inputs[0]
        case Library(plan) if plan in (plan_position, plan_pool_places):
            return math.prod(node.inputs[0].shape)
        case Library(plan, (_, length)) if plan is plan_places_of_best:
            return length
        case Library(plan) if plan is plan_values_of_best:  # they come from a tensor that is judged by itself
            return _MOST
        case Library(plan, (_, axis)) if plan is plan_cumsum:
            return inputs[0] * node.shape[axis]
        case Library(plan, (*_, axis, shape, kind)) if plan is plan_scatter and kind != "prod":
            return inputs[0] + inputs[2] * shape[axis] if kind == "sum" else max(inputs[0], inputs[2])
        case Pointwise("div" | "floor_divide" | "remainder" | "sign", arguments) if node.dtype == node.inputs[0].dtype:
            return max(abs(each) for each in resolved(arguments, inputs) if isinstance(each, int | float))
        case Pointwise(function, arguments):
            sizes = [abs(each) for each in resolved(arguments, inputs) if isinstance(each, int | float)]
            if function in ("add", "sub", "rsub"):
                return (sizes[0] + sizes[1]) * max(sizes[2], 1)
            return math.prod(sizes) if function == "mul" else max(sizes) if function in _PICKING else math.inf
    return math.inf
