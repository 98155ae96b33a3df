"""Helpers that kernels call while they are traced: indices, broadcast reads, and the activations."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import language as T
from ..ir.nodes import is_float
from ..targets.options import nearest
from .operands import working_dtype


def maximum(a: Any, b: Any) -> Any:
    """torch's, which gives NaN where `T.max` would skip it."""
    return _keeping_nan(T.max(a, b), a, b)


def minimum(a: Any, b: Any) -> Any:
    return _keeping_nan(T.min(a, b), a, b)


def _keeping_nan(result: Any, *operands: Any) -> Any:
    for each in operands:
        may_be_nan = math.isnan(each) if isinstance(each, int | float) else is_float(str(each.dtype))
        if may_be_nan:
            result = T.if_then_else(T.isnan(each), each, result)
    return result


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: maximum(x, 0),
    "gelu": lambda x: 0.5 * x * (1 + T.erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: 0.5 * x * (1 + T.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "silu": lambda x: x * T.sigmoid(x),
    "sigmoid": T.sigmoid,
    "tanh": T.tanh,
}


def activation_of(activation: str | Callable[[Any], Any] | None) -> Callable[[Any], Any] | None:
    if activation is None or callable(activation):
        return activation
    if activation not in ACTIVATIONS:
        raise ValueError(f"there is no activation {activation!r}; {nearest(activation, ACTIVATIONS, 'activations')}")
    return ACTIVATIONS[activation]


def start_of(block: Any, size: int, length: int) -> Any:
    """Where a block of `size` starts along an axis of `length`: in int64, if the last one ends past int32."""
    return (block.astype("int64") if length + size > 2**31 else block) * size


def unravel(position: Any, extents: Sequence[int]) -> list[Any]:
    """The index that is at `position` in row-major order."""
    index = []
    for axis, extent in enumerate(extents):
        stride = math.prod(extents[axis + 1 :])
        coordinate = position // stride if stride > 1 else position
        if math.prod(extents[:axis]) > 1 and extent > 1:
            coordinate = coordinate % extent
        index.append(coordinate if extent > 1 else 0)
    return index


def broadcast_index(shape: Sequence[int], index: Sequence[Any]) -> list[Any]:
    own = index[len(index) - len(shape) :]
    return [0 if extent == 1 else position for extent, position in zip(shape, own, strict=True)]


def widened(element: Any) -> Any:
    return element.astype(working_dtype(str(element.dtype)))


def elements_at(tensors: Iterable[Any], *index: Any) -> list[Any]:
    """The widened element that each tensor broadcasts to `index`. Those that are None are left out."""
    return [widened(each[broadcast_index(each.shape, index)]) for each in tensors if each is not None]
