"""What an integer layer computes. A model's planner makes these, and a workload spec is one in a file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .digits import digit_range

DTYPES = ("int8", "int16", "int32")
MOST_ADDENDS, MOST_FACTOR, MOST_ELEMENTS = 3, 2**23, 2**31 - 1
INT8, INT32 = np.iinfo(np.int8), np.iinfo(np.int32)


@dataclass(frozen=True)
class Tensor:
    """`factor` multiplies each element.

    An input of a product that is wider than int8 is multiplied as `digits` int8 digits.
    """

    name: str
    subscript: str
    dtype: str
    factor: int = 1
    digits: int | None = None

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest number that it may hold."""
        own = np.iinfo(self.dtype)
        least, most = digit_range(self.digits) if self.digits else (own.min, own.max)
        return max(least, own.min), min(most, own.max)


@dataclass(frozen=True)
class IntegerLayer:
    """An einsum in int32, then the steps of `epilogue`. `stresses` describes it, and `source` names its model."""

    name: str
    stresses: str
    dims: Mapping[str, int]
    inputs: tuple[Tensor, ...]
    output: Tensor
    epilogue: tuple[str, ...]
    reduction: str
    addends: tuple[Tensor, ...]
    scale: Tensor | None
    shift: int
    clamp: tuple[int, int] | None
    source: Mapping[str, Any] | None

    @property
    def einsum(self) -> str:
        return f"{','.join(each.subscript for each in self.inputs)}->{self.output.subscript}"

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """The tensors that a call takes, in order."""
        return (*self.inputs, *self.addends, *([self.scale] if self.scale else []))

    @property
    def summed(self) -> str:
        letters = dict.fromkeys("".join(each.subscript for each in self.inputs))
        return "".join(letter for letter in letters if letter not in self.output.subscript)

    @property
    def wraps(self) -> bool:
        return "wrap" in self.epilogue

    @property
    def is_wide(self) -> bool:
        return any(each.dtype != "int8" for each in (*self.inputs, self.output))

    @property
    def can_overflow(self) -> bool:
        """Whether the result can leave the output's dtype."""
        only_picks = len(self.operands) == 1 and (self.reduction == "max" or not self.summed)
        return not (only_picks and self.inputs[0].factor == 1 and np.can_cast(self.inputs[0].dtype, self.output.dtype))

    def sums_fit(self, *operands: np.ndarray) -> bool:
        """Whether int32 holds each sum of these operands. They are added up only if a bound does not settle it."""
        if self.largest_sum(*operands) <= INT32.max:
            return True
        sums = self._sums(operands, np.float64)
        return bool(INT32.min <= sums.min() and sums.max() <= INT32.max)

    def largest_sum(self, *operands: np.ndarray | None) -> int:
        """A bound on the accumulator's magnitude. None stands for an operand that may hold anything."""
        reaches = []
        for tensor, array in zip((*self.inputs, *self.addends), operands, strict=False):
            largest = -int(np.iinfo(tensor.dtype).min) if array is None else int(np.abs(array.astype(int)).max())
            reaches.append(abs(tensor.factor) * largest)
        terms = self.size(self.summed) if self.reduction == "sum" else 1
        return terms * math.prod(reaches[: len(self.inputs)]) + sum(reaches[len(self.inputs) :])

    def size(self, letters: str) -> int:
        return math.prod(self.dims[letter] for letter in letters)

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.dims[letter] for letter in tensor.subscript)

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        """The output, by NumPy in int64."""
        total = self.before_storing(*operands)
        return (total if self.wraps else np.clip(total, *self.output.limits)).astype(self.output.dtype)

    def before_storing(self, *operands: np.ndarray) -> np.ndarray:
        total = self.before_scaling(*operands)
        if self.scale:
            total = (total * self._spread(self.scale, operands[-1]) + (1 << self.shift - 1)) >> self.shift
        return total

    def before_scaling(self, *operands: np.ndarray) -> np.ndarray:
        total = self._sums(operands, np.int64)
        if self.wraps:
            total = total.astype(np.int32).astype(np.int64)
        if "relu" in self.epilogue:
            total = np.maximum(total, 0)
        return np.clip(total, *self.clamp) if self.clamp else total

    def _sums(self, operands: Sequence[np.ndarray], dtype: type[np.number]) -> np.ndarray:
        inputs = [np.asarray(array, dtype) * each.factor for each, array in zip(self.inputs, operands, strict=False)]
        if self.reduction == "max":
            ordered = np.einsum(self.einsum + self.summed, *inputs)
            total = ordered.reshape(*self.shape(self.output), -1).max(-1)
        else:
            total = np.einsum(self.einsum, *inputs)
        for each, array in zip(self.addends, operands[len(inputs) :], strict=False):
            total = total + self._spread(each, array) * each.factor
        return total

    def _spread(self, tensor: Tensor, array: np.ndarray) -> np.ndarray:
        return self.arranged(tensor.subscript, np.asarray(array, np.int64), self.output.subscript)

    def grouped_shape(self, subscript: str, groups: Sequence[str]) -> tuple[int, ...]:
        """An axis for each group of letters, of extent 1 if the subscript has none of them."""
        return tuple(self.size(group) if set(group) & set(subscript) else 1 for group in groups)

    def arranged(self, subscript: str, array: np.ndarray, groups: Sequence[str]) -> np.ndarray:
        letters = "".join(group for group in groups if set(group) & set(subscript))
        ordered = array.transpose([subscript.index(letter) for letter in letters if letter in subscript])
        spaced = ordered.reshape([self.dims[letter] if letter in subscript else 1 for letter in letters])
        whole = np.broadcast_to(spaced, [self.dims[letter] for letter in letters])
        return whole.reshape(self.grouped_shape(subscript, groups))
