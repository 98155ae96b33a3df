"""What a loop leaves in a state, in closed form."""

from collections.abc import Iterator, Sequence

from tvm import tirx

from tilelang.ir import indices, nodes
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Load, Var
from tilelang.ir.scalar_ops import as_choice, if_then_else

from .formula import FOLD_KINDS, Fold, identity, is_index

_COMBINERS = (*FOLD_KINDS.values(), tirx.Sub)


def solve(own: Load, start: Expr | None, update: Expr, states: Sequence[Buffer], axis: Var, trips: int) -> Expr | None:
    """The element `own` of a state, after each trip sets it to `update`, if that is a reduction."""
    if not nodes.mentions(update, states):
        return nodes.substitute(update, {axis: nodes.const(trips - 1, nodes.dtype_of(axis))})
    restarts = []

    def without_restart(expr: Expr) -> Expr:
        fresh = _restart(expr, own, axis, trips)
        if fresh is None or nodes.mentions(fresh, states):
            return expr
        restarts.append(fresh)
        return own

    steady = nodes.rewrite(update, (nodes.Call, tirx.Select), without_restart)
    if restarts:
        # A restart stands for the start only if the state has no other way into the first trip.
        start = restarts[0] if sum(nodes.equal(load, own) for load in _loads(update)) == 1 else None
    for kind, combine in FOLD_KINDS.items():
        if start is not None and (term := _term(kind, steady, own, states)) is not None:
            return combine(start, Fold(kind, axis, trips, term, None).to_expr())
    return None


def _restart(expr: Expr, own: Load, axis: Var, trips: int) -> Expr | None:
    """What `expr` gives on the first trip, if it gives `own` on all others, as `clear_accum=k == 0` does."""
    if not (choice := as_choice(expr)) or not is_index(choice[0]):
        return None
    later = Analyzer()
    indices.bind(later, axis, trips - 1, start=1)
    for is_first, fresh, kept in choice, (tirx.Not(choice[0]), choice[2], choice[1]):
        holds, fresh = nodes.substitute([is_first, fresh], {axis: nodes.const(0, nodes.dtype_of(axis))})
        if nodes.equal(kept, own) and Analyzer().can_prove(holds) and later.can_prove(tirx.Not(is_first)):
            return fresh
    return None


def _loads(expr: Expr) -> Iterator[Load]:
    """The loads that `_term` can meet, each as often as it occurs."""
    if isinstance(expr, nodes.Load):
        yield expr
    for part in (expr.a, expr.b) if isinstance(expr, _COMBINERS) else as_choice(expr) or ():
        yield from _loads(part)


def _term(kind: str, update: Expr, own: Load, states: Sequence[Buffer]) -> Expr | None:
    """What `update` combines with `own`, if that is free of every state."""
    nothing = identity(kind, nodes.dtype_of(own))
    if nodes.equal(update, own):
        return nothing
    is_combined = isinstance(update, FOLD_KINDS[kind])
    if is_combined or (kind == "sum" and isinstance(update, tirx.Sub)):
        orders = [(update.a, update.b), (update.b, update.a)] if is_combined else [(update.a, update.b)]
        for carried, term in orders:
            if not nodes.mentions(term, states) and (rest := _term(kind, carried, own, states)) is not None:
                return term if is_combined and nodes.equal(rest, nothing) else type(update)(rest, term, update.span)
    if (choice := as_choice(update)) and not nodes.mentions(choice[0], states):
        taken, skipped = (_term(kind, arm, own, states) for arm in choice[1:])
        if taken is not None and skipped is not None:
            return if_then_else(choice[0], taken, skipped)
    return None
