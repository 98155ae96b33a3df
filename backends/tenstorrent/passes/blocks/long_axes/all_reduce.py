"""Combines the partial results of the cores that share a block, so that each of them has the total.

Every core gathers all the partial results as the rows of one value, and reduces that. So all have the very same bits.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from tvm import tirx

from tilelang.ir import nodes, ops, tile
from tilelang.ir.nodes import Buffer, Expr, PrimFunc, Span, Stmt
from tilelang.ir.scalar_ops import if_then_else

from ...common.gathers import gather


@dataclass(frozen=True, eq=False)
class Total:
    """`result` is to be the reduction of every part's `partial`, which has its shape."""

    result: Buffer
    partial: Buffer
    kind: str
    span: Span | None


def is_vector(value: Buffer) -> bool:
    return sum(extent > 1 for extent in nodes.static_shape(value)) <= 1


class AllReduce:
    """`part` is a core's place among the `parts` that share its block."""

    def __init__(self, func: PrimFunc, parts: int, side: int) -> None:
        self.parts, self.side = parts, side
        self.part = nodes.var("part") if parts > 1 else nodes.const(0)
        taken = {param.name for param in func.params}
        self._names = (name for number in count() if (name := f"gather {number}") not in taken)

    def of(self, totals: Sequence[Total]) -> list[Stmt]:
        """All are sent before any is awaited, so that they travel together."""
        sent = [_as_sent(total) for total in totals]
        gathers = [gather(next(self._names), op.result, self.parts, self.side, op.span) for op in sent]
        stores, loads = [store for store, _ in gathers], [load for _, load in gathers]
        reductions = (op for total, load in zip(totals, loads, strict=True) for op in self._reduced(total, load.result))
        return tile.emit_all(*sent, *stores, *loads, *reductions)

    def _reduced(self, total: Total, rows: Buffer) -> Iterator[tile.TileOp]:
        """A total that is a column is reduced as one, so that its reader can go on with it in DST."""
        shape, dtype = nodes.static_shape(total.result), nodes.dtype_of(rows)
        order = -1 if shape[-1] == 1 else 1
        identity = ops.REDUCTIONS[total.kind].identity_expr(dtype)

        def term(*index: Expr) -> Expr:
            part, position = index[::order]
            own = nodes.load(rows, [part, position])
            return if_then_else(part < self.parts, own, identity) if self.parts % self.side else own

        def element(*index: Expr) -> Expr:
            return nodes.load(vector, [0, index[shape.index(max(shape))]][::order])

        terms = tile.new_value(rows.name, nodes.static_shape(rows)[::order], dtype)
        vector = tile.new_value(total.result.name, (1, max(shape))[::order], dtype)
        yield tile.Map.of(terms, term, total.span)
        yield tile.Reduce(vector, terms, total.kind, int(order < 0), total.span)
        yield tile.Map.of(total.result, element, total.span)

    def on_one_part(self, statements: Iterable[Stmt], span: Span | None) -> Stmt:
        body = nodes.seq(statements)
        return tirx.IfThenElse(tirx.EQ(self.part, 0), body, None, span) if self.parts > 1 else body


def _as_sent(total: Total) -> tile.Map:
    """In a dtype that a tile holds as it is."""
    dtype = nodes.dtype_of(total.partial)
    if dtype not in ("bfloat16", "uint32"):
        dtype = "float32" if nodes.is_float(dtype) else "int32"
    return tile.Map.of(tile.like(total.partial, dtype), lambda *index: nodes.load(total.partial, index), total.span)
