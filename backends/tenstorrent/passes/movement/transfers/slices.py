"""The calls for a scattered load: those of each slice, which lie one after another in the value's block."""

from collections.abc import Sequence

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Expr, Stmt

from ....ir.values import tile_count
from .transfer import Transfer


class Slices(Transfer):
    def __init__(self, op: tile.Load, slices: Sequence[Transfer]) -> None:
        first, self.slices = slices[0], slices
        super().__init__(op, first.view, first.handle, first.analyzer, first.side)
        for number, each in enumerate(slices):
            each.pointer = self.pointer + number * tile_count(each.value) * self.page_bytes

    def position(self) -> list[Expr]:
        return []

    def reads(self, noc: Expr | None = None) -> Stmt:
        return nodes.seq(each.reads(noc) for each in self.slices)

    def writes(self, noc: Expr | None = None) -> Stmt:
        raise AssertionError("only loads are scattered")

    def edges(self) -> list[Stmt]:
        return [stmt for each in self.slices for stmt in each.edges()]
