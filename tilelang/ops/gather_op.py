"""Kernels that only move elements: reads at places that a tensor names, and joins and cuts within a tile."""

import math
from collections.abc import Callable
from operator import methodcaller
from typing import Any

from .. import language as T
from .blocks import Sizer
from .elements import unravel
from .operands import Operand, Shape
from .operation import Plan


def gather(Table: T.Tensor, Rows: T.Tensor, Columns: T.Tensor = None, *, shape: Shape, block: tuple[int, int]) -> Any:
    *batch, rows, columns = shape
    bm, bn = block
    Y = T.empty(shape, Table.dtype)
    with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), math.prod(batch)) as (bx, by, bz):
        for i, j in T.Parallel(bm, bn):
            index = (*unravel(bz, batch), by * bm + i, bx * bn + j)
            Y[index] = Table[Rows[index[:-1]], index[-1]] if Columns is None else Table[Rows[index], Columns[index]]
    return Y


def _block(shape: Shape, dtype: str) -> Callable[[Sizer], tuple[int, int]]:
    return methodcaller("pointwise", math.prod(shape[:-2]), shape[-2], shape[-1], [dtype] * 4)


def _plan(table: Operand, indices: list[Operand], shape: Shape) -> Plan:
    return Plan(gather, [table, *indices], shape, _block(shape, table.dtype), {"shape": shape})


def plan_embedding(table: Operand, rows: Operand) -> Plan:
    """A whole row of a matrix for each of `rows`."""
    own = rows if rows.shape else rows.reshape(1)
    return _plan(table, [own], (*own.shape, table.shape[1])).reshaped((*rows.shape, table.shape[1]))


def plan_take(table: Operand, rows: Operand, columns: Operand) -> Plan:
    """One element of a matrix for each place in `rows` and `columns`, which have the same shape."""
    shape = (1,) * (2 - len(rows.shape)) + rows.shape
    return _plan(table, [rows.reshape(*shape), columns.reshape(*shape)], shape).reshaped(rows.shape)


def concatenate(A: T.Tensor, B: T.Tensor, *, axis: int, shape: Shape, block: tuple[int, int]) -> Any:
    *batch, rows, columns = shape
    (bm, bn), seam = block, A.shape[axis]
    Y = T.empty(shape, A.dtype)
    with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), math.prod(batch)) as (bx, by, bz):
        for i, j in T.Parallel(bm, bn):
            index = (*unravel(bz, batch), by * bm + i, bx * bn + j)
            in_b = (*index[:axis], index[axis] - seam, *index[axis + 1 :])
            Y[index] = T.if_then_else(index[axis] < seam, A[index], B[in_b])
    return Y


def plan_concatenation(a: Operand, b: Operand, axis: int) -> Plan:
    """Of two tensors with elements, along one of their last two axes."""
    shape = (*a.shape[:axis], a.shape[axis] + b.shape[axis], *a.shape[axis + 1 :])
    return _plan_move(concatenate, [a, b], axis, shape)


def strided_slice(X: T.Tensor, *, axis: int, start: int, step: int, shape: Shape, block: tuple[int, int]) -> Any:
    *batch, rows, columns = shape
    bm, bn = block
    Y = T.empty(shape, X.dtype)
    with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), math.prod(batch)) as (bx, by, bz):
        for i, j in T.Parallel(bm, bn):
            index = (*unravel(bz, batch), by * bm + i, bx * bn + j)
            Y[index] = X[(*index[:axis], start + step * index[axis], *index[axis + 1 :])]
    return Y


def plan_slice(x: Operand, axis: int, start: int, step: int, shape: Shape) -> Plan:
    return _plan_move(strided_slice, [x], axis, shape, start=start, step=step)


def _plan_move(kernel: Callable[..., Any], tensors: list[Operand], axis: int, shape: Shape, **more: int) -> Plan:
    ones = (1,) * (2 - len(shape))
    own, operands = ones + shape, [each.reshape(*ones, *each.shape) for each in tensors]
    return Plan(
        kernel, operands, shape, _block(own, tensors[0].dtype), {"axis": axis + len(ones), "shape": own, **more}
    )
