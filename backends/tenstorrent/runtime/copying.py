"""Copies a ttnn tensor on its device, with a data mover of our own that keeps every bit.

ttnn's operations refuse some paddings and integer widths, and on wolfpine its `permute` is right only for bfloat16,
where the last axis stays last or changes places with the one before.
"""

import math
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

from .devices import import_ttnn
from .launcher import Arrangement
from .tensors import NARROW_INTEGERS, TILE, StoredTensor, describe_tensor, is_row_major, own_dtype, tile_counts
from .ttnn_device import TtnnDevice, mover_launch

STACKED, ROWS, COLUMNS = range(3)


class Axis(NamedTuple):
    """Where a tensor has the elements along one axis, as cpp/copy_tiles.h reads it."""

    role: int
    chunk: int
    chunk_stride: int
    tile_stride: int = 0

    def page_of(self, index: int) -> int:
        return index // self.chunk * self.chunk_stride + index % self.chunk // TILE * self.tile_stride


def own_axes(tensor: Any) -> list[Axis]:
    """Those of a tensor with its last two axes tiled, and any padding."""
    shape, counts = [1, 1, *tensor.shape], tile_counts([1, 1, *tensor.padded_shape])
    axes = [Axis(STACKED, 1, math.prod(counts[n + 1 :])) for n in range(len(counts) - 2)]
    axes += [Axis(ROWS, shape[-2], 0, counts[-1]), Axis(COLUMNS, shape[-1], 0, 1)]
    return axes[len(axes) - len(tensor.shape) :]


def stacked_axes(layout: Arrangement) -> list[Axis]:
    """Those of the stack of matrices that a layout makes."""
    _, down, across = tile_counts(layout.stacked)
    strides = {place: math.prod(layout.permuted[n + 1 : layout.depth]) for n, place in enumerate(layout.order)}
    roles = {layout.axes[0]: (ROWS, across), layout.axes[1]: (COLUMNS, 1)}
    axes, place = [], 0  # in `layout.split`
    for axis in range(len(layout.shape)):
        role, tile_stride = roles.get(axis, (STACKED, 0))
        chunk = 1 if role == STACKED else layout.chunks.get(axis, layout.shape[axis])
        axes.append(Axis(role, chunk, strides[place] * down * across, tile_stride))
        place += 2 if axis in layout.chunks else 1
    return axes


def paired_axes(shape: Sequence[int], source: Sequence[Axis], target: Sequence[Axis]) -> list[tuple[int, Axis, Axis]]:
    """Each extent, and where the source and the target have it. Either may have more leading axes, of extent 1."""
    return list(zip(reversed(list(shape)), reversed(source), reversed(target), strict=False))[::-1]


def are_tiled_alike(axes: Sequence[tuple[int, Axis, Axis]]) -> bool:
    """Takes what `paired_axes` gives."""
    return all((source.role, source.chunk) == (target.role, target.chunk) for _, source, target in axes)


def tiles_of_copy(axes: Sequence[tuple[int, Axis, Axis]]) -> int:
    return math.prod(-(-extent // target.chunk) * -(-target.chunk // TILE) for extent, _, target in axes)


def copy_into(
    source: Any,
    target: Any,
    shape: Sequence[int],
    source_axes: Sequence[Axis],
    target_axes: Sequence[Axis],
    after_alarm_of: TtnnDevice | None = None,
) -> None:
    if 0 in shape:
        return
    size = source.device().compute_with_storage_grid_size()
    axes = paired_axes(shape, source_axes, target_axes)
    program, sources = describe_copy(source, target, axes, (size.x, size.y), after_alarm_of is not None)
    device = TtnnDevice(source.device(), sources, {})
    if after_alarm_of is not None:
        device.alarm, device.alarm_word = after_alarm_of.alarm, after_alarm_of.alarm_word
    device.launch(0, program, {"source": source, "target": target})


def describe_copy(
    source: Any, target: Any, axes: Sequence[tuple[int, Axis, Axis]], grid: Sequence[int], after_alarm: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """The program and the sources of a copy. It takes what `paired_axes` gives."""
    cores = min(tiles_of_copy(axes), math.prod(grid))
    text = f"""#include <cstdint>
using From = {_element_type(source)};
using To = {_element_type(target)};
constexpr uint32_t rank = {len(axes)}, cores = {cores}, are_tiled_alike = {are_tiled_alike(axes):d};
constexpr bool is_from_rows = {is_row_major(source):d}, is_to_rows = {is_row_major(target):d};
{(resources.files(__package__) / "cpp" / "copy_tiles.h").read_text(encoding="utf-8")}"""
    words = {str(n): word for n, word in enumerate(word for extent, a, b in axes for word in (extent, *a, *b))}
    launch = mover_launch(cores, {"source": False, "target": True}, words) | {"after_alarm": after_alarm}
    return {"name": "a tensor's copy", "grid": list(grid), "scalars": words, "launches": [launch]}, {"mover.cpp": text}


def copy_tensor(value: Any) -> Any:
    """One that is stored as `value` is. None for any value that a kernel would not take as a ttnn tensor."""
    try:
        if isinstance(value, StoredTensor) or describe_tensor(value) is None:
            return None
    except ValueError:
        return None  # the call says what is wrong with it
    copy = import_ttnn().allocate_tensor_on_device(value.spec, value.device())
    copy.update_tensor_topology(value.tensor_topology())
    copy_into(value, copy, value.shape, own_axes(value), own_axes(copy))
    return copy


def _element_type(tensor: Any) -> str:
    """A float is moved as its bits. Block floats move only as whole tiles."""
    own = own_dtype(tensor)
    return f"{own}_t" if own in NARROW_INTEGERS else "uint16_t" if own == "bfloat16" else "int32_t"
