"""Where the greatest or least elements of a row are. As in torch, NaN is the greatest. Of equals, the first wins."""

import math
from dataclasses import replace
from operator import methodcaller
from typing import Any

from .. import language as T
from ..ir.nodes import is_float
from ..math import cdiv
from .elements import unravel, widened
from .operands import Operand, Shape, working_dtype
from .operation import Plan
from .rows import Band, Rows, computed

_LEAST, _MOST = -(2**31), 2**31 - 1
_INFINITY_BITS = 0x7F800000
_STRETCH = 512  # of a row, which one block searches for its best
_COUNTED_STRETCH = 256  # the same, where a block compares all the pairs of one row
_ROUNDS_A_ROW = 5  # taking so many from a tile of rows costs as much as those pairs
_ALIGNMENT = 32  # of the stretches' results, so that they are whole tiles


def row_position(X: T.Tensor, *, rows: Rows, kind: str, block: tuple[int, int]) -> Any:
    bm, wide = block[0], working_dtype(str(X.dtype))
    Y = T.empty(replace(rows, length=1).shape, "int32")
    with T.Kernel(T.ceildiv(rows.count, bm), rows.batch) as (bx, by):
        band = Band(rows, by, bx, block)
        peak = T.alloc_fragment(bm, X.dtype)
        first = T.alloc_fragment(bm, "int32")
        x = computed(band, lambda i, j: X[band.index(i, j)], X.dtype)
        x.reduce(kind, peak)

        def place(i: Any, j: Any) -> Any:
            """A NaN beats both ends, so its place counts as earlier than all others."""
            own = T.if_then_else(x(i, j) == widened(peak[i]), j, rows.length)
            return T.if_then_else(T.isnan(x(i, j)), j - rows.length, own) if is_float(wide) else own

        computed(band, place, "int32").reduce("min", first)
        for i in T.Parallel(bm):
            Y[band.index(i, 0)] = T.if_then_else(first[i] < 0, first[i] + rows.length, first[i])
    return Y


def plan_position(kind: str, x: Operand, axis: int) -> Plan:
    """torch's `argmax` or `argmin`, for the `kind` "max" or "min". The axis stays, with one element."""
    rows = Rows.along(x, axis, axis)
    block = rows.block([x.dtype, x.dtype, "int32", "int32"], steps=2)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return Plan(row_position, [x.reshape(*rows.shape)], shape, block, {"rows": rows, "kind": kind})


def _key(x: Any, is_descending: bool) -> Any:
    """An int32 that is greater for an element that comes earlier."""
    if is_float(str(x.dtype)):
        bits = T.reinterpret(x.astype("float32"), "int32")
        size = bits & _MOST
        x = T.if_then_else(size > _INFINITY_BITS, _MOST, T.if_then_else(bits < 0, -size, size))
    return x.astype("int32") if is_descending else ~x.astype("int32")


def _candidate(X: Any, rows: Rows, index: Shape, is_descending: bool | None) -> tuple[Any, Any]:
    """Its key and its place. What is past the row's end has the least key and the last place."""
    key, place = (
        (X[(0, *index)], X[(1, *index)]) if is_descending is None else (_key(X[index], is_descending), index[2])
    )
    return T.if_then_else(index[2] < rows.length, key, _LEAST), T.if_then_else(index[2] < rows.length, place, _MOST)


def best_by_counting(
    X: T.Tensor, *, rows: Rows, stretch: int, width: int, is_descending: bool | None, block: Shape
) -> Any:
    # An element's rank is the number that come before it. That fills the tiles however few the rows are.
    stretches = cdiv(rows.length, stretch)
    Y = T.empty((2, rows.batch, rows.count, stretches * width), "int32")
    with T.Kernel(stretches, rows.count, rows.batch) as (bx, by, bz):
        keys, places = T.alloc_fragment(stretch, "int32"), T.alloc_fragment(stretch, "int32")
        is_before, rank = T.alloc_fragment((stretch, stretch), "bfloat16"), T.alloc_fragment(stretch, "float32")
        chosen, best = T.alloc_fragment((stretch, width), "int32"), T.alloc_fragment(width, "int32")
        for j in T.Parallel(stretch):
            keys[j], places[j] = _candidate(X, rows, (bz, by, bx * stretch + j), is_descending)
        for i, j in T.Parallel(stretch, stretch):
            is_before[i, j] = T.if_then_else(
                T.if_then_else(keys[j] == keys[i], places[j] < places[i], keys[j] > keys[i]), 1, 0
            )
        T.reduce_sum(is_before, rank)
        for i, j in T.Parallel(stretch, width):
            chosen[i, j] = T.if_then_else(rank[i] == j, keys[i], _LEAST)
        T.reduce_max(chosen, best, dim=0)
        T.copy(best, Y[0, bz, by, bx * width])
        for i, j in T.Parallel(stretch, width):
            chosen[i, j] = T.if_then_else(rank[i] == j, places[i], _MOST)
        T.reduce_min(chosen, best, dim=0)
        T.copy(best, Y[1, bz, by, bx * width])
    return Y


