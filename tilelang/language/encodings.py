"""The bits that stand for a value of each dtype."""

from typing import Any

from ..ir.nodes import Expr
from . import math_op
from .dtypes import FLOAT4, NIBBLES, bits
from .scalar import Scalar


def bits_dtype(dtype: str) -> str:
    return f"uint{max(bits(dtype), 8)}"


def to_bits(value: Expr, dtype: str) -> Scalar:
    """The pattern of a value, once it is converted to `dtype`, as an unsigned integer."""
    if dtype == FLOAT4:
        number = Scalar(value).astype("float32")
        size = math_op.min(abs(number), 6.0)
        # The codes rise by 2, 1 and then 0.5 for each unit of size.
        step = math_op.nearbyint(size * _choose(size < 2, 2.0, _choose(size < 4, 1.0, 0.5)))
        code = (step + _choose(size < 2, 0.0, _choose(size < 4, 2.0, 4.0))).astype("int32")
        return (code | (math_op.reinterpret(number, "int32") >> 28) & 8).astype("uint8")
    if dtype in NIBBLES:
        return (Scalar(value).astype("int32") & 15).astype("uint8")
    number = Scalar(value).astype(dtype)
    return number.astype("uint8") if dtype == "bool" else math_op.reinterpret(number, bits_dtype(dtype))


def from_bits(pattern: Scalar, dtype: str) -> Expr:
    """The value of `dtype` that the low bits of an unsigned integer stand for."""
    pattern = pattern.astype(bits_dtype(dtype))
    if dtype == FLOAT4:
        code = (pattern & 7).astype("float32")
        size = math_op.max(math_op.max(code * 0.5, code - 2), code * 2 - 8)
        return (size * (1 - (pattern & 8).astype("float32") * 0.25)).asobject()
    if dtype == "int4":
        return ((pattern.astype("int32") ^ 8) - 8).astype("int8").asobject()
    if dtype in NIBBLES:
        return pattern.asobject()
    return (pattern != 0 if dtype == "bool" else math_op.reinterpret(pattern, dtype)).asobject()


def _choose(condition: Any, if_true: Any, if_false: Any) -> Scalar:
    return math_op.Select(condition, if_true, if_false)
