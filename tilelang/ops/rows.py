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
    """The rows of one block, at their whole length. The compiler cuts those that are too long for a core."""

    rows: Rows
    matrix: Any
    number: Any
    block: tuple[int, int]

    @property
    def first(self) -> Any:
        return start_of(self.number, self.block[0], self.rows.count)

    def index(self, i: Any, position: Any) -> tuple[Any, Any, Any]:
        return self.rows.index(self.matrix, self.first + i, position)

    def lying(self, i: Any, position: Any) -> tuple[Any, Any]:
        """The two in the order of the tensor's axes, or back again."""
        return (position, i) if self.rows.are_columns else (i, position)


@T.macro
def computed(band: Band, element: Callable[[Any, Any], Any], dtype: Any) -> "Fragment":
    """`element(i, j)` for position `j` of each row `i`."""
    fragment = T.alloc_fragment(band.lying(*band.block), dtype)
    for down, across in T.Parallel(*fragment.shape):
        fragment[down, across] = element(*band.lying(down, across))
    return Fragment(band, fragment)


@T.macro
def write_rows(band: Band, tensor: Any, element: Callable[[Any, Any], Any]) -> None:
    for down, across in T.Parallel(*band.lying(*band.block)):
        tensor[band.index(*band.lying(down, across))] = element(*band.lying(down, across))


@dataclass(frozen=True)
class Fragment:
    """An element for each position of a band's rows."""

    band: Band
    buffer: Any

    def __call__(self, i: Any, j: Any) -> Any:
        return widened(self.buffer[self.band.lying(i, j)])

    def reduce(self, kind: str, out: Any, keeps_nan: bool = False) -> None:
        """Sets `out[i]` to the sum, max or min of each row."""
        keywords = {"nan_propagate": True} if keeps_nan and kind != "sum" and "float" in str(out.dtype) else {}
        getattr(T, f"reduce_{kind}")(self.buffer, out, dim=0 if self.band.rows.are_columns else 1, **keywords)
