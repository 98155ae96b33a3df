"""Finds the serial loops that are really reductions, such as a thread's `for k: total += a[row, k] * x[k]`.

Such a loop is worth a tile op if the terms of all its trips, for all parallel indices, make a matrix. A sum of floats
then has another order. So it must be in float32: a narrower one is rounded so often that its order decides it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tvm import tirx

from ..ir import accesses, nodes, ops, threads
from ..ir.definitions import Definitions
from ..ir.nodes import Buffer, Expr, Stmt, Var
from ..ir.scalar_ops import FETCH

_KINDS = {
    tirx.Add: "sum", tirx.Sub: "sum", tirx.Max: "max", tirx.Min: "min",
    tirx.BitwiseAnd: "bitand", tirx.BitwiseOr: "bitor", tirx.BitwiseXor: "bitxor",
}  # fmt: skip
_MOST_TERMS, _SHORTEST_PIECE = 2**14, threads.WARP_SIZE


@dataclass(frozen=True, eq=False)
class Fold:
    """A `store` that combines `term` into its own element. `inner` has the parallel axes round it within the loop."""

    store: Stmt
    kind: str
    term: Expr
    inner: dict[Var, int]

    @property
    def target(self) -> nodes.Load:
        return nodes.load(self.store.buffer, self.store.indices)


def folds_in(loop: Stmt, outer: Mapping[Var, int], kernel: Stmt) -> list[Fold]:
    """None at all, unless all trips may work out their terms at once. `outer` has the parallel axes round the loop."""
    others = (tirx.Evaluate, tirx.While, tirx.AllocBuffer, tirx.AssertStmt, tirx.AttrStmt)
    nested, binds = nodes.find(loop.body, tirx.For), nodes.find(loop.body, tirx.Bind)
    if nodes.as_int(loop.extent) in (0, 1) or nodes.dtype_of(loop.loop_var) != "int32" or nodes.find(loop.body, others):
        return []
    if not all(accesses.is_parallel(inner) and nodes.as_int(inner.extent) for inner in nested):
        return []
    if any(nodes.op_name(bind.value) == FETCH for bind in binds):
        return []
    changing = [loop.loop_var, *(bind.var for bind in binds), *accesses.written(loop)]
    folds = [
        fold
        for fold in _folds(loop.body, {}, False)
        if not nodes.mentions(fold.store.indices, changing) and _is_alone(fold, loop) and _is_never_nan(fold, kernel)
    ]
    is_matrix = all(sum(extent > 1 for extent in {**outer, **fold.inner}.values()) <= 1 for fold in folds)
    axes = [loop.loop_var, *outer, *(inner.loop_var for inner in nested)]
    positions = Definitions(loop.body).expand(nodes.indices_in(loop.body))
    return folds if is_matrix and all(_keeps_axes_apart(position, axes) for position in positions) else []


def piece_length(trips: int | None, lanes: int) -> int:
    """How many trips to reduce at once."""
    most = max(_MOST_TERMS // max(lanes, _SHORTEST_PIECE) // _SHORTEST_PIECE, 1) * _SHORTEST_PIECE
    if trips is None:
        return min(most, 4 * _SHORTEST_PIECE)
    lengths = range(most, most // 4, -_SHORTEST_PIECE)
    return trips if trips <= most else next((length for length in lengths if trips % length == 0), most)


def _folds(body: Stmt, inner: dict[Var, int], is_guarded: bool) -> Iterator[Fold]:
    for stmt in nodes.statements(body):
        if isinstance(stmt, tirx.BufferStore) and (found := _combination(stmt)):
            # The element is written in the end even if no trip would have written it.
            is_plain = all(at in inner or nodes.as_int(at) == 0 for at in stmt.indices)
            if not is_guarded or (is_plain and nodes.scope_of(stmt.buffer) != nodes.GLOBAL):
                yield Fold(stmt, *found, inner)
        within = {**inner, stmt.loop_var: int(stmt.extent)} if isinstance(stmt, tirx.For) else inner
        for part in nodes.bodies(stmt):
            yield from _folds(part, within, is_guarded or isinstance(stmt, tirx.IfThenElse))


def _combination(store: Stmt) -> tuple[str, Expr] | None:
    """The kind of reduction, and the term."""
    value, own, dtype = store.value, nodes.load(store.buffer, store.indices), nodes.dtype_of(store.buffer)
    kind = _KINDS.get(type(value))
    if kind is None or dtype == "bool" or (kind == "sum" and nodes.is_float(dtype) and dtype != "float32"):
        return None
    if isinstance(value, tirx.Sub):
        return (kind, tirx.Sub(nodes.const(0, dtype), value.b)) if _is_same(value.a, own) else None
    return next(((kind, b) for a, b in ((value.a, value.b), (value.b, value.a)) if _is_same(a, own)), None)


def _is_same(expr: Expr, element: nodes.Load) -> bool:
    is_same_buffer = isinstance(expr, nodes.Load) and expr.source.same_as(element.source)
    return is_same_buffer and nodes.equal(expr.indices, element.indices)


def _is_alone(fold: Fold, loop: Stmt) -> bool:
    """Whether nothing else in the loop sees the running result, and each inner index has its own."""
    buffer = fold.store.buffer
    rest = nodes.rewrite(loop, tirx.BufferStore, lambda stmt: nodes.seq([]) if stmt.buffer.same_as(buffer) else stmt)
    stores = sum(stmt.buffer.same_as(buffer) for stmt in _stores(loop))
    has_own = all(nodes.mentions(fold.store.indices, [axis]) for axis in fold.inner)
    return has_own and stores == 1 and not nodes.mentions([rest, fold.term], [buffer])


def _stores(body: Stmt) -> Iterator[Stmt]:
    """One that stands in two places comes twice."""
    for stmt in nodes.statements(body):
        if isinstance(stmt, tirx.BufferStore):
            yield stmt
        for part in nodes.bodies(stmt):
            yield from _stores(part)


def _is_never_nan(fold: Fold, kernel: Stmt) -> bool:
    """A running maximum of nothing but NaNs is NaN only if it starts so, where a reduction's never is."""
    buffer: Buffer = fold.store.buffer
    if fold.kind == "sum" or not nodes.is_float(nodes.dtype_of(buffer)):
        return True

    def keeps_number(stmt: Stmt) -> bool:
        if isinstance(stmt, tirx.BufferStore):
            found, value = _combination(stmt), stmt.value
            return found[0] == fold.kind if found else isinstance(value, tirx.FloatImm) and not math.isnan(value.value)
        value = (ops.FILL.match(stmt) or {}).get("value")
        return isinstance(value, tirx.FloatImm) and not math.isnan(value.value)

    writes = (s for s in nodes.find(kernel, (tirx.BufferStore, tirx.Evaluate)) if buffer in set(accesses.written(s)))
    return nodes.scope_of(buffer) != nodes.GLOBAL and all(map(keeps_number, writes))


def _keeps_axes_apart(position: list[Expr], axes: list[Var]) -> bool:
    used = [axis for index in position for axis in axes if nodes.mentions(index, [axis])]
    is_mixed = any(sum(nodes.mentions(index, [axis]) for axis in axes) > 1 for index in position)
    return not is_mixed and len(set(used)) == len(used) and not nodes.find(position, nodes.Load)
