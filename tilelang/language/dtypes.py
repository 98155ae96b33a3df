"""The element types, their spellings, and which one an operation on two of them has."""

import re
from functools import cache
from typing import Any

import ml_dtypes

from ..ir.nodes import is_float
from ..ir.numbers import integer_range, numpy_dtype
from .statements.builder import refusal

_INTEGERS = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]
_BYTE_FLOATS = [f"float8_{kind}" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")]
FLOAT4 = "float4_e2m1fn"
# The 4-bit dtypes never reach the IR. Each maps to the dtype in which a value of it is held.
NIBBLES = {FLOAT4: "float32", "int4": "int8", "uint4": "uint8"}
_NAMES = ("bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64", *_BYTE_FLOATS, *NIBBLES)
_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "float8_e4m3": "float8_e4m3fn",
    "e4m3_float8": "float8_e4m3fn",
    "e5m2_float8": "float8_e5m2",
    "tfloat32": "float32",
}
ADDRESSES = (
    "a kernel cannot hold addresses, nor a table of them",
    "pass each tensor as a parameter, or stack them in one and index that",
)


def dtype_name(spelling: Any) -> str:
    """The name of a dtype given as a string, a Python type, or a dtype of NumPy, torch, ttnn or TVM."""
    text = spelling.__name__ if isinstance(spelling, type) else str(spelling)
    name = text.rpartition(".")[2].lower()
    name = _ALIASES.get(name, name)
    if name in ("ptr", "handle"):
        raise refusal(*ADDRESSES)
    if re.fullmatch(r"\w+x\d+", name):
        hint = "declare it with the dtype of the lanes, and see it as vectors with `T.view`"
        raise refusal(f"the vector dtype `{text}` cannot stand here", hint)
    if name not in _NAMES:
        raise refusal(f"`{text}` is not a supported dtype", f"use one of {', '.join(_NAMES)}")
    return name


def bits(dtype: str) -> int:
    return 4 if dtype in NIBBLES else numpy_dtype(dtype).itemsize * 8


def is_unsigned(dtype: str) -> bool:
    return dtype.startswith("uint")


@cache
def limits(dtype: str) -> tuple[float, float]:
    """The least and greatest finite values."""
    if is_float(dtype):
        finite = ml_dtypes.finfo(numpy_dtype(dtype))
        return float(finite.min), float(finite.max)
    return integer_range(dtype)


def holds(dtype: str, number: int) -> bool:
    least, greatest = limits(dtype)
    return least <= number <= greatest


def promote(a: str, b: str) -> str:
    """Float beats integer, then the wider wins, then unsigned beats signed."""
    if a != b and is_float(a) and is_float(b) and bits(a) == bits(b):
        return "float32"  # neither holds the other's values
    return max(a, b, key=lambda dtype: (is_float(dtype), dtype != "bool", bits(dtype), is_unsigned(dtype)))
