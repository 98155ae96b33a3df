"""Writes slices of a tensor in place, at positions that another tensor names, as a KV cache needs."""

import math
from dataclasses import replace
from typing import Any

from .. import language as T
from .blocks import Sizer
from .elements import unravel
from .operands import Operand, Shape
from .operation import Plan

_MOST_TILES = 8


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
    # Or it copies several whole lines, such as heads, so that they share one look at the place.
    most = block[0] // 2 if lines and width == length and length % max(block[0] // 2, 1) == 0 else 1
    group = max(n for n in range(1, most + 1) if n == 1 or lines[-1] % n == 0)
    groups = [*lines[:-1], lines[-1] // group] if lines else []
    with T.Kernel(T.ceildiv(length, width), math.prod(groups), Slices.shape[0]) as (bx, by, row):
        first, step = unravel(row, [shape[0] if axis else 1, count])
        place = Places[step]
        if place >= 0:
            for i, j in T.Parallel(group, width):
                column, line = bx * width + j, by * group + i
                index = {len(shape) - 1: column, 0: first, **dict(zip(column_axes, unravel(by, groups), strict=True))}
                if group > 1:
                    index[column_axes[-1]] = index[column_axes[-1]] * group + i
                index[axis] = place
                Target[tuple(index[each] for each in range(len(shape)))] = Slices[row, line * length + column]


def _block(sizer: Sizer) -> tuple[int, int]:
    """A tile's rows, and the widest stretch."""
    return sizer.costs.tile, _MOST_TILES * sizer.costs.tile


def plan_update(target: Operand, places: Operand, slices: Operand, axis: int) -> Plan:
    """Slice i goes to `places[i]` along `axis`, or nowhere if that is negative. No two may have one place."""
    return Plan(
        update, [target, replace(places, costliest=0), slices], target.shape, _block, {"axis": axis}, is_in_place=True
    )
