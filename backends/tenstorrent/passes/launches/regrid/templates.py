"""A statement of a task, with a parameter wherever the tile scheduler has a say."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tvm import tirx

from tilelang.ir import evaluate, indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Expr, Stmt, Var

from ...common.windows import Transfer, starting_at, with_names_written_out

_INDEX_DTYPES = ("int32", "int64")


@dataclass(frozen=True, eq=False)
class Parameter:
    """`var` stands for `value`, in an index that gains `slope` with each trip of the loops round it."""

    var: Var
    value: Expr
    slope: int


class Template:
    """`names` are the scheduler's. A window's start and a loop's extent are parameters even where they are constants,
    so that tasks which were written apart can have one template.
    """

    def __init__(self, stmt: Stmt, names: Collection[Var]) -> None:
        self.parameters: list[Parameter] = []
        self._names = frozenset(names)
        self._loop_vars: list[Var] = []
        self.stmt = self._statement(with_names_written_out(stmt, self._names) if nodes.bodies(stmt) else stmt)

    def _statement(self, stmt: Stmt) -> Stmt:
        op = tile.parse(stmt)
        if isinstance(op, Transfer):
            starts = [self._index(start, is_always=True) for start in nodes.starts_of(op.window)]
            return replace(starting_at(op, starts), ragged_axes=()).to_stmt()
        if isinstance(op, tile.Map):
            return replace(op, expr=self._index(op.expr)).to_stmt()
        if isinstance(stmt, tirx.Bind):
            return tirx.Bind(stmt.var, self._index(stmt.value), stmt.span)
        if isinstance(stmt, tirx.IfThenElse):
            stmt = tirx.IfThenElse(self._index(stmt.condition), stmt.then_case, stmt.else_case, stmt.span)
        elif op is None and isinstance(stmt, tirx.For) and stmt.step is None:
            start, extent = self._index(stmt.min), self._index(stmt.extent, is_always=True)
            stmt = tirx.For(stmt.loop_var, start, extent, stmt.kind, stmt.body, None, stmt.annotations, span=stmt.span)
            self._loop_vars.append(stmt.loop_var)
        return tile.map_bodies(stmt, lambda body: nodes.seq(map(self._statement, nodes.statements(body))))

    def _index(self, expr: Expr, is_always: bool = False) -> Expr:
        used = dict.fromkeys(nodes.find(expr, Var))
        if not is_always and self._names.isdisjoint(used) and used.keys().isdisjoint(self._loop_vars):
            return expr
        own, dtype = [name for name in used if name not in self._names], nodes.dtype_of(expr)
        form = indices.linear_form(expr, own) if dtype in _INDEX_DTYPES and not any(map(nodes.is_buffer, own)) else None
        if form is not None:
            terms = [(name, step) for name, step in zip(own, form[0], strict=True) if step]
            slope = sum(step for name, step in terms if name in set(self._loop_vars))
            self.parameters.append(Parameter(result := nodes.var("parameter", dtype), form[1], slope))
            for name, step in terms:
                result = nodes.cast(name, dtype) * step + result
            return result
        if isinstance(expr, nodes.Load):
            return nodes.load(expr.source, map(self._index, expr.indices))
        parts = evaluate.operands(expr)
        return evaluate.with_operands(expr, list(map(self._index, parts))) if parts else expr


def filled_in(body: Stmt, values: Mapping[Var, Expr]) -> Stmt:
    """A template's statements, with a value for each parameter."""

    def sum_with(added: Expr) -> Expr:
        return Analyzer().simplify(added.a + values[added.b]) if added.b in values else added

    return nodes.substitute(nodes.rewrite(body, tirx.Add, sum_with), values)


def is_same_but_for_hints(a: Stmt, a_free: Sequence[Var], b: Stmt, b_free: Sequence[Var]) -> bool:
    """Given the free variables of each, in order. Whether a store is atomic counts for nothing either."""

    def bare(body: Stmt, free: Sequence[Var]) -> nodes.PrimFunc:
        def unhinted(loop: Stmt) -> Stmt:
            return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, loop.body, step=loop.step)

        return tirx.PrimFunc(list(free), nodes.rewrite(_with_plain_stores(body), tirx.For, unhinted))

    return nodes.equal(bare(a, a_free), bare(b, b_free))


def _with_plain_stores(body: Stmt) -> Stmt:
    """An atomic loop leaves a copy of its terms just before its store, which a plain copy does not."""
    ops = list(tile.ops_in(body))
    copies = {
        copy.result: copy.expr.source
        for copy, store in pairwise(ops)
        if isinstance(copy, tile.Map) and isinstance(store, tile.Store) and copy.copies(copy.expr)
    }

    def plain(op: tile.TileOp) -> list[tile.TileOp]:
        if isinstance(op, tile.Store):
            return [replace(op, source=copies.get(op.source, op.source), combine=None)]
        return [] if op.result in copies else [op]

    return tile.rewrite_ops(body, plain)
