"""Rewrites a body so that branches skip what a jump out of it would."""

from collections.abc import Callable

from tvm import tirx

from . import nodes
from .nodes import Buffer, Expr, Span, Stmt


def flag(name: str) -> Buffer:
    return nodes.buffer(name, [1], "int32", nodes.VARIABLE)


def set_flag(variable: Buffer, value: bool, span: Span | None) -> Stmt:
    return nodes.store(variable, [0], nodes.const(value), span)


def is_clear(variable: Buffer) -> Expr:
    return tirx.EQ(nodes.load(variable, [0]), nodes.const(0))


def with_stop_flag(loop: Stmt) -> tuple[list[Stmt], Buffer, Stmt]:
    """Statements that clear a new flag, the flag, and the loop's body without jumps: a `break` sets the flag."""
    stopped = flag("stopped")

    def replace(stmt: Stmt) -> list[Stmt] | None:
        if isinstance(stmt, tirx.Break):
            return [set_flag(stopped, True, stmt.span)]
        return [] if isinstance(stmt, tirx.Continue) else None

    setup = [tirx.AllocBuffer(stopped, span=loop.span), set_flag(stopped, False, loop.span)]
    return setup, stopped, without_jumps(loop.body, replace, loop.span)


def without_jumps(body: Stmt, replace: Callable[[Stmt], list[Stmt] | None], span: Span | None) -> Stmt:
    """`body` without its jumps to its own end. `replace` gives what to run in place of one, or None for no jump.

    Jumps are sought in branches, and not in loops.
    """
    skipped = flag("skipped")

    def jumps(stmt: Stmt) -> bool:
        if isinstance(stmt, tirx.IfThenElse):
            return any(jumps(part) for arm in nodes.bodies(stmt) for part in nodes.statements(arm))
        return replace(stmt) is not None

    def always_jumps(statements: list[Stmt]) -> bool:
        return any(replace(stmt) is not None for stmt in statements)

    def rewritten(statements: list[Stmt], is_watched: bool) -> Stmt:
        first = next((n for n, stmt in enumerate(statements) if jumps(stmt)), None)
        if first is None:
            return nodes.seq(statements)
        before, stmt, rest = statements[:first], statements[first], statements[first + 1 :]
        if (instead := replace(stmt)) is not None:
            return nodes.seq([*before, *instead, *([set_flag(skipped, True, stmt.span)] if is_watched else [])])
        arms = [nodes.statements(arm) for arm in nodes.bodies(stmt)]
        if any(map(always_jumps, arms)):
            # What follows can run only after the other arm, so it moves there and needs no flag.
            new = [rewritten(arm if always_jumps(arm) else [*arm, *rest], is_watched) for arm in arms]
            if not nodes.statements(new[0]):
                return nodes.seq([*before, tirx.IfThenElse(tirx.Not(stmt.condition), new[1], None, stmt.span)])
            return nodes.seq([*before, nodes.with_bodies(stmt, new)])
        branch = nodes.with_bodies(stmt, [rewritten(arm, is_watched or bool(rest)) for arm in arms])
        after = [tirx.IfThenElse(is_clear(skipped), rewritten(rest, is_watched), None, stmt.span)] if rest else []
        return nodes.seq([*before, branch, *after])

    result = rewritten(nodes.statements(body), False)
    if not nodes.mentions(result, [skipped]):
        return result
    return nodes.seq([tirx.AllocBuffer(skipped, span=span), set_flag(skipped, False, span), result])
