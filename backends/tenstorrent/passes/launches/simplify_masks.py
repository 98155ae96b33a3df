"""Leaves each mask of indices as a choice in a map, with only the tests that can fail.

A mask that its author put under a branch, to spare the other trips, takes the branch's condition. The loop is then a
straight line, and the mask is still made only where it cuts a tile. Needs tile IR.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Expr, Module, PrimFunc, Stmt
from tilelang.ir.scalar_ops import as_choice, if_then_else
from tilelang.transform.check_overflow import STEPS, overflows
from tilelang.transform.fuse_maps import with_maps_fused
from tilelang.transform.remove_dead_ops import without_dead_ops

from ..common.kinds import launch_pass
from .merge_trips import with_states_forwarded


@launch_pass
def simplify_masks(func: PrimFunc, _mod: Module) -> PrimFunc:
    analyzer, is_changed = indices.analyzer_for(func), False

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        nonlocal is_changed
        if isinstance(op, tile.Map):
            expr = with_choices_made(op.expr, _proved(op, analyzer))
            op, is_changed = replace(op, expr=expr), is_changed or not expr.same_as(op.expr)
        yield op

    def flattened(body: Stmt) -> Stmt:
        nonlocal is_changed
        before = [tile.map_bodies(stmt, flattened) for stmt in nodes.statements(body)]
        after = [_unbranched(stmt, analyzer) for stmt in before]
        if not any(after):
            return nodes.seq(before)
        is_changed = True
        return nodes.seq(
            with_states_forwarded([s for old, new in zip(before, after, strict=True) for s in new or [old]])
        )

    body = tile.rewrite_ops(flattened(func.body), expand)
    return without_dead_ops(with_maps_fused(without_dead_ops(nodes.with_body(func, body)))) if is_changed else func


def is_of_indices(condition: Expr) -> bool:
    numbers = nodes.find(condition, (nodes.Var, nodes.Load, tirx.FloatImm, tirx.Cast))
    return not any(nodes.is_buffer(each) or nodes.is_float(nodes.dtype_of(each)) for each in numbers)


def _proved(op: tile.Map, analyzer: Analyzer) -> Callable[[Expr], bool | None]:
    def outcome(test: Expr) -> bool | None:
        # The analyzer does not know that integers wrap.
        if any(overflows(analyzer, step) for step in nodes.find(test, STEPS)):
            return None
        return True if analyzer.can_prove(test) else False if analyzer.can_prove(tirx.Not(test)) else None

    for axis, extent in zip(op.axes, op.result.shape, strict=True):
        indices.bind(analyzer, axis, extent)
    return outcome


def with_choices_made(expr: Expr, outcome: Callable[[Expr], bool | None]) -> Expr:
    """Without the tests of indices whose `outcome` is known."""

    def reduced(test: Expr) -> Expr | bool:
        if isinstance(test, tirx.And | tirx.Or):
            a, b, decisive = reduced(test.a), reduced(test.b), isinstance(test, tirx.Or)
            if a is decisive or b is decisive:
                return decisive
            if isinstance(a, bool) or isinstance(b, bool):
                return b if isinstance(a, bool) else a
            return test if a.same_as(test.a) and b.same_as(test.b) else type(test)(a, b)
        known = outcome(test) if is_of_indices(test) else None
        return test if known is None else known

    def made(expr: Expr) -> Expr:
        if (choice := as_choice(expr)) is None:
            return expr
        if isinstance(condition := reduced(choice[0]), bool):
            return choice[1] if condition else choice[2]
        return expr if condition.same_as(choice[0]) else if_then_else(condition, *choice[1:])

    return nodes.rewrite(expr, (nodes.Call, tirx.Select), made)


def _unbranched(branch: Stmt, analyzer: Analyzer) -> list[Stmt]:
    """The statements that replace a branch which only masks a state; none for any other statement."""
    if not isinstance(branch, tirx.IfThenElse) or nodes.statements(branch.else_case):
        return []
    statements = [stmt for stmt in nodes.statements(branch.then_case) if not tile.is_value_allocation(stmt)]
    if len(statements) < 2 or not is_of_indices(branch.condition):
        return []
    names, mask, carry = statements[:-2], tile.parse(statements[-2]), tile.parse(statements[-1])
    if not (isinstance(mask, tile.Map) and isinstance(carry, tile.Carry) and carry.source.same_as(mask.result)):
        return []
    if (choice := as_choice(mask.expr)) is None or not all(_is_harmless(name, analyzer) for name in names):
        return []
    condition, first, second = choice
    for is_hidden, fill, kept in ((condition, first, second), (tirx.Not(condition), second, first)):
        is_kept = mask.copies(kept) and kept.source.same_as(carry.result)
        if is_kept and isinstance(fill, tirx.FloatImm) and is_of_indices(condition):
            masked = replace(mask, expr=if_then_else(tirx.And(branch.condition, is_hidden), fill, kept))
            return [*names, *tile.emit_all(masked, carry)]
    return []


def _is_harmless(stmt: Stmt, analyzer: Analyzer) -> bool:
    """Whether it is a fetch that stays inside its tensor even where the branch is not taken."""
    if (element := tile.fetched(stmt)) is None or tile.is_scratch(element.source):
        return False
    return not indices.ragged_axes(analyzer, nodes.region(element.source, element.indices, [1] * len(element.indices)))
