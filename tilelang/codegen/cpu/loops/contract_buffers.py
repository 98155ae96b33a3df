"""Shrinks each on-chip buffer to what is live at one time: a tile that fused loops pass through becomes a row.

An allocation moves into the only loop that uses it, and loses the axis along which that loop runs.

Needs fused loops, and the allocations of `normalize_loops`.
"""

from collections.abc import Collection
from typing import Any

from tvm import tirx

from ....ir import nodes
from ....ir.nodes import Buffer, Module, PrimFunc, Stmt
from ..analysis.dependence import has_own_jump
from ..analysis.ranges import Atom, Linear, Ranges
from ..exprs import redirected


@nodes.function_pass
def contract_buffers(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _contract_within(func.body, Ranges(func)))


def _contract_within(body: Stmt, ranges: Ranges) -> Stmt:
    stmts = nodes.statements(body)
    allocations = [(place, stmt.buffer) for place, stmt in enumerate(stmts) if isinstance(stmt, tirx.AllocBuffer)]
    used = [set(nodes.find(stmt, nodes.Var)) for stmt in stmts] if allocations else []
    for place, buffer in allocations:
        users = [other for other, names in enumerate(used) if other != place and buffer in names]
        if len(users) == 1 and (inner := _moved_into(stmts[users[0]], buffer, ranges)):
            stmts[place], stmts[users[0]] = nodes.seq([]), inner
    return nodes.seq(nodes.with_bodies(s, [_contract_within(part, ranges) for part in nodes.bodies(s)]) for s in stmts)


def _moved_into(stmt: Stmt, buffer: Buffer, ranges: Ranges) -> Stmt | None:
    if nodes.scope_of(buffer) == nodes.GLOBAL or nodes.mentions(nodes.header(stmt), [buffer]):
        return None
    if isinstance(stmt, tirx.IfThenElse) and not nodes.mentions(nodes.bodies(stmt)[1], [buffer]):
        return nodes.with_bodies(stmt, [nodes.seq([tirx.AllocBuffer(buffer), stmt.then_case]), nodes.bodies(stmt)[1]])
    if not (isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.SERIAL):
        return None
    body, positions = stmt.body, _positions(stmt.body, buffer)
    axes = [axis for axis, size in enumerate(nodes.static_shape(buffer)) if size > 1]
    # An overrun's message gives the buffer's shape, which must then stay the author's.
    is_safe = positions is not None and not any(ranges.unproved_axes(buffer, position) for position in positions)
    if is_safe and (axis := _axis_along(stmt, buffer, axes, ranges)) is not None:
        buffer, body = _without_axis(buffer, axis, body)
    elif not _overwrites_first(body, buffer, axes, ranges):
        return None
    return nodes.with_bodies(stmt, [nodes.seq([tirx.AllocBuffer(buffer), body])])


def _positions(body: Stmt, buffer: Buffer) -> list[Any] | None:
    """The indices of each access, or None if the buffer is also used in some other way."""
    found = nodes.find(body, (nodes.Load, tirx.BufferStore, nodes.Region, nodes.Call))
    positions = []
    for node in found:
        if isinstance(node, nodes.Call):
            if any(buffer.same_as(argument) for argument in node.args):
                return None
        elif buffer.same_as(node.buffer if isinstance(node, tirx.BufferStore) else node.source):
            if isinstance(node, nodes.Region):
                return None
            positions.append(node.indices)
    return positions


def _axis_along(loop: Stmt, buffer: Buffer, axes: Collection[int], ranges: Ranges) -> int | None:
    """An axis that every access in the loop indexes with just the loop's variable."""
    positions, own = _positions(loop.body, buffer), Linear({Atom(loop.loop_var): 1})
    along = (axis for axis in axes if positions and all(ranges.linear(at[axis]) == own for at in positions))
    return next(along, None)


def _overwrites_first(body: Stmt, buffer: Buffer, axes: Collection[int], ranges: Ranges) -> bool:
    """Whether `body` certainly reads nothing that the buffer held before."""
    first = next(stmt for stmt in nodes.statements(body) if nodes.mentions(stmt, [buffer]))
    if isinstance(first, tirx.BufferStore):
        return not axes and not nodes.mentions([first.value, first.indices], [buffer])
    if not isinstance(first, tirx.For) or has_own_jump(first.body):
        return False
    axis = _axis_along(first, buffer, axes, ranges)
    if axis is None or nodes.as_int(first.extent) != nodes.static_shape(buffer)[axis]:
        return False
    return _overwrites_first(first.body, buffer, set(axes) - {axis}, ranges)


def _without_axis(buffer: Buffer, axis: int, body: Stmt) -> tuple[Buffer, Stmt]:
    def unit(values: Any, one: int) -> list[Any]:
        return [one if place == axis else value for place, value in enumerate(values)]

    smaller = nodes.buffer(buffer.name, unit(buffer.shape, 1), nodes.dtype_of(buffer), nodes.scope_of(buffer))
    return smaller, redirected(body, {buffer: smaller}, lambda indices: unit(indices, 0))
