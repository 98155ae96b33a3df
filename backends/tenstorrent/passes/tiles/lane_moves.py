"""Tile code for a read that moves elements within tiles, such as `x[i, j // 2]`, `x[i, j ^ 1]` or `x[i + 1, k]`.

Each axis of the source that is read so takes a map. Every tile of that map must take its rows, or its columns, in one
pattern. The pattern may start anywhere, and reach into the next few tiles.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.index_patterns import IndexPattern, remainders
from tilelang.ir.nodes import Analyzer, Expr, Var
from tilelang.ir.scalar_ops import if_then_else

from ...ir.calls import fpu, sfpu
from ...ir.calls.lane_moves import keeps_lanes, move_of, runs_of_groups
from ...ir.tensix import Tensix
from ..vectors.expr import on_tile

_MOST_TILES = 8  # that one tile of the result is made from


def as_lane_moves(op: tile.Map, analyzer: Analyzer, tensix: Tensix) -> list[tile.Map] | None:
    """For a map that is just a read, of a value whose tile axes are last. None if only scalar code can do it."""
    source, (*batch, row, column), lanes = op.expr.source, op.expr.indices, op.axes[-2:]
    used = [[n for n, axis in enumerate(lanes) if nodes.mentions(index, [axis])] for index in (row, column)]
    if nodes.mentions(batch, lanes) or nodes.find(op.expr.indices, nodes.Load) or not tensix.dst_is_32_bit:
        return None
    if max(map(len, used)) > 1 or (used[0] and used[0] == used[1]):
        return None
    *counts, rows, columns = nodes.static_shape(op.result)
    is_turned = used[0] == [1] or used[1] == [0]
    axes, extents = (lanes[::-1], [columns, rows]) if is_turned else (lanes, [rows, columns])
    if any(extent > 1 and not own for extent, own in zip(extents, used, strict=True)):
        return None
    for axis, extent in zip(op.axes, op.result.shape, strict=True):
        indices.bind(analyzer, axis, extent)
    moves = [
        _Move.match(analyzer, index, axis if own else None, extent, tensix.tile)
        for index, axis, own, extent in zip((row, column), axes, used, extents, strict=True)
    ]
    down, across = moves
    if down is None or across is None:
        return None
    maps: list[tile.Map] = []

    def add(shape: Sequence[int], order: Sequence[Var], expr: Expr, is_last: bool) -> nodes.Buffer:
        result = op.result if is_last else tile.new_value(source.name, [*counts, *shape], nodes.dtype_of(source))
        maps.append(
            tile.Map.of(result, lambda *at: tile.Map(result, (*op.axes[:-2], *order), expr, None).at(at), op.span)
        )
        return result

    def next_batch() -> list[Expr]:
        return [axis if count > 1 else nodes.const(0) for axis, count in zip(op.axes, counts, strict=False)]

    if down.moves and across.moves:
        width, own = nodes.static_shape(source)[-1], nodes.var("column")
        moved = down.read(lambda at: nodes.load(source, [*batch, at, own]), 0)
        source, batch, row = add([extents[0], width], [axes[0], own], moved, False), next_batch(), axes[0]
    elif not down.moves:
        row = down.tile_start(0)
    if across.moves or not down.moves:
        expr = across.read(lambda at: nodes.load(source, [*batch, row, at]), 1)
    else:
        expr = down.read(lambda at: nodes.load(source, [*batch, at, across.tile_start(0)]), 0)
    source = add(extents, axes, expr, not is_turned)
    if is_turned:
        add([rows, columns], lanes, nodes.load(source, [*next_batch(), *axes]), True)
    return maps


@dataclass(frozen=True, eq=False)
class _Move:
    """Lane `n` of a tile takes the source's element at `first + steps[n]`. `shifts` has what `first % side` may be."""

    axis: Var | None
    index: Expr
    first: Expr
    steps: np.ndarray
    shifts: Sequence[int]
    side: int

    @staticmethod
    def match(analyzer: Analyzer, index: Expr, axis: Var | None, extent: int, side: int) -> "_Move | None":
        if nodes.dtype_of(index) != "int32" or (pattern := IndexPattern.match(analyzer, index, axis, extent)) is None:
            return None
        tiles = np.split(pattern.steps, range(side, extent, side))
        steps = tiles[0] - tiles[0].min()
        firsts = [int(own[0] - steps[0]) for own in tiles]
        if any((own != first + steps[: len(own)]).any() for own, first in zip(tiles, firsts, strict=True)):
            return None
        strides, first = set(np.diff(firsts).tolist()), pattern.start + firsts[0]
        if axis is not None and len(strides) > 1:
            first = nodes.substitute(index, {axis: axis // side * side}) - int(steps[0])
        elif axis is not None and strides:
            first += axis // side * strides.pop()
        shifts = sorted({(start + own) % side for start in remainders(analyzer, pattern.start, side) for own in firsts})
        move = _Move(axis, index, first, steps, shifts, side)
        return move if move.tiles <= _MOST_TILES else None

    @property
    def tiles(self) -> int:
        return (self.shifts[-1] + int(self.steps.max())) // self.side + 1

    @property
    def moves(self) -> bool:
        return self.shifts != [0] or self.steps.tolist() != list(range(len(self.steps)))

    def tile_start(self, number: int) -> Expr:
        return (self.first // self.side + number) * self.side

    def read(self, element: Callable[[Expr], nodes.Load], lane_axis: int) -> Expr:
        """`element` gives the source's at a position along the axis."""
        tiles, rows = np.divmod(self.steps + self.shifts[0], self.side)
        if len(self.shifts) == 1 and self.tiles > 1 and (runs := runs_of_groups(tiles.tolist())):
            read = fpu.TRANSPOSE if lane_axis else fpu.COPY
            first, *others = (on_tile(read, element(self.tile_start(int(tiles[run.start])))) for run in runs)
            expr = on_tile(move_of("rows", rows[runs[0]].tolist()), first)
            for run, other in zip(runs[1:], others, strict=True):
                expr = on_tile(move_of("rows_at", [run.start, *rows[run].tolist()]), expr, other)
            return on_tile(sfpu.TRANSPOSE_IN_DST, expr) if lane_axis else expr
        expr = self._moved(element(self.tile_start(self.tiles - 1)), lane_axis)
        for number in reversed(range(self.tiles - 1)):
            moved = self._moved(element(self.tile_start(number)), lane_axis)
            expr = if_then_else(self._is_before(number + 1), moved, expr)
        return expr

    def _is_before(self, number: int) -> Expr:
        """Whether an element's source lies before one of its tiles."""
        assert self.axis is not None
        stride = int(self.steps[1] - self.steps[0])
        if self.steps.tolist() != [int(self.steps[0]) + stride * n for n in range(len(self.steps))]:
            return tirx.LT(self.index, self.tile_start(number))
        return tirx.LT(self.axis % self.side * stride, number * self.side - int(self.steps[0]) - self._shift)

    @property
    def _shift(self) -> Expr:
        return nodes.const(self.shifts[0]) if len(self.shifts) == 1 else self.first % self.side

    def _moved(self, element: nodes.Load, lane_axis: int) -> Expr:
        is_fixed = len(self.shifts) == 1
        sources = ((self.steps + (self.shifts[0] if is_fixed else 0)) % self.side).tolist()
        if is_fixed and sources == list(range(len(sources))):
            return on_tile(fpu.COPY, element)
        if is_fixed and lane_axis == 1 and keeps_lanes(sources):
            return on_tile(move_of("columns", sources), on_tile(fpu.COPY, element))
        rows = on_tile(fpu.TRANSPOSE if lane_axis else fpu.COPY, element)
        rows = (
            on_tile(move_of("rows", sources), rows)
            if is_fixed
            else on_tile(move_of("shifted_rows", sources), rows, self._shift)
        )
        return on_tile(sfpu.TRANSPOSE_IN_DST, rows) if lane_axis else rows
