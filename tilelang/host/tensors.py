"""NumPy arrays and torch tensors, seen alike as NumPy arrays over the caller's memory."""

import sys
from typing import Any

import numpy as np

from ..ir.numbers import numpy_dtype


def is_torch(value: Any) -> bool:
    # Whoever holds a torch tensor has imported torch.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def host_dtype(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.")


def as_array(value: Any) -> np.ndarray:
    """Shares memory with `value`, or raises `ValueError` with the end of a sentence about it."""
    if not is_torch(value):
        return np.asarray(value)
    if value.device.type != "cpu":
        raise ValueError(f"is on the device {value.device}; move it with .cpu()")
    # torch exports only the dtypes that NumPy has built in, so the bits travel as integers.
    bits = getattr(sys.modules["torch"], f"int{8 * value.element_size()}")
    try:
        return np.asarray(value.detach().view(bits).numpy()).view(numpy_dtype(host_dtype(value)))
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"is not a plain dense tensor: {error}") from None


def to_torch(array: np.ndarray) -> Any:
    torch = sys.modules["torch"]
    return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, array.dtype.name))


def overlaps_itself(array: np.ndarray) -> bool:
    """Whether two elements may share memory, as those of a broadcast array do."""
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return array.size > 0
        reach += stride * (extent - 1)
    return False
