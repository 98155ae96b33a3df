"""Short exponentials, as steps of a chain. Each gives two to the power of its operand times a scale.

A *sequence* stands for several instructions, which a chain interleaves for two vectors. In its lines `{0}` and `{1}`
are its operands, and `u0` is its own first result.
"""

from typing import Any

import numpy as np

from . import sfpu
from .row import DeviceCall
from .sfpu_meanings import arithmetic, as_computed, by_rank, with_sound_nan
from .sfpu_steps import add_step


def _nearest(greatest: int, x: Any) -> Any:
    """The SFPU drops the sign, takes ties up, and saturates."""
    return np.fmin(np.floor(np.abs(x, dtype=np.float64) + 0.5), greatest).astype(np.uint32).view(np.float32)


def _shifted(count: int, x: Any) -> Any:
    return (x.view(np.uint32) << np.uint32(count)).view(np.float32)


def _rounded(x: Any) -> Any:
    """Ties go away from zero, and NaN becomes an infinity."""
    bits = np.where(np.isnan(x), np.copysign(np.float32(np.inf), x), x).view(np.uint32)
    return ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)


MULTIPLY_ADD = add_step(
    "multiply_add", "dst_a dst_b dst_c", arithmetic(lambda a, b, c: np.float64(a) * b + c), "float32"
)
NEAREST_BYTE = add_step("nearest_byte", "dst", lambda x: _nearest(0xFF, x), "int32")
NEAREST_HALFWORD = add_step("nearest_halfword", "dst", lambda x: _nearest(0xFFFF, x), "int32")
BYTE_TO_FLOAT = add_step("byte_to_float", "dst", lambda x: x.view(np.uint32).astype(np.float32), "float32")
# These put an integer's top eight bits in a float's exponent, and any others in its mantissa.
BYTE_AS_EXPONENT = add_step("byte_as_exponent", "dst", lambda x: _shifted(23, x), "float32")
HALFWORD_AS_EXPONENT = add_step("halfword_as_exponent", "dst", lambda x: _shifted(15, x), "float32")
ROUGHLY_BFLOAT16 = add_step("roughly_bfloat16", "dst", _rounded, "float32")
MEND_NAN = add_step("mend_nan", "dst", with_sound_nan(lambda x: x), "float32")
AT_LEAST_ZERO = add_step("at_least_zero", "dst", lambda x: by_rank(np.maximum)(x, 0), "float32")

Lines = list[tuple[DeviceCall, str]]
SEQUENCES: dict[DeviceCall, Lines] = {}


def _sequence(name: str, lines: Lines) -> DeviceCall:
    """Its meaning is that of its lines, so this one is only what it stands for."""
    row = add_step(name, "dst scalar", as_computed(lambda x, scale: np.exp2(x * scale)), "float32")
    SEQUENCES[row] = lines
    return row


# Within 0.009%, and exact for whole numbers. The nearest byte is the result's exponent, and a cubic in what is left is
# its mantissa. The bias is chosen to make the slope one, which takes no register.
# It needs no clamp. Past the top, what is left grows and the product overflows. Past the bottom, the byte has lost
# its sign, so what is left is far below zero, and so is the cubic. A ReLU must follow, which the packer does for free.
CUBIC = _sequence(
    "exp2_cubic",
    [
        (MULTIPLY_ADD, "{0} {1} 126.471436"),
        (NEAREST_BYTE, "u0"),
        (BYTE_TO_FLOAT, "u1"),
        (sfpu.ON_TILES["sub"], "u0 u2"),
        (BYTE_AS_EXPONENT, "u1"),
        (MULTIPLY_ADD, "u3 0.07992555 0.35010067"),
        (MULTIPLY_ADD, "u5 u3 1.0"),
        (MULTIPLY_ADD, "u6 u3 1.4423797"),
        (sfpu.ON_TILES["mul"], "u7 u4"),
    ],
)
# Within 3.2%: a straight line between each two powers of two, lowered to halve its worst error (Schraudolph, 1999).
# Its scale is in 256ths. What overflows runs into the bits of NaN.
LINEAR_STEPS = 256
LINEAR = _sequence(
    "exp2_linear",
    [
        (MULTIPLY_ADD, "{0} {1} 32500.8"),
        (AT_LEAST_ZERO, "u0"),
        (NEAREST_HALFWORD, "u1"),
        (HALFWORD_AS_EXPONENT, "u2"),
    ],
)
