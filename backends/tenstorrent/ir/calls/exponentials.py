"""Exponentials as steps of a chain, each as short as its accuracy allows.

In those with a polynomial, the nearest byte to a biased argument is the result's exponent, and a polynomial in what is
left is its mantissa. They need no clamp. Past the top, what is left grows, and the product overflows. Past the bottom,
the byte has lost its sign, so what is left is far below zero, and so is a polynomial of odd degree. A ReLU must follow,
which the packer does for free.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import instructions as do
from .instructions import Step, sequence
from .row import DeviceCall
from .sfpu_meanings import Meaning, arithmetic, by_rank, flushed, with_sound_nan
from .sfpu_steps import add_step

STEPS: dict[DeviceCall, Step] = {}


def _add(name: str, params: str, meaning: Meaning, step: Step) -> DeviceCall:
    row = add_step(name, params, meaning, "float32")
    STEPS[row] = step
    return row


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    return (np.multiply(a, np.float32(b), dtype=np.float64) + np.float32(c)).astype(np.float32)


def _nearest_byte(x: Any) -> Any:
    return np.fmin(np.floor(np.abs(x, dtype=np.float64) + 0.5), 255).astype(np.uint32)


def _horner(rest: str, first: int, coefficients: Sequence[float]) -> list[tuple[Step, str]]:
    """`first` is the number of its first line."""
    highest, *others = coefficients
    factors = [f"{rest} {highest}", *(f"u{first + n} {rest}" for n in range(len(others) - 1))]
    return [(do.MULTIPLY_ADD, f"{pair} {term}") for pair, term in zip(factors, others, strict=True)]


def _power(byte: Any, rest: Any, coefficients: Sequence[float]) -> Any:
    """On Wormhole a NaN may come out negative, and a ReLU then loses it."""
    mantissa = coefficients[0]
    for coefficient in coefficients[1:]:
        mantissa = _multiply_add(rest, mantissa, coefficient)
    result = mantissa * (byte << np.uint32(23)).view(np.float32)
    return np.where(np.isnan(result), np.float32(-np.nan), result)


def _cubic() -> DeviceCall:
    """The bias is chosen to make the slope one, which takes no register."""
    bias, coefficients = 126.471436, (0.07992555, 0.35010067, 1.0, 1.4423797)

    def meaning(x: Any, scale: Any) -> Any:
        byte = _nearest_byte(biased := _multiply_add(x, scale, bias))
        return _power(byte, biased - byte.astype(np.float32), coefficients)

    step = sequence(
        (do.MULTIPLY_ADD, f"{{0}} {{1}} {bias}"),
        (do.NEAREST_BYTE, "u0"),
        (do.BYTE_TO_FLOAT, "u1"),
        (do.SUBTRACT, "u0 u2"),
        (do.shift_left(23), "u1"),
        *_horner("u3", 5, coefficients),
        (do.MULTIPLY, "u7 u4"),
    )
    return _add("exp2_cubic", "dst scalar", arithmetic(meaning), step)


def _quintic(name: str, scale: float, parts: Sequence[float], coefficients: Sequence[float]) -> DeviceCall:
    """`parts` add up to the argument that doubles the result. The first has exact products (Cody and Waite, 1980)."""

    def meaning(x: Any) -> Any:
        byte = _nearest_byte(_multiply_add(x, scale, 126.5))
        for part in parts:
            x = _multiply_add(byte.astype(np.float32) - 127, -part, x)
        return _power(byte, x, coefficients)

    rests = ["{0}", *(f"u{5 + n}" for n in range(len(parts)))]
    lines = [
        (do.MULTIPLY_ADD, f"{{0}} {scale} 126.5"),
        (do.NEAREST_BYTE, "u0"),
        (do.BYTE_TO_FLOAT, "u1"),
        (do.ADD, "u2 -127.0"),
        (do.shift_left(23), "u1"),
        *((do.MULTIPLY_ADD, f"u3 {-part} {rest}") for part, rest in zip(parts, rests, strict=False)),
        *_horner(rests[-1], 5 + len(parts), coefficients),
    ]
    step = sequence(*lines, (do.MULTIPLY, f"u{len(lines) - 1} u4"))
    return _add(f"{name}_quintic", "dst", arithmetic(meaning), step)


def _linear() -> DeviceCall:
    """A straight line between each two powers of two, lowered to halve its worst error (Schraudolph, 1999).

    From 512 up, a float's mantissa holds the result's exponent and fraction. Only a minimum can clamp in one
    instruction, so the sum is negated.
    """
    bias = -638.9563

    def meaning(x: Any, scale: Any) -> Any:
        biased = by_rank(np.minimum)(_multiply_add(x, scale, bias), -512)
        is_lost = np.isnan(x) | ~(biased > -767)
        return np.where(is_lost, np.float32(0), (biased.view(np.uint32) << np.uint32(9)).view(np.float32))

    step = sequence((do.MULTIPLY_ADD, f"{{0}} {{1}} {bias}"), (do.LESSER, "u0 -512.0"), (do.shift_left(9), "u1"))
    return _add("exp2_linear", "dst scalar", meaning, step)


def _inverse_of_one_plus() -> DeviceCall:
    """Subtracting a float's bits from a constant's gives its reciprocal to 5%, and two of Newton's steps follow."""
    least, start = -(2.0**126), -1.6154732e38

    def meaning(x: Any) -> Any:
        minus = by_rank(np.maximum)(-1 - x, least)
        y = flushed((np.float32(start).view(np.uint32) - minus.view(np.uint32)).view(np.float32))
        for _ in range(2):
            y = flushed(y * _multiply_add(minus, y, 2))
        return np.where(np.isnan(x), np.float32(0), y)

    step = sequence(
        (do.MULTIPLY_ADD, "{0} -1.0 -1.0"),
        (do.GREATER, f"u0 {least}"),
        (do.SUBTRACT_BITS, f"{start} u1"),
        (do.MULTIPLY_ADD, "u1 u2 2.0"),
        (do.MULTIPLY, "u2 u3"),
        (do.MULTIPLY_ADD, "u1 u4 2.0"),
        (do.MULTIPLY, "u4 u5"),
    )
    return _add("inverse_of_one_plus", "dst", meaning, step)


