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
from ..ir.scalar_ops import as_choice

# Any product with a run-time value might overflow. What does so even for modest ones counts on it.
_MODEST = 64
STEPS = (tirx.Add, tirx.Sub, tirx.Mul, tirx.LShift)


@nodes.function_pass
def check_overflow(func: PrimFunc, _mod: Module) -> PrimFunc:
    analyzer, (least, greatest) = nodes.Analyzer(), integer_range("int32")
    analyzer.update(modest := nodes.var("modest"), tvm.sym.ConstIntBound(0, _MODEST))

    def bounded(value: Expr) -> Expr:
        """With a modest number for each part of which nothing is known."""

        def part(node: Expr) -> Expr:
            if nodes.is_buffer(node) or nodes.dtype_of(node) != "int32" or isinstance(node, (*STEPS, tirx.IntImm)):
                return node
            node = tirx.Select(*choice) if (choice := as_choice(node)) else node
            bounds = analyzer.const_int_bound(node)
            return node if least < bounds.min_value and bounds.max_value < greatest else modest

        return nodes.rewrite(value, Expr, part)

    for loop in reversed(nodes.find(func.body, tirx.For)):
        indices.bind(analyzer, loop.loop_var, bounded(loop.extent))
    outside_scalar_code = nodes.rewrite(func.body, tirx.AttrStmt, lambda _: nodes.seq([]))
    for stmt in nodes.find(outside_scalar_code, (tirx.For, tirx.IfThenElse, tirx.BufferStore, tirx.Evaluate)):
        for step in nodes.find(_steering(stmt), STEPS):
            if nodes.dtype_of(step) == "int32" and overflows(analyzer, step) and overflows(analyzer, bounded(step)):
                hint = "on this target, offsets, trip counts and branches cannot count on wrapping"
                raise CompileError(f"`{step}` overflows int32", stmt.span, hint)
    return func


def overflows(analyzer: nodes.Analyzer, step: Expr, dtype: str = "int32") -> bool:
    """Whether the true result of an operation might not fit `dtype`."""
    bounds, (least, greatest) = analyzer.const_int_bound(step), integer_range(dtype)
    return bool(bounds.min_value < least or bounds.max_value > greatest)


def _steering(stmt: Stmt) -> list[Expr]:
    if isinstance(stmt, tirx.For | tirx.IfThenElse):
        return [stmt.extent if isinstance(stmt, tirx.For) else stmt.condition]
    accesses = nodes.find(stmt, (nodes.Load, tirx.BufferStore))
    starts = [start for part in nodes.find(stmt, nodes.Region) for start in nodes.starts_of(part)]
    return [*starts, *(index for access in accesses for index in access.indices)]
