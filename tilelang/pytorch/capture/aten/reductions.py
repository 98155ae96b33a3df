"""Rules for sums, extremes and variances along axes."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from ....ir.nodes import is_float
from ....ops.operands import Operand, working_dtype
from ....ops.reduce_op import plan_reduction
from ...graph.nodes import Node, Permute, Refused
from .elementwise import pointwise
from .images import CHANNELS_FIRST, average_pool
from .rules import Context, Ints, rule


def _axes(x: Node, dim: Ints | int | None) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(each % len(x.shape) for each in dims if x.shape)


def _reduce(kind: str, b: Context, result: Operand, x: Node, dim: Ints | int | None = None) -> Node:
    """torch converts each term to the result's dtype, and rounds or wraps only the total."""
    axes = _axes(x, dim)
    if not axes or result.dtype != "int64" or x.dtype == "bool" or is_float(x.dtype):  # the kernel widens integers
        x = b.convert(x, result.dtype)
    if kind == "mean" and x.op == Permute(CHANNELS_FIRST) and axes == [2, 3]:
        return b.reshape(average_pool(2, b, replace(result, shape=(*x.shape[:2], 1, 1)), x, x.shape[2:]), result.shape)
    # One kernel takes each run of neighbouring axes.
    runs: list[tuple[int, ...]] = []
    for axis in axes:
        if runs and runs[-1][-1] == axis - 1:
            runs[-1] += (axis,)
        else:
            runs.append((axis,))
    dtype = result.dtype
    if kind == "sum" and not is_float(dtype):
        dtype = "int32" if dtype == "bool" else working_dtype(dtype)
    elif kind in ("sum", "mean") and len(runs) > 1:
        x = b.convert(x, dtype := working_dtype(dtype))
    for run in runs:
        shape = [1 if axis in run else size for axis, size in enumerate(x.shape)]
        x = b.library(plan_reduction, [kind, x, run, True], shape, dtype)
    return b.reshape(b.convert(x, result.dtype), result.shape)


for _name in "sum", "mean", "amax", "amin":
    rule(_name, in_result="keepdim dtype")(partial(_reduce, _name.removeprefix("a")))


def _extreme(kind: str, b: Context, result: Any, x: Node, other: Node | None = None, dim: int | None = None) -> Node:
    if other:
        return pointwise(f"{kind}imum", b, result, x, other)
    return _reduce(kind, b, result[0] if isinstance(result, list) else result, x, dim)


for _name in "max", "min":
    rule(_name, in_result="keepdim")(partial(_extreme, _name))


@rule("var", in_result="keepdim")
def _variance(
    b: Context, result: Operand, x: Node, dim: Ints | None = None, unbiased: bool = True, correction: Any = None
) -> Node:
    axes, wide = _axes(x, dim), working_dtype(x.dtype)
    kept = Operand(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), wide)
    deviation = b.pointwise("sub", [x, _reduce("mean", b, kept, x, axes), 1], x.shape, wide)
    total = _reduce("sum", b, replace(result, dtype=wide), b.pointwise("square", [deviation], x.shape, wide), axes)
    count = math.prod(x.shape[axis] for axis in axes) - (int(unbiased) if correction is None else correction)
    return pointwise("div", b, result, total, float(max(count, 0)))


@rule("linalg_vector_norm", in_result="keepdim dtype")
def _vector_norm(b: Context, result: Operand, x: Node, ord: float = 2, dim: Ints | None = None) -> Node:
    if ord not in (1, 2):
        raise Refused("only the norms of order 1 and 2 have kernels")
    terms = b.pointwise("abs" if ord == 1 else "square", [x], x.shape, working_dtype(result.dtype))
    total = _reduce("sum", b, replace(result, dtype=terms.dtype), terms, dim)
    return b.convert(total, result.dtype) if ord == 1 else pointwise("sqrt", b, result, total)
