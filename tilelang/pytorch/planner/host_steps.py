"""What the host does round an integer layer: conversions, checks, and gathering the windows of images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.numbers import convert
from ...ops.integer.layer import INT8, IntegerLayer
from ...ops.window_op import Window
from .integer_ranges import Range


def quantised(scale: Any, array: np.ndarray, name: str = "a constant") -> np.ndarray:
    values = array.astype(float)
    if np.isnan(values).any():
        raise ValueError(f"{name} holds a NaN, which int8 cannot")
    return np.clip(np.rint(values / scale), INT8.min, INT8.max).astype(np.int8)


def exactly(name: str, bounds: Range, array: np.ndarray) -> np.ndarray:
    values = array.astype(float)
    if (wrong := values[values != np.clip(np.rint(values), *bounds)]).size:
        wanted = f"integers from {bounds.low} to {bounds.high}"
        raise ValueError(f"{name} must hold {wanted}, but holds {wrong[0]:.6g}; pass quantize=True to round it")
    return values.astype(bounds.dtype)


def if_sums_fit(spec: IntegerLayer, name: str, *operands: np.ndarray) -> np.ndarray:
    """The first operand, as it is."""
    if not spec.sums_fit(*operands):
        raise ValueError(
            f"the sums of {name} do not fit the device's 32 bits for these inputs; clamp the layers before it, "
            "or pass saturate=True or quantize=True"
        )
    return operands[0]


def if_unsaturated(name: str, ends: Sequence[int], result: np.ndarray) -> np.ndarray:
    if (reached := result[np.isin(result, ends)]).size:
        raise ValueError(
            f"{name} reaches {reached[0]}, where int8 saturates, and this machine with these options has no program "
            "for wider results; use the default mapping, or pass saturate=True if saturation is meant"
        )
    return result


def dequantised(scale: float, dtype: str, array: np.ndarray) -> np.ndarray:
    return convert(array if scale == 1 else array * scale, dtype)


def windows(
    window: Window, outputs: Sequence[int], padding: int, shape: Sequence[int], images: np.ndarray
) -> np.ndarray:
    """The pixels under each window, tap by tap."""
    rows, columns = (
        window.position(axis, np.arange(outputs[axis])[:, None], np.arange(window.size[axis])) for axis in (0, 1)
    )
    # Every place outside the image reads one added row and column of padding.
    rows, columns = (
        np.where((at < 0) | (at >= size), size, at) for at, size in zip((rows, columns), images.shape[1:3], strict=True)
    )
    padded = np.pad(images, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=padding)
    return padded[:, rows[:, None, :, None], columns[None, :, None, :]].reshape(shape)
