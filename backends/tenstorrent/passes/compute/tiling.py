"""Lays values out in tiles, and finds the tiles that a map's elements lie in."""

from collections.abc import Sequence

from tvm import tirx

from tilelang.ir import indices, nodes, scheduled, tile
from tilelang.ir.nodes import Buffer, Expr, PrimFunc, Region

from ...ir.tensix import Tensix


class Tiling:
    def __init__(self, func: PrimFunc, tensix: Tensix) -> None:
        self.tensix, self.analyzer = tensix, indices.analyzer_for(func)
        self.buffers: dict[Buffer, Buffer] = {}

    def shape(self, value: Buffer) -> tuple[int, ...]:
        return (*self.tensix.tile_counts(value), self.tensix.tile, self.tensix.tile)

    def tiled(self, value: Buffer) -> Buffer:
        """The buffer that stands for `value` in scheduled IR."""
        if value not in self.buffers:
            self.buffers[value] = nodes.qualified(value, nodes.qualifiers_of(value), self.shape(value))
        return self.buffers[value]

    def tile_of(self, value: Buffer, position: Sequence[Expr]) -> Region:
        return scheduled.tile_at(self.tiled(value), list(position))

    def at_tile(self, op: tile.Map, position: Sequence[Expr]) -> Expr:
        """A map's expression at the first element of a tile, with a tile in place of each element that it reads."""
        *batch, row, column = position
        expr = op.at([*batch, row * self.tensix.tile, column * self.tensix.tile])
        masked = {load.source for load in tile.tile_loads(op.expr) if self._may_lie_outside(load)}
        return nodes.rewrite(expr, nodes.Load, lambda load: self._tile_with(load, load.source in masked))

    def _tile_with(self, load: nodes.Load, is_masked: bool) -> Region:
        """A masked read may lie outside the value, and then takes any tile."""
        *batch, row, column = load.indices
        position = [*batch, row // self.tensix.tile, column // self.tensix.tile]
        if is_masked:
            counts = self.tensix.tile_counts(load.source)
            position = [tirx.min(tirx.max(p, 0), count - 1) for p, count in zip(position, counts, strict=True)]
        analyzer = nodes.Analyzer()
        return self.tile_of(load.source, [analyzer.simplify(p) for p in position])

    def _may_lie_outside(self, load: nodes.Load) -> bool:
        element = nodes.region(load.source, load.indices, [1] * len(load.indices))
        return bool(indices.ragged_axes(self.analyzer, element))
