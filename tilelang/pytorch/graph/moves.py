"""What each op that only moves elements does, in the host's memory or in a device's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ops.operands import Shape
from ...targets.device import Memory
from ...tensors import without_repeats
from .nodes import Concatenate, Expand, Move, Permute, Rearrange, Reshape, Slice, Written


def moved(op: Move, tensors: Sequence[Any], shape: Shape, memory: Memory) -> Any:
    """On a device, `Expand` and `Rearrange` are kernels, and never come here."""
    match op:
        case Reshape():
            return memory.reshape(tensors[0], shape)
        case Permute(order):
            return memory.permute(tensors[0], order)
        case Slice(axis, start, stop, step):
            return memory.slice(tensors[0], axis, start, stop, step)
        case Concatenate() if _repeat_one_element(tensors):  # as do the stand-ins for weights that have no values
            return np.broadcast_to(tensors[0].flat[0], shape)
        case Concatenate(axis):
            return memory.concatenate(tensors, axis)
        case Written():
            return tensors[0]
        case Expand():
            return np.broadcast_to(tensors[0], shape)
    assert isinstance(op, Rearrange)
    (x,) = tensors
    if x.dtype.kind == "i" and x.itemsize < 8:  # torch cannot upsample these, and float64 holds them
        return op.function(x.astype(np.float64)).astype(x.dtype)
    return op.function(x)


def _repeat_one_element(tensors: Sequence[Any]) -> bool:
    are_uniform = all(isinstance(x, np.ndarray) and x.size > 1 and without_repeats(x).size == 1 for x in tensors)
    return are_uniform and len({x.flat[0].tobytes() for x in tensors}) == 1
