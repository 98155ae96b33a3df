"""Runs on ttnn tensors, which never leave the device."""

import sys
from collections.abc import Mapping
from typing import Any

from tilelang.backend import Arguments, DeviceTensor

from ..formats import BFLOAT8, STORAGE
from .launcher import Layout, run_program
from .ttnn_device import TtnnDevice


def describe_tensor(value: Any) -> DeviceTensor | None:
    ttnn = sys.modules.get("ttnn")
    if ttnn is None or not isinstance(value, ttnn.Tensor):
        return None
    if not ttnn.is_tensor_storage_on_device(value) or not value.is_allocated():
        raise ValueError("is a ttnn tensor that is not on a device; use ttnn.to_device")
    if value.layout != ttnn.TILE_LAYOUT or tuple(value.tile.tile_shape) != (32, 32):
        raise ValueError("must be a ttnn tensor in TILE_LAYOUT, with 32x32 tiles")
    own = value.dtype.name.lower()
    widened = (dtype for dtype, storage in STORAGE.items() if storage == own and dtype in ("float16", "bool"))
    dtypes = ("bfloat16", "float16", "float32") if own == BFLOAT8 else (own, *widened)
    return DeviceTensor(value, tuple(value.shape), dtypes)


class _ResidentDevice(TtnnDevice):
    """A layout other than ttnn's own is made by ttnn's data-movement operations."""

    def create(self, layout: Layout, is_zeroed: bool) -> Any:
        return self.allocate(layout.shape if layout.is_native else layout.stacked, layout.storage, is_zeroed)

    def place(self, tensor: Any, layout: Layout) -> Any:
        ttnn = self.ttnn
        if layout.is_native:
            return tensor
        if layout.padded != layout.shape:
            tensor = self.padded(tensor, layout)
        return ttnn.reshape(self.permute(ttnn.reshape(tensor, layout.split), layout.order), layout.stacked)

    def padded(self, tensor: Any, layout: Layout) -> Any:
        """With anything in the padding, as the reader masks it. Parts are joined only at the edges of tiles."""
        ttnn, rank = self.ttnn, len(layout.shape)
        tensor = ttnn.reshape(tensor, tensor.padded_shape, tensor.padded_shape)
        wanted = [1] * (len(tensor.shape) - rank) + layout.padded
        for axis, size in enumerate(wanted):
            if (missing := size - tensor.shape[axis]) > 0:
                missing += -missing % 32 * (axis >= len(wanted) - 2)
                shape = [missing if n == axis else extent for n, extent in enumerate(tensor.shape)]
                tensor = ttnn.concat([tensor, self.allocate(shape, layout.storage)], axis)
        return ttnn.slice(tensor, [0] * len(wanted), wanted)

    def fetch(self, placed: Any, layout: Layout) -> Any:
        ttnn = self.ttnn
        if layout.is_native:
            return placed
        tensor = ttnn.reshape(self.permute(ttnn.reshape(placed, layout.permuted), layout.inverse), layout.padded)
        return tensor if layout.padded == layout.shape else ttnn.slice(tensor, [0] * len(layout.shape), layout.shape)

    def permute(self, tensor: Any, order: list[int]) -> Any:
        return tensor if order == sorted(order) else self.ttnn.permute(tensor, order)


def run_resident(
    program: Mapping[str, Any], arguments: Arguments, sources: Mapping[str, str], built: dict[Any, Any]
) -> None:
    given = {name: tensor.handle for name, tensor in arguments.tensors.items() if tensor.handle is not None}
    first, *others = given
    for name in others:
        if given[name].device().id() != given[first].device().id():
            raise ValueError(f"{program['name']}: parameter {name} is on another device than {first}")
    for name, tensor in given.items():
        own, wanted = tensor.dtype.name.lower(), program["tensors"][name]["storage"]
        if own != wanted and BFLOAT8 in (own, wanted):
            hint = "name it in the option bfloat8_weights" if own == BFLOAT8 else "convert it with ttnn.typecast"
            raise ValueError(f"{program['name']}: parameter {name} must be {wanted}, and is {own}; {hint}")
    views = [view for launch in program["launches"] for view in launch["views"].values()]
    for name in dict.fromkeys(view["tensor"] for view in views if view["writes"] and view["tensor"] in given):
        for other in given.keys() - {name}:
            if given[other].buffer_unique_id() == given[name].buffer_unique_id():
                raise ValueError(f"{program['name']}: parameter {name} is written, and shares memory with {other}")
    device = _ResidentDevice(given[first].device(), sources, built)
    device.check(program)
    results = run_program(program, device, given)
    for name, tensor in arguments.tensors.items():
        if name in arguments.outputs:
            storage = program["tensors"][name]["storage"]
            handle = results[name] if name in results else device.allocate(tensor.shape, storage, is_zeroed=True)
            arguments.tensors[name] = DeviceTensor(handle, tensor.shape, tensor.dtypes)
        elif name in results and results[name].buffer_address() != tensor.handle.buffer_address():
            device.ttnn.copy(results[name], tensor.handle)
