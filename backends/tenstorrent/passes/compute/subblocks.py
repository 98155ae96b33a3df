"""Chooses the factors that an op's rows and columns of tiles are split by."""

import math

from tilelang.errors import CompileError
from tilelang.ir import tile
from tilelang.ir.nodes import Buffer, Module
from tilelang.transform.schedule import largest_subblocks

from ...ir.calls import fpu
from ...ir.tensix import Tensix, option
from ...ir.values import format_of
from ..common.estimates import Estimator
from ..vectors.slots import Allocator
from .op_steps import Work

_LEAST_DEPTH = 3  # tiles. The packer sets the pace of a shallower gemm
_WORTHWHILE = 0.9


class Subblocks:
    """Each choice leaves room in DST for the temporaries of the maps that work on the subblock.

    With a `width`, it is at most so many tiles of one row.
    """

    def __init__(self, mod: Module) -> None:
        self.tensix, self.allocator, self.estimator = Tensix.of(mod), Allocator(mod), Estimator(mod)
        self.maximizes_dst = option(mod, "maximize_dst")

    def of_map(self, work: Work, width: int | None = None) -> tuple[int, int]:
        """The widest, whose tiles are packed in order."""
        return self._largest(*self._grid(work.op.result, width), self._capacity(work))[0]

    def parts_of_gemm(self, op: tile.Gemm, first: Work | None, last: Work | None) -> list[range]:
        """Its rows of tiles. An odd one goes by itself, if the others then have subblocks that are much quicker."""
        *batch, rows, _ = self.tensix.tile_counts(op.result)

        def cycles(part: range) -> float:
            shape = self.of_gemm(op, first, last, part=part)
            return len(part) * self.estimator.cycles(fpu.MATMUL, format_of(op.a), shape=shape) / math.prod(shape)

        whole, parts = range(rows), [range(rows - 1), range(rows - 1, rows)]
        may_part = rows % 2 and rows > 1 and not batch and self.tensix.tiles(op.depth) >= _LEAST_DEPTH
        return parts if may_part and sum(map(cycles, parts)) < _WORTHWHILE * cycles(whole) else [whole]

    def of_gemm(
        self, op: tile.Gemm, first: Work | None, last: Work | None, width: int | None = None, part: range | None = None
    ) -> tuple[int, int]:
        (rows, columns), capacity = self._grid(op.result, width), self._capacity(first, last)
        rows = len(part) if part else rows
        # matmul_block takes adjacent tiles of B, and those of a transposed B are a K apart.
        if op.transpose_b and self.tensix.tiles(op.depth) > 1:
            column = self._largest(rows, 1, capacity)[0]
            if column != (1, 1):
                return column
        shapes = self._largest(rows, columns, capacity)
        return min(shapes, key=lambda shape: self.estimator.cycles(fpu.MATMUL, format_of(op.a), shape=shape))

    def of_reduction(
        self, op: tile.Reduce, on_sfpu: Work | None, last: Work | None, width: int | None = None
    ) -> tuple[int, int]:
        capacity = self._capacity(on_sfpu, last)
        if capacity == 0:
            raise CompileError("this reduction needs 2 tiles of DST at once, and a section has 1", op.span)
        return self._largest(*self._grid(op.result, width), min(op.batch or capacity, capacity))[0]

    def _grid(self, value: Buffer, width: int | None) -> tuple[int, int]:
        *_, rows, columns = self.tensix.tile_counts(value)
        return (rows, columns) if width is None else (1, math.gcd(columns, width))

    def _capacity(self, *works: Work | None) -> int:
        slots = [self.allocator.slots(work.root) for work in works if work]
        return self.tensix.dst_tiles // max([1, *slots])

    def _largest(self, rows: int, columns: int, capacity: int) -> list[tuple[int, int]]:
        return largest_subblocks(rows, columns, capacity if self.maximizes_dst else 1)
