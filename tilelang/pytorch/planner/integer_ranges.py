"""The least and the greatest number that a tensor of an integer-valued model can hold, whatever the inputs are."""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ...ir.nodes import is_float
from ...ir.numbers import convert, integer_range, numpy_dtype
from ...ops.integer.layer import DTYPES


class Range(NamedTuple):
    low: int
    high: int

    def plus(self, other: "Range") -> "Range":
        return Range(self.low + other.low, self.high + other.high)

    def times(self, other: "Range") -> "Range":
        corners = [x * y for x in self for y in other]
        return Range(min(corners), max(corners))

    def scaled(self, factor: float) -> "Range":
        return Range(*sorted(round(each * factor) for each in self))

    def clamped(self, low: float, high: float) -> "Range":
        return Range(*(int(min(max(each, low), high)) for each in self))

    def is_within(self, other: "Range") -> bool:
        return other.low <= self.low and self.high <= other.high

    @property
    def dtype(self) -> str:
        """The narrowest that a spec can have for it."""
        return next(each for each in DTYPES if self.is_within(exact_range(each)))


def exact_range(dtype: str) -> Range:
    """The integers that a dtype holds without rounding or wrapping."""
    if not is_float(dtype):
        return Range(*integer_range(dtype))
    most = 2 ** (ml_dtypes.finfo(numpy_dtype(dtype)).nmant + 1)
    return Range(-most, most)


INT8_RANGE, INT32_RANGE = exact_range("int8"), exact_range("int32")


def range_of(values: Any) -> Range:
    """Of an array's elements and of zero, as far as int32 goes."""
    clipped = np.nan_to_num(np.asarray(values, float)).clip(*INT32_RANGE)
    return Range(math.floor(clipped.min(initial=0)), math.ceil(clipped.max(initial=0)))


def after_conversion(before: Range, dtype: str) -> Range:
    if is_float(dtype):
        return range_of([*before, *convert(before, dtype)])
    return before if before.is_within(exact_range(dtype)) else range_of(exact_range(dtype))


def of_weighted_sums(x: Range, weights: np.ndarray, axis: int | tuple[int, ...]) -> Range:
    whole = weights.astype(np.int64)
    positive, negative = whole.clip(min=0).sum(axis), whole.clip(max=0).sum(axis)
    lows, highs = positive * x.low + negative * x.high, positive * x.high + negative * x.low
    return Range(int(lows.min(initial=0)), int(highs.max(initial=0)))
