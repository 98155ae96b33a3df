"""Makes every value fit a queue with one producer and one consumer.

A value that is stored is read by nothing else, since the writer consumes it. A carry
disappears: the op that computes the value writes the state itself, if nothing needs the old contents later.
Where either rule cannot be met as things stand, a copy is made.
"""

from collections import Counter
from dataclasses import replace

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt

from ..common.kinds import launch_pass


@launch_pass
def isolate_queues(func: PrimFunc, _mod: Module) -> PrimFunc:
    body = _without_carries(func.body)
    readers = Counter(operand for op in tile.ops_in(body) for operand in set(op.operands))
    return nodes.with_body(func, _with_own_values_for_writer(body, readers))


def _without_carries(body: Stmt) -> Stmt:
    parts = [stmt for stmt in nodes.statements(body) if not tile.is_value_allocation(stmt)]
    parts = [tile.map_bodies(stmt, _without_carries) for stmt in parts]
    for place in range(len(parts)):
        if not isinstance(carry := tile.parse(parts[place]), tile.Carry):
            continue
        if _can_write_in_place(carry, parts[:place], parts[place + 1 :]):
            parts[place] = nodes.seq([])
            parts = [nodes.substitute(stmt, {carry.source: carry.result}) for stmt in parts]
        else:
            parts[place] = replace(tile.Map.copy(carry.source, carry.span), result=carry.result).to_stmt()
    return nodes.seq(nodes.seq(tile.emit(op)) if (op := tile.parse(stmt)) else stmt for stmt in parts)


def _can_write_in_place(carry: tile.Carry, before: list[Stmt], after: list[Stmt]) -> bool:
    state, value = carry.result, carry.source
    producers = [(place, op) for place, op in enumerate(map(tile.parse, before)) if op and value.same_as(op.result)]
    if tile.is_state(value) or not producers or isinstance(producers[0][1], tile.Load):
        return False
    if nodes.mentions(before[producers[0][0] + 1 :], [state]):
        return False
    for place, stmt in enumerate(after):
        if any(state.same_as(op.result) for op in tile.ops_in(stmt)):
            return not nodes.mentions(after[place:], [value])
    return True


def _with_own_values_for_writer(body: Stmt, readers: Counter[Buffer]) -> Stmt:
    parts, local = [], set()
    for stmt in nodes.statements(body):
        op = tile.parse(stmt)
        if tile.is_value_allocation(stmt):
            local.add(stmt.buffer)
        if isinstance(op, tile.Store) and not (op.operands[0] in local and readers[op.operands[0]] == 1):
            (source,) = op.operands
            copy = replace(tile.Map.copy(source, op.span), result=tile.like(source, name=op.window.source.name))
            parts += [*tile.emit(copy), nodes.substitute(stmt, {source: copy.result})]
        else:
            parts.append(tile.map_bodies(stmt, lambda inner: _with_own_values_for_writer(inner, readers)))
    return nodes.seq(parts)
