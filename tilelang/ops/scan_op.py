"""Running sums along any axis."""

from dataclasses import replace
from typing import Any

from .. import language as T
from .operands import Operand, working_dtype
from .operation import Plan
from .rows import Band, Rows

_CHUNK = 256  # of a row, which is scanned at once


def row_cumsum(X: T.Tensor, *, rows: Rows, block: tuple[int, int]) -> Any:
    (bm, chunk), wide, along = block, working_dtype(str(X.dtype)), 0 if rows.are_columns else 1
    Y = T.empty(rows.shape, X.dtype)
    with T.Kernel(T.ceildiv(rows.count, bm), rows.batch) as (bx, by):
        band = Band(rows, by, bx, block)
        terms, sums = T.alloc_fragment(band.lying(*block), wide), T.alloc_fragment(band.lying(*block), wide)
        before = T.alloc_fragment(bm, wide)
        T.clear(before)
        for step in T.serial(T.ceildiv(rows.length, chunk)):
            for down, across in T.Parallel(*terms.shape):
                i, j = band.lying(down, across)
                terms[down, across] = X[band.index(i, step * chunk + j)]
            T.cumsum(terms, sums, dim=along)
            for down, across in T.Parallel(*terms.shape):
                i, j = band.lying(down, across)
                Y[band.index(i, step * chunk + j)] = sums[down, across] + before[i]
            T.reduce_sum(terms, before, dim=along, clear=False)
    return Y


def plan_cumsum(x: Operand, axis: int) -> Plan:
    rows = Rows.along(x, axis, axis)
    block = replace(rows, length=min(rows.length, _CHUNK)).block([x.dtype] * 4 + ["float32"] * 2)
    return Plan(row_cumsum, [x.reshape(*rows.shape)], x.shape, block, {"rows": rows})
