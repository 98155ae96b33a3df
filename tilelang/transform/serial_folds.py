"""The serial loops that are really reductions, such as a thread's `for k: total += a[row, k] * x[k]`.

Such a loop is worth a tile op if the terms of all its trips, for all parallel indices, make a matrix. A sum of floats
then has another order. So it must be in float32: a narrower one is rounded so often that its order decides it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tvm import tirx

from ..ir import accesses, indices, nodes, ops, threads
from ..ir.definitions import Definitions
from ..ir.nodes import Buffer, Expr, Span, Stmt, Var
from ..ir.scalar_ops import FETCH
from .reductions import in_load_order
from .values import nest, temporary

_KINDS = {
    tirx.Add: "sum", tirx.Sub: "sum", tirx.Max: "max", tirx.Min: "min",
    tirx.BitwiseAnd: "bitand", tirx.BitwiseOr: "bitor", tirx.BitwiseXor: "bitxor",
}  # fmt: skip
MOST_TERMS, _SHORTEST_PIECE = 2**14, threads.WARP_SIZE
_RUN_LENGTHS = (2, 4, 8, 16, 32)


@dataclass(frozen=True, eq=False)
class Fold:
    """A `store` that combines `term` into its own element. `inner` has the parallel axes round it within the loop.

    Along the parallel axis `runs`, each index takes a run of neighbours, as in `x[thread * 8 + k]`.
    """

    store: Stmt
    kind: str
    term: Expr
    inner: dict[Var, int]
    runs: Var | None = None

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
    definitions = Definitions(loop.body)
    folds = [replace(fold, runs=_runs_of(fold, loop, outer, definitions)) for fold in folds]
    lanes = ([a for a, n in {**outer, **fold.inner}.items() if n > 1 and not a.same_as(fold.runs)] for fold in folds)
    # An axis of runs and the loop's own become one.
    merged = {fold.runs: loop.loop_var for fold in folds if fold.runs is not None}
    positions = nodes.substitute(definitions.expand(nodes.indices_in(loop.body)), merged)
    axes = [loop.loop_var, *outer, *(inner.loop_var for inner in nested)]
    is_matrix = all(len(own) <= 1 for own in lanes) and all(indices.keeps_apart(at, axes) for at in positions)
    return folds if is_matrix and not nodes.find(positions, nodes.Load) else []


def _runs_of(fold: Fold, loop: Stmt, outer: Mapping[Var, int], definitions: Definitions) -> Var | None:
    if nodes.as_int(loop.extent) not in _RUN_LENGTHS or len(accesses.written(loop)) > 1:
        return None
    step, axes = loop.loop_var, [*outer, *fold.inner]
    for position in nodes.indices_in(definitions.expand(fold.term)):
        for index in position:
            *strides, own = (indices.linear_form(index, [*axes, step]) or ([0], None))[0]
            if own == 1 and [stride for stride in strides if stride] == [int(loop.extent)]:
                return axes[strides.index(int(loop.extent))]
    return None


def piece_length(trips: int | None, lanes: int) -> int:
    """How many trips to reduce at once."""
    most = max(MOST_TERMS // max(lanes, _SHORTEST_PIECE) // _SHORTEST_PIECE, 1) * _SHORTEST_PIECE
    if trips is None:
        return min(most, 4 * _SHORTEST_PIECE)
    lengths = range(most, most // 4, -_SHORTEST_PIECE)
    return trips if trips <= most else next((length for length in lengths if trips % length == 0), most)


def gathered_terms(fold: Fold, lanes: dict[Var, int], trip: Var, length: int) -> nodes.Load:
    """An element of a new fragment, which has the terms of `length` trips."""
    name, dtype = fold.store.buffer.name, nodes.dtype_of(fold.term)
    if fold.runs is None:
        extents = lanes | {trip: length}
        return _temporary(name, dtype, {axis: extents[axis] for axis in in_load_order(fold.term, list(extents))})
    others = {axis: extent for axis, extent in lanes.items() if not axis.same_as(fold.runs)}
    terms = _temporary(name, dtype, others | {fold.runs: lanes[fold.runs] * length})
    return nodes.load(terms.source, [*others, fold.runs * length + trip])


def reduced(fold: Fold, terms: nodes.Load, trip: Var, lanes: dict[Var, int]) -> tuple[list[Stmt], nodes.Load]:
    """Statements that reduce the terms along `trip`, and where they leave each parallel index's result."""
    if fold.runs is not None:
        return _runs_reduced(fold, terms, lanes)
    span, dim = fold.store.span, next(n for n, index in enumerate(terms.indices) if index.same_as(trip))
    shape = [1 if n == dim else extent for n, extent in enumerate(nodes.static_shape(terms.source))]
    total = nodes.buffer(terms.source.name, shape, nodes.dtype_of(terms), nodes.FRAGMENT)
    regions = {"src": nodes.whole(terms.source), "dst": nodes.whole(total)}
    reduction = ops.REDUCE.make(span, **regions, kind=fold.kind, dim=dim, clear=True, nan_propagate=False)
    part = nodes.load(total, nodes.substitute(list(terms.indices), {trip: 0}))
    return [tirx.AllocBuffer(total, span=span), reduction], part


