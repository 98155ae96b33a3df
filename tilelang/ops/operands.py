"""What an operation knows of a tensor when it plans its kernel: a shape and a dtype."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..ir.nodes import is_float
from ..ir.numbers import is_number_format, numpy_dtype
from ..tensors import host_dtype, is_torch

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    """`tile` is the side of the tiles that it is stored in, and 1 on the host.

    `position` counts the call's tensors, and `name` is that of the argument which it is, if it is one.
    A tensor of integers that decide how much work there is has the number that makes the most, as `costliest`.
    """

    shape: Shape
    dtype: str
    tile: int = 1
    position: int = 0
    costliest: int | None = None
    name: str = ""
    keeps_batch: bool = False  # its matrices are not to be merged into one

    @staticmethod
    def of(tensor: Any, position: int, device_tile: int) -> "Operand":
        if isinstance(tensor, Operand):
            return replace(tensor, position=position)
        shape = tuple(map(int, tensor.shape))
        if isinstance(tensor, np.ndarray) or is_torch(tensor):
            return Operand(shape, host_dtype(tensor), 1, position)
        return Operand(shape, dtype_name(getattr(tensor.dtype, "name", tensor.dtype)), device_tile, position)

    def reshape(self, *shape: int) -> "Operand":
        return replace(self, shape=shape)

    def stand_in(self) -> np.ndarray:
        """An array to time a kernel on."""
        array = np.empty(self.shape, numpy_dtype(self.dtype))
        if self.costliest is not None:
            array[...] = min(self.costliest, np.iinfo(array.dtype).max if array.dtype.kind in "iu" else math.inf)
        return array


def is_tensor(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic | type)


def tensor(name: str, value: Any) -> Operand:
    if not isinstance(value, Operand):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    return value


def float_tensor(name: str, value: Any) -> Operand:
    if not is_float(tensor(name, value).dtype):
        raise ValueError(f"{name} must have a floating-point dtype, but has {value.dtype}")
    return tensor(name, value)


def dtype_name(dtype: Any) -> str:
    """The language's name for a string, or for a dtype of NumPy's, torch's or a device's."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.").lower()
    if not is_number_format(name):
        raise ValueError(f"there is no dtype {name!r}")
    return name


def working_dtype(dtype: str) -> str:
    """The dtype in which values are computed and summed, before one rounding to the result's."""
    if dtype == "bool" or numpy_dtype(dtype).itemsize >= 4:
        return dtype
    return "float32" if is_float(dtype) else "int32"


def promoted(dtypes: Iterable[str]) -> str:
    """As in torch: any float beats any integer."""
    every = set(dtypes)
    floats = {dtype for dtype in every if is_float(dtype)}
    if len(floats) > 1:
        return "float64" if "float64" in floats else "float32"
    return floats.pop() if floats else np.result_type(*every).name


def axis_of(dim: Any, shape: Shape) -> int:
    rank = max(len(shape), 1)
    if isinstance(dim, bool) or not isinstance(dim, int | np.integer) or not -rank <= dim < rank:
        raise ValueError(f"a tensor of shape {shape} has no dim {dim!r}")
    return int(dim) % rank


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def require_broadcast(name: str, operand: Operand, shape: Shape) -> None:
    pairs = zip(reversed(operand.shape), reversed(shape), strict=False)
    if len(operand.shape) > len(shape) or any(own not in (1, size) for own, size in pairs):
        raise ValueError(f"{name} has shape {operand.shape}, which does not broadcast to {shape}")


def as_matrices(shape: Shape, operands: Sequence[Operand]) -> tuple[Shape, list[Operand]]:
    """Merges the leading axes of `shape`, and of operands that broadcast to it, into rows where that moves nothing.

    Each operand keeps its last axis, or gains one. The shape that comes back has two axes or more.
    """
    shape = (1,) * (2 - len(shape)) + shape
    operands = [each if each.shape else each.reshape(1) for each in operands]
    leading = [(1,) * (len(shape) - len(each.shape)) + each.shape[:-1] for each in operands]
    is_alike = all(own == shape[:-1] or math.prod(own) == 1 for own in leading)
    keeps_tiles = all(shape[-2] % each.tile == 0 and not each.keeps_batch for each in operands)
    if len(shape) == 2 or not (is_alike and keeps_tiles):
        return shape, operands
    merged = [each.reshape(math.prod(each.shape[:-1]), each.shape[-1]) if each.shape[1:] else each for each in operands]
    return (math.prod(shape[:-1]), shape[-1]), merged
