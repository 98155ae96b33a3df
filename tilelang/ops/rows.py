"""What the operations along an axis share. They see a tensor as a batch of rows, which may lie down its columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from .. import language as T
from .blocks import Sizer
from .elements import start_of, widened
from .operands import Operand, Shape, as_matrices


@dataclass(frozen=True)
class Rows:
    """`count` rows of `length` elements in each of `batch` matrices."""

    batch: int
    count: int
    length: int
    are_columns: bool

    @staticmethod
    def along(operand: Operand, first: int, last: int) -> "Rows":
        """The rows that run over the axes from `first` to `last`."""
        shape = operand.shape or (1,)
        outer, length, inner = shape[:first], math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :])
        if last + 1 < len(shape):
            return Rows(math.prod(outer), inner, length, True)
        (*batch, count, _), _ = as_matrices((*outer, length), [operand.reshape(*outer, length)])
        return Rows(math.prod(batch), count, length, False)

    def index(self, matrix: Any, row: Any, position: Any) -> tuple[Any, Any, Any]:
        return (matrix, position, row) if self.are_columns else (matrix, row, position)

    @property
    def shape(self) -> Shape:
        return self.index(self.batch, self.count, self.length)

    def block(self, buffers: list[str], steps: int = 4) -> Callable[[Sizer], tuple[int, int]]:
        return methodcaller("along_rows", self.batch, self.count, self.length, buffers, steps)


@dataclass(frozen=True)
class Band:
    """The rows of one block."""

    rows: Rows
    matrix: Any
    number: Any
    block: tuple[int, int]

    @property
    def trips(self) -> int:
        return math.ceil(self.rows.length / self.block[1])

    @property
    def first(self) -> Any:
        return start_of(self.number, self.block[0], self.rows.count)

    def index(self, i: Any, position: Any) -> tuple[Any, Any, Any]:
        return self.rows.index(self.matrix, self.first + i, position)

    def read(self, tensor: Any, i: Any, position: Any) -> Any:
        return widened(tensor[self.index(i, position)])


def _identity(kind: str, dtype: str) -> Any:
    if kind == "sum":
        return T.cast(0, dtype)
    if "float" in dtype:
        return -T.infinity(dtype) if kind == "max" else T.infinity(dtype)
    return T.min_value(dtype) if kind == "max" else T.max_value(dtype)


@T.macro
def fold(band: Band, kind: str, term: Callable[[Any, Any], Any], out: Any, keeps_nan: bool = False) -> None:
    """Sets `out[i]` to the sum, max or min of `term(i, position)` along each row, a part at a time."""
    (bm, bn), length, dtype = band.block, band.rows.length, str(out.dtype)
    reduce = getattr(T, f"reduce_{kind}")
    keywords = {"nan_propagate": True} if keeps_nan and kind != "sum" and "float" in dtype else {}
    terms = T.alloc_fragment((bm, bn), dtype)
    if band.trips == 1:
        for i, j in T.Parallel(bm, bn):
            terms[i, j] = term(i, j)
        reduce(terms, out, dim=1, **keywords)
    else:
        T.fill(out, _identity(kind, dtype))
        for k in T.Pipelined(band.trips, num_stages=2):
            for i, j in T.Parallel(bm, bn):
                value = term(i, start_of(k, bn, length) + j).astype(dtype)
                terms[i, j] = (
                    T.if_then_else(start_of(k, bn, length) + j < length, value, _identity(kind, dtype))
                    if length % bn
                    else value
                )
            reduce(terms, out, dim=1, clear=False, **keywords)


@T.macro
def write_rows(band: Band, tensor: Any, element: Callable[[Any, Any], Any]) -> None:
    """Stores `element(i, position)` along each row, a part at a time."""
    (bm, bn), length = band.block, band.rows.length
    if band.trips == 1:
        for i, j in T.Parallel(bm, bn):
            tensor[band.index(i, j)] = element(i, j)
    else:
        for k in T.Pipelined(band.trips, num_stages=2):
            for i, j in T.Parallel(bm, bn):
                tensor[band.index(i, start_of(k, bn, length) + j)] = element(i, start_of(k, bn, length) + j)


@T.macro
def cached(band: Band, element: Callable[[Any, Any], Any], dtype: Any) -> Callable[[Any, Any], Any]:
    """`element` for several readers: computed once and kept on chip if the rows fit, and else computed for each."""
    if band.trips != 1:
        return element
    kept = T.alloc_fragment(band.block, dtype)
    for i, j in T.Parallel(*band.block):
        kept[i, j] = element(i, j)
    return lambda row, position: widened(kept[row, position])
