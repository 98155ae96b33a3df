"""Asserts, ahead of each statement, that it overruns no on-chip buffer and divides no integer by zero.

What the ranges of the loops prove is not checked.

Needs buffers that still have their axes.
"""

from collections.abc import Iterator, Sequence

from tvm import ir, tirx

from ....errors import located
from ....ir import nodes
from ....ir.evaluate import DIVISION_BY_ZERO, DIVISIONS, choice
from ....ir.interpreter import assertion_message, overrun_message
from ....ir.nodes import Buffer, Expr, Module, PrimFunc, Span, Stmt
from ..analysis.ranges import Ranges
from ..exprs import all_true, children, choose, is_below, like

_Check = tuple[Expr, str]  # what must hold, and the message if it does not


@nodes.function_pass
def insert_checks(func: PrimFunc, _mod: Module) -> PrimFunc:
    kinds, ranges = (tirx.BufferStore, tirx.Bind, tirx.IfThenElse, tirx.For, tirx.AssertStmt), Ranges(func)
    return nodes.with_body(func, nodes.rewrite(func.body, kinds, lambda stmt: _checked(stmt, ranges)))


def _checked(stmt: Stmt, ranges: Ranges) -> Stmt:
    if isinstance(stmt, tirx.BufferStore):
        checks = [*_element_checks(stmt.buffer, stmt.indices, ranges), *_value_checks(stmt, ranges)]
    elif isinstance(stmt, tirx.Bind | tirx.For):
        checks = list(_checks(stmt.value if isinstance(stmt, tirx.Bind) else stmt.extent, ranges))
    else:
        checks = list(_checks(stmt.condition, ranges))
    if isinstance(stmt, tirx.AssertStmt):
        stmt = _assert((stmt.condition, assertion_message(stmt)), stmt.span)
    return nodes.seq([*(_assert(check, stmt.span) for check in checks), stmt])


def _assert(check: _Check, span: Span | None) -> Stmt:
    return nodes.assertion(check[0], located(check[1], span), span)


def _checks(expr: Expr, ranges: Ranges) -> Iterator[_Check]:
    """In an order in which each can be evaluated safely once those before it hold."""
    if isinstance(expr, ir.TensorLoad):
        yield from _element_checks(expr.source, expr.indices, ranges)
    elif parts := choice(expr):
        condition, true = parts[0], nodes.const(True, "bool")
        yield from _checks(condition, ranges)
        yield from ((choose(condition, holds, true), message) for holds, message in _checks(parts[1], ranges))
        yield from ((choose(condition, true, holds), message) for holds, message in _checks(parts[2], ranges))
    else:
        for part in children(expr):
            yield from _checks(part, ranges)
        if type(expr) in DIVISIONS and not nodes.is_float(nodes.dtype_of(expr)) and ranges.may_be_zero(expr.b):
            yield tirx.NE(expr.b, like(expr.b, 0)), DIVISION_BY_ZERO


def _value_checks(store: Stmt, ranges: Ranges) -> list[_Check]:
    """A store outside its tensor is dropped, and its value with it."""
    checks = list(_checks(store.value, ranges))
    if not (checks and nodes.scope_of(store.buffer) == nodes.GLOBAL):
        return checks
    axes, true = ranges.unproved_axes(store.buffer, store.indices), nodes.const(True, "bool")
    is_kept = all_true([true, *(is_below(store.indices[axis], store.buffer.shape[axis]) for axis in axes)])
    return [(choose(is_kept, holds, true), message) for holds, message in checks]


def _element_checks(buffer: Buffer, indices: Sequence[Expr], ranges: Ranges) -> Iterator[_Check]:
    for index in indices:
        yield from _checks(index, ranges)
    if nodes.scope_of(buffer) != nodes.GLOBAL and (axes := ranges.unproved_axes(buffer, indices)):
        tests = [is_below(indices[axis], buffer.shape[axis]) for axis in axes]
        yield all_true(tests), overrun_message("an index", buffer)
