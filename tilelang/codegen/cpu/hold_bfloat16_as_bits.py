"""Retypes bfloat16 as uint16. Once arithmetic is legal, such values are only moved and reinterpreted."""

from functools import cache

import numpy as np
from tvm import ir, tirx

from ...ir import nodes, scalar_ops
from ...ir.nodes import Expr, Module, PrimFunc, Var
from ...ir.numbers import convert


@nodes.function_pass
def hold_bfloat16_as_bits(func: PrimFunc, _mod: Module) -> PrimFunc:
    @cache
    def twin(var: Var) -> Var:
        if not nodes.is_buffer(var):
            return nodes.var(var.name, "uint16")
        return nodes.buffer(var.name, var.shape, "uint16", nodes.scope_of(var), data_alignment=1)

    def retype(expr: Expr) -> Expr:
        if nodes.dtype_of(expr) != "bfloat16":
            return expr
        if isinstance(expr, ir.Var):
            return twin(expr)
        if isinstance(expr, ir.TensorLoad):
            return nodes.load(expr.source, expr.indices)
        if isinstance(expr, tirx.FloatImm):
            return nodes.const(convert(expr.value, "bfloat16").view(np.uint16).item(), "uint16")
        if isinstance(expr, tirx.Let):
            return tirx.Let(expr.var, expr.value, expr.body)
        return nodes.call(expr.op, expr.args, "uint16")

    body = nodes.rewrite(func.body, (ir.Var, ir.TensorLoad, ir.Call, tirx.FloatImm, tirx.Let), retype)
    body = nodes.rewrite(body, ir.Call, _fold_zero_bits)
    return tirx.PrimFunc([retype(param) for param in func.params], body, attrs=func.attrs, span=func.span)


def _fold_zero_bits(call: Expr) -> Expr:
    """TVM's code generator takes a reinterpreted integer 0 for a null pointer."""
    is_zero = nodes.op_name(call) == scalar_ops.REINTERPRET and nodes.as_int(call.args[0]) == 0
    return nodes.const(0, nodes.dtype_of(call)) if is_zero else call
