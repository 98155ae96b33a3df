"""Replaces `break` and `continue` by branches, and a loop that may break by a `while`.

Needs the result of `isolate_scalar_code`, and leaves jumps only in scalar code.
"""

from tvm import tirx

from ..ir import jumps, nodes
from ..ir.nodes import Module, PrimFunc, Stmt


@nodes.function_pass
def lower_jumps(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _lowered(func.body))


def _lowered(body: Stmt) -> Stmt:
    if not nodes.find(body, (tirx.Break, tirx.Continue)):
        return body
    parts = (nodes.with_bodies(stmt, list(map(_lowered, nodes.bodies(stmt)))) for stmt in nodes.statements(body))
    return nodes.seq(_without_jumps(stmt) if isinstance(stmt, tirx.For | tirx.While) else stmt for stmt in parts)


def _without_jumps(loop: Stmt) -> Stmt:
    span, (setup, stopped, body) = loop.span, jumps.with_stop_flag(loop)
    if not nodes.mentions(body, [stopped]):
        return nodes.with_bodies(loop, [body])
    if isinstance(loop, tirx.While):
        return nodes.seq([*setup, tirx.While(tirx.And(jumps.is_clear(stopped), loop.condition), body, span)])
    index, dtype = loop.loop_var, nodes.dtype_of(loop.loop_var)
    counter, trips = nodes.buffer(f"next_{index.name}", [1], dtype, nodes.VARIABLE), nodes.var("trips", dtype)
    setup += [
        tirx.AllocBuffer(counter, span=span),
        nodes.store(counter, [0], nodes.const(0, dtype), span),
        tirx.Bind(trips, loop.extent, span),
    ]
    position = nodes.load(counter, [0])
    advance = [tirx.Bind(index, position, span), nodes.store(counter, [0], index + 1, span)]
    condition = tirx.And(jumps.is_clear(stopped), position < trips)
    return nodes.seq([*setup, tirx.While(condition, nodes.seq([*advance, body]), span)])
