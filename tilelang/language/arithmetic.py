"""Builds scalar expressions by the language's rules, which differ from those of TVM's operators."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from ..ir import nodes, numbers
from ..ir.nodes import Expr, dtype_of, is_float
from ..ir.scalar_ops import SCALAR_OPS
from .dtypes import FLOAT4, NIBBLES, bits, dtype_name, holds, limits, promote
from .statements.builder import refusal

Operand: TypeAlias = "Expr | int | float"  # a Python number has no dtype until it meets an expression

_MOST_FACTORS = 8  # a power up to this one is a product, which is also right for a negative base


def as_operand(value: Any) -> "Operand | None":
    """`value` as a number or an expression, or None if it is neither."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float):
        return value
    if isinstance(value, tvm_ffi.ObjectConvertible):
        value = value.asobject()
    return value if ir.is_prim_expr(value) else None


def operand(value: Any) -> Operand:
    if (result := as_operand(value)) is None:
        is_shaped = hasattr(value, "shape")
        hint = "work on one element at a time, in a `T.Parallel` loop" if is_shaped else None
        raise refusal(f"expected a scalar, but got {describe(value)}", hint)
    return result


def describe(value: Any) -> str:
    return getattr(value, "description", None) or f"a value of type {type(value).__name__}"


def number_in(value: Operand) -> Any:
    """The Python number that a constant holds, or None."""
    if isinstance(value, tirx.IntImm | tirx.FloatImm):
        return float(value.value) if isinstance(value, tirx.FloatImm) else int(value.value)
    return value if isinstance(value, int | float) else None


def constant(number: float, dtype: str) -> Expr:
    """`number` converted as a cast would convert it."""
    if is_float(dtype):
        return nodes.const(float(numbers.convert(float(number), dtype)), dtype)
    if dtype == "bool":
        return nodes.const(bool(number), dtype)
    if isinstance(number, float):
        return nodes.const(int(numbers.convert(number, dtype)), dtype)
    least = int(limits(dtype)[0])
    return nodes.const((int(number) - least) % 2 ** bits(dtype) + least, dtype)


def convert(value: Any, dtype: str) -> Expr:
    value = operand(value)
    if dtype in NIBBLES:
        return _to_float4(convert(value, "float32")) if dtype == FLOAT4 else _to_int4(convert(value, "int32"), dtype)
    number = number_in(value)
    return nodes.cast(value, dtype) if number is None else constant(number, dtype)


def _to_int4(value: Expr, dtype: str) -> Expr:
    least = int(limits(dtype)[0])
    return convert(binary("+", binary("&", binary("-", value, least), 15), least), NIBBLES[dtype])


def _to_float4(value: Expr) -> Expr:
    """The nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with its sign. The format has nothing to overflow to."""
    if (number := number_in(value)) is not None:
        return constant(float(numbers.convert(math.copysign(min(6.0, abs(number)), number), FLOAT4)), "float32")
    size = binary("min", absolute(value), 6.0)
    half, one, two = (constant(step, "float32") for step in (0.5, 1, 2))
    step = tirx.Select(binary("<", size, 2.0), half, tirx.Select(binary("<", size, 4.0), one, two))
    return call("copysign", binary("*", call("nearbyint", binary("/", size, step)), step), value)


def expression(value: Any) -> Expr:
    value = operand(value)
    return constant(value, _natural_dtype(value)) if isinstance(value, int | float) else value


def condition(value: Any) -> Expr:
    value = expression(value)
    return value if dtype_of(value) == "bool" else binary("!=", value, 0)


def integer(value: Any, what: str) -> Expr:
    """An index, extent or bound, as int32 or int64."""
    value = expression(value)
    if is_float(dtype_of(value)):
        raise refusal(f"{what} must be an integer, not {dtype_of(value)}", "divide with `//`, or use `T.cast`")
    return convert(value, "int64" if bits(dtype_of(value)) == 64 else "int32")


