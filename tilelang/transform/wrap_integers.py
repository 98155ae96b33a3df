"""Makes the integer arithmetic that a core does in its registers wrap, where it might overflow, as a hash's does.

C++ and TVM's analysis both assume that it never does, so such a step is done in int64 and masked. Needs the result of
`distribute_parallel`. It covers what is the same for every element of a tile, if that is a value, or is divided or
compared. A plain offset stays plain, for the analysis of windows: one that overflows is left to `check_overflow`.
"""

from collections.abc import Iterable
from typing import Any

import tvm
from tvm import ir, tirx

from ..errors import CompileError
from ..ir import accesses, evaluate, nodes
from ..ir.launch import Launch, launches
from ..ir.nodes import Expr, Module, PrimFunc, Span, Stmt, Var
from ..ir.numbers import integer_range
from ..ir.scalar_ops import FETCH
from ..ir.signature import tensor_params
from .check_overflow import STEPS, overflows
from .variables import control_variables, steers

# Sizes and trip counts that are known only at run time are taken to be this small, and so is a counter's step.
# Otherwise the plainest mask or counter would be masked too.
_MODEST = 2**12
_NARROW = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


@nodes.function_pass
def wrap_integers(func: PrimFunc, _mod: Module) -> PrimFunc:
    wrapper = _Wrapper(func)
    body = nodes.seq(map(wrapper.launch, launches(func)))
    return nodes.with_body(func, body) if wrapper.count else func


def wrapped(value: Expr, dtype: str) -> Expr:
    """The number that the narrower `dtype` would make of `value`, still in the dtype of `value`."""
    least, greatest = (nodes.const(limit, nodes.dtype_of(value)) for limit in integer_range(dtype))
    return ((value - least) & (greatest - least)) + least


def unwrapped(expr: Expr) -> Expr:
    """`expr` as it was written, for an analysis. It is the same wherever no step overflows int32."""

    def narrowed(wide: Expr) -> Expr:
        if isinstance(wide, (*STEPS, tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max)):
            return type(wide)(narrowed(wide.a), narrowed(wide.b))
        if isinstance(wide, tirx.IntImm):
            return nodes.const(wide.value)
        return nodes.cast(wide.value if isinstance(wide, tirx.Cast) else wide, "int32")

    def plain(cast: Expr) -> Expr:
        if nodes.dtype_of(cast) != "int32" or not isinstance(shifted := cast.value, tirx.Add | tirx.Sub):
            return cast
        if not isinstance(shifted.a, tirx.BitwiseAnd) or nodes.as_int(shifted.a.b) != 2**32 - 1:
            return cast
        wide = nodes.Analyzer().simplify(type(shifted)(shifted.a.a, shifted.b))
        return cast if any(abs(each.value) >= 2**31 for each in nodes.find(wide, tirx.IntImm)) else narrowed(wide)

    return nodes.rewrite(expr, tirx.Cast, plain)


