"""Elementwise work on tensors that are read through slices and permutations, and whose results are joined."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .. import language as T
from .access import Access
from .blocks import Sizer
from .elements import unravel, widened
from .operands import Operand, Shape
from .operation import Plan

MOST_TENSORS = 8


@dataclass(frozen=True)
class Term:
    """`function` of an element for each of `reads`, which is a tensor's position and the way into it."""

    function: Callable[..., Any]
    reads: tuple[tuple[int, Access], ...]

    def __call__(self, tensors: Sequence[Any], *loops: Any) -> Any:
        return self.function(*(widened(tensors[position][access(*loops)]) for position, access in self.reads))


@dataclass(frozen=True)
class Stretch:
    """`width` columns of the result, from `start`. Its terms take turns, and a term's last loop counts its turns."""

    start: int
    width: int
    terms: tuple[Term, ...]

    def __call__(self, tensors: Sequence[Any], leading: Sequence[Any], first: Any, column: Any) -> Any:
        """The element that is `column` places into a block, which starts at each term's turn `first`."""
        count = len(self.terms)
        turn = first + (column // count if count > 1 else column)
        *others, value = (term(tensors, *leading, turn) for term in self.terms)
        for place, other in enumerate(others):
            value = T.if_then_else(column % count == place, other, value)
        return value


@dataclass(frozen=True)
class Nest:
    """Loops of the extents `leading`, and a last one over the columns. A block's rows run along the loop `rows`."""

    leading: Shape
    rows: int
    stretches: tuple[Stretch, ...]
    result: Access


def strided(
    A: T.Tensor,
    B: T.Tensor = None,
    C: T.Tensor = None,
    D: T.Tensor = None,
    E: T.Tensor = None,
    F: T.Tensor = None,
    G: T.Tensor = None,
    H: T.Tensor = None,
    *,
    nest: Nest,
    dtype: str,
    block: tuple[int, int],
) -> Any:
    (bm, parts), tensors = block, (A, B, C, D, E, F, G, H)
    others = [*nest.leading[: nest.rows], *nest.leading[nest.rows + 1 :]]
    Y = T.empty(nest.result.shape, dtype)
    with T.Kernel(parts, T.ceildiv(nest.leading[nest.rows], bm), math.prod(others)) as (bx, by, bz):
        outer, part = unravel(bz, others), bx if parts > 1 else 0
        for stretch in nest.stretches:
            bn = stretch.width // parts
            for i, j in T.Parallel(bm, bn):
                leading = (*outer[: nest.rows], by * bm + i, *outer[nest.rows :])
                value = stretch(tensors, leading, part * (bn // len(stretch.terms)), j)
                Y[nest.result(*leading, stretch.start + part * bn + j)] = value
    return Y


def plan_strided(tensors: Sequence[Operand], nest: Nest, dtype: str) -> Plan:
    buffers = [dtype, *(each.dtype for each in tensors)]
    return Plan(strided, tensors, nest.result.shape, partial(_block, nest, buffers), {"nest": nest, "dtype": dtype})


def _block(nest: Nest, buffers: Sequence[str], sizer: Sizer) -> tuple[int, int]:
    """The rows of a block, and the number of equal parts that the columns are cut into."""
    rows, width = nest.leading[nest.rows], sum(each.width for each in nest.stretches)
    bm, bn = sizer.pointwise(math.prod(nest.leading) // rows, rows, width, buffers)
    unit = sizer.costs.tile * len(nest.stretches[0].terms)
    if nest.stretches[1:] or width % unit:
        return bm, 1
    return bm, next((n for n in range(-(-width // bn), width // unit) if width % (n * unit) == 0), width // unit)
