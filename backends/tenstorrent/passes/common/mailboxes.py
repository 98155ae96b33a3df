"""A binary tree brings the results of a launch's parts together on the first of them, from L1 to L1.

A result on its way is a store to a *mailbox*, and a load from it, whose first index is the distance between two parts.
"""

from collections.abc import Callable, Mapping, Sequence

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Span, Stmt, Var

from ...ir.tensors import Placement, TensorType, new_tensor

_Merge = Callable[[list[Buffer], Expr], list[Stmt]]


class Tree:
    """`part` is a core's place among the `parts`. The names of tensors that are `taken` are not used again."""

    def __init__(self, part: Var, parts: int, taken: set[str]) -> None:
        self.part, self.parts, self.taken = part, parts, taken
        self.levels = (parts - 1).bit_length()

    def of(self, totals: Mapping[str, Buffer], merge: _Merge, last: Sequence[Stmt], span: Span | None) -> list[Stmt]:
        """`merge` updates the states `totals`, given another part's and its number. The first part then runs `last`."""
        mailboxes = {total: self._mailbox(f"{name}_parts", total) for name, total in totals.items()}

        def at(total: Buffer, distance: Expr) -> nodes.Region:
            shape = nodes.static_shape(total)
            return nodes.region(mailboxes[total], [distance % self.parts, *[0] * len(shape)], [1, *shape])

        level = nodes.var("level")
        distance = nodes.const(1) << level
        loads = [
            tile.Load(tile.like(total, name=f"{mailbox.name}_in"), at(total, distance), (), span)
            for total, mailbox in mailboxes.items()
        ]
        is_due = tirx.And(tirx.EQ(self.part & (distance * 2 - 1), 0), self.part + distance < self.parts)
        step = nodes.seq([*tile.emit_all(*loads), *merge([load.result for load in loads], self.part + distance)])
        sends = (tile.Store(total, at(total, self.part & (0 - self.part)), (), span).to_stmt() for total in mailboxes)
        return [
            nodes.loop(level, self.levels, tirx.IfThenElse(is_due, step, None, span), span=span),
            tirx.IfThenElse(tirx.EQ(self.part, 0), nodes.seq(last), nodes.seq(sends), span),
        ]

    def _mailbox(self, name: str, total: Buffer) -> Buffer:
        while name in self.taken:
            name += "_again"
        self.taken.add(name)
        return new_tensor(name, (self.parts, *nodes.static_shape(total)), nodes.dtype_of(total), Placement.MAILBOX)


def arrival_of(store: tile.Store, ops: Sequence[tile.TileOp], views: Mapping[str, TensorType]) -> Buffer | None:
    """The value that another part loads, if this store is to a mailbox."""
    if (view := views.get(name := store.window.source.name)) is None or view.placement is not Placement.MAILBOX:
        return None
    return next(op.result for op in ops if isinstance(op, tile.Load) and op.window.source.name == name)
