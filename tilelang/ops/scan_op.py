"""Running sums along any axis."""

from dataclasses import replace
from typing import Any

from .. import language as T
from ..math import cdiv
from .operands import Operand, working_dtype
from .operation import Plan
from .rows import Band, Rows

_CHUNK = 256  # of a row, which is scanned at once
_MOST_STRETCHES = 64  # of a long row, which are scanned side by side
_LEAST_CHUNKS = 4  # in a stretch


@T.macro
def _load(X: Any, band: Band, start: Any, terms: Any) -> None:
    for down, across in T.Parallel(*terms.shape):
        i, j = band.lying(down, across)
        terms[down, across] = X[band.index(i, start + j)]


def row_cumsum(X: T.Tensor, *, rows: Rows, block: tuple[int, int]) -> Any:
    (bm, chunk), wide, along = block, working_dtype(str(X.dtype)), 0 if rows.are_columns else 1
    bands = cdiv(rows.count, bm)
    trips = min(
        max(cdiv(rows.length, chunk * cdiv(_MOST_STRETCHES, bands * rows.batch)), _LEAST_CHUNKS),
        cdiv(rows.length, chunk),
    )
    stretches = cdiv(rows.length, trips * chunk)
    Y = T.empty(rows.shape, X.dtype)
    Totals = T.alloc_global((rows.batch, stretches, rows.count), wide) if stretches > 1 else None
    if stretches > 1:
        with T.Kernel(stretches, bands, rows.batch) as (bs, bx, by):
            band = Band(rows, by, bx, block)
            terms, total = T.alloc_fragment(band.lying(*block), wide), T.alloc_fragment(bm, wide)
            T.clear(total)
            for step in T.serial(trips):
                _load(X, band, (bs * trips + step) * chunk, terms)
                T.reduce_sum(terms, total, dim=along, clear=False)
            T.copy(total, Totals[by, bs, bx * bm])
    with T.Kernel(stretches, bands, rows.batch) as (bs, bx, by):
        band = Band(rows, by, bx, block)
        terms, sums = T.alloc_fragment(band.lying(*block), wide), T.alloc_fragment(band.lying(*block), wide)
        before = T.alloc_fragment(bm, wide)
        if stretches > 1:
            earlier = T.alloc_fragment((stretches, bm), wide)
            for s, i in T.Parallel(stretches, bm):
                earlier[s, i] = T.if_then_else(s < bs, Totals[by, s, bx * bm + i], 0)
            T.reduce_sum(earlier, before, dim=0)
        else:
            T.clear(before)
        for step in T.serial(trips):
            start = (bs * trips + step) * chunk
            _load(X, band, start, terms)
            T.cumsum(terms, sums, dim=along)
            for down, across in T.Parallel(*terms.shape):
                i, j = band.lying(down, across)
                Y[band.index(i, start + j)] = sums[down, across] + before[i]
            T.reduce_sum(terms, before, dim=along, clear=False)
    return Y


def plan_cumsum(x: Operand, axis: int) -> Plan:
    rows = Rows.along(x, axis, axis)
    block = replace(rows, length=min(rows.length, _CHUNK)).block([x.dtype] * 4 + ["float32"] * 2)
    return Plan(row_cumsum, [x.reshape(*rows.shape)], x.shape, block, {"rows": rows})
