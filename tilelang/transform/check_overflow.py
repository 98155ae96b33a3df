"""Refuses offsets, trip counts and branches whose int32 arithmetic wraps, as a hash does.

Later passes put these to TVM's analysis, which assumes that nothing overflows. Needs the result of
`distribute_parallel`, in which they are written out in full.
"""

import tvm
from tvm import tirx

from ..errors import CompileError
from ..ir import indices, nodes
from ..ir.nodes import Expr, Module, PrimFunc, Stmt
from ..ir.numbers import integer_range
from ..ir.signature import scalar_vars

# Any product with a run-time value might overflow. What does so even for modest ones counts on it.
_MODEST = 64


@nodes.function_pass
def check_overflow(func: PrimFunc, _mod: Module) -> PrimFunc:
    analyzer, (least, greatest) = nodes.Analyzer(), integer_range("int32")
    for scalar in scalar_vars(func):
        if not nodes.is_float(nodes.dtype_of(scalar)):
            analyzer.update(scalar, tvm.sym.ConstIntBound(0, _MODEST))
    known = set(scalar_vars(func))
    for loop in reversed(nodes.find(func.body, tirx.For)):
        if known.issuperset(nodes.find(loop.extent, nodes.Var)):
            indices.bind(analyzer, loop.loop_var, loop.extent)
            known.add(loop.loop_var)
    for stmt in nodes.find(func.body, (tirx.For, tirx.IfThenElse, tirx.BufferStore, tirx.Evaluate)):
        for step in nodes.find(_steering(stmt), (tirx.Add, tirx.Sub, tirx.Mul, tirx.LShift)):
            if nodes.dtype_of(step) == "int32" and known.issuperset(nodes.find(step, nodes.Var)):
                bounds = analyzer.const_int_bound(step)
                if bounds.min_value < least or bounds.max_value > greatest:
                    hint = "on this target, offsets, trip counts and branches cannot count on wrapping"
                    raise CompileError(f"`{step}` overflows int32", stmt.span, hint)
    return func


def _steering(stmt: Stmt) -> list[Expr]:
    if isinstance(stmt, tirx.For | tirx.IfThenElse):
        return [stmt.extent if isinstance(stmt, tirx.For) else stmt.condition]
    accesses = nodes.find(stmt, (nodes.Load, tirx.BufferStore))
    starts = [start for part in nodes.find(stmt, nodes.Region) for start in nodes.starts_of(part)]
    return [*starts, *(index for access in accesses for index in access.indices)]
