"""Scalar functions."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from tvm import tirx

from ..ir import nodes, scalar_ops
from ..ir.nodes import Expr, dtype_of, is_float
from ..ir.scalar_ops import REINTERPRET, SCALAR_OPS
from . import arithmetic
from .arithmetic import binary, expression
from .dtypes import NIBBLES, bits, dtype_name, limits
from .scalar import DType, Scalar
from .statements.builder import refusal
from .vectors import lanewise


def _result(value: Expr, *operands: Any) -> Any:
    """Python integers give a Python integer, which can size a buffer or be used outside a kernel."""
    is_python = all(isinstance(arithmetic.operand(operand), int) for operand in operands)
    return int(value.value) if is_python and isinstance(value, tirx.IntImm) else Scalar(value)


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    return lanewise(function)


def _operator(name: str, symbol: str) -> Callable[..., Any]:
    return _named(lambda a, b: _result(binary(symbol, a, b), a, b), name)


def _extremum(name: str) -> Callable[..., Any]:
    return _named(lambda a, b, *more: reduce(_operator(name, name), [a, b, *more]), name)


def _float_function(name: str) -> Callable[..., Any]:
    if SCALAR_OPS[name].arity == 2:
        return _named(lambda x, y: Scalar(arithmetic.call(name, x, y)), name)
    return _named(lambda x: Scalar(arithmetic.call(name, x)), name)


def _rounding(name: str) -> Callable[..., Any]:
    def apply(x: Any) -> Scalar:
        value = expression(x)
        return Scalar(arithmetic.call(name, value) if is_float(dtype_of(value)) else value)

    return _named(apply, name)


exp, exp2, exp10 = map(_float_function, ("exp", "exp2", "exp10"))
log, log2, log10, log1p = map(_float_function, ("log", "log2", "log10", "log1p"))
sqrt, rsqrt, sigmoid, erf, isnan = map(_float_function, ("sqrt", "rsqrt", "sigmoid", "erf", "isnan"))
sin, cos, tan, asin, acos, atan = map(_float_function, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_float_function, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_float_function, ("asinh", "acosh", "atanh"))
atan2, fmod, copysign, hypot = map(_float_function, ("atan2", "fmod", "copysign", "hypot"))
floor, ceil, trunc, nearbyint = map(_rounding, ("floor", "ceil", "trunc", "nearbyint"))

max, min, pow = _extremum("max"), _extremum("min"), _operator("pow", "**")
floordiv, floormod = _operator("floordiv", "//"), _operator("floormod", "%")
truncdiv, truncmod = _operator("truncdiv", "truncdiv"), _operator("truncmod", "truncmod")
shift_left, shift_right = _operator("shift_left", "<<"), _operator("shift_right", ">>")
bitwise_and, bitwise_or = _operator("bitwise_and", "&"), _operator("bitwise_or", "|")
bitwise_xor = _operator("bitwise_xor", "^")

_ROUNDING_MODES = {"ties-to-even": nearbyint, "ties-away-from-zero": _rounding("round_away")}


@lanewise
def round(x: Any, rounding_mode: str = "ties-to-even") -> Scalar:
    if rounding_mode not in _ROUNDING_MODES:
        raise refusal(f"unknown rounding mode {rounding_mode!r}", f"use one of {', '.join(_ROUNDING_MODES)}")
    return _ROUNDING_MODES[rounding_mode](x)


@lanewise
def abs(x: Any) -> Any:
    return _result(arithmetic.absolute(expression(x)), x)


@lanewise
def bitwise_not(x: Any) -> Any:
    return _result(arithmetic.invert(expression(x)), x)


def clamp(dst: Any, min_val: Any, max_val: Any) -> Any:
    return min(max(dst, min_val), max_val)


def clamp_symmetric(x: Any, limit: Any) -> Any:
    """`x`, kept between `-limit` and `limit`."""
    return clamp(x, -limit, limit).astype(x.dtype)


def ceildiv(lhs: Any, rhs: Any) -> Any:
    if is_float(dtype_of(arithmetic.unify(lhs, rhs)[0])):
        raise refusal("`T.ceildiv` needs integers", "use `T.ceil(a / b)`")
    if isinstance(lhs, int) and isinstance(rhs, int) and rhs:
        return -(-lhs // rhs)
    return _result(arithmetic.ceildiv(lhs, rhs), lhs, rhs)


def align_up(x: Any, y: Any) -> Any:
    """The least multiple of `y` that is not below `x`."""
    return ceildiv(x, y) * y


def ldexp(x: Any, exponent: Any) -> Scalar:
    """`x * 2 ** exponent`."""
    value = Scalar(expression(x))
    wide = DType("float64" if value.dtype == "float64" else "float32")
    # In two steps, since the power alone may be out of range.
    first = Scalar(arithmetic.integer(arithmetic.convert(exponent, "int32"), "an exponent")) // 2
    scaled = wide(value) * exp2(wide(first)) * exp2(wide(exponent) - wide(first))
    return scaled.astype(value.dtype) if is_float(value.dtype) else scaled


def likely(cond: Any) -> Any:
    """`cond`. The hint has no effect."""
    return cond


def _correctly_rounded(name: str, function: Callable[..., Any], arity: int) -> Callable[..., Any]:
    def apply(*operands: Any, rounding_mode: str = "rn") -> Any:
        if {rounding_mode, *operands[arity:]} != {"rn"}:
            raise refusal(f"`T.{name}` supports only rounding to nearest", "leave `rounding_mode` out")
        return function(*(Scalar(expression(operand)) for operand in operands[:arity]))

    return _named(apply, name)


def _fused_multiply_add(x: Scalar, y: Scalar, z: Scalar) -> Scalar:
    return (x.astype("float64") * y + z).astype(x.dtype)


ieee_add = _correctly_rounded("ieee_add", Scalar.__add__, 2)
ieee_sub = _correctly_rounded("ieee_sub", Scalar.__sub__, 2)
ieee_mul = _correctly_rounded("ieee_mul", Scalar.__mul__, 2)
ieee_fdiv = _correctly_rounded("ieee_fdiv", Scalar.__truediv__, 2)
ieee_fmaf = _correctly_rounded("ieee_fmaf", _fused_multiply_add, 3)
ieee_frcp = _correctly_rounded("ieee_frcp", lambda x: 1 / x, 1)
ieee_fsqrt = _correctly_rounded("ieee_fsqrt", sqrt, 1)
ieee_frsqrt = _correctly_rounded("ieee_frsqrt", rsqrt, 1)


@lanewise
def isinf(x: Any) -> Scalar:
    return Scalar(binary("==", _magnitude(x), math.inf))


@lanewise
def isfinite(x: Any) -> Scalar:
    return Scalar(binary("<", _magnitude(x), math.inf))


@lanewise
def nextafter(x: Any, y: Any) -> Scalar:
    """The float next to `x`, in the direction of `y`."""
    start, goal = map(Scalar, arithmetic.unify(x, y))
    if not is_float(start.dtype) or bits(start.dtype) < 16:
        raise refusal(f"`T.nextafter` needs floats of 16 bits or more, not {start.dtype}")
    word = DType(f"int{bits(start.dtype)}")
    stepped = reinterpret(start, word) + Select((start < goal) == (start > 0), word(1), word(-1))
    least = Select(goal > 0, word(1), min_value(word) + word(1))
    following = reinterpret(Select(start == 0, least, stepped), start.dtype)
    return Select(isnan(start), start, Select(isnan(goal) | (start == goal), goal, following))


def _magnitude(x: Any) -> Expr:
    return arithmetic.call("abs", x)


@lanewise
def popcount(x: Any) -> Scalar:
    """The number of bits that are set."""
    return _count_bits("popcount", x, lambda value, position: (value >> position) & 1)


@lanewise
def clz(x: Any) -> Scalar:
    """The number of zeros above the highest bit that is set."""
    return _count_bits("clz", x, lambda value, position: (value >> position) == 0)


@lanewise
def first_set_bit(x: Any) -> Scalar:
    """The position of the lowest bit that is set, counted from 1, or 0 if none is."""
    value = Scalar(expression(x))
    return bits(value.dtype) - clz(value & -value)


def _count_bits(name: str, x: Any, counts: Callable[[Scalar, int], Scalar]) -> Scalar:
    value = Scalar(expression(x))
    if is_float(value.dtype):
        raise refusal(f"`T.{name}` needs an integer, not {value.dtype}")
    terms = (counts(value, position).astype("int32") for position in range(bits(str(value.dtype))))
    return reduce(Scalar.__add__, terms)


def infinity(dtype: Any) -> Scalar:
    value = DType(dtype)(math.inf)
    if not math.isinf(value.value):
        raise refusal(f"{dtype} has no infinity", "use `T.max_value(dtype)` or `T.min_value(dtype)`")
    return value


def max_value(dtype: Any) -> Scalar:
    """The greatest finite value."""
    return DType(dtype)(limits(dtype_name(dtype))[1])


def min_value(dtype: Any) -> Scalar:
    """The most negative finite value."""
    return DType(dtype)(limits(dtype_name(dtype))[0])


def cast(value: Any, dtype: Any, round: str = "", sat: bool = True, rbits: Any = None) -> Scalar:
    """Floats round to nearest even, and go to integers toward zero. Integers wrap."""
    to_nearest = round == "" or (round == "rn" and is_float(dtype_name(dtype)))
    if not to_nearest or not sat or rbits is not None:
        raise refusal("`T.cast` supports only its default rounding and saturation", "leave the keywords out")
    return DType(dtype)(value)


def reinterpret(value: Any, dtype: Any) -> Scalar:
    """The same bits as another dtype."""
    source, target = expression(value), dtype_name(dtype)
    if target in NIBBLES:
        raise refusal(f"no scalar is as narrow as {target}", "give the buffer this dtype with `T.view`")
    if bits(dtype_of(source)) != bits(target):
        raise refusal(f"cannot reinterpret {dtype_of(source)} as {target}: their widths differ", "cast it first")
    return Scalar(source if dtype_of(source) == target else nodes.call(REINTERPRET, [source], target))


@lanewise
def if_then_else(cond: Any, t: Any, f: Any) -> Scalar:
    """Evaluates only the side that is chosen."""
    return _choice(scalar_ops.if_then_else, cond, t, f)


@lanewise
def Select(condition: Any, true_value: Any, false_value: Any) -> Scalar:
    """May evaluate both sides."""
    return _choice(tirx.Select, condition, true_value, false_value)


def _choice(make: Callable[..., Expr], test: Any, if_true: Any, if_false: Any) -> Scalar:
    condition, (a, b) = arithmetic.condition(test), arithmetic.unify(if_true, if_false)
    known = nodes.as_int(condition)
    return Scalar(make(condition, a, b) if known is None else a if known else b)


def And(*conditions: Any) -> Scalar:
    return Scalar(reduce(lambda a, b: arithmetic.logical("and", a, b), conditions, expression(True)))


def Or(*conditions: Any) -> Scalar:
    return Scalar(reduce(lambda a, b: arithmetic.logical("or", a, b), conditions, expression(False)))


def Not(condition: Any) -> Scalar:
    return ~Scalar(arithmetic.condition(condition))