class _Wrapper:
    def __init__(self, func: PrimFunc) -> None:
        self.analyzer, self.controls, self.count = nodes.Analyzer(), control_variables(func.body), 0
        self.lanes = {loop.loop_var for loop in nodes.find(func.body, tirx.For) if accesses.is_parallel(loop)}
        self.span: Span | None = None
        for size in nodes.find([tensor.shape for tensor in tensor_params(func)], Var):
            self.bound(size, 0, _MODEST)
        for loop in nodes.find(func.body, tirx.For):
            self.bound(loop.loop_var, 0, (nodes.as_int(loop.extent) or _MODEST) - 1)

    def bound(self, variable: Var, least: int, greatest: int) -> None:
        self.analyzer.update(variable, tvm.sym.ConstIntBound(least, greatest), True)

    def launch(self, launch: Launch) -> Stmt:
        return launch.with_body(self.body(launch.body)).to_stmt()

    def body(self, body: Stmt) -> Stmt:
        return nodes.seq(map(self.statement, nodes.statements(body)))

    def statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.AttrStmt):  # scalar code wraps by itself
            return stmt
        self.span = stmt.span
        header = self.header(stmt)
        return nodes.with_bodies(header, list(map(self.body, nodes.bodies(stmt))))

    def header(self, stmt: Stmt) -> Stmt:
        span = stmt.span
        if isinstance(stmt, tirx.Bind) and nodes.op_name(stmt.value) != FETCH:
            value = self.expr(stmt.value, True)
            if nodes.dtype_of(value) == "int32":
                bounds = self.analyzer.const_int_bound(value)
                self.bound(stmt.var, bounds.min_value, bounds.max_value)
            return tirx.Bind(stmt.var, value, span)
        if isinstance(stmt, tirx.BufferStore):
            return nodes.store(stmt.buffer, self.offsets(stmt.indices), self.expr(stmt.value, True), span)
        if isinstance(stmt, tirx.Evaluate):
            return tirx.Evaluate(self.expr(stmt.value, True), span)
        if isinstance(stmt, tirx.For):
            return nodes.loop(stmt.loop_var, self.expr(stmt.extent), stmt.body, stmt.kind, span, stmt.annotations)
        if isinstance(stmt, tirx.While):
            return tirx.While(self.expr(stmt.condition), stmt.body, span)
        if isinstance(stmt, tirx.IfThenElse):
            return tirx.IfThenElse(self.expr(stmt.condition), stmt.then_case, stmt.else_case, span)
        return stmt

    def offsets(self, position: Iterable[Expr]) -> list[Expr]:
        return [self.expr(index) for index in position]

    def expr(self, expr: Any, must_wrap: bool = False) -> Any:
        if not nodes.find(expr, (*STEPS, tirx.Cast)):
            return expr
        if isinstance(expr, nodes.Load):
            return nodes.load(expr.source, self.offsets(expr.indices))
        if isinstance(expr, nodes.Region):
            return nodes.region(expr.source, self.offsets(nodes.starts_of(expr)), nodes.extents_of(expr))
        count, is_step = self.count, isinstance(expr, STEPS)
        must_wrap = must_wrap or (not is_step and self.is_in_registers(expr))
        operands = [self.expr(operand, must_wrap) for operand in evaluate.operands(expr)]
        if count != self.count and isinstance(expr, nodes.Call):
            return ir.Call(expr.op, operands, attrs=expr.attrs, span=expr.span, ret_ty=expr.ty)
        if count != self.count:
            expr = evaluate.with_operands(expr, operands)
        if not (must_wrap and isinstance(expr, (*STEPS, tirx.Cast)) and self.is_in_registers(expr)):
            return expr
        return self.step(expr) if isinstance(expr, STEPS) else self.conversion(expr)

    def is_in_registers(self, expr: Expr) -> bool:
        return not nodes.mentions(expr, self.lanes) and steers(expr, self.controls)

    def step(self, step: Expr) -> Expr:
        dtype = nodes.dtype_of(step)
        if dtype == "int64" and self.multiplies_past_int64(step):
            hint = "compute it in int32 or uint32, which wrap, or on elements of a buffer"
            raise CompileError(f"`{step}` overflows int64", self.span, hint)
        if dtype not in _NARROW or (dtype == "int32" and _counts(step)):
            return step
        wide = type(step)(nodes.cast(step.a, "int64"), nodes.cast(step.b, "int64"))
        return self.masked(wide, dtype) if overflows(self.analyzer, wide, dtype) else step

    def conversion(self, cast: Expr) -> Expr:
        dtype = nodes.dtype_of(cast)
        if dtype in _NARROW and nodes.dtype_of(cast.value) != "uint64" and overflows(self.analyzer, cast.value, dtype):
            return self.masked(nodes.cast(cast.value, "int64"), dtype)
        return cast

    def masked(self, wide: Expr, dtype: str) -> Expr:
        self.count += 1
        return nodes.cast(wrapped(wide, dtype), dtype)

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


def _counts(step: Expr) -> bool:
    is_plain = isinstance(step, tirx.Add | tirx.Sub) and isinstance(step.a, Var | nodes.Load)
    return is_plain and nodes.as_int(step.b) in range(-_MODEST, _MODEST)
