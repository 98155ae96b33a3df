"""Calls that TVM's own functions build and kernel IR lacks, in terms of the language's functions."""

from collections.abc import Callable
from typing import Any

from tvm import ir, tirx

from ..ir import nodes
from ..ir.nodes import Expr, Stmt
from ..ir.scalar_ops import scalar_op
from . import arithmetic, math_op

# Helpers annotate their parameters with the name that TVM's expressions had until lately.
if not hasattr(tirx, "PrimExpr"):
    tirx.PrimExpr = ir.Expr

_MEANINGS: dict[str, Callable[..., Any]] = {
    "tirx.round": math_op.round,
    "tirx.popcount": math_op.popcount,
    "prim.clz": math_op.clz,
    "tirx.ldexp": math_op.ldexp,
    "prim.likely": math_op.likely,
}


def without_stock_calls(body: Stmt) -> Stmt:
    def replaced(call: nodes.Call) -> Expr:
        if meaning := _MEANINGS.get(nodes.op_name(call) or ""):
            return arithmetic.convert(meaning(*call.args), nodes.dtype_of(call))
        if (op := scalar_op(call)) and not nodes.is_float(nodes.dtype_of(call.args[0])):
            return arithmetic.convert(arithmetic.call(op.name, *call.args), nodes.dtype_of(call))
        return call

    return nodes.rewrite(body, nodes.Call, replaced)
