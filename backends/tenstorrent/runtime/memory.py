"""Keeps a model's tensors on the device between its kernels. ttnn's own operations rearrange them.

On wolfpine, its `slice` and `concat` give wrong numbers where a part starts within a tile, or has a step. Those moves
are kernels of our own, and never come here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilelang.ir.numbers import convert
from tilelang.targets.device import Memory

from ..ir.formats import Format
from .copying import copy_into, own_axes
from .devices import default_device, has_card, import_ttnn
from .launcher import host_dtype, is_moderate
from .tensors import own_dtype
from .ttnn_device import TtnnDevice

_MODERATE_WEIGHTS: set[int] = set()  # ttnn's numbers for their buffers, which it never uses again


def is_moderate_weight(tensor: Any) -> bool:
    """Whether it was scanned as it was uploaded, and so needs no guard."""
    return bool(_MODERATE_WEIGHTS) and tensor.buffer_unique_id() in _MODERATE_WEIGHTS


def memory_for(execution_backend: str | None) -> Memory:
    """The built-in simulator holds nothing from one kernel to the next."""
    return TtnnMemory() if execution_backend == "ttnn" or (execution_backend is None and has_card()) else Memory()


class TtnnMemory(Memory):
    is_on_device = True

    def locate(self) -> int:
        return int(default_device().id())

    def upload(self, array: np.ndarray) -> Any:
        storage = Format.holding(array.dtype.name)
        stored = np.atleast_1d(array).astype(host_dtype(storage), order="C")
        return TtnnDevice(default_device(), {}, {}).upload(stored, storage)

    def upload_weights(self, array: np.ndarray) -> Any:
        tensor = self.upload(array)
        if array.size and is_moderate(array):
            _MODERATE_WEIGHTS.add(tensor.buffer_unique_id())
        return tensor

    def download(self, tensor: Any, dtype: str) -> np.ndarray:
        return convert(TtnnDevice(tensor.device(), {}, {}).download(tensor, Format.holding(dtype))[0], dtype)

    def reshape(self, tensor: Any, shape: Sequence[int]) -> Any:
        return import_ttnn().reshape(tensor, list(shape) or [1])

    def permute(self, tensor: Any, order: Sequence[int]) -> Any:
        *_, rows, columns = -1, *range(len(order))
        is_simple = order[-1] == columns or list(order) == [*range(rows), columns, rows]
        if own_dtype(tensor) == "bfloat16" and is_simple:
            return import_ttnn().permute(tensor, list(order))
        shape, axes = [tensor.shape[axis] for axis in order], own_axes(tensor)
        permuted = TtnnDevice(tensor.device(), {}, {}).allocate(shape, own_dtype(tensor))
        copy_into(tensor, permuted, shape, [axes[axis] for axis in order], own_axes(permuted))
        return permuted

    def slice(self, tensor: Any, axis: int, start: int, stop: int, step: int) -> Any:
        bounds = [(start, stop, step) if each == axis else (0, size, 1) for each, size in enumerate(tensor.shape)]
        return import_ttnn().slice(tensor, *map(list, zip(*bounds, strict=True)))

    def concatenate(self, tensors: Sequence[Any], axis: int) -> Any:
        return import_ttnn().concat(list(tensors), axis)
