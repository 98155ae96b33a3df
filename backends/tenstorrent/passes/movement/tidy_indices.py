"""Simplifies the indices in calls, and divides as C++ does where the signs show that to be the same.

Needs a launch that is all device calls.
"""

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Analyzer, Expr, Module, PrimFunc, Stmt

from ...ir.calls import table
from ..common.kinds import launch_pass
from .bounds import analyzer_with_bindings


@launch_pass
def tidy_indices(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _tidy(func.body, analyzer_with_bindings(func)))


def _tidy(root: Stmt, analyzer: Analyzer) -> Stmt:
    def simplify(call: nodes.Call) -> nodes.Call:
        row = table.device_call(call)
        if row is None:
            return call
        arguments = row.arguments(call).items()
        return row.expr(
            *(analyzer.simplify(x) if name.startswith(("tile", "dst")) else simplify_cast(x) for name, x in arguments)
        )

    def simplify_cast(argument: Expr) -> Expr:
        if not isinstance(argument, tirx.Cast) or nodes.is_float(nodes.dtype_of(argument.value)):
            return argument
        return analyzer.simplify(argument.value).astype(nodes.dtype_of(argument))

    def divide(expr: Expr) -> Expr:
        if analyzer.can_prove(expr.a >= 0) and analyzer.can_prove(expr.b > 0):
            return (tirx.Div if isinstance(expr, tirx.FloorDiv) else tirx.Mod)(expr.a, expr.b)
        return expr

    return nodes.rewrite(nodes.rewrite(root, nodes.Call, simplify), (tirx.FloorDiv, tirx.FloorMod), divide)
