"""What the SFPU's calls give where that is not what NumPy gives. Where the two chips differ, it is the worse result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilelang.ir.numbers import convert

from .. import numerics

Meaning = Callable[..., Any]

_LEAST_NORMAL = np.float32(2.0**-126)
# Wormhole's arithmetic promises no more of a NaN than its last bit. Cut to fewer bits, that is an infinity.
_FRAGILE_NAN = np.uint32(0x7F800001).view(np.float32)
_NAN = np.uint32(0x7FC00000).view(np.float32)


def flushed(x: Any) -> Any:
    """Subnormal numbers read as zero."""
    is_small = np.abs(x) < _LEAST_NORMAL
    return np.where(is_small, np.copysign(np.float32(0), x), x) if is_small.any() else x


def of_flushed(function: Meaning) -> Meaning:
    return lambda *operands: function(*map(flushed, operands))


def as_computed(function: Meaning) -> Meaning:
    """With the results that a multiply-add leaves: no subnormals, no negative zero, and fragile NaNs."""

    def meaning(*operands: Any) -> Any:
        result = np.asarray(function(*operands), np.float32)
        size = np.abs(result)
        if (least := size.min()) >= _LEAST_NORMAL:
            return result
        result = np.where(size < _LEAST_NORMAL, np.float32(0), result)
        return np.where(np.isnan(size), np.copysign(_FRAGILE_NAN, result), result) if np.isnan(least) else result

    return meaning


def arithmetic(function: Meaning) -> Meaning:
    return as_computed(of_flushed(function))


def unsigned(function: Meaning) -> Meaning:
    return lambda *operands: np.abs(function(*operands))


def with_sound_nan(function: Meaning) -> Meaning:
    """Every NaN of the result is positive, and stays one in any format."""

    def meaning(*operands: Any) -> Any:
        result = np.asarray(function(*operands), np.float32)
        return np.where(np.isnan(result), _NAN, result)

    return meaning


def for_nan(function: Meaning, stand_in: float, negative_stand_in: float | None = None) -> Meaning:
    """A function that takes NaN for another number. By default, that has the NaN's sign."""
    positive, negative = np.array([stand_in, -stand_in if negative_stand_in is None else negative_stand_in], "f")

    def meaning(x: Any) -> Any:
        is_nan = np.isnan(x)
        return function(np.where(is_nan, np.where(np.signbit(x), negative, positive), x) if is_nan.any() else x)

    return meaning


def _in_order(x: Any) -> Any:
    """Turns a float's bits into an integer of the same rank, and back. A NaN lies beyond the infinity of its sign."""
    bits = np.asarray(x).view(np.int32)
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def by_rank(function: Meaning) -> Meaning:
    """`function` picks among its operands, as the SFPU orders them."""
    return lambda *operands: _in_order(function(*(_in_order(np.float32(x)) for x in operands))).view(np.float32)


def skipping_nan(pick: np.ufunc) -> Meaning:
    """np.fmax and np.fmin may not skip a signalling NaN."""
    return lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, pick(a, b)))


def skipping_second_nan(pick: Meaning) -> Meaning:
    return lambda a, b: pick(a, np.where(np.isnan(b), a, b))


def rounded_bits(dtype: str, dropped: int) -> Meaning:
    """A rounding that adds to a float's bits, and so may carry out of a NaN or cut all of its mantissa off."""

    def meaning(x: Any) -> Any:
        if (is_nan := np.isnan(x)).any():
            bits, shift = np.asarray(x).view(np.uint32), np.uint32(dropped)
            carried = bits + (bits >> shift & np.uint32(1)) + np.uint32(2 ** (dropped - 1) - 1)
            x = np.where(is_nan, (carried >> shift << shift).view(np.float32), x)
        return convert(x, dtype)

    return meaning


def quotient_for_floor(a: Any, b: Any) -> Any:
    quotient = np.divide(flushed(a), flushed(b))
    return np.where(
        (np.abs(quotient) < _LEAST_NORMAL) & (quotient != 0), np.copysign(_LEAST_NORMAL, quotient), quotient
    )


def approximate_tanh(x: Any) -> Any:
    """Its last line has a slope of zero, by which it multiplies an infinity too."""
    return as_computed(numerics.approximate_tanh)(np.where(np.isinf(x), _NAN, x))
