"""Elementwise functions under torch's names and arguments, and chains of them that run as one."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ... import language as T
from ...ir.nodes import is_float
from ...ops.elements import ACTIVATIONS, maximum, minimum
from ...ops.operands import working_dtype
from .nodes import Ref


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if not is_float(str(a.dtype)):
        return {"floor": T.floordiv, "trunc": T.truncdiv}[str(rounding_mode)](a, b)
    if rounding_mode != "floor":
        return a / b if rounding_mode is None else T.trunc(a / b)
    # The rounded quotient may be a whole number that the true one falls short of, as for 1 // 0.1.
    b = T.cast(b, a.dtype)
    rest = T.fmod(a, b)
    below = T.if_then_else(T.And(rest != 0, (rest < 0) != (b < 0)), 1, 0)
    return T.if_then_else(b == 0, a / b, T.nearbyint((a - rest) / b) - below)


def _remainder(a: Any, b: Any) -> Any:
    if not is_float(str(a.dtype)):
        return T.floormod(a, b)
    b = T.cast(b, a.dtype)
    rest = T.fmod(a, b)
    return T.if_then_else(T.And(rest != 0, (rest < 0) != (b < 0)), rest + b, rest)


def _power(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float):
        if exponent in (1, 2, 3, 4):
            return math.prod([x] * (int(exponent) - 1), start=x)
        if exponent in (0.5, -0.5, -1):
            return 1 / x if exponent == -1 else T.sqrt(x) if exponent > 0 else T.rsqrt(x)
    return T.pow(x, exponent)


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def _truth(x: Any) -> Any:
    return x if str(x.dtype) == "bool" else x != 0


def _hard_sigmoid(x: Any) -> Any:
    return _clamp(x + 3, 0, 6) / 6


def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return T.if_then_else(_scaled(x, beta) > threshold, x, _scaled(T.log1p(T.exp(_scaled(x, beta))), 1 / beta))


def _elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return _scaled(T.if_then_else(x > 0, x, _scaled(T.exp(_scaled(x, input_scale)) - 1, alpha)), scale)


_SAME_IN_THE_LANGUAGE = "abs ceil cos erf exp exp2 floor log log10 log1p log2 rsqrt sin sqrt tan trunc"
# These are given operands of their result's dtype.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(T, name) for name in _SAME_IN_THE_LANGUAGE.split()},
    **{name: ACTIVATIONS[name] for name in ("relu", "sigmoid", "silu", "tanh")},
    "convert": lambda x: x,
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "mul": lambda a, b: a * b,
    "div": _divide,
    "floor_divide": lambda a, b: _divide(a, b, "floor"),
    "remainder": _remainder,
    "sign": lambda x: T.if_then_else(x > 0, 1, T.if_then_else(x < 0, -1, 0)),
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "pow": _power,
    "two_to_the": lambda n: T.if_then_else(T.And(n >= 0, n < 32), T.cast(1, n.dtype) << (n & 31), 0),
    "round": lambda x: T.nearbyint(x),
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": lambda x, min: maximum(x, min),
    "clamp_max": lambda x, max: minimum(x, max),
    "hardtanh": lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val),
    "relu6": lambda x: _clamp(x, 0, 6),
    "gelu": lambda x, approximate="none": ACTIVATIONS["gelu" if approximate == "none" else "gelu_tanh"](x),
    "leaky_relu": lambda x, negative_slope=0.01: T.if_then_else(x > 0, x, x * negative_slope),
    "elu": _elu,
    "softplus": _softplus,
    "mish": lambda x: x * T.tanh(_softplus(x)),
    "hardsigmoid": _hard_sigmoid,
    "hardswish": lambda x: x * _hard_sigmoid(x),
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a ^ b,
    "bitwise_not": lambda x: T.Not(x) if str(x.dtype) == "bool" else ~x,
}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# These are given their operands as they are.
_TESTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in COMPARISONS},
    "isnan": lambda x: T.isnan(T.cast(x, "float32")),
    "logical_and": lambda a, b: T.And(_truth(a), _truth(b)),
    "logical_or": lambda a, b: T.Or(_truth(a), _truth(b)),
    "logical_not": lambda x: T.Not(_truth(x)),
}
FUNCTIONS = {**_ARITHMETIC, **_TESTS, "where": lambda condition, a, b: T.if_then_else(condition, a, b)}


def device_dtype(dtype: str) -> str:
    """Devices have no 64-bit integers. `int64_limit` keeps a model's within 32 bits."""
    return "int32" if dtype == "int64" else dtype


@dataclass(frozen=True)
class Call:
    """A `Ref` among its arguments counts through the formula's operands, and then through the calls before it."""

    function: str
    arguments: tuple[Any, ...]
    dtype: str
    rounds: bool = False

    def __call__(self, values: list[Any]) -> Any:
        dtype = device_dtype(self.dtype)
        wide, arguments = working_dtype(dtype), []
        for position, each in enumerate(self.arguments):
            value = values[each.index] if isinstance(each, Ref) else each
            is_condition = self.function in _TESTS or (self.function, position) == ("where", 0)
            is_operand = isinstance(each, Ref) or position == 0 or self.function == "where"
            arguments.append(T.cast(value, wide) if is_operand and not is_condition else value)
        result = FUNCTIONS[self.function](*arguments)
        is_narrowed = self.rounds or self.function == "convert" or not is_float(dtype)
        return T.cast(T.cast(result, dtype) if is_narrowed else result, wide)


@dataclass(frozen=True)
class Formula:
    """Gives the result of its last call, or without any its first operand."""

    calls: tuple[Call, ...] = ()

    def __call__(self, *operands: Any) -> Any:
        values = list(operands)
        for call in self.calls:
            values.append(call(values))
        return values[-1 if self.calls else 0]
