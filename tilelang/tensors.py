"""NumPy arrays and torch tensors, seen alike as NumPy arrays over the caller's memory."""

import math
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .ir.numbers import numpy_dtype

# The dtypes that every torch trades with NumPy. The bits of the others travel as integers.
_BUILT_IN = frozenset(("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))


def is_torch(value: Any) -> bool:
    # Whoever holds a torch tensor has imported torch.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_host_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def host_dtype(value: Any) -> str:
    return _name(value.dtype)


@cache  # NumPy takes microseconds to spell a dtype
def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def as_array(value: Any) -> np.ndarray:
    """Shares memory with `value`, or raises `ValueError` with the end of a sentence about it."""
    if not is_torch(value):
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise ValueError("has masked elements, which a kernel would read; fill them with .filled()")
        return np.asarray(value)
    if not value.is_cpu:
        raise ValueError(f"is on the device {value.device}; move it with .cpu()")
    dtype, plain = host_dtype(value), value.detach() if value.requires_grad else value
    try:
        if value.numel() and not value.untyped_storage().nbytes():
            raise ValueError("has had its storage freed")
        if dtype in _BUILT_IN:
            return np.asarray(plain.numpy())
        bits = getattr(sys.modules["torch"], f"int{8 * value.element_size()}")
        return np.asarray(plain.view(bits).numpy()).view(numpy_dtype(dtype))
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"is not a plain dense tensor: {error}") from None


def to_torch(array: np.ndarray) -> Any:
    torch, dtype = sys.modules["torch"], host_dtype(array)
    if dtype in _BUILT_IN:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, dtype))


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def without_repeats(array: np.ndarray) -> np.ndarray:
    """One element along each axis that is broadcast, as those of the stand-in for a weight with no values all are."""
    return np.asarray(array[tuple(slice(None if stride else 1) for stride in array.strides)])


def overlaps_itself(array: np.ndarray) -> bool:
    """Whether two elements may share memory, as those of a broadcast array do."""
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return array.size > 0
        reach += stride * (extent - 1)
    return False


def first_of(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))
