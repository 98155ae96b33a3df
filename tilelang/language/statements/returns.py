"""Turns each `T.thread_return()` of a launch into branches round what the thread would have gone on to do."""

from tvm import tirx

from ...ir import jumps, nodes, threads
from ...ir.nodes import Span, Stmt

_RETURN = "tl.thread_return"
nodes.register_op(_RETURN)


def marker(span: Span | None) -> Stmt:
    return nodes.call_stmt(_RETURN, [], span)


def without_returns(body: Stmt, span: Span | None) -> Stmt:
    if not threads.calls(body, _RETURN):
        return body
    returned = jumps.flag("returned")

    def leaving_loops(body: Stmt, is_in_loop: bool) -> Stmt:
        """A return from a loop sets the flag and breaks, and returns again after the loop."""
        parts = []
        for stmt in nodes.statements(body):
            is_loop = isinstance(stmt, tirx.For | tirx.While) and threads.calls(stmt, _RETURN)
            if is_in_loop and nodes.op_name(stmt) == _RETURN:
                parts += [jumps.set_flag(returned, True, stmt.span), tirx.Break(stmt.span)]
                continue
            parts.append(nodes.with_bodies(stmt, [leaving_loops(b, is_in_loop or is_loop) for b in nodes.bodies(stmt)]))
            if is_loop:
                onward = tirx.Break(stmt.span) if is_in_loop else marker(stmt.span)
                parts.append(tirx.IfThenElse(tirx.Not(jumps.is_clear(returned)), onward, None, stmt.span))
        return nodes.seq(parts)

    body = leaving_loops(body, False)
    body = jumps.without_jumps(body, lambda stmt: [] if nodes.op_name(stmt) == _RETURN else None, span)
    return nodes.seq([tirx.AllocBuffer(returned, span=span), body]) if nodes.mentions(body, [returned]) else body
