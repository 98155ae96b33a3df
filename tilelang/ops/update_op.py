"""Writes slices of a tensor in place, at positions that another tensor names, as a KV cache needs."""

import math
from dataclasses import replace
from operator import methodcaller
from typing import Any

from .. import language as T
from .elements import unravel
from .operands import Operand, Shape
from .operation import Plan


def slices_order(rank: int, axis: int) -> Shape:
    """The order of the axes in which `update` takes its slices: the first, then `axis`, then the others."""
    return tuple(dict.fromkeys((0, axis, *range(rank))))


def slices_matrix(shape: Shape, axis: int) -> tuple[int, int]:
    """Slices of this shape as a matrix. For attention's keys, that is the one which a linear layer gives."""
    extents = [shape[each] for each in slices_order(len(shape), axis)]
    return math.prod(extents[: 2 if axis else 1]), math.prod(extents[2 if axis else 1 :])


def update(Target: T.Tensor, Places: T.Tensor, Slices: T.Tensor, *, axis: int, block: tuple[int, int]) -> Any:
    shape, count = tuple(map(int, Target.shape)), int(Places.shape[0])
    row_axes = (0, axis) if axis else (0,)
    column_axes = [each for each in range(len(shape)) if each not in row_axes]
    # A block copies a stretch of one line, which runs along the last axis unless that is `axis`.
    length = shape[column_axes.pop()] if axis < len(shape) - 1 else 1
    lines, width = [shape[each] for each in column_axes], min(block[1], length)
    with T.Kernel(T.ceildiv(length, width), math.prod(lines), Slices.shape[0]) as (bx, line, row):
        first, step = unravel(row, [shape[0] if axis else 1, count])
        place = Places[step]
        if place >= 0:
            for j in T.Parallel(width):
                column = bx * width + j
                index = {len(shape) - 1: column, 0: first, **dict(zip(column_axes, unravel(line, lines), strict=True))}
                index[axis] = place
                Target[tuple(index[each] for each in range(len(shape)))] = Slices[row, line * length + column]


def plan_update(target: Operand, places: Operand, slices: Operand, axis: int) -> Plan:
    """Slice i goes to `places[i]` along `axis`, or nowhere if that is negative. No two may have one place."""
    block = methodcaller("pointwise", 1, 1, target.shape[-1], [target.dtype] * 2)
    return Plan(
        update, [target, replace(places, costliest=0), slices], target.shape, block, {"axis": axis}, is_in_place=True
    )
