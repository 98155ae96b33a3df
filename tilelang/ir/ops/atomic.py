"""An update of one element that no other thread or block can come between."""

from dataclasses import dataclass

from tvm import tirx

from .. import nodes
from ..nodes import Expr, Load, Span, Stmt, Var
from .reduce import REDUCTIONS

_ATOMIC = "tl.atomic_update"
nodes.register_op(_ATOMIC)


@dataclass(frozen=True, eq=False)
class AtomicUpdate:
    """Combines `value` into `target` by `kind`, a key of `REDUCTIONS`, and binds what was there to `previous`.

    It may stand inside `T.Parallel`. Outside, each thread makes its own update. Updates have no order, and each is
    rounded to the target's dtype. One that falls outside its tensor is dropped, and finds the safe value.
    """

    target: Load
    value: Expr
    kind: str
    span: Span | None
    previous: Var | None = None

    @staticmethod
    def match(stmt: Stmt) -> "AtomicUpdate | None":
        if not isinstance(stmt, tirx.Evaluate | tirx.Bind) or nodes.op_name(stmt.value) != _ATOMIC:
            return None
        target, value = stmt.value.args
        previous = stmt.var if isinstance(stmt, tirx.Bind) else None
        return AtomicUpdate(target, value, str(stmt.value.attrs["kind"]), stmt.span, previous)

    @staticmethod
    def all_in(root: Stmt) -> "list[AtomicUpdate]":
        return [update for stmt in nodes.find(root, (tirx.Evaluate, tirx.Bind)) if (update := AtomicUpdate.match(stmt))]

    def to_stmt(self) -> Stmt:
        operands = [self.target, self.value]
        if self.previous is None:
            return nodes.call_stmt(_ATOMIC, operands, self.span, kind=self.kind)
        call = nodes.call(_ATOMIC, operands, nodes.dtype_of(self.target), kind=self.kind)
        return tirx.Bind(self.previous, call, self.span)

    def as_plain(self) -> Stmt:
        """The same update as a load and a store, for where nothing else runs at the same time."""
        old = self.target if self.previous is None else self.previous
        new = REDUCTIONS[self.kind].combine_exprs(old, self.value)
        store = nodes.store(self.target.source, self.target.indices, new, self.span)
        return store if self.previous is None else nodes.seq([tirx.Bind(old, self.target, self.span), store])