def _natural_dtype(value: Operand, beside: str = "int32") -> str:
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        for dtype in ("int32", beside, "int64", "uint64"):
            if holds(dtype, value):
                return dtype
        raise refusal(f"{value} does not fit in 64 bits")
    return "float32" if isinstance(value, float) else dtype_name(dtype_of(value))


def unify(a: Any, b: Any, at_least: str = "bool") -> tuple[Expr, Expr]:
    """Both values in the dtype that they promote to."""
    a, b = operand(a), operand(b)
    dtype = promote(_natural_dtype(a, _natural_dtype(b)), _natural_dtype(b, _natural_dtype(a)))
    dtype = at_least if dtype == "bool" else dtype
    return convert(a, dtype), convert(b, dtype)


def _truncated_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Each operator's node, and its meaning on Python numbers.
_Table: TypeAlias = dict[str, tuple[Any, Callable[[Any, Any], Any]]]
_COMPARISONS: _Table = {
    "==": (tirx.EQ, operator.eq),
    "!=": (tirx.NE, operator.ne),
    "<": (tirx.LT, operator.lt),
    "<=": (tirx.LE, operator.le),
    ">": (tirx.GT, operator.gt),
    ">=": (tirx.GE, operator.ge),
}
_BITWISE: _Table = {
    "&": (tirx.BitwiseAnd, operator.and_),
    "|": (tirx.BitwiseOr, operator.or_),
    "^": (tirx.BitwiseXor, operator.xor),
    "<<": (tirx.LShift, operator.lshift),
    ">>": (tirx.RShift, operator.rshift),
}
_DIVISIONS: _Table = {
    "//": (tirx.FloorDiv, operator.floordiv),
    "%": (tirx.FloorMod, operator.mod),
    "truncdiv": (tirx.Div, _truncated_quotient),
    "truncmod": (tirx.Mod, lambda a, b: a - b * _truncated_quotient(a, b)),
}
_OPERATORS: _Table = {
    "+": (tirx.Add, operator.add),
    "-": (tirx.Sub, operator.sub),
    "*": (tirx.Mul, operator.mul),
    "/": (tirx.Div, operator.truediv),
    "min": (tirx.Min, min),
    "max": (tirx.Max, max),
    **_COMPARISONS,
    **_BITWISE,
    **_DIVISIONS,
}
_RIGHT_IDENTITY = {"+": 0, "-": 0, "*": 1, "//": 1}
_LEFT_IDENTITY = {"+": 0, "*": 1}


def binary(symbol: str, left: Any, right: Any) -> Expr:
    if symbol == "**":
        return _power(operand(left), operand(right))
    if symbol in _BITWISE:
        a, b = _bitwise_operands(symbol, operand(left), operand(right))
    else:
        a, b = unify(left, right, "bool" if symbol in ("==", "!=") else "int32")
    dtype = dtype_of(a)
    if dtype == "bool" and symbol in _BITWISE:
        return binary("!=", a, b) if symbol == "^" else logical("and" if symbol == "&" else "or", a, b)
    if is_float(dtype) and symbol in _DIVISIONS:
        return _float_division(symbol, a, b)

    node, meaning = _OPERATORS[symbol]
    x, y = number_in(a), number_in(b)
    if not is_float(dtype):
        if symbol == "/":
            raise refusal("`/` on two integers is ambiguous", "use `//`, or cast one side to a float")
        if symbol in _DIVISIONS and y == 0:
            raise refusal("integer division by zero")
        if symbol in ("<<", ">>") and y is not None and y < 0:
            raise refusal("a shift count cannot be negative")
        if y is not None and y == _RIGHT_IDENTITY.get(symbol):
            return a
        if x is not None and x == _LEFT_IDENTITY.get(symbol):
            return b
        if symbol in _COMPARISONS and a.same_as(b):
            x = y = 0
    if x is None or y is None or math.isnan(x) or math.isnan(y) or (symbol == "/" and y == 0):
        return node(a, b)
    return constant(meaning(x, y), "bool" if symbol in _COMPARISONS else dtype)


