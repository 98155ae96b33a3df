"""Asserts, ahead of each statement, that it overruns no on-chip buffer and divides no integer by zero.

LLVM removes the checks that loop bounds make true, which is nearly all of them.
"""

from collections.abc import Iterable, Iterator

from tvm import ir, tirx

from ...errors import located
from ...ir import accesses, nodes
from ...ir.evaluate import DIVISION_BY_ZERO, DIVISIONS, choice, operands
from ...ir.interpreter import assertion_message, overrun_message
from ...ir.nodes import Buffer, Expr, Module, PrimFunc, Span, Stmt
from .exprs import choose, is_inside, like

_Check = tuple[Expr, str]  # what must hold, and the message if it does not


@nodes.function_pass
def insert_checks(func: PrimFunc, _mod: Module) -> PrimFunc:
    kinds = (tirx.BufferStore, tirx.Bind, tirx.IfThenElse, tirx.For, tirx.AssertStmt)
    return nodes.with_body(func, nodes.rewrite(func.body, kinds, _checked))


def _checked(stmt: Stmt) -> Stmt:
    if isinstance(stmt, tirx.BufferStore):
        checks = [*_checks(stmt.value), *_element_checks(stmt.buffer, stmt.indices)]
    elif isinstance(stmt, tirx.Bind | tirx.For):
        checks = list(_checks(stmt.value if isinstance(stmt, tirx.Bind) else stmt.extent))
    else:
        checks = list(_checks(stmt.condition))
    if isinstance(stmt, tirx.AssertStmt):
        stmt = _assert((stmt.condition, assertion_message(stmt)), stmt.span)
    return nodes.seq([*(_assert(check, stmt.span) for check in checks), stmt])


def _assert(check: _Check, span: Span | None) -> Stmt:
    return nodes.assertion(check[0], located(check[1], span), span)


def _checks(expr: Expr) -> Iterator[_Check]:
    """In an order in which each can be evaluated safely once those before it hold."""
    if isinstance(expr, ir.TensorLoad):
        yield from _element_checks(expr.source, expr.indices)
    elif parts := choice(expr):
        condition, true = parts[0], nodes.const(True, "bool")
        yield from _checks(condition)
        yield from ((choose(condition, holds, true), message) for holds, message in _checks(parts[1]))
        yield from ((choose(condition, true, holds), message) for holds, message in _checks(parts[2]))
    else:
        for operand in operands(expr):
            yield from _checks(operand)
        if type(expr) in DIVISIONS and not nodes.is_float(nodes.dtype_of(expr)) and not nodes.as_int(expr.b):
            yield tirx.NE(expr.b, like(expr.b, 0)), DIVISION_BY_ZERO


def _element_checks(buffer: Buffer, indices: Iterable[Expr]) -> Iterator[_Check]:
    for index in indices:
        yield from _checks(index)
    if nodes.scope_of(buffer) != nodes.GLOBAL and not accesses.is_variable(buffer):
        yield is_inside(buffer, indices), overrun_message("an index", buffer)
