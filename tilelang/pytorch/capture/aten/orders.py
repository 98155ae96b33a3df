"""Rules for the places of extremes, top-k, sorts and running sums."""

import math
from functools import partial
from typing import Any

from ....ops.operands import Operand
from ....ops.order_op import plan_best, plan_places_of_best, plan_position, plan_values_of_best, shape_of_best
from ....ops.scan_op import plan_cumsum
from ...graph.formulas import device_dtype
from ...graph.nodes import Node
from .elementwise import pointwise
from .reductions import reduced
from .rules import Context, rule


def _as_numbers(b: Context, x: Node) -> Node:
    """With an axis at least, and no bools."""
    return b.with_rank(b.convert(x, "int32") if x.dtype == "bool" else x, max(len(x.shape), 1))


def _position(kind: str, b: Context, result: Operand, x: Node, dim: int | None = None) -> Node:
    x = _as_numbers(b, b.reshape(x, (math.prod(x.shape),)) if dim is None else x)
    axis = (dim or 0) % len(x.shape)
    made = b.library(plan_position, [kind, x, axis], (*x.shape[:axis], 1, *x.shape[axis + 1 :]), result.dtype)
    b.index_bounds[made] = x.shape[axis]
    return b.reshape(made, result.shape)


def _extreme(kind: str, b: Context, result: Any, x: Node, other: Node | None = None, dim: int | None = None) -> Any:
    if other:
        return pointwise(f"{kind}imum", b, result, x, other)
    if dim is None:
        return reduced(kind, b, result, x)
    return [reduced(kind, b, result[0], x, dim), _position(kind, b, result[1], x, dim)]


for _name in "max", "min":
    rule(_name, in_result="keepdim")(partial(_extreme, _name))
    rule(f"arg{_name}", in_result="keepdim")(partial(_position, _name))


@rule("topk", in_result="k", no_effect="sorted")
def _top(b: Context, result: Any, x: Node, dim: int = -1, largest: bool = True) -> list[Node]:
    if not math.prod(result[0].shape):
        return [b.empty(each.shape, each.dtype) for each in result]
    rows = b.swap(_as_numbers(b, x), dim, -1)
    length, count = rows.shape[-1], (result[0].shape or (1,))[dim]
    best = b.library(plan_best, [rows, count, largest], shape_of_best(rows.shape, count), "int32")
    while best.shape[-1] > count:
        best = b.library(plan_best, [best, count, None], shape_of_best(best.shape[1:], count), "int32")
    values = b.library(plan_values_of_best, [best, device_dtype(rows.dtype), largest], best.shape[1:], rows.dtype)
    places = b.library(plan_places_of_best, [best, length], best.shape[1:], "int64")
    b.index_bounds[places] = length
    return [b.reshape(b.swap(each, dim, -1), result[0].shape) for each in (b.convert(values, x.dtype), places)]


@rule("sort", no_effect="stable")
def _sort(b: Context, result: Any, x: Node, dim: int = -1, descending: bool = False) -> list[Node]:
    return _top(b, result, x, dim, descending)


@rule("cumsum", in_result="dtype")
def _cumsum(b: Context, result: Operand, x: Node, dim: int) -> Node:
    x = b.convert(x, result.dtype)
    return b.library(plan_cumsum, [x, dim % len(x.shape)], x.shape, x.dtype) if math.prod(x.shape) > 1 else x