def _bitwise_operands(symbol: str, a: Operand, b: Operand) -> tuple[Expr, Expr]:
    def adopted(value: Operand, other: Operand) -> Operand:
        dtype = _natural_dtype(other)
        if is_float(dtype):
            raise refusal(f"`{symbol}` needs integers, not {dtype}", "get at the bits with `T.reinterpret`")
        fits = type(value) is int and dtype != "bool" and holds(dtype, value)
        return constant(value, dtype) if fits else value

    return unify(adopted(a, b), adopted(b, a), "int32" if symbol in ("<<", ">>") else "bool")


def _float_division(symbol: str, a: Expr, b: Expr) -> Expr:
    if symbol == "truncmod":
        return SCALAR_OPS["fmod"](a, b)
    quotient = SCALAR_OPS["trunc" if symbol == "truncdiv" else "floor"](tirx.Div(a, b))
    return tirx.Sub(a, tirx.Mul(quotient, b)) if symbol == "%" else quotient


def _power(base: Operand, exponent: Operand) -> Expr:
    count = number_in(exponent)
    if not (isinstance(count, int) and 0 <= count <= _MOST_FACTORS):
        return call("pow", base, exponent)
    base = expression(base)
    result = base if count else constant(1, dtype_of(base))
    for _ in range(count - 1):
        result = binary("*", result, base)
    return result


def call(name: str, *values: Any) -> Expr:
    """A function of the table of scalar ops. Integers are converted to float32."""
    operands = unify(*values) if len(values) == 2 else [expression(value) for value in values]
    if not is_float(dtype_of(operands[0])):
        operands = [convert(value, "float32") for value in operands]
    op, constants = SCALAR_OPS[name], [number_in(value) for value in operands]
    if None in constants:
        return op(*operands)
    with np.errstate(all="ignore"):
        return constant(float(op.meaning(*constants)), "bool" if op.is_test else dtype_of(operands[0]))


def negative(value: Expr) -> Expr:
    dtype = dtype_of(value)
    # `0 - x` would lose the sign of a zero.
    return binary("*", value, constant(-1, dtype)) if is_float(dtype) else binary("-", constant(0, dtype), value)


def absolute(value: Expr) -> Expr:
    dtype = dtype_of(value)
    if (number := number_in(value)) is not None:
        return constant(abs(number), dtype)
    if is_float(dtype):
        return call("abs", value)
    return value if limits(dtype)[0] == 0 else binary("max", value, negative(value))


def invert(value: Expr) -> Expr:
    dtype = dtype_of(value)
    if is_float(dtype):
        raise refusal(f"`~` needs an integer, not {dtype}", "get at the bits with `T.reinterpret`")
    number = number_in(value)
    if dtype == "bool":
        return tirx.Not(value) if number is None else constant(not number, dtype)
    return tirx.BitwiseNot(value) if number is None else constant(~number, dtype)


def logical(word: str, left: Any, right: Any) -> Expr:
    """`and` or `or`."""
    a, b = condition(left), condition(right)
    for known, other in ((a, b), (b, a)):
        if (number := number_in(known)) is not None:
            return other if bool(number) == (word == "and") else known
    return tirx.And(a, b) if word == "and" else tirx.Or(a, b)


def ceildiv(a: Any, b: Any) -> Expr:
    dividend, divisor = number_in(operand(a)), number_in(operand(b))
    if isinstance(dividend, int) and isinstance(divisor, int) and divisor:  # the sum below might wrap
        return constant(-(-dividend // divisor), dtype_of(unify(a, b, "int32")[0]))
    if divisor is not None and divisor < 0:
        return negative(binary("//", a, -divisor))
    return binary("//", binary("+", a, binary("-", b, 1)), b)
