"""The ops that build a reduction's total from partial ones. `kind` is a key of `ops.REDUCTIONS`."""

from collections.abc import Sequence
from functools import reduce

from tvm import tirx

from tilelang.ir import nodes, ops, tile
from tilelang.ir.nodes import Buffer, Expr, Span, Stmt
from tilelang.ir.ops.reduce import partial_dtype

_OPERATORS = {"sum": tirx.Add, "max": tirx.Max, "min": tirx.Min}


def combined(result: Buffer, terms: Sequence[Buffer], kind: str, span: Span | None) -> tile.Map:
    """The terms have the result's shape. No terms give the identity."""
    reduction, dtype = ops.REDUCTIONS[kind], partial_dtype(kind, nodes.dtype_of(result))

    def element(*index: Expr) -> Expr:
        own = [nodes.cast(nodes.load(term, index), dtype) for term in terms]
        return reduce(reduction.combine_exprs, own) if own else reduction.identity_expr(dtype)

    return tile.Map.of(result, element, span)


def started(state: Buffer, first: Buffer | None, kind: str, span: Span | None) -> list[Stmt]:
    """Allocates a state, and gives it its first term or the identity."""
    start = combined(tile.like(state), [] if first is None else [first], kind, span)
    return [tirx.AllocBuffer(state, span=span), *tile.emit_all(start, tile.Carry(state, start.result, span))]


def updated(state: Buffer, term: Buffer, kind: str, span: Span | None) -> list[Stmt]:
    new = combined(tile.like(state), [state, term], kind, span)
    return tile.emit_all(new, tile.Carry(state, new.result, span))


def terms_of(expr: Expr, kind: str) -> list[tuple[Expr, Expr]]:
    """The two numbers that `expr` combines as the reduction does, in either order. Else nothing."""
    return [(expr.a, expr.b), (expr.b, expr.a)] if isinstance(expr, _OPERATORS.get(kind, ())) else []


def is_identity(expr: Expr, kind: str) -> bool:
    return nodes.equal(expr, ops.REDUCTIONS[kind].identity_expr(nodes.dtype_of(expr)))
