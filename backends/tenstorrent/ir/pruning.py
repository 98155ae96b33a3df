"""Removes from a kernel what none of its calls depends on."""

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Stmt, Var

from .calls import table


def pruned(body: Stmt) -> Stmt:
    """`body` without the scalars that nothing reads, and the control flow that then holds nothing."""
    while not nodes.equal(body, leaner := _without_unused(body, _needed(body))):
        body = leaner
    return body


def _needed(body: Stmt) -> set[Var]:
    """The variables that calls or control flow read, and those that these are computed from."""
    readers: list[object] = [stmt for stmt in nodes.find(body, tirx.Evaluate) if table.device_call(stmt)]
    for stmt in nodes.find(body, (tirx.For, tirx.While, tirx.IfThenElse)):
        readers += [stmt.min, stmt.extent] if isinstance(stmt, tirx.For) else [stmt.condition]
    needed, known = set(nodes.find(readers, Var)), -1
    while known != len(needed):
        known = len(needed)
        for stmt in nodes.find(body, (tirx.Bind, tirx.BufferStore)):
            if _assigned(stmt) in needed:
                needed.update(nodes.find(stmt.value, Var))
    return needed


def _assigned(stmt: Stmt) -> Var | None:
    if isinstance(stmt, tirx.BufferStore | tirx.AllocBuffer):
        return stmt.buffer
    return stmt.var if isinstance(stmt, tirx.Bind) else None


def _without_unused(body: Stmt, needed: set[Var]) -> Stmt:
    parts = []
    for stmt in nodes.statements(body):
        if inner := nodes.bodies(stmt):
            inner = [_without_unused(part, needed) for part in inner]
            parts += [nodes.with_bodies(stmt, inner)] if any(map(nodes.statements, inner)) else []
        elif (variable := _assigned(stmt)) is None or variable in needed:
            parts.append(stmt)
    return nodes.seq(parts)
