"""A reduction in a vectorised loop: each lane keeps a total of its own, and these are combined at the end."""

from tvm import tirx

from ....ir import nodes, ops
from ....ir.nodes import Buffer, Expr, Stmt
from ..calls import combine
from ..exprs import assign, broadcast, cast, like, shuffle, vector_at

_SHORT_ROW = 16  # a sum of no more terms is all in float64
_RUN = 32  # the terms that a lane adds in float32, before that goes into its float64 total


class LaneTotals:
    """`update` is the loop's store that combines a term into the total."""

    def __init__(self, update: Stmt, lanes: int, most_terms: int) -> None:
        self.update, self.lanes, self.most_steps = update, lanes, most_terms // lanes
        dtype, term = nodes.dtype_of(update.buffer), update.value.args[1]
        self.totals = self.recent = self._buffer(dtype)
        # Widening every term would take longer than loading it.
        is_widened = dtype == "float64" and isinstance(term, tirx.Cast) and nodes.is_float(nodes.dtype_of(term.value))
        self.is_in_runs = is_widened and most_terms > _SHORT_ROW
        if self.is_in_runs:
            self.recent = self._buffer("float32")

    def redirect(self, body: Stmt, lane: Expr) -> Stmt:
        """The loop's body, with each term going to the total of its lane."""

        def own(store: Stmt) -> Stmt:
            if not store.buffer.same_as(self.update.buffer):
                return store
            total, term = self.recent[lane], store.value.args[1]
            return assign(
                total, self._combined(total, cast(term.value, "float32") if self.is_in_runs else term), store.span
            )

        return nodes.rewrite(body, tirx.BufferStore, own)

    def start(self) -> Stmt:
        buffers = dict.fromkeys([self.totals, self.recent])
        return nodes.seq(stmt for buffer in buffers for stmt in (tirx.AllocBuffer(buffer), self._cleared(buffer)))

    def after_step(self, step: Expr) -> Stmt:
        if not self.is_in_runs or self.most_steps <= _RUN:
            return nodes.seq([])
        ends_run = tirx.EQ(tirx.FloorMod(step, like(step, _RUN)), like(step, _RUN - 1))
        return tirx.IfThenElse(
            ends_run, nodes.seq([assign(self._all(self.totals), self._so_far()), self._cleared(self.recent)]), None
        )

    def finish(self) -> Stmt:
        """Combines the lanes, half with half, into the total."""
        out, parts, lanes = [], self._so_far() if self.most_steps > _RUN else self._all(self.recent), self.lanes
        while lanes > 1:
            out.append(tirx.Bind(name := nodes.var("parts", nodes.dtype_of(parts)), parts))
            lanes //= 2
            parts = self._combined(*(shuffle([name], range(first, first + lanes)) for first in (0, lanes)))
        total = self.update.value.args[0]
        return nodes.seq(
            [*out, assign(total, self._combined(total, nodes.cast(parts, nodes.dtype_of(total))), self.update.span)]
        )

    def _buffer(self, dtype: str) -> Buffer:
        return nodes.buffer(self.update.buffer.name, [self.lanes], dtype, nodes.LOCAL)

    def _all(self, buffer: Buffer) -> Expr:
        return vector_at(buffer, [0], self.lanes)

    def _cleared(self, buffer: Buffer) -> Stmt:
        identity = ops.REDUCTIONS[str(self.update.value.attrs["kind"])].identity_expr(nodes.dtype_of(buffer))
        return assign(self._all(buffer), broadcast(identity, self.lanes))

    def _combined(self, total: Expr, term: Expr) -> Expr:
        attributes = self.update.value.attrs
        return combine(total, term, str(attributes["kind"]), bool(attributes["nan_propagate"]))

    def _so_far(self) -> Expr:
        if not self.is_in_runs:
            return self._all(self.totals)
        return self._combined(self._all(self.totals), cast(self._all(self.recent), "float64"))
