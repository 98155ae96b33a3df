"""Runs on ttnn tensors, which never leave the device."""

from collections.abc import Mapping
from typing import Any

from tilelang.targets.backend import Arguments, DeviceTensor

from ..ir.formats import WIDE, Format
from .copying import copy_into, own_axes, stacked_axes
from .launcher import Arrangement, run_program
from .tensors import is_plain, share_memory, storage_of
from .ttnn_device import TtnnDevice


def _suits_ttnn(layout: Arrangement) -> bool:
    keeps_columns = layout.axes[1] == len(layout.shape) - 1
    return layout.storage == "bfloat16" and keeps_columns and 0 not in layout.shape


class _ResidentDevice(TtnnDevice):
    """Makes each layout on the device: by ttnn's faster operations where those serve, or else by our own copy."""

    def create(self, layout: Arrangement, is_zeroed: bool) -> Any:
        return self.allocate(layout.shape if layout.is_native else layout.stacked, layout.storage, is_zeroed)

    def place(self, tensor: Any, layout: Arrangement) -> Any:
        ttnn = self.ttnn
        if is_plain(tensor) and layout.is_native:
            return tensor
        if not (is_plain(tensor) and _suits_ttnn(layout)) or tensor.is_sharded():
            placed = self.create(layout, is_zeroed=False)
            copy_into(tensor, placed, layout.shape, own_axes(tensor), stacked_axes(layout))
            return placed
        if layout.padded != layout.shape:
            tensor = self.padded(tensor, layout)
        return ttnn.reshape(self.permute(ttnn.reshape(tensor, layout.split), layout.order), layout.stacked)

    def padded(self, tensor: Any, layout: Arrangement) -> Any:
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

    def fetch(self, placed: Any, layout: Arrangement) -> Any:
        ttnn = self.ttnn
        if layout.is_native:
            return placed
        if not _suits_ttnn(layout):
            tensor = self.allocate(layout.shape, layout.storage)
            copy_into(placed, tensor, layout.shape, stacked_axes(layout), own_axes(tensor))
            return tensor
        tensor = ttnn.reshape(self.permute(ttnn.reshape(placed, layout.permuted), layout.inverse), layout.padded)
        return tensor if layout.padded == layout.shape else ttnn.slice(tensor, [0] * len(layout.shape), layout.shape)

    def permute(self, tensor: Any, order: list[int]) -> Any:
        return tensor if order == sorted(order) else self.ttnn.permute(tensor, order)


def _check(program: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    def refusal(name: str, problem: str) -> ValueError:
        return ValueError(f"{program['name']}: parameter {name} {problem}")

    first = next(iter(given))
    for name, tensor in given.items():
        if tensor.device().id() != given[first].device().id():
            raise refusal(name, f"is on another device than {first}")
        if (own := storage_of(tensor)) != (wanted := program["tensors"][name]["storage"]):
            hint = "name it in the option bfloat8_weights" if own == Format.BFLOAT8 else "convert it with ttnn.typecast"
            raise refusal(name, f"must be {wanted}, and is {own}; {hint}")
    for name, tensor in program["tensors"].items():
        if tensor["dtype"] in WIDE:
            raise refusal(name, f"is {tensor['dtype']}, which no ttnn tensor holds; use 32 bits, or pass host arrays")
    views = [view for launch in program["launches"] for view in launch["views"].values()]
    for view in (view for view in views if view["storage"] == Format.BFLOAT8):
        if not Arrangement(program["tensors"][view["tensor"]]["shape"], view).is_native:
            hint = "tile its last two axes in blocks that are multiples of 32, or pass host arrays"
            raise refusal(view["tensor"], f"is {Format.BFLOAT8}, which cannot be rearranged without loss; {hint}")
    for name in dict.fromkeys(view["tensor"] for view in views if view["writes"] and view["tensor"] in given):
        for other in given:
            if other != name and share_memory(given[name], given[other]):
                raise refusal(name, f"is written, and shares memory with {other}")


def run_resident(
    program: Mapping[str, Any], arguments: Arguments, sources: Mapping[str, str], built: dict[int, Any]
) -> None:
    """On a mesh, each chip runs the program on its own part of each tensor."""
    given = {name: tensor.handle for name, tensor in arguments.tensors.items() if tensor.handle is not None}
    _check(program, given)
    device = _ResidentDevice(next(iter(given.values())).device(), sources, built)
    device.check(program)
    results = run_program(program, device, given)
    topologies = [tensor.tensor_topology() for tensor in given.values()]
    split = [t for t in topologies if any(isinstance(each, device.ttnn.PlacementShard) for each in t.placements())]
    for name, tensor in arguments.tensors.items():
        if name in arguments.outputs:
            storage = program["tensors"][name]["storage"]
            handle = results[name] if name in results else device.allocate(tensor.shape, storage, is_zeroed=True)
            if split:  # as in ttnn's own operations. Otherwise one chip's part would pass for the whole
                handle.update_tensor_topology(split[0])
            arguments.tensors[name] = DeviceTensor(handle, tensor.shape, tensor.dtypes)
        elif name in results and not share_memory(results[name], tensor.handle):
            copy_into(results[name], tensor.handle, tensor.shape, own_axes(results[name]), own_axes(tensor.handle))
