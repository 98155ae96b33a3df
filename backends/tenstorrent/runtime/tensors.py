"""Reads how a ttnn tensor is stored.

Kernels take 32x32 tiles with no more padding than fills them, or whole rows; and 32 bits for each integer.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from tilelang.math import cdiv
from tilelang.targets.backend import DeviceTensor

from ..ir.formats import BLOCK_FLOATS, TILE_DTYPES, Format
from ..ir.tensors import Distribution, Placement
from .devices import import_ttnn, is_open

TILE = 32
NARROW_INTEGERS = ("int8", "uint8", "uint16")


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """All that a report needs of a ttnn tensor. The functions here that ask only for its form take one in its place."""

    shape: tuple[int, ...]
    padded_shape: tuple[int, ...]
    dtype: str
    placement: Placement = Placement.DRAM
    distribution: Distribution | None = None
    is_row_major: bool = False

    def is_sharded(self) -> bool:
        return self.placement in (Placement.DRAM_SHARDED, Placement.L1_SHARDED)

    @property
    def pages(self) -> int:
        return math.prod(tile_counts([1, 1, *self.padded_shape]))

    @property
    def l1_bytes(self) -> int:
        """ttnn keeps as many free in every core as the fullest has."""
        if not self.placement.is_in_l1 or (spread := self.distribution) is None:
            return 0
        parts = math.prod(map(cdiv, spread.tiles, spread.shard)) if spread.shard else self.pages
        return cdiv(parts, len(spread.holders)) * math.prod(spread.shard) * self.page_bytes

    @property
    def bytes(self) -> int:
        return self.pages * self.page_bytes

    @property
    def page_bytes(self) -> int:
        if self.dtype in NARROW_INTEGERS:
            return np.dtype(self.dtype).itemsize * TILE**2
        return Format(self.dtype).page_bytes(TILE)


def in_tiles(shape: Sequence[int]) -> tuple[int, ...]:
    """The padded shape of a tiled tensor."""
    *leading, rows, columns = (1,) * (2 - len(shape)) + tuple(shape)
    return (*leading, rows + -rows % TILE, columns + -columns % TILE)


def reshapes_in_place(old: Sequence[int], new: Sequence[int]) -> bool:
    """Whether every tile stays as it is, so that ttnn gives a view."""
    (old_rows, old_columns), (rows, columns) = (1, 1, *old)[-2:], (1, 1, *new)[-2:]
    return columns == old_columns and (rows == old_rows or rows % TILE == old_rows % TILE == 0)


@cache
def spread_over(grid: tuple[int, int]) -> Distribution:
    """That of a tensor which is interleaved in L1."""
    return Distribution(tuple((x, y) for y in range(grid[1]) for x in range(grid[0])))


def stored_as(tensor: Any) -> StoredTensor:
    if isinstance(tensor, StoredTensor):
        form = tensor.shape, tensor.padded_shape, tensor.dtype
        return StoredTensor(*form, tensor.placement, tensor.distribution, tensor.is_row_major)
    ttnn, config = import_ttnn(), tensor.memory_config()
    form = tuple(tensor.shape), tuple(tensor.padded_shape), own_dtype(tensor)
    stored, is_in_l1 = (
        partial(StoredTensor, is_row_major=is_row_major(tensor)),
        config.buffer_type != ttnn.BufferType.DRAM,
    )
    if tensor.is_sharded():
        return stored(*form, Placement.L1_SHARDED if is_in_l1 else Placement.DRAM_SHARDED, _shards(tensor))
    if is_in_l1:
        size = tensor.device().compute_with_storage_grid_size()
        return stored(*form, Placement.L1, spread_over((size.x, size.y)))
    return stored(*form)


def _shards(tensor: Any) -> Distribution:
    ttnn, config = import_ttnn(), tensor.memory_config()
    tiles = tile_counts((1, 1, *tensor.padded_shape))[-max(len(tensor.padded_shape), 2) :]
    if is_row_major(tensor):
        spec = config.shard_spec
        tiles, shard = [math.prod(tuple(tensor.shape)[:-1]), 1], [spec.shape[0], 1]
    elif spec := config.shard_spec:  # it cuts one matrix, which has all the tensor's rows
        tiles, shard = [math.prod(tiles[:-1]), tiles[-1]], tile_counts(spec.shape)
    else:
        spec = config.nd_shard_spec
        shard = tile_counts([1] * (len(tiles) - len(spec.shard_shape)) + list(spec.shard_shape))
    is_by_rows = spec.orientation == ttnn.ShardOrientation.ROW_MAJOR
    holders = [(core.x, core.y) for core in ttnn.corerange_to_cores(spec.grid, row_wise=is_by_rows)]
    if config.memory_layout == ttnn.TensorMemoryLayout.BLOCK_SHARDED:
        # Each row of shards has a line of cores to itself, even if it does not fill that.
        along, across = (0 if is_by_rows else 1), -(-tiles[-1] // shard[-1])
        holders = [core for core in holders if core[along] - holders[0][along] < across]
    return Distribution(tuple(holders), tuple(tiles), tuple(shard))


def own_dtype(tensor: Any) -> str:
    return tensor.dtype if isinstance(tensor, StoredTensor) else str(tensor.dtype.name.lower())


def is_row_major(tensor: Any) -> bool:
    is_stored = isinstance(tensor, StoredTensor)
    return bool(tensor.is_row_major if is_stored else tensor.layout == import_ttnn().ROW_MAJOR_LAYOUT)


def storage_of(tensor: Any) -> str:
    """The format in which a kernel gets its elements."""
    own = own_dtype(tensor)
    return Format.holding(own) if own in TILE_DTYPES else own


def describe_tensor(value: Any) -> DeviceTensor | None:
    if isinstance(value, StoredTensor):
        return DeviceTensor(value, value.shape, _dtypes(value.dtype))
    ttnn = sys.modules.get("ttnn")
    if ttnn is None or not isinstance(value, ttnn.Tensor):
        return None
    if not ttnn.is_tensor_storage_on_device(value):
        raise ValueError("is a ttnn tensor that is not on a device; use ttnn.to_device")
    if not value.is_allocated():
        raise ValueError("is a ttnn tensor that has been deallocated")
    if not is_open(value.device()):
        raise ValueError("is a ttnn tensor whose device has been closed")
    if len(value.device_coords()) != value.device().get_num_devices():
        raise ValueError("is a ttnn tensor that is on only some chips of its mesh; give it a submesh of its own")
    if value.is_per_core_allocated():
        raise ValueError("is a ttnn tensor with another address on each core; use ttnn.to_memory_config")
    if is_row_major(value):
        _check_rows(value)
        return DeviceTensor(value, tuple(value.shape), _dtypes(own_dtype(value)))
    sides, is_transposed = (
        tuple(value.tile.tile_shape),
        value.tile.transpose_of_faces or value.tile.transpose_within_face,
    )
    if sides != (TILE, TILE) or is_transposed:
        found = f"{sides[0]}x{sides[1]}" + (" transposed" if is_transposed else "")
        raise ValueError(f"must be a ttnn tensor with plain 32x32 tiles, and has {found} ones")
    return DeviceTensor(value, tuple(value.shape), _dtypes(own_dtype(value)))


def _check_rows(tensor: Any) -> None:
    config = tensor.memory_config()
    if own_dtype(tensor) in NARROW_INTEGERS:
        raise ValueError(f"is a row-major ttnn tensor of {own_dtype(tensor)}; use ttnn.to_layout, or 32 bits")
    if tensor.is_sharded() and not (config.shard_spec and [config.shard_spec.shape[1]] == list(tensor.shape)[-1:]):
        raise ValueError("is a row-major ttnn tensor whose shards are not whole rows; use ttnn.to_memory_config")
    if tuple(tensor.padded_shape) != tuple(tensor.shape):
        raise ValueError("is a row-major ttnn tensor with padding; use ttnn.to_layout")


@cache
def _dtypes(own: str) -> tuple[str, ...]:
    if own in BLOCK_FLOATS:
        return ("bfloat16", "float16", "float32")
    if own not in TILE_DTYPES:
        raise ValueError(f"is a ttnn tensor of {own}, which no kernel reads; convert it with ttnn.typecast")
    return (own, *(dtype for dtype in TILE_DTYPES if Format.holding(dtype) == own != dtype))


def tile_counts(shape: Sequence[int]) -> list[int]:
    *leading, rows, columns = shape
    return [*leading, -(-rows // TILE), -(-columns // TILE)]


def is_plain(tensor: Any, storage: str = "") -> bool:
    """Whether a kernel can take it as it is. One that takes narrow integers says so by their `storage`."""
    needed, taken = (math.prod(tile_counts([1, 1, *shape])) for shape in (tensor.shape, tensor.padded_shape))
    return needed == taken and own_dtype(tensor) not in set(NARROW_INTEGERS) - {storage}


def _addresses(tensor: Any) -> range:
    """Those that it takes in each bank. Of a sharded tensor, only its first page's."""
    ttnn, start, pages = import_ttnn(), tensor.buffer_address(), 1
    if not tensor.is_sharded():
        banks = ttnn.get_memory_view(tensor.device(), tensor.memory_config().buffer_type).num_banks
        pages = -(-tensor.buffer_num_pages() // banks)
    return range(start, start + pages * tensor.buffer_aligned_page_size())


def share_memory(a: Any, b: Any) -> bool:
    """A view, such as `ttnn.reshape` may give, is another buffer at the same addresses."""
    if 0 in (*a.shape, *b.shape) or a.memory_config().buffer_type != b.memory_config().buffer_type:
        return False
    lower, upper = sorted((a, b), key=lambda tensor: tensor.buffer_address())
    return upper.buffer_address() in _addresses(lower)
