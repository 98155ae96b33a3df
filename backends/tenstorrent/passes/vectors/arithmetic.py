"""Picks the device calls for one operation.

A float operand is a vector expression or a float32 scalar, and a condition is 0.0 or 1.0.
"""

import math
from collections.abc import Callable

import numpy as np
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr
from tilelang.ir.numbers import convert

from ...ir.calls import sfpu, sfpu_steps
from ...ir.formats import kind_of
from .expr import is_vector, vector

_SWAPPED = {"sub": "rsub", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "div": "rdiv"}
_JUST_UNDER_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


def number(value: float) -> Expr:
    return nodes.const(value, "float32")


def is_number(operand: Expr, value: float) -> bool:
    return isinstance(operand, tirx.FloatImm) and operand.value == value


def as_vector(operand: Expr) -> Expr:
    return operand if is_vector(operand) else vector(sfpu.FILL, operand)


def binary(operator: str, a: Expr, b: Expr) -> Expr:
    if operator == "div" and is_number(a, 1):
        return vector(sfpu.RECIPROCAL, as_vector(b))
    if is_vector(b) and not is_vector(a) and _SWAPPED.get(operator, operator) in sfpu.ON_SCALAR:
        operator, a, b = _SWAPPED.get(operator, operator), b, a
    a = as_vector(a)
    if operator == "max" and is_number(b, 0):
        return vector(sfpu.RELU, a)
    if operator == "mul" and nodes.equal(a, b):
        return vector(sfpu.SQUARE, a)
    if not is_vector(b) and operator in sfpu.ON_SCALAR:
        return vector(sfpu.ON_SCALAR[operator], a, b)
    return vector(sfpu.ON_TILES[operator], a, as_vector(b))


def _has_exact_reciprocal(b: Expr) -> bool:
    return isinstance(b, tirx.FloatImm) and 2**-100 < abs(b.value) < 2**100 and abs(math.frexp(b.value)[0]) == 0.5


def divide(a: Expr, b: Expr) -> Expr:
    """Multiplying is far cheaper."""
    return binary("mul", a, number(1 / b.value)) if _has_exact_reciprocal(b) else binary("div", a, b)


def floor_divide(a: Expr, b: Expr) -> Expr:
    if _has_exact_reciprocal(b):
        return function("floor", divide(a, b))
    return function("floor", vector(sfpu.QUOTIENT_FOR_FLOOR, as_vector(a), as_vector(b)))


def function(name: str, *operands: Expr, dtype: str = "float32") -> Expr:
    """`dtype` is that of the operands and the result. A narrow one may do with a cheaper call."""
    if dtype == "float16" and name in sfpu.OF_FLOAT16:
        return vector(sfpu.OF_FLOAT16[name], as_vector(operands[0]))
    if dtype in ("float16", "bfloat16") and name == "exp10":
        return function("exp2", binary("mul", operands[0], number(math.log2(10))))
    if name == "pow" and is_number(operands[1], 2):
        return vector(sfpu.SQUARE, as_vector(operands[0]))
    if name in _EXPANSIONS:
        return _EXPANSIONS[name](*operands)
    return vector(sfpu.FUNCTIONS[name], *map(as_vector, operands))


def _with_sign_of(magnitude: Expr, sign: Expr) -> Expr:
    sign_bit = vector(sfpu.MASK_BITS, as_vector(sign), -(2**31))
    return vector(sfpu.COMBINE["bitor", "int32"], sign_bit, function("abs", magnitude))


# The functions that have no call of their own.
_EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "log2": lambda x: binary("mul", function("log", x), number(1 / math.log(2))),
    "log10": lambda x: binary("mul", function("log", x), number(1 / math.log(10))),
    "copysign": _with_sign_of,
    "round_away": lambda x: function("trunc", binary("add", x, _with_sign_of(number(_JUST_UNDER_HALF), x))),
}
NEED_32_BITS = ("copysign", "round_away")  # they work on a float's bits
FUNCTIONS = frozenset({*sfpu.FUNCTIONS, *_EXPANSIONS})


def rounded(operand: Expr, dtype: str, is_implied: bool) -> Expr:
    """A float32 rounded to the precision of a narrower float."""
    if isinstance(operand, tirx.FloatImm):
        return number(convert(operand.value, dtype).item())
    if dtype in sfpu_steps.ROUND_TO:
        return vector(sfpu_steps.ROUND_TO[dtype], as_vector(operand))
    return vector(sfpu.ROUND_TO[dtype], as_vector(operand), is_implied=int(is_implied))


def integer(value: Expr | int) -> Expr:
    """A tile of one integer."""
    is_constant = isinstance(value, int | tirx.IntImm)
    return vector(sfpu.FILL_INTEGER, convert(int(value), "int32").item() if is_constant else value)


def integer_binary(operator: str, a: Expr, b: Expr, dtype: str) -> Expr:
    return vector(sfpu.ON_INTEGERS[operator, kind_of(dtype)], a, b)
