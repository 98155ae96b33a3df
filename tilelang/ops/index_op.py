"""Reads and writes along one axis of a tensor, at the indices that another tensor holds.

The indices broadcast. Where one of them serves a whole row, the row moves at once, and else each element does.
"""

import math
from collections.abc import Callable, Sequence
from operator import add, methodcaller, mul
from typing import Any

from .. import language as T
from .elements import broadcast_index, maximum, minimum, unravel, widened
from .operands import Operand, Shape
from .operation import Plan

COMBINATIONS: dict[str, Callable[[Any, Any], Any]] = {"sum": add, "prod": mul, "amax": maximum, "amin": minimum}


def _with(index: Sequence[Any], axis: int, position: Any) -> tuple[Any, ...]:
    return (*index[:axis], position, *index[axis + 1 :])


def _placed(index: Sequence[Any], axis: int, Indices: Any, spans: Shape) -> tuple[Any, ...]:
    """`index` with one of `Indices` along `axis`. Their own axes follow those in `spans`."""
    return _with(index, axis, Indices[tuple(index[each] for each in spans) or 0])


def _as_matrices(rank: int, *operands: Operand) -> list[Operand]:
    return [each.reshape(*(1,) * (max(rank, 2) - len(each.shape)), *each.shape) for each in operands]


def _squeezed(indices: Operand) -> tuple[Operand, Shape]:
    spans = tuple(axis for axis, size in enumerate(indices.shape) if size != 1)
    return indices.reshape(*[indices.shape[axis] for axis in spans] or [1]), spans


def gather_along(X: T.Tensor, Indices: T.Tensor, *, axis: int, spans: Shape, shape: Shape, block: Shape) -> Any:
    *batch, rows, columns = shape
    bm, bn = block
    Y = T.empty(shape, X.dtype)
    with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), math.prod(batch)) as (bx, by, bz):
        for i, j in T.Parallel(bm, bn):
            index = (*unravel(bz, batch), by * bm + i, bx * bn + j)
            Y[index] = X[_placed(index, axis, Indices, spans)]
    return Y


def plan_gather(x: Operand, indices: Operand, axis: int, shape: Shape) -> Plan:
    """torch's `gather`, with a result of `shape`. An index outside the axis gives 0."""
    x, indices, result = _as_matrices(len(shape), x, indices, x.reshape(*shape))
    indices, spans = _squeezed(indices)
    *batch, rows, columns = result.shape
    settings = {"axis": axis + len(result.shape) - len(shape), "spans": spans, "shape": result.shape}
    block = methodcaller("pointwise", math.prod(batch), rows, columns, [x.dtype] * 4)
    return Plan(gather_along, [x, indices], shape, block, settings)


@T.macro
def _write(Y: Any, Indices: Any, Source: Any, index: Sequence[Any], axis: int, spans: Shape, kind: str | None) -> None:
    place, value = _placed(index, axis, Indices, spans), Source[broadcast_index(Source.shape, index)]
    Y[place] = COMBINATIONS[kind](widened(Y[place]), widened(value)) if kind else value


def scatter_along(
    Y: T.Tensor,
    Indices: T.Tensor,
    Source: T.Tensor,
    *,
    axis: int,
    spans: Shape,
    shape: Shape,
    kind: str | None,
    block: Shape,
) -> None:
    # Each block has lines along the axis to itself and takes their indices in order, so repeats need no atomics.
    *batch, columns = _with(shape, axis, 1)
    width = block[1]
    with T.Kernel(T.ceildiv(columns, width), math.prod(batch)) as (bx, by):

        def index(j: Any, k: Any) -> tuple[Any, ...]:
            return _with((*unravel(by, batch), bx * width + j), axis, k)

        if len(shape) - 1 not in (axis, *spans) and columns == int(Y.shape[-1]):  # whole rows
            for k in T.serial(shape[axis]):
                for j in T.Parallel(width):
                    _write(Y, Indices, Source, index(j, k), axis, spans, kind)
        else:
            for j in T.Parallel(width):
                for k in T.serial(shape[axis]):
                    if bx * width + j < columns:
                        _write(Y, Indices, Source, index(j, k), axis, spans, kind)


def plan_scatter(x: Operand, indices: Operand, source: Operand, axis: int, shape: Shape, kind: str | None) -> Plan:
    """torch's `scatter_`, with indices and a source that broadcast to `shape`. Of repeated indices, the last wins.

    With a `kind` from `COMBINATIONS`, each value is combined with what is there.
    """
    own, indices, source, whole = _as_matrices(len(shape), x, indices, source, x.reshape(*shape))
    axis += len(whole.shape) - len(shape)
    *batch, columns = _with(whole.shape, axis, 1)
    indices, spans = _squeezed(indices)
    settings = {"axis": axis, "spans": spans, "shape": whole.shape, "kind": kind}
    block = methodcaller("pointwise", math.prod(batch), 1, columns, [x.dtype] * 4)
    return Plan(scatter_along, [own, indices, source], x.shape, block, settings, is_in_place=True)
