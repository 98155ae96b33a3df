"""The arithmetic of a Tensix core, as operations on float32 arrays. An integer keeps its bits in one."""

import numpy as np

from .formats import BLOCK_FLOATS, SHARING_AN_EXPONENT, Format
from .payloads import converted

_LEAST_NORMAL = np.float32(2.0**-126)
_FIELDS = 13  # the bits of a float32's mantissa that a float16 lacks


def truncate(values: np.ndarray, mantissa_bits: int) -> np.ndarray:
    mask = np.uint32(0xFFFFFFFF << (23 - mantissa_bits) & 0xFFFFFFFF)
    return (values.view(np.uint32) & mask).view(np.float32)


def through_source_register(values: np.ndarray) -> np.ndarray:
    """SrcA and SrcB are 19 bits wide (tf32)."""
    return truncate(values, 10)


def flushed(values: np.ndarray) -> np.ndarray:
    """With 0 for -0 and for subnormals."""
    return np.where(np.abs(values) < _LEAST_NORMAL, np.float32(0), values)


def plus_zero(values: np.ndarray) -> np.ndarray:
    """What the FPU or the packer makes of numbers that it only has to pass on. NaN becomes an infinity."""
    return flushed(np.where(np.isnan(values), np.copysign(np.float32(np.inf), values), values))


def round_to_block_float(matrices: np.ndarray, format: Format) -> np.ndarray:
    """As ttnn's host does: to a few bits from the top of each group's largest number, with ties to even."""
    (*leading, columns), bits = matrices.shape, BLOCK_FLOATS[format] - 1
    with np.errstate(invalid="ignore"):
        padded = widened(np.pad(matrices, [*[(0, 0)] * len(leading), (0, -columns % SHARING_AN_EXPONENT)]))
    groups = padded.reshape(*leading, padded.shape[-1] // SHARING_AN_EXPONENT, SHARING_AN_EXPONENT)
    unit = np.ldexp(1.0, np.frexp(np.abs(groups).max(-1, keepdims=True))[1] - bits)
    with np.errstate(over="ignore"):
        rounded = (np.clip(np.rint(groups / unit), 1 - 2**bits, 2**bits - 1) * unit).astype(np.float32)
    return rounded.reshape(padded.shape)[..., :columns]


def codes_of(values: np.ndarray, format: Format) -> np.ndarray:
    """The bits of the nearest numbers of an encoded format, as uint32."""
    with np.errstate(over="ignore", invalid="ignore"):
        own = converted(values if format.is_float else values.view(np.int32), format.value)
    return own.view(f"uint{8 * own.itemsize}").astype(np.uint32)


def numbers_of(codes: np.ndarray, format: Format) -> np.ndarray:
    """The opposite of `codes_of`. It ignores the bits above a code."""
    own = codes.astype(f"uint{8 * np.dtype(format.value).itemsize}").view(format.value)
    with np.errstate(invalid="ignore"):
        return converted(own, "float32" if format.is_float else "int32").view(np.float32)


def fields_of(values: np.ndarray, format: Format) -> np.ndarray:
    """What a read that keeps bits leaves in DST: a float16's fields, each in its place in a float32.

    The unpacker makes a byte the mantissa of a float16, whose exponent is 16 unless that mantissa is 0.
    """
    codes = codes_of(values, format)
    if format is Format.FLOAT16:
        return (codes >> 15 << 31 | (codes & 0x7FFF) << _FIELDS).view(np.float32)
    sign, size = (codes >> 7, codes & 0x7F) if format.is_float else (np.uint32(0), codes)
    return (sign << 31 | np.where(size > 0, size | 16 << 10, size) << _FIELDS).astype(np.uint32).view(np.float32)


def codes_in(fields: np.ndarray, format: Format) -> np.ndarray:
    """The codes that `fields_of` has spread."""
    words, width = fields.view(np.uint32), 8 * np.dtype(format.value).itemsize - format.is_float
    return words >> 31 << width | words >> _FIELDS & 2**width - 1


def paired(codes: np.ndarray) -> np.ndarray:
    """Two bytes in the top of each word of a tile's first half. The rest of the tile stays as it is."""
    upper, lower = np.split(codes, 2)
    return np.concatenate([(upper & 255) << 16 | lower << 24, lower])


def unpaired(words: np.ndarray) -> np.ndarray:
    pairs = words[: len(words) // 2]
    return np.concatenate([pairs >> 16 & 255, pairs >> 24])


def float16_on_fpu(values: np.ndarray) -> np.ndarray:
    """It takes subnormals for zero, and infinity and NaN for numbers from 65,536 up."""
    fields = fields_of(values, Format.FLOAT16)
    rebiased = (fields.view(np.uint32) + np.uint32(112 << 23)).view(np.float32)
    return np.where(np.abs(fields) < _LEAST_NORMAL, np.float32(0), rebiased)


def packed_as_float16(values: np.ndarray) -> np.ndarray:
    """The packer cuts a number's last bits, and has no subnormals. What is too large stays so."""
    return np.where(np.abs(values) < np.finfo(np.float16).tiny, np.float32(0), truncate(values, 10))


def widened(values: np.ndarray) -> np.ndarray:
    """As the FPU reads them. It has no infinity and no NaN, and takes their patterns for numbers from 2**128 up."""
    numbers = flushed(values).astype(np.float64)
    if (is_finite := np.isfinite(values)).all():
        return numbers
    halves = (values.view(np.uint32) ^ np.uint32(1 << 23)).view(np.float32)
    return np.where(is_finite, numbers, 2 * halves.astype(np.float64))


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """As the FPU writes them. From 2**128 up that is an infinity, and never NaN."""
    return flushed(numbers.astype(np.float32))


def fpu_sum(src_a: np.ndarray, src_b: np.ndarray) -> np.ndarray:
    """The smaller term is rounded to the last of the larger one's 11 bits."""
    a, b = widened(src_a), widened(src_b)
    unit = np.ldexp(1.0, np.frexp(np.maximum(np.abs(a), np.abs(b)))[1] - 11)
    return narrowed((np.trunc(a / unit + np.copysign(0.5, a)) + np.trunc(b / unit + np.copysign(0.5, b))) * unit)


def approximate_tanh(values: np.ndarray) -> np.ndarray:
    """Straight lines between the points that TT-Metal's table has."""
    corners = (0, 0.5, 1, 1.5, 2, 3), (0, 0.481, 0.769, 0.9126, 0.9609, 1)
    return np.copysign(np.interp(np.abs(values), *corners), values)
