"""The part of a kernel that some of its statements depend on."""

from collections.abc import Callable, Container, Hashable

from tvm import tirx

from ..ir import accesses, nodes
from ..ir.nodes import Stmt, Var


def assertions_of(body: Stmt, wanted: Container[Stmt]) -> Stmt:
    """The `wanted` assertions, and the names, variables, branches and loops that they depend on.

    Stores to memory are left out. A loop whose trips are all alike makes one at most.
    """
    return nodes.rewrite(backward_slice(body, wanted.__contains__, set()), tirx.For, _once_if_alike)


def backward_slice(body: Stmt, is_wanted: Callable[[Stmt], bool], needed: set[Hashable]) -> Stmt:
    """The wanted statements, with the names, variables, branches and loops that they depend on.

    All that these mention joins `needed`. `is_wanted` may go by that set and add to it, and is asked until it is
    stable.
    """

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
            return stmt.buffer in needed if accesses.is_variable(stmt.buffer) else is_wanted(stmt)
        if isinstance(stmt, tirx.Break | tirx.Continue):
            return keeps_jumps
        return (isinstance(stmt, tirx.Bind) and stmt.var in needed) or is_wanted(stmt)

    while True:
        known, result = len(needed), kept(body, False)
        if known == len(needed):
            return result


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
