"""Marks the loop nests of a long body to become functions: LLVM's time grows faster than a function's length.

Needs the loops in their final form, and tensors that do not overlap. Each marked nest is the body of an `OUTLINED`
loop of one trip.
"""

from tvm import tirx

from ....ir import nodes
from ....ir.launch import Launch
from ....ir.nodes import Module, PrimFunc, Stmt
from ..calls import LOCK, OUTLINED, THREADED

_MOST_LOOPS = 128  # in one function


@nodes.function_pass
def outline_loops(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _shortened(func.body))


def _is_long(stmt: Stmt) -> bool:
    return len(nodes.find(stmt, tirx.For)) > _MOST_LOOPS


def _shortened(body: Stmt) -> Stmt:
    return _in_parts(body) if _is_long(body) else body


def _in_parts(body: Stmt) -> Stmt:
    return nodes.seq(map(_outlined, nodes.statements(body)))


def _outlined(stmt: Stmt) -> Stmt:
    if isinstance(stmt, tirx.For):
        is_later_axis = stmt.kind == tirx.ForKind.THREAD_BINDING and Launch.match(stmt) is None
        if THREADED in stmt.annotations or is_later_axis:  # the one is a function already, the other part of a launch
            return nodes.with_bodies(stmt, [_shortened(stmt.body)])
        if not _is_long(stmt) and not _takes_lock(stmt):
            return nodes.loop(nodes.var("once"), 1, stmt, span=stmt.span, annotations={OUTLINED: 1})
    return nodes.with_bodies(stmt, [_in_parts(body) for body in nodes.bodies(stmt)])


def _takes_lock(loop: Stmt) -> bool:
    """LLVM is told that no one else uses a function's memory, so it could move an update out of the lock."""
    return any(nodes.op_name(stmt) == LOCK for stmt in nodes.find(loop, tirx.Evaluate))
