"""Keeps a model's tensors on the device between its kernels. ttnn's own operations rearrange them.

On wolfpine, its `slice` and `concat` give wrong numbers where a part starts within a tile, or has a step. Those moves
are kernels of our own, and never come here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilelang.device import Memory
from tilelang.ir.numbers import convert

from ..formats import STORAGE
from .ttnn_device import default_device, has_card, import_ttnn


def memory_for(execution_backend: str | None) -> Memory:
    """The built-in simulator holds nothing from one kernel to the next."""
    return TtnnMemory() if execution_backend == "ttnn" or (execution_backend is None and has_card()) else Memory()


def _host_dtype(storage: str) -> str:
    return "float32" if storage == "bfloat16" else storage


class TtnnMemory(Memory):
    is_on_device = True

    def upload(self, array: np.ndarray) -> Any:
        ttnn, storage = import_ttnn(), STORAGE[array.dtype.name]
        device = default_device()
        # Tiling on the host keeps ttnn from launching kernels of its own.
        rows = ttnn.Tensor(np.atleast_1d(array).astype(_host_dtype(storage), order="C"), getattr(ttnn, storage))
        return ttnn.to_device(rows.to(ttnn.TILE_LAYOUT), device, memory_config=ttnn.DRAM_MEMORY_CONFIG)

    def download(self, tensor: Any, dtype: str) -> np.ndarray:
        ttnn = import_ttnn()
        rows = ttnn.to_dtype(tensor.cpu().to(ttnn.ROW_MAJOR_LAYOUT), getattr(ttnn, _host_dtype(STORAGE[dtype])))
        return convert(np.array(rows.to_numpy()), dtype)

    def reshape(self, tensor: Any, shape: Sequence[int]) -> Any:
        return import_ttnn().reshape(tensor, list(shape) or [1])

    def permute(self, tensor: Any, order: Sequence[int]) -> Any:
        return import_ttnn().permute(tensor, list(order))

    def slice(self, tensor: Any, axis: int, start: int, stop: int, step: int) -> Any:
        bounds = [(start, stop, step) if each == axis else (0, size, 1) for each, size in enumerate(tensor.shape)]
        return import_ttnn().slice(tensor, *map(list, zip(*bounds, strict=True)))

    def concatenate(self, tensors: Sequence[Any], axis: int) -> Any:
        return import_ttnn().concat(list(tensors), axis)
