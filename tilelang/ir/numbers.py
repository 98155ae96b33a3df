"""Number formats: the NumPy type of each dtype, and what a cast between two of them gives."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from .nodes import is_float


@cache
def numpy_dtype(dtype: str) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, dtype, dtype))


@cache
def is_number_format(dtype: str) -> bool:
    try:
        return (dtype == "bool" or "int" in dtype or is_float(dtype)) and numpy_dtype(dtype).name == dtype
    except TypeError:
        return False


@cache
def dtype_name(dtype: np.dtype) -> str:
    """`dtype.name`, which NumPy works out slowly on every use."""
    return dtype.name


@cache
def arithmetic_dtype(dtype: str) -> str:
    """The dtype in which one operation on `dtype` is done, before its result is converted back."""
    if is_float(dtype) and numpy_dtype(dtype).itemsize < 4:
        return "float32"
    return "int32" if dtype == "bool" else dtype


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or bool dtype."""
    if dtype == "bool":
        return 0, 1
    limits = ml_dtypes.iinfo(numpy_dtype(dtype))
    return int(limits.min), int(limits.max)


def convert(value: Any, dtype: str) -> np.ndarray:
    """A C cast: integers wrap, floats round to nearest even, and a float becomes an integer toward zero.

    Where C says nothing we follow GPUs: NaN becomes the integer 0, and a float that is out of range
    saturates. Integers narrower than 32 bits wrap from a saturated int32.
    """
    array, target = np.asarray(value), numpy_dtype(dtype)
    if array.dtype == target:
        return array
    source = dtype_name(array.dtype)
    with np.errstate(all="ignore"):
        if dtype == "bool":
            array = array.astype(np.float64) != 0
        elif not is_float(dtype):
            array = _truncate(array, dtype if target.itemsize >= 4 else "int32") if is_float(source) else array
        elif target.itemsize < 4 and source != "float32":
            array = _round_to_odd(array.astype(np.float64))
        return np.asarray(array).astype(target)


def float32_text(value: float) -> str:
    """The fewest digits that give this float32, written the same way by every version of NumPy."""
    return repr(float(str(np.float32(value))))


def _truncate(array: np.ndarray, dtype: str) -> np.ndarray:
    least, greatest = integer_range(dtype)
    wide = array.astype(np.float64)
    too_great = wide >= float(greatest + 1)
    whole = np.where(too_great | np.isnan(wide), 0, np.maximum(wide, float(least))).astype(dtype)
    return np.where(too_great, np.array(greatest, dtype), whole)


def _round_to_odd(wide: np.ndarray) -> np.ndarray:
    """As float32, with the last bit set where that is inexact, so that a second rounding is the right one."""
    nearest = wide.astype(np.float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(wide)).astype(np.uint32)
    return np.asarray(toward_zero | (nearest != wide).astype(np.uint32)).view(np.float32)


@cache
def widens(source: str, target: str) -> bool:
    """Whether a cast keeps every value as it is, and stays among the floats or among the integers."""
    if is_float(source) != is_float(target):
        return False
    if is_float(source):
        return source == target or target == "float64" or (target == "float32" and source != "float64")
    (low, high), (least, greatest) = integer_range(source), integer_range(target)
    return least <= low and high <= greatest
