"""The part of a kernel that decides whether some of its assertions hold."""

from collections.abc import Container

from tvm import tirx

from ..ir import accesses, nodes
from ..ir.nodes import Stmt, Var


def assertions_of(body: Stmt, wanted: Container[Stmt]) -> Stmt:
    """The `wanted` assertions, and the names, variables, branches and loops that they depend on.

    Stores to memory are left out. A loop whose trips are all alike makes one at most.
    """
    needed: set[Var] = set()

    def kept(body: Stmt, keeps_jumps: bool) -> Stmt:
        return nodes.seq(reversed([part(stmt, keeps_jumps) for stmt in reversed(nodes.statements(body))]))

    def part(stmt: Stmt, keeps_jumps: bool) -> Stmt:
        if isinstance(stmt, tirx.For | tirx.While):
            stmt = nodes.with_bodies(stmt, [kept(stmt.body, True)]) if _has_any(kept(stmt.body, False)) else _NOTHING
        elif isinstance(stmt, tirx.IfThenElse):
            arms = [kept(arm, keeps_jumps) for arm in nodes.bodies(stmt)]
            stmt = nodes.with_bodies(stmt, arms) if any(map(_has_any, arms)) else _NOTHING
        elif not is_needed(stmt, keeps_jumps):
            return _NOTHING
        needed.update(nodes.find(nodes.header(stmt), Var))
        return stmt

    def is_needed(stmt: Stmt, keeps_jumps: bool) -> bool:
        if isinstance(stmt, tirx.BufferStore | tirx.AllocBuffer):
            return accesses.is_variable(stmt.buffer) and stmt.buffer in needed
        if isinstance(stmt, tirx.Break | tirx.Continue):
            return keeps_jumps
        return stmt.var in needed if isinstance(stmt, tirx.Bind) else stmt in wanted

    while True:
        known, result = len(needed), kept(body, False)
        if known == len(needed):
            return nodes.rewrite(result, tirx.For, _once_if_alike)


_NOTHING = nodes.seq([])


def _has_any(body: Stmt) -> bool:
    return bool(nodes.statements(body))


def _once_if_alike(loop: Stmt) -> Stmt:
    if nodes.mentions(loop.body, [loop.loop_var]) or nodes.find(loop.body, tirx.BufferStore):
        return loop
    once = tirx.min(loop.extent, nodes.const(1, nodes.dtype_of(loop.extent)))
    return tirx.For(
        loop.loop_var, loop.min, once, loop.kind, loop.body, loop.thread_binding, loop.annotations, span=loop.span
    )