def _rounded(x: Any) -> Any:
    """Ties go away from zero, and NaN becomes an infinity."""
    bits = np.where(np.isnan(x), np.copysign(np.float32(np.inf), x), x).view(np.uint32)
    return ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)


# Two to the power of their operand times their scalar. The first is within 0.009%, and exact for whole numbers.
CUBIC = _cubic()
# Within 3.1%. Its scalar is negated, and what overflows may be any number.
LINEAR = _linear()
# Within two units of float32's last place, by function. exp2's scale keeps the last float below 128 from rounding up.
QUINTICS = {
    "exp2": _quintic("exp2", 0.99999994, [1.0], (0.0018853089, 0.008973354, 0.055835947, 0.2401528, 0.6931525, 1.0)),
    "exp": _quintic(
        "exp",
        1.442695,
        [0.69140625, math.log(2) - 0.69140625],
        (0.011782981, 0.038873438, 0.1676631, 0.4998466, 1.0000076, 1.0),
    ),
}
# Within 0.001%, for a number that is not negative. It loses NaN.
INVERSE_OF_ONE_PLUS = _inverse_of_one_plus()

ROUGHLY_BFLOAT16 = _add("roughly_bfloat16", "dst", _rounded, do.NEAREST_BFLOAT16)
# A ReLU that leaves a positive NaN for any NaN, which the packer's may not.
RELU_OR_NAN = _add(
    "relu_or_nan",
    "dst",
    with_sound_nan(lambda x: np.maximum(x, 0)),
    sequence((do.WITH_NANS_OF, "{0} {0}"), (do.GREATER, "u0 0.0")),
)
