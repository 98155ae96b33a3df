"""The SFPU's calls between float32 or int32 and the bits of an encoded format.

A *decoder* takes what a read that keeps bits has left in DST. An *encoder* leaves what a pack that keeps bits takes.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import numerics
from ..formats import Format
from .row import DeviceCall
from .sfpu_rows import by_faces, by_lanes


@dataclass(frozen=True)
class Codec:
    """The last two are cheaper, and right only for the numbers that their names say."""

    decode: DeviceCall
    encode: DeviceCall
    decode_finite: DeviceCall
    encode_without_nan: DeviceCall


def _float16() -> Codec:
    def decoder(name: str, is_finite: bool) -> DeviceCall:
        meaning = partial(numerics.float16_from_fields, is_finite=is_finite)
        lane = f"lane_float16_of_fields<{str(is_finite).lower()}>"
        return by_lanes(name, "dst", meaning, lane, "float_codes", is_short=True)

    def encoder(name: str, may_be_nan: bool) -> DeviceCall:
        def meaning(x: np.ndarray) -> np.ndarray:
            return numerics.encoded(x if may_be_nan else numerics.plus_zero(x), Format.FLOAT16)

        return by_faces(name, "dst", meaning, f"encode_float16_face<{str(may_be_nan).lower()}>()", "float_codes")

    return Codec(
        decoder("decode_float16", False),
        encoder("encode_float16", True),
        decoder("decode_finite_float16", True),
        encoder("encode_float16_without_nan", False),
    )


CODECS = {Format.FLOAT16: _float16()}
