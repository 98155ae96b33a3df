"""SFPU operations that are so short that they have no call of their own, and only run as steps of a chain.

They work on the bits of a 32-bit DST. A parameter named `bits` is a constant.
"""

import math
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from tilelang.ir.numbers import convert, numpy_dtype
from tilelang.ir.threefry import threefry

from ..formats import SMALL_FLOATS
from .row import DeviceCall
from .sfpu_meanings import Meaning, arithmetic
from .sfpu_rows import IN_DST

STEP_ROWS: dict[str, DeviceCall] = {}


def add_step(name: str, params: str, meaning: Meaning, yields: str) -> DeviceCall:
    STEP_ROWS[name] = DeviceCall(name, tuple(params.split()), "", None, IN_DST, meaning, yields=yields)
    return STEP_ROWS[name]


def float_format(dtype: str) -> str:
    """The type in cpp/small_floats.h that describes a dtype."""
    limits = ml_dtypes.finfo(numpy_dtype(dtype))
    if limits.nmant == 0:
        return "PowerOfTwo"
    greatest = int(np.array(limits.max).view(f"uint{limits.bits}"))
    has_infinity, has_signed_zero = np.isinf(convert(math.inf, dtype)), np.signbit(convert(-0.0, dtype))
    specials = "Ieee" if has_infinity else "OnlyNan" if has_signed_zero else "UnsignedZero"
    return f"SmallFloat<{limits.bits}, {limits.nmant}, {limits.minexp}, {greatest:#x}, Specials::{specials}>"


def unsigned_dtype(dtype: str) -> str:
    """The unsigned integer that is as wide."""
    return f"uint{8 * numpy_dtype(dtype).itemsize}"


def _encoded(dtype: str, x: Any) -> Any:
    if dtype == "bfloat16":
        return (x.view(np.uint32) >> np.uint32(16)).view(np.float32)
    return convert(x, dtype).view(unsigned_dtype(dtype)).astype(np.uint32).view(np.float32)


def _decoded(dtype: str, x: Any) -> Any:
    return convert(x.view(np.uint32).astype(unsigned_dtype(dtype)).view(numpy_dtype(dtype)), "float32")


def _rounded(dtype: str, x: Any) -> Any:
    return convert(convert(x, dtype), "float32")


def _threefry(*words: Any) -> Any:
    return threefry(*(word.view(np.uint32) for word in words)).view(np.float32)


def _is_short(count: Any) -> Any:
    return count.view(np.uint32) < 32


_FLOATS = ("float32", "bfloat16", "float16", *SMALL_FLOATS)
# By the float's dtype. Its bits are the low ones of an integer. `TO_BITS` clears the rest, and `FROM_BITS` ignores it.
TO_BITS = {dtype: add_step(f"bits_of_{dtype}", "dst", partial(_encoded, dtype), "int32") for dtype in _FLOATS}
FROM_BITS = {dtype: add_step(f"{dtype}_of_bits", "dst", partial(_decoded, dtype), "float32") for dtype in _FLOATS}
ROUND_TO = {dtype: add_step(f"round_to_{dtype}", "dst", partial(_rounded, dtype), "float32") for dtype in SMALL_FLOATS}

# Of an integer from 0 to `bits`.
NATURAL_TO_FLOAT = add_step("natural_to_float", "dst bits", lambda x, _: x.view(np.int32).astype(np.float32), "float32")
GREATEST_WHOLE = 2**22
# Of a whole number that is no greater in size than that.
WHOLE_TO_INTEGER = add_step("whole_to_integer", "dst", lambda x: convert(x, "int32").view(np.float32), "int32")

# Its scalars are the divisor's negative and its reciprocal.
DIVIDE_BY_NUMBER = add_step(
    "divide_by_number", "dst scalar_minus scalar_inverse", arithmetic(lambda x, minus, _: x / -minus), "float32"
)

THREEFRY = add_step("threefry", "dst dst_key dst_place dst_sequence", _threefry, "int32")

# The factors of x, x^3 and x^5. Their sum rises for ever, and kept within 1 it is erf to within 0.01.
ERF_FACTORS = (1.100185, -0.28415, 0.035366)
GELU_FACTORS = tuple(round(factor / 2 ** (power + 1.5), 8) for power, factor in enumerate(ERF_FACTORS))


def _clamped_quintic(x: Any, factors: tuple[float, ...], start: float, least: float) -> Any:
    quintic = start + x * (factors[0] + x * x * (factors[1] + x * x * factors[2]))
    return np.where(np.isnan(x), np.float32(1), np.clip(quintic, least, 1))


ROUGH_ERF = add_step("rough_erf", "dst", arithmetic(lambda x: _clamped_quintic(x, ERF_FACTORS, 0, -1)), "float32")
# x * (1 + erf(x / sqrt(2))) / 2, by the same fit.
ROUGH_GELU = add_step(
    "rough_gelu", "dst", arithmetic(lambda x: x * _clamped_quintic(x, GELU_FACTORS, 0.5, 0)), "float32"
)

# The SFPU's shifts read only the low bits of a count.
ZERO_IF_LONG_SHIFT = add_step(
    "zero_if_long_shift", "dst dst_count", lambda x, count: np.where(_is_short(count), x, np.float32(0)), "int32"
)
SHORTENED_SHIFT = add_step(
    "shortened_shift", "dst", lambda count: np.where(_is_short(count), count, np.int32(31).view(np.float32)), "int32"
)
