"""Drops the tests by which an author keeps a read inside its tensor, where a read outside gives the same.

In `T.if_then_else(0 <= y < H, X[y, x], 0)` the load does that by itself, and a choice for each element would cost far
more. Needs kernel IR.
"""

from tvm import tirx

from ..ir import indices, nodes
from ..ir.definitions import Definitions
from ..ir.launch import safe_value
from ..ir.nodes import Analyzer, Expr, Module, PrimFunc
from ..ir.scalar_ops import as_choice, if_then_else


@nodes.function_pass
def drop_edge_tests(func: PrimFunc, _mod: Module) -> PrimFunc:
    named = {
        stmt.var: stmt.value for stmt in nodes.find(func.body, tirx.Bind) if not nodes.find(stmt.value, nodes.Load)
    }
    definitions = Definitions(func.body, kept={stmt.var for stmt in nodes.find(func.body, tirx.Bind)} - set(named))

    def tests_in(condition: Expr) -> list[Expr]:
        parts = indices.conjuncts(condition)
        return [test for part in parts for test in (tests_in(named[part]) if part in named else [part])]

    def simplified(expr: Expr) -> Expr:
        if (choice := as_choice(expr)) is None:
            return expr
        condition, element, otherwise = choice
        if not (isinstance(element, nodes.Load) and nodes.scope_of(element.source) == nodes.GLOBAL):
            return expr
        if nodes.find(element.indices, nodes.Load) or not _is_same_number(otherwise, safe_value(func, element.source)):
            return expr
        tests = tests_in(condition)
        kept = [test for test in tests if not _holds_inside(*definitions.expand([test, element]))]
        if len(kept) == len(tests):
            return expr
        return element if (rest := indices.all_of(kept)) is None else if_then_else(rest, element, otherwise)

    return nodes.with_body(func, nodes.rewrite(func.body, (nodes.Call, tirx.Select), simplified))


def _is_same_number(expr: Expr, constant: Expr) -> bool:
    return isinstance(expr, tirx.IntImm | tirx.FloatImm) and repr(expr.value) == repr(constant.value)


def _holds_inside(test: Expr, element: nodes.Load) -> bool:
    if (excess := indices.excess_of(test)) is None or nodes.find(test, (nodes.Load, nodes.Call)):
        return False
    pairs = zip(element.indices, element.source.shape, strict=True)
    edges = [edge for at, size in pairs if nodes.dtype_of(at) == "int32" for edge in (-1 - at, at - size)]
    margins = (nodes.as_int(Analyzer().simplify(excess - edge)) for edge in edges)
    return any(margin is not None and margin <= 0 for margin in margins)
