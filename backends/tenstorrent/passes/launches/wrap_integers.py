"""Makes the int32 arithmetic that a core does in its registers wrap, where it might overflow, as a hash's does.

C++ and TVM's analysis both assume that it never does, so such a step is done in int64 and masked. Needs tile IR. It
covers names, variables, and the parts of a map that are the same for every element. Scalar code and the SFPU wrap by
themselves, and `check_overflow` has refused the rest.
"""

from collections.abc import Sequence
from dataclasses import replace

import tvm
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import accesses, evaluate, nodes, tile
from tilelang.ir.nodes import Expr, Module, PrimFunc, Span, Stmt, Var
from tilelang.ir.numbers import integer_range
from tilelang.ir.scalar_ops import FETCH
from tilelang.ir.signature import tensor_params
from tilelang.transform.check_overflow import STEPS, overflows
from tilelang.transform.variables import has_floats

# Sizes and trip counts that are known only at run time are taken to be this small, and so is a counter's step.
# Otherwise the plainest mask or counter would be masked too.
_MODEST = 2**12


@nodes.function_pass
def wrap_integers(func: PrimFunc, _mod: Module) -> PrimFunc:
    wrapper = _Wrapper(nodes.find([tensor.shape for tensor in tensor_params(func)], Var))
    body = wrapper.body(func.body)
    return nodes.with_body(func, body) if wrapper.count else func


def wrapped(value: Expr, dtype: str) -> Expr:
    """The number that the narrower `dtype` would make of `value`, still in the dtype of `value`."""
    least, greatest = (nodes.const(limit, nodes.dtype_of(value)) for limit in integer_range(dtype))
    return ((value - least) & (greatest - least)) + least


class _Wrapper:
    def __init__(self, sizes: Sequence[Var]) -> None:
        self.analyzer, self.count = nodes.Analyzer(), 0
        for size in sizes:
            self.bound(size, 0, _MODEST)

    def bound(self, variable: Var, least: int, greatest: int) -> None:
        self.analyzer.update(variable, tvm.sym.ConstIntBound(least, greatest), True)

    def body(self, body: Stmt) -> Stmt:
        return nodes.seq(map(self.statement, nodes.statements(body)))

    def statement(self, stmt: Stmt) -> Stmt:
        if op := tile.parse(stmt):
            if not isinstance(op, tile.Map) or not nodes.find(op.expr, STEPS):
                return stmt
            return replace(op, expr=self.expr(op.expr, op.axes, op.span)).to_stmt()
        if isinstance(stmt, tirx.Bind) and nodes.op_name(stmt.value) != FETCH:
            value = self.expr(stmt.value, (), stmt.span)
            if nodes.dtype_of(value) == "int32":
                bounds = self.analyzer.const_int_bound(value)
                self.bound(stmt.var, bounds.min_value, bounds.max_value)
            return tirx.Bind(stmt.var, value, stmt.span)
        if isinstance(stmt, tirx.BufferStore):
            return nodes.store(stmt.buffer, stmt.indices, self.expr(stmt.value, (), stmt.span), stmt.span)
        if isinstance(stmt, tirx.For):
            self.bound(stmt.loop_var, 0, max((nodes.as_int(stmt.extent) or _MODEST) - 1, 0))
        return nodes.with_bodies(stmt, list(map(self.body, nodes.bodies(stmt))))

    def expr(self, expr: Expr, axes: Sequence[Var], span: Span | None) -> Expr:
        count, dtype = self.count, nodes.dtype_of(expr)
        operands = [self.expr(operand, axes, span) for operand in evaluate.operands(expr)]
        original, expr = expr, expr if count == self.count else evaluate.with_operands(expr, operands)
        if not isinstance(expr, STEPS) or dtype not in ("int32", "int64") or not _is_in_registers(expr, axes):
            return expr
        if dtype == "int64":
            if self.multiplies_past_int64(expr):
                hint = "compute it in int32 or uint32, which wrap, or on elements of a buffer"
                raise CompileError(f"`{original}` overflows int64", span, hint)
            return expr
        # TVM gives a shift of what may be negative the whole range of its dtype, and no more.
        is_unknown = isinstance(expr, tirx.LShift) and self.magnitude(expr) == 2**31
        if _counts(expr) or not (is_unknown or overflows(self.analyzer, expr)):
            return expr
        self.count += 1
        return nodes.cast(wrapped(type(expr)(*(nodes.cast(x, "int64") for x in operands)), dtype), dtype)

    def multiplies_past_int64(self, step: Expr) -> bool:
        """Whether it does so even where an operand of which nothing is known is modest."""
        if not isinstance(step, tirx.Mul | tirx.LShift):
            return False
        a, b = (self.magnitude(operand) for operand in (step.a, step.b))
        return bool((a * b if isinstance(step, tirx.Mul) else a << min(b, 64)) >= 2**63)

    def magnitude(self, value: Expr) -> int:
        bounds = self.analyzer.const_int_bound(value)
        most = int(max(abs(bounds.min_value), abs(bounds.max_value)))
        return most if most < integer_range("int64")[1] else _MODEST


def _is_in_registers(step: Expr, axes: Sequence[Var]) -> bool:
    reads_tiles = not all(accesses.is_variable(load.source) for load in nodes.find(step, nodes.Load))
    return not (reads_tiles or nodes.mentions(step, axes) or has_floats(step))


def _counts(step: Expr) -> bool:
    is_plain = isinstance(step, tirx.Add | tirx.Sub) and isinstance(step.a, Var | nodes.Load)
    return is_plain and nodes.as_int(step.b) in range(-_MODEST, _MODEST)
