"""Marks a load with the way that its tiles take."""

from dataclasses import dataclass, field, fields

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Expr, Stmt

_ROUTE = "tt.route"


@dataclass(frozen=True, eq=False)
class Route:
    """`kernel` makes the load. If it goes `along` a subgrid's "row" or "column", the first core there reads it for all.

    The buffer holds `least_depth` blocks or more. Unless `is_fresh`, it has these tiles already, from an earlier trip.
    A core that `sits_out` a wave is sent the tiles like the others, and has no use for them.
    """

    load: tile.Load
    kernel: str
    along: str = ""
    least_depth: int = 1
    sits_out: bool = False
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
