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
from .row import DeviceCall
from .sfpu_rows import by_faces, by_lanes
from .sfpu_steps import add_step

# For each step: its C++, and its instructions with their stalls.
STEP_CODE: dict[DeviceCall, tuple[str, int]] = {}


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


def _float16() -> Codec:
    def decoder(name: str, is_finite: bool) -> DeviceCall:
        meaning, lane = partial(_decoded, Format.FLOAT16, is_finite), f"lane_float16_of_fields<{is_finite:d}>"
        return by_lanes(name, "dst", meaning, lane, "float_codes", is_short=True)

    def encoder(name: str, may_be_nan: bool) -> DeviceCall:
        meaning = partial(_encoded, Format.FLOAT16, may_be_nan)
        return by_faces(name, "dst", meaning, f"encode_float16_face<{may_be_nan:d}>()", "float_codes")

    return Codec(
        decoder("decode_float16", False),
        encoder("encode_float16", True),
        decoder("decode_finite_float16", True),
        encoder("encode_float16_without_nan", False),
    )


def _float8(format: Format, mantissa: int) -> Codec:
    """e4m3 has no infinity, so its encoder makes NaN of NaN as it does of any overflow."""

    def decoder(name: str, is_finite: bool) -> DeviceCall:
        row = add_step(f"{name}_{format}", "dst", partial(_decoded, format, is_finite), "float32")
        STEP_CODE[row] = f"Float8<{mantissa}>::decode<{is_finite:d}>({{0}})", 10 if is_finite else 16
        return row

    def encoder(name: str, tests_for_nan: bool) -> DeviceCall:
        row = add_step(f"{name}_{format}", "dst", partial(_encoded, format, tests_for_nan), "int32")
        STEP_CODE[row] = f"Float8<{mantissa}>::encode<{tests_for_nan:d}>({{0}})", 20 if tests_for_nan else 15
        return row

    plain = encoder("encode_number_as", False)
    right = encoder("encode", True) if format is Format.FLOAT8_E5M2 else plain
    return Codec(decoder("decode", False), right, decoder("decode_finite", True), plain)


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
    STEP_CODE[row] = f"lane_field<{lowest}, {width}, {is_turned:d}>({{0}})", 3 if is_turned else 2
    return row


CODECS = {
    Format.FLOAT16: _float16(),
    Format.FLOAT8_E4M3: _float8(Format.FLOAT8_E4M3, 3),
    Format.FLOAT8_E5M2: _float8(Format.FLOAT8_E5M2, 2),
}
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