def best_by_rounds(
    X: T.Tensor, *, rows: Rows, count: int, stretch: int, width: int, is_descending: bool | None, block: Shape
) -> Any:
    bm, stretches = block[0], cdiv(rows.length, stretch)
    Y = T.empty((2, rows.batch, rows.count, stretches * width), "int32")
    with T.Kernel(stretches, T.ceildiv(rows.count, bm), rows.batch) as (bx, by, bz):
        keys, places = T.alloc_fragment((bm, stretch), "int32"), T.alloc_fragment((bm, stretch), "int32")
        tied = T.alloc_fragment((bm, stretch), "int32")
        best_keys, best_places = T.alloc_fragment((bm, width), "int32"), T.alloc_fragment((bm, width), "int32")
        peak, first = T.alloc_fragment(bm, "int32"), T.alloc_fragment(bm, "int32")
        for i, j in T.Parallel(bm, stretch):
            keys[i, j], places[i, j] = _candidate(X, rows, (bz, by * bm + i, bx * stretch + j), is_descending)
        T.fill(best_keys, _LEAST)
        T.fill(best_places, _MOST)
        for rank in T.serial(count):
            T.reduce_max(keys, peak)
            for i, j in T.Parallel(bm, stretch):
                tied[i, j] = T.if_then_else(keys[i, j] == peak[i], places[i, j], _MOST)
            T.reduce_min(tied, first)
            for i, j in T.Parallel(bm, stretch):
                is_taken = places[i, j] == first[i]
                keys[i, j] = T.if_then_else(is_taken, _LEAST, keys[i, j])
                places[i, j] = T.if_then_else(is_taken, _MOST, places[i, j])
            for i, j in T.Parallel(bm, width):
                best_keys[i, j] = T.if_then_else(j == rank, peak[i], best_keys[i, j])
                best_places[i, j] = T.if_then_else(j == rank, first[i], best_places[i, j])
        T.copy(best_keys, Y[0, bz, by * bm, bx * width])
        T.copy(best_places, Y[1, bz, by * bm, bx * width])
    return Y


def _method(shape: Shape, count: int) -> tuple[bool, int, int]:
    """Whether to count, the length of a stretch, and that of its result."""
    width = cdiv(count, _ALIGNMENT) * _ALIGNMENT
    counts = _ROUNDS_A_ROW * math.prod(shape[:-1]) < count and min(2 * width, shape[-1]) <= _COUNTED_STRETCH
    stretch = _COUNTED_STRETCH if counts else max(_STRETCH, 2 * width)
    return (counts, shape[-1], count) if shape[-1] <= stretch else (counts, stretch, width)


def shape_of_best(shape: Shape, count: int) -> Shape:
    """That of `plan_best`'s result, for rows of this shape."""
    _, stretch, width = _method(shape, count)
    return 2, *shape[:-1], cdiv(shape[-1], stretch) * width


def plan_best(x: Operand, count: int, is_descending: bool | None) -> Plan:
    """One stage of a top-k along the last axis: the first `count` of each stretch, as their keys and then their places.

    If `is_descending` is None, `x` is such a result itself. Stages go on until just `count` are left.
    """
    if x.dtype in ("float64", "uint32", "uint64"):
        raise ValueError(f"only numbers that float32 or int32 holds can be ranked, not {x.dtype}")
    shape = x.shape[1:] if is_descending is None else x.shape
    rows = Rows.along(x.reshape(*shape), len(shape) - 1, len(shape) - 1)
    counts, stretch, width = _method(shape, count)
    settings = {"rows": rows, "stretch": stretch, "width": width, "is_descending": is_descending}
    own = x.reshape(*x.shape[: -len(shape)], *rows.shape)
    block = replace(rows, length=stretch).block(["int32"] * 8, steps=1)
    if counts:
        return Plan(best_by_counting, [own], shape_of_best(shape, count), block, settings)
    return Plan(best_by_rounds, [own], shape_of_best(shape, count), block, settings | {"count": count})


def half_of_best(Best: T.Tensor, *, half: int, dtype: str, is_descending: bool, block: Shape) -> Any:
    _, *batch, rows, columns = map(int, Best.shape)
    bm, bn = block
    Y = T.empty((*batch, rows, columns), dtype)
    with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), math.prod(batch)) as (bx, by, bz):
        for i, j in T.Parallel(bm, bn):
            index = (*unravel(bz, batch), by * bm + i, bx * bn + j)
            key = Best[(half, *index)] if is_descending else ~Best[(half, *index)]
            Y[index] = T.reinterpret(T.if_then_else(key < 0, -key | _LEAST, key), "float32") if is_float(dtype) else key
    return Y


def _plan_half(best: Operand, half: int, dtype: str, is_descending: bool) -> Plan:
    shape = best.shape[1:]
    rows = Rows.along(best.reshape(*shape), len(shape) - 1, len(shape) - 1)
    block = methodcaller("pointwise", *rows.shape, ["int32"] * 2)
    settings = {"half": half, "dtype": dtype, "is_descending": is_descending}
    return Plan(half_of_best, [best.reshape(2, *rows.shape)], shape, block, settings)


def plan_values_of_best(best: Operand, dtype: str, is_descending: bool) -> Plan:
    return _plan_half(best, 0, dtype, is_descending)


def plan_places_of_best(best: Operand, length: int) -> Plan:
    """In rows of `length`."""
    return _plan_half(best, 1, "int32", True)
