"""The SFPU's calls and steps between float32 or int32 and the bits of an encoded format.

A *decoder* takes what a read that keeps bits has left in DST. An *encoder* leaves a float16 in the top of its word, and
a byte in the bottom, where `PAIR_BYTES` finds it.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .. import numerics
from ..formats import Format
from . import instructions as do
from . import sfpu
from .instructions import Step, sequence
from .row import DeviceCall
from .sfpu_rows import by_faces
from .sfpu_steps import add_step

STEPS: dict[DeviceCall, Step] = {}
_Line = tuple[Step, str]


@dataclass(frozen=True)
class Codec:
    """Of a float. The last two are cheaper, and right only for the numbers that their names say."""

    decode: DeviceCall
    encode: DeviceCall
    decode_finite: DeviceCall
    encode_without_nan: DeviceCall


def _decoded(format: Format, is_finite: bool, fields: np.ndarray) -> np.ndarray:
    """A decoder of finite numbers takes the other codes for numbers past the greatest."""
    numbers = numerics.numbers_of(numerics.codes_in(fields, format), format)
    beyond = np.copysign(np.float32(ml_dtypes.finfo(format.value).max), fields)
    return np.where(np.isfinite(numbers), numbers, beyond) if is_finite else numbers


def _encoded(format: Format, may_be_nan: bool, x: np.ndarray) -> np.ndarray:
    codes = numerics.codes_of(x if may_be_nan else np.where(np.isnan(x), numerics.plus_zero(x), x), format)
    return (codes << 16 if format is Format.FLOAT16 else codes).view(np.float32)


class _Float:
    """Writes the lines of one format's codec."""

    def __init__(self, format: Format) -> None:
        limits = ml_dtypes.finfo(format.value)
        self.format, self.width, self.mantissa, self.bias = format, limits.bits, limits.nmant, 1 - limits.minexp
        self.least_normal = 2.0**limits.minexp
        self.past_greatest = float(limits.max) + 2.0 ** (limits.maxexp - 1 - limits.nmant)

    def codec(self) -> Codec:
        """e4m3 has no infinity, so its encoder makes NaN of NaN as it does of any overflow."""
        plain = self.encoder("encode_number_as", False)
        right = plain if self.format is Format.FLOAT8_E4M3 else self.encoder("encode", True)
        return Codec(self.decoder("decode", False), right, self.decoder("decode_finite", True), plain)

    def step(self, name: str, meaning: partial[np.ndarray], yields: str, lines: list[_Line]) -> DeviceCall:
        row = add_step(f"{name}_{self.format}", "dst", meaning, yields)
        STEPS[row] = sequence(*lines, helper="float_codes", uses_bits=True)
        return row

    def decoder(self, name: str, is_finite: bool) -> DeviceCall:
        """The unpacker leaves the sign in a float32's, and the other bits from bit 13 up.

        A subnormal code is first read with a leading one. Twice that, less the least normal number, is its size.
        """
        lines = [
            (do.MAGNITUDE if self.width == 16 else do.shift_left(10 - self.mantissa), "{0}"),
            (do.add_to_exponent(127 - self.bias), "u0"),
            (do.MULTIPLY_ADD, f"u1 2.0 {-self.least_normal}"),
            (do.LESSER, "u1 u2"),
        ]
        if not is_finite:
            lines.append((Step(f"with_specials<{int(self.past_greatest)}>({{0}})", 4, 2), "u3"))
        lines.append((do.WITH_SIGN_OF, f"u{len(lines) - 1} {{0}}"))
        return self.step(name, partial(_decoded, self.format, is_finite), "float32", lines)

    def sizes(self) -> list[_Line]:
        """`u1` is the operand's size, up to the first that overflows. `u3` is its leading bit, or the least normal."""
        return [
            (do.MAGNITUDE, "{0}"),
            (do.LESSER, f"u0 {self.past_greatest}"),
            (do.LEADING_BIT, "u1"),
            (do.GREATER, f"u2 {self.least_normal}"),
        ]

    def encoder(self, name: str, tests_for_nan: bool) -> DeviceCall:
        """A sum with many times a number's leading bit ends in its digits, rounded to even, less the bias."""
        shifter = 2.0 ** (23 - self.mantissa) + (self.bias - 128) % 64
        lines = [
            *self.sizes(),
            (do.MULTIPLY_ADD, f"u3 {shifter} u1"),
            (do.shift_left(9 + self.mantissa - self.width), "u3"),
            (do.shift_left(32 - self.width), "u4"),
            (do.ADD_BITS, "u5 u6"),
        ]
        if tests_for_nan:
            lines.append((Step(f"with_nan_codes<{self.mantissa}>({{0}}, {{1}})", 10, 3), "u7 {0}"))
        lines.append((do.WITH_SIGN_OF, f"u{len(lines) - 1} {{0}}"))
        if self.width == 8:
            lines.append((do.shift_right(24), f"u{len(lines) - 1}"))
        return self.step(name, partial(_encoded, self.format, tests_for_nan), "int32", lines)


def _add_roundings_to_float16() -> None:
    """The SFPU's own adder rounds. Scaling up and down again turns what float16 cannot hold into an infinity."""
    lines = [
        *_Float(Format.FLOAT16).sizes(),
        (do.MULTIPLY_ADD, "u3 8192.0 u1"),
        (do.MULTIPLY_ADD, "u3 -8192.0 u4"),
        (do.MULTIPLY, f"u5 {2.0**112}"),
        (do.MULTIPLY, f"u6 {2.0**-112}"),
        (do.WITH_SIGN_OF, "u7 {0}"),
    ]
    STEPS[sfpu.ROUND_TO["float16"]] = sequence(*lines)
    STEPS[sfpu.WITH_NAN[sfpu.ROUND_TO["float16"]]] = sequence(*lines, (do.WITH_NANS_OF, "{0} u8"))


class Field(NamedTuple):
    """Some neighbouring bits of a byte, as a natural number. Turning its top bit raises a signed one to that."""

    lowest: int
    width: int
    is_turned: bool


def _field_step(field: Field) -> DeviceCall:
    lowest, width, is_turned = field

    def meaning(fields: np.ndarray) -> np.ndarray:
        bits = numerics.codes_in(fields, Format.UINT8) >> lowest & 2**width - 1
        return (bits ^ is_turned << width - 1).astype(np.uint32).view(np.float32)

    row = add_step(f"{'turned_' * is_turned}bits_{lowest}_to_{lowest + width - 1}", "dst", meaning, "int32")
    # The unpacker leaves a byte from bit 13 up. At the top of a word, the field's own top bit is the sign.
    lines = [(do.shift_left(19 - lowest - width), "{0}"), *[(do.TURN_SIGN, "u0")] * is_turned]
    STEPS[row] = sequence(*lines, (do.shift_right(32 - width), f"u{len(lines) - 1}"), uses_bits=True)
    return row


CODECS = {format: _Float(format).codec() for format in (Format.FLOAT16, Format.FLOAT8_E4M3, Format.FLOAT8_E5M2)}
_add_roundings_to_float16()
# These decode integers, which need no encoder.
_FIELDS = (Field(low, end - low, turn) for low, end in combinations(range(9), 2) for turn in (False, True))
FIELD_STEPS = {field: _field_step(field) for field in _FIELDS}
PAIR_BYTES = by_faces(
    "pair_bytes",
    "dst",
    lambda codes: numerics.paired(codes.view(np.uint32)).view(np.float32),
    "pair_bytes_of_face()",
    "float_codes",
    mode="R",
)
