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
from .rules import Context, Ints, OtherForm, rule


def _axes(x: Node, dim: Ints | int | None) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(each % len(x.shape) for each in dims if x.shape)


def _keeps_order(order: Ints, axes: Ints) -> bool:
    """Whether a permutation moves only these axes past the others."""
    others = [each for axis, each in enumerate(order) if axis not in axes]
    return bool(axes) and others == sorted(others)


def reduced(kind: str, b: Context, result: Operand, x: Node, dim: Ints | int | None = None) -> Node:
    """torch converts each term to the result's dtype, and rounds or wraps only the total."""
    axes = _axes(x, dim)
    if not axes or result.dtype != "int64" or x.dtype == "bool" or is_float(x.dtype):  # the kernel widens integers
        x = b.convert(x, result.dtype)
    if kind == "mean" and x.op == Permute(CHANNELS_FIRST) and axes == [2, 3]:
        return b.reshape(average_pool(2, b, replace(result, shape=(*x.shape[:2], 1, 1)), x, x.shape[2:]), result.shape)
    if isinstance(x.op, Permute) and not x.is_on_host and _keeps_order(x.op.order, axes):  # so nothing need be moved
        return reduced(kind, b, result, x.inputs[0], [x.op.order[axis] for axis in axes])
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
    rule(_name, in_result="keepdim dtype")(partial(reduced, _name.removeprefix("a")))


def _truth(kind: str, b: Context, result: Operand, x: Node, dim: Ints | int | None = None) -> Node:
    if not math.prod(x.shape):
        raise OtherForm
    counts = b.convert(b.convert(x, "bool"), "int32")
    return b.convert(reduced(kind, b, replace(result, dtype="int32"), counts, dim), result.dtype)


rule("any", in_result="keepdim")(partial(_truth, "max"))
rule("all", in_result="keepdim")(partial(_truth, "min"))


def variance_and_mean(b: Context, result: Operand, x: Node, dim: Ints | None, correction: float) -> list[Node]:
    axes, wide = _axes(x, dim), working_dtype(x.dtype)
    kept = Operand(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), wide)
    mean = reduced("mean", b, kept, x, axes)
    deviation = b.pointwise("sub", [x, mean, 1], x.shape, wide)
    total = reduced("sum", b, replace(result, dtype=wide), b.pointwise("square", [deviation], x.shape, wide), axes)
    count = math.prod(x.shape[axis] for axis in axes) - correction
    variance = pointwise("div", b, result, total, float(max(count, 0)))
    return [variance, b.reshape(b.convert(mean, result.dtype), result.shape)]


@rule("var var_mean", in_result="keepdim")
def _variance(
    b: Context, result: Any, x: Node, dim: Ints | None = None, unbiased: bool = True, correction: Any = None
) -> Any:
    is_both = isinstance(result, list)
    both = variance_and_mean(
        b, result[0] if is_both else result, x, dim, unbiased if correction is None else correction
    )
    return both if is_both else both[0]


@rule("linalg_vector_norm", in_result="keepdim dtype")
def _vector_norm(b: Context, result: Operand, x: Node, ord: float = 2, dim: Ints | None = None) -> Node:
    if ord not in (1, 2):
        raise Refused("only the norms of order 1 and 2 have kernels")
    terms = b.pointwise("abs" if ord == 1 else "square", [x], x.shape, working_dtype(result.dtype))
    total = reduced("sum", b, replace(result, dtype=terms.dtype), terms, dim)
    return b.convert(total, result.dtype) if ord == 1 else pointwise("sqrt", b, result, total)
