"""Conversions of arrays that keep the payload of a float8_e5m2 NaN, which ml_dtypes drops. An export has this text."""

import numpy as np

_E5M2 = "float8_e5m2"  # the top byte of a float16


def converted(array: np.ndarray, dtype: str) -> np.ndarray:
    """A C-ordered copy, as `astype` makes."""
    result = array.astype(dtype, order="C")
    if (array.dtype.name, dtype) == (_E5M2, "float32"):
        codes = array.view(np.uint8).astype(np.uint32)
        np.copyto(result.view(np.uint32), codes >> 7 << 31 | 0x7F800000 | (codes & 3) << 21, where=np.isnan(result))
    elif (array.dtype.name, dtype) == ("float32", _E5M2):
        codes, payloads = result.view(np.uint8), np.maximum(array.view(np.uint32) >> 21 & 3, 1).astype(np.uint8)
        np.copyto(codes, codes & np.uint8(0xFC) | payloads, where=np.isnan(array))
    return result