def _runs_reduced(fold: Fold, terms: nodes.Load, lanes: dict[Var, int]) -> tuple[list[Stmt], nodes.Load]:
    """Neighbours are combined in pairs, until each run is one element."""
    span, runs, (*others, _), steps = fold.store.span, fold.runs, terms.indices, []
    assert runs is not None
    while (count := nodes.static_shape(terms.source)[-1]) > lanes[runs]:
        pair = (nodes.load(terms.source, [*others, 2 * runs + side]) for side in range(2))
        value = ops.REDUCTIONS[fold.kind].combine_exprs(*pair)
        extents = {axis: lanes[axis] for axis in others} | {runs: count // 2}
        terms = _temporary(terms.source.name, nodes.dtype_of(terms), extents)
        steps += [
            tirx.AllocBuffer(terms.source, span=span),
            nest(nodes.store(terms.source, terms.indices, value, span), extents, None),
        ]
    return steps, terms


def filled(terms: Buffer, kind: str, span: Span | None) -> list[Stmt]:
    identity = ops.REDUCTIONS[kind].identity_expr(nodes.dtype_of(terms))
    return [tirx.AllocBuffer(terms, span=span), ops.FILL.make(span, dst=nodes.whole(terms), value=identity)]


def _temporary(name: str, dtype: str, extents: dict[Var, int]) -> nodes.Load:
    return temporary(name, dtype, extents, list(extents))


def _folds(body: Stmt, inner: dict[Var, int], is_guarded: bool) -> Iterator[Fold]:
    for stmt in nodes.statements(body):
        if isinstance(stmt, tirx.BufferStore) and (found := combination(stmt)):
            # The element is written in the end even if no trip would have written it.
            is_plain = all(at in inner or nodes.as_int(at) == 0 for at in stmt.indices)
            if not is_guarded or (is_plain and nodes.scope_of(stmt.buffer) != nodes.GLOBAL):
                yield Fold(stmt, *found, inner)
        within = {**inner, stmt.loop_var: int(stmt.extent)} if isinstance(stmt, tirx.For) else inner
        for part in nodes.bodies(stmt):
            yield from _folds(part, within, is_guarded or isinstance(stmt, tirx.IfThenElse))


def combination(store: Stmt) -> tuple[str, Expr] | None:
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
    stores = sum(stmt.buffer.same_as(buffer) for stmt in nodes.in_order(loop, tirx.BufferStore))
    has_own = all(nodes.mentions(fold.store.indices, [axis]) for axis in fold.inner)
    return has_own and stores == 1 and not nodes.mentions([rest, fold.term], [buffer])


def _is_never_nan(fold: Fold, kernel: Stmt) -> bool:
    """A running maximum of nothing but NaNs is NaN only if it starts so, where a reduction's never is."""
    buffer: Buffer = fold.store.buffer
    if fold.kind == "sum" or not nodes.is_float(nodes.dtype_of(buffer)):
        return True

    def keeps_number(stmt: Stmt) -> bool:
        if isinstance(stmt, tirx.BufferStore):
            found, value = combination(stmt), stmt.value
            return found[0] == fold.kind if found else isinstance(value, tirx.FloatImm) and not math.isnan(value.value)
        value = (ops.FILL.match(stmt) or {}).get("value")
        return isinstance(value, tirx.FloatImm) and not math.isnan(value.value)

    writes = (s for s in nodes.find(kernel, (tirx.BufferStore, tirx.Evaluate)) if buffer in set(accesses.written(s)))
    return nodes.scope_of(buffer) != nodes.GLOBAL and all(map(keeps_number, writes))
