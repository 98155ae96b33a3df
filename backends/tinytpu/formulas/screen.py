"""Refuses what TinyTPU has no unit for, while each operation still stands at the author's line.

Needs kernel IR, and leaves it with a span on each arithmetic operation, so that later refusals can point at
one after its statement has been fused into another.
"""

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes, ops
from tilelang.ir.evaluate import BINARY_OPS
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt
from tilelang.ir.scalar_ops import scalar_op
from tilelang.ir.signature import tensor_params

_HINT = 'quantise to int8 operands with an int32 accumulator, or use target="tenstorrent" or "cpu"'
_STATEMENTS = (tirx.BufferStore, tirx.Evaluate, tirx.Bind)


@nodes.function_pass
def screen_operations(func: PrimFunc, _mod: Module) -> PrimFunc:
    for tensor in tensor_params(func):
        if (longest := max((nodes.as_int(size) or 0 for size in tensor.shape), default=0)) >= 2**31:
            message = f"TinyTPU's host counts in int32, and {tensor.name} has an axis of {longest:,}"
            raise CompileError(message, func.span, "split the tensor, or give it one more axis")
    statements = nodes.find(func.body, _STATEMENTS)
    # An operation says more than the copy that feeds it, so operations are blamed first.
    for stmt in statements:
        if ops.ARG_REDUCE.match(stmt):
            message = "TinyTPU has no unit that compares, so it cannot tell where a max or a min is"
            raise CompileError(message, stmt.span, "T.reduce_max and T.reduce_min give the value itself")
        for call in nodes.find(stmt, nodes.Call):
            if op := scalar_op(call):
                message = f"TinyTPU has no unit for {op.name}: it only multiplies and adds integers"
                raise CompileError(message, stmt.span, "apply it to the kernel's result, on the host")
    for stmt in sorted(statements, key=lambda stmt: ops.GEMM.match(stmt) is None):
        for value in nodes.find(stmt, (nodes.Region, nodes.Load, tirx.FloatImm, tirx.Cast)):
            if nodes.is_float(dtype := nodes.dtype_of(value)):
                name = nodes.op_name(stmt) or ""
                what = name.replace("tl.", "T.") if name in ops.OPS else "this statement"
                raise CompileError(f"TinyTPU has no floats, and {what} works on {dtype}", stmt.span, _HINT)
    return nodes.with_body(func, nodes.rewrite(func.body, _STATEMENTS, _locate))


def _locate(stmt: Stmt) -> Stmt:
    def located(operation: Expr) -> Expr:
        return operation if operation.span else type(operation)(operation.a, operation.b, stmt.span)

    return nodes.rewrite(stmt, tuple(BINARY_OPS), located)
