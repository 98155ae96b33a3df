"""What an expression means, on one value or on many lanes of values at once."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np
from tvm import ir, tirx

from ..errors import SimulationError, located
from . import nodes, scalar_ops
from .nodes import Expr, Load, Span, Var
from .numbers import arithmetic_dtype, convert, numpy_dtype
from .threefry import THREEFRY, threefry

Lanes: TypeAlias = Any  # a NumPy scalar, or an array that broadcasts over the lanes

DIVISION_BY_ZERO = "integer division by zero"


def _is_float(value: Lanes) -> bool:
    return bool(value.dtype.kind == "f")


def _divide(a: Lanes, b: Lanes) -> Lanes:
    return a / b if _is_float(a) else (a - np.fmod(a, b)) // b


def _floor_divide(a: Lanes, b: Lanes) -> Lanes:
    return np.floor(a / b) if _is_float(a) else a // b


DIVISIONS: dict[type, Callable[[Lanes, Lanes], Lanes]] = {
    tirx.Div: _divide,
    tirx.Mod: np.fmod,
    tirx.FloorDiv: _floor_divide,
    tirx.FloorMod: lambda a, b: a - _floor_divide(a, b) * b,
}
COMPARISONS = {
    tirx.EQ: np.equal,
    tirx.NE: np.not_equal,
    tirx.LT: np.less,
    tirx.LE: np.less_equal,
    tirx.GT: np.greater,
    tirx.GE: np.greater_equal,
}
BINARY_OPS: dict[type, Callable[[Lanes, Lanes], Lanes]] = {
    tirx.Add: np.add,
    tirx.Sub: np.subtract,
    tirx.Mul: np.multiply,
    tirx.Max: np.fmax,  # these two skip NaN
    tirx.Min: np.fmin,
    tirx.BitwiseAnd: np.bitwise_and,
    tirx.BitwiseOr: np.bitwise_or,
    tirx.BitwiseXor: np.bitwise_xor,
    tirx.LShift: np.left_shift,  # a count that is negative or too great shifts every bit out
    tirx.RShift: np.right_shift,
    **DIVISIONS,
    **COMPARISONS,
}


def choice(expr: Expr) -> tuple[Expr, Expr, Expr] | None:
    """The condition and the two sides of an expression that needs only one of them."""
    if isinstance(expr, tirx.And):
        return expr.a, expr.b, nodes.const(False, "bool")
    if isinstance(expr, tirx.Or):
        return expr.a, nodes.const(True, "bool"), expr.b
    return scalar_ops.as_choice(expr)


def operands(expr: Expr) -> list[Expr]:
    """The operands of an operator, a cast or a call."""
    if isinstance(expr, ir.Call):
        return list(expr.args)
    if isinstance(expr, tirx.Cast):
        return [expr.value]
    if isinstance(expr, tirx.Not | tirx.BitwiseNot):
        return [expr.a]
    if isinstance(expr, tirx.Select):
        return [expr.condition, expr.true_value, expr.false_value]
    return [expr.a, expr.b] if type(expr) in (*BINARY_OPS, tirx.And, tirx.Or) else []


def with_operands(expr: Expr, new: list[Expr]) -> Expr:
    """`expr` with what `operands` gave replaced."""
    if isinstance(expr, ir.Call):
        return nodes.call(nodes.op_name(expr) or "", new, nodes.dtype_of(expr))
    return nodes.cast(new[0], nodes.dtype_of(expr)) if isinstance(expr, tirx.Cast) else type(expr)(*new)


class Evaluator:
    """Lanes that are not `active` may compute anything, and never fail."""

    def __init__(self, values: Mapping[Var, Any]) -> None:
        self.values = {var: convert(value, nodes.dtype_of(var)) for var, value in values.items()}
        self.span: Span | None = None

    def fail(self, message: str) -> NoReturn:
        raise SimulationError(located(message, self.span))

    def load(self, load: Load, active: Lanes) -> Lanes:
        self.fail(f"the contents of {load.source.name} are not known before the kernel runs")

    def value(self, expr: Expr, active: Lanes) -> Lanes:
        if isinstance(expr, ir.Var):
            return self.values[expr]
        if isinstance(expr, ir.TensorLoad):
            return self.load(expr, active)
        dtype = nodes.dtype_of(expr)
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return convert(expr.value, dtype)
        if type(expr) in BINARY_OPS:
            return convert(self._binary(expr, active), dtype)
        if isinstance(expr, tirx.Cast):
            return convert(self.value(expr.value, active), dtype)
        if isinstance(expr, tirx.Not | tirx.BitwiseNot):
            return ~self.value(expr.a, active)
        if parts := choice(expr):
            taken = self.value(parts[0], active)
            if_true, if_false = self.value(parts[1], active & taken), self.value(parts[2], active & ~taken)
            return np.where(taken, if_true, if_false)
        if nodes.op_name(expr) == scalar_ops.REINTERPRET:
            return self.value(expr.args[0], active).view(numpy_dtype(dtype))
        if nodes.op_name(expr) == THREEFRY:
            return threefry(*(self.value(word, active) for word in expr.args))
        if nodes.op_name(expr) == scalar_ops.FETCH:
            return self.value(expr.args[0], active)
        if (op := scalar_ops.scalar_op(expr)) is None:
            self.fail(f"the interpreter has no meaning for {expr}")
        return convert(op.meaning(*(convert(self.value(x, active), "float64") for x in expr.args)), dtype)

    def _binary(self, expr: Expr, active: Lanes) -> Lanes:
        dtype = arithmetic_dtype(nodes.dtype_of(expr.a))
        a, b = convert(self.value(expr.a, active), dtype), convert(self.value(expr.b, active), dtype)
        if type(expr) in DIVISIONS and not _is_float(b) and np.any(active & (b == 0)):
            self.fail(DIVISION_BY_ZERO)
        return BINARY_OPS[type(expr)](a, b)


def evaluate(expr: Expr | int, values: Mapping[Var, Any]) -> Any:
    """The Python number that a scalar expression has, given a value for each variable in it."""
    with np.errstate(all="ignore"):
        return Evaluator(values).value(nodes.index(expr), np.True_).item()
