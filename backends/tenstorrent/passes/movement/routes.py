"""Marks a load with the way that its tiles take, and a block with the cores that it shares them with."""

from dataclasses import dataclass, field, fields

from tvm import ir, tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Expr, Span, Stmt

ROW, COLUMN = "row", "column"
_ROUTE, _CUTS = "tt.route", "tt.cuts"


@dataclass(frozen=True, eq=False)
class Route:
    """`kernel` makes the load. If it goes `along` a subgrid's "row" or "column", the first core there reads it for all.

    The buffer holds `least_depth` blocks or more. Unless `is_fresh`, it has these tiles already, from an earlier trip.
    A core that `sits_out` a wave is sent the tiles like the others, and has no use for them.
    If it `is_segmented`, the first core of each segment of that line reads it for the rest of the segment.
    """

    load: tile.Load
    kernel: str
    along: str = ""
    least_depth: int = 1
    sits_out: bool = False
    is_segmented: bool = False
    is_fresh: Expr = field(default_factory=lambda: nodes.const(True, "bool"))

    @staticmethod
    def match(stmt: Stmt) -> "Route | None":
        if not (isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == _ROUTE):
            return None
        load = tile.parse(stmt.body)
        assert isinstance(load, tile.Load)
        return Route(load, **nodes.plain(stmt.node), is_fresh=stmt.value)

    def to_stmt(self) -> Stmt:
        plain = {part.name: getattr(self, part.name) for part in fields(self)[1:-1]}
        return tirx.AttrStmt(plain, _ROUTE, self.is_fresh, self.load.to_stmt(), self.load.span)


@dataclass(frozen=True, eq=False)
class Cuts:
    """For this block, a segment starts `along` the line at its first place, and at each whose bit `places` has."""

    along: str
    places: Expr
    span: Span | None

    @staticmethod
    def match(stmt: Stmt) -> "Cuts | None":
        if not (isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == _CUTS):
            return None
        return Cuts(str(stmt.node.value), stmt.value, stmt.span)

    def to_stmt(self) -> Stmt:
        return tirx.AttrStmt(ir.StringImm(self.along), _CUTS, self.places, tirx.Evaluate(0), self.span)
