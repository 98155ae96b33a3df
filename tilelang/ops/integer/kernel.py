"""An integer layer's kernel: one of the library's, on the layer's tensors with their letters grouped into its axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ... import language as T
from ..elementwise_op import plan_pointwise
from ..matmul_op import plan_product
from ..operands import Operand
from ..operation import Plan
from ..reduce_op import plan_rows
from ..rows import Rows
from .digits import plan_product_by_digits, split
from .layer import IntegerLayer, Tensor


@dataclass(frozen=True)
class _Epilogue:
    factors: tuple[int, ...]  # of the sum, and of each addend
    has_relu: bool
    clamp: tuple[int, int] | None
    shift: int
    saturates_at: tuple[int, int] | None

    def __call__(self, *values: Any) -> Any:
        total, *addends = (x if factor == 1 else x * factor for x, factor in zip(values, self.factors, strict=False))
        for addend in addends:
            total += addend
        if self.has_relu:
            total = T.max(total, 0)
        if self.clamp:
            total = T.clamp(total, *self.clamp)
        if self.shift:
            total = (total.astype("int64") * values[-1].astype("int64") + (1 << self.shift - 1)) >> self.shift
        return T.clamp(total, *self.saturates_at) if self.saturates_at else total


class Arrangement:
    """For each operand and for the output, the letters that make each of the kernel's axes."""

    def __init__(self, layer: IntegerLayer) -> None:
        self.layer, out, summed = layer, layer.output.subscript, layer.summed
        first, *rest = (each.subscript for each in layer.inputs)
        self.output: Sequence[str]
        self.inputs: list[Sequence[str]]
        if rest:
            batch = "".join(letter for letter in out if letter in first and letter in rest[0])
            rows = "".join(letter for letter in out if letter not in rest[0])
            columns = "".join(letter for letter in out if letter not in first)
            batches = [batch] if batch else []
            self.inputs = [(*batches, rows, summed), (*batches, summed, columns)]
            self.output = (*batches, rows, columns)
        elif not summed:
            self.output = (out[:-1], out[-1]) if len(out) > 1 else (out, "")
            self.inputs = [self.output]
        elif first[-1] in summed:
            self.inputs, self.output = [("", out, summed)], ("", out, "")
        else:
            self.inputs, self.output = [(out[:-1], summed, out[-1])], (out[:-1], "", out[-1])
        self.groups = [*self.inputs, *[self.output] * (len(layer.operands) - len(self.inputs))]
        is_by_digits = any(each.digits for each in layer.inputs)
        self._digits = [each.digits or 1 for each in layer.inputs] if is_by_digits else []

    def plan(self) -> Plan:
        layer = self.layer
        operands = [
            Operand(self._shape(tensor, groups), tensor.dtype, position=position)
            for position, (tensor, groups) in enumerate(zip(layer.operands, self.groups, strict=True))
        ]
        factor = math.prod(each.factor for each in layer.inputs)
        factors, dtype = (factor, *(each.factor for each in layer.addends)), layer.output.dtype
        saturates_at = None if layer.wraps else layer.output.limits
        epilogue = _Epilogue(factors, "relu" in layer.epilogue, layer.clamp, layer.shift, saturates_at)
        if self._digits:
            a, b = (replace(x, shape=(n, *x.shape), dtype="int8") for x, n in zip(operands, self._digits, strict=False))
            return plan_product_by_digits(a, b, dtype, epilogue, operands[2:])
        if len(layer.inputs) == 2:
            return plan_product(operands[0], operands[1], False, dtype, epilogue, operands[2:])
        if not layer.summed:
            return plan_pointwise(epilogue, operands, operands[0].shape, dtype)
        batch, down, across = operands[0].shape
        are_columns = self.inputs[0][1] == layer.summed
        rows = Rows(batch, across, down, True) if are_columns else Rows(batch, down, across, False)
        # A negative factor makes the greatest product out of the least element.
        kind = "min" if layer.reduction == "max" and factor < 0 else layer.reduction
        return plan_rows(kind, operands[0], rows, dtype, epilogue, operands[1:])

    def _letters(self, tensor: Tensor) -> str:
        """An input is repeated along a summed letter that only the other has."""
        return tensor.subscript + self.layer.summed if tensor in self.layer.inputs else tensor.subscript

    def _shape(self, tensor: Tensor, groups: Sequence[str]) -> tuple[int, ...]:
        return self.layer.grouped_shape(self._letters(tensor), groups)

    def for_kernel(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        arranged = [
            np.broadcast_to(self.layer.arranged(tensor.subscript, array, groups), self._shape(tensor, groups))
            for tensor, array, groups in zip(self.layer.operands, arrays, self.groups, strict=True)
        ]
        return [*map(split, arranged, self._digits), *arranged[len(self._digits) :]]

    def from_kernel(self, result: np.ndarray) -> np.ndarray:
        letters = "".join(self.output)
        split = result.reshape([self.layer.dims[letter] for letter in letters])
        return split.transpose([letters.index(letter) for letter in self.layer.output.subscript])

    def axes_of(self, tensor: Tensor) -> Sequence[str]:
        """The letters that make each axis of this tensor in the kernel."""
        return self.output if tensor is self.layer.output else self.groups[self.layer.operands.index(tensor)]
