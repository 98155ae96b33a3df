"""Runs on ttnn tensors, which never leave the device."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilelang.targets.backend import Arguments, DeviceTensor

from ..ir.formats import BLOCK_FLOATS, WIDE, option_for
from .copying import Axis, copy_into, own_axes
from .launcher import Arrangement, Device
from .rearranging import Rearranger
from .rehearsal import Rehearsal
from .tensors import own_dtype, share_memory, storage_of, stored_as
from .ttnn_device import TtnnDevice


class ResidentDevice(Rearranger, TtnnDevice):
    def allocate(self, shape: Sequence[int], storage: str, is_zeroed: bool = False, memory_config: Any = None) -> Any:
        return TtnnDevice.allocate(self, shape, storage, is_zeroed, memory_config)

    def allocate_rows(self, shape: Sequence[int], storage: str) -> Any:
        ttnn = self.ttnn
        form = ttnn.Shape(list(shape)), getattr(ttnn, storage), ttnn.ROW_MAJOR_LAYOUT
        return ttnn.allocate_tensor_on_device(*form, self.device, ttnn.DRAM_MEMORY_CONFIG)

    def is_same(self, result: Any, own: Any) -> bool:
        return share_memory(result, own)

    def copy(self, source: Any, target: Any, shape: Sequence[int], axes: tuple[list[Axis], list[Axis]]) -> None:
        copy_into(source, target, shape, *axes)

    def copy_after_alarm(self, source: Any, target: Any) -> None:
        copy_into(source, target, target.shape, own_axes(source), own_axes(target), after_alarm_of=self)

    def with_padding(self, tensor: Any) -> Any:
        return self.ttnn.reshape(tensor, tensor.padded_shape, tensor.padded_shape)

    def reshape(self, tensor: Any, shape: Sequence[int]) -> Any:
        return self.ttnn.reshape(tensor, shape)

    def permute(self, tensor: Any, order: list[int]) -> Any:
        return self.ttnn.permute(tensor, order)

    def concat(self, first: Any, second: Any, axis: int) -> Any:
        return self.ttnn.concat([first, second], axis)

    def slice(self, tensor: Any, ends: Sequence[int]) -> Any:
        return self.ttnn.slice(tensor, [0] * len(ends), ends)


def _check(program: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    def refusal(name: str, problem: str) -> ValueError:
        return ValueError(f"{program['name']}: parameter {name} {problem}")

    first = next(iter(given))
    for name, tensor in given.items():
        if tensor.device().id() != given[first].device().id():
            raise refusal(name, f"is on another device than {first}")
        if (wanted := program["tensors"][name]["storage"]) not in (own := storage_of(tensor), own_dtype(tensor)):
            hint = (
                f"name it in the option {option_for(own)}" if own in BLOCK_FLOATS else "convert it with ttnn.typecast"
            )
            raise refusal(name, f"must be {wanted}, and is {own}; {hint}")
    for name, tensor in program["tensors"].items():
        if tensor["dtype"] in WIDE:
            raise refusal(name, f"is {tensor['dtype']}, which no ttnn tensor holds; use 32 bits, or pass host arrays")
    views = [view for launch in program["launches"] for view in launch["views"].values()]
    for view in (view for view in views if view["storage"] in BLOCK_FLOATS):
        if not Arrangement(program["tensors"][view["tensor"]]["shape"], view).is_native:
            hint = "tile its last two axes in blocks that are multiples of 32, or pass host arrays"
            raise refusal(view["tensor"], f"is {view['storage']}, which cannot be rearranged without loss; {hint}")
    for name in dict.fromkeys(view["tensor"] for view in views if view["writes"] and view["tensor"] in given):
        for other in given:
            if other != name and share_memory(given[name], given[other]):
                raise refusal(name, f"is written, and shares memory with {other}")


def _given(program: Mapping[str, Any], arguments: Arguments) -> dict[str, Any]:
    given = {name: tensor.handle for name, tensor in arguments.tensors.items() if tensor.handle is not None}
    _check(program, given)
    return given


def _allocated_in(device: TtnnDevice, memory_config: Any, shape: Sequence[int], storage: str, is_zeroed: bool) -> Any:
    """Raises a `ValueError` that reads on from the tensor's name."""
    if not isinstance(memory_config, device.ttnn.MemoryConfig):
        raise ValueError(f"needs a ttnn.MemoryConfig as its memory_config, not {type(memory_config).__name__}")
    try:
        return device.allocate(shape, storage, is_zeroed, memory_config)
    except RuntimeError as error:
        reason = str(error).partition("info:")[2].partition("backtrace:")[0].strip() or str(error)
        raise ValueError(f"has shape {tuple(shape)}, and ttnn cannot give it this memory_config: {reason}") from None


def _placed_outputs(
    program: Mapping[str, Any], arguments: Arguments, device: TtnnDevice, needs_zeros: bool
) -> dict[str, Any]:
    """A new tensor for each output that the caller has given a place."""
    outputs = {}
    for name, tensor in arguments.tensors.items():
        if tensor.memory_config is not None:
            described = program["tensors"][name]
            form = tensor.shape, described["storage"], needs_zeros and not described["filled"]
            try:
                outputs[name] = _allocated_in(device, tensor.memory_config, *form)
            except ValueError as error:
                raise ValueError(f"{program['name']}: parameter {name} {error}") from None
    return outputs


def rehearse_resident(program: Mapping[str, Any], arguments: Arguments) -> Rehearsal:
    """What `run_resident` would do."""
    given = _given(program, arguments)
    device = TtnnDevice(next(iter(given.values())).device(), {}, {})
    outputs = {name: stored_as(each) for name, each in _placed_outputs(program, arguments, device, False).items()}
    size = device.device.compute_with_storage_grid_size()
    rehearsal = Rehearsal({name: stored_as(tensor) for name, tensor in given.items()}, (size.x, size.y))
    return rehearsal.rehearse(program, outputs)


def moved_to(tensor: Any, memory_config: Any) -> Any:
    """A copy, unless the tensor is there already."""
    if tensor.memory_config() == memory_config:
        return tensor
    device = ResidentDevice(tensor.device(), {}, {})
    try:
        moved = _allocated_in(device, memory_config, tuple(tensor.shape), storage_of(tensor), False)
    except ValueError as error:
        raise ValueError(f"the result {error}") from None
    moved.update_tensor_topology(tensor.tensor_topology())
    device.write_back(tensor, moved)
    return moved


def run_resident(
    program: Mapping[str, Any], arguments: Arguments, sources: Mapping[str, str], built: dict[int, Any]
) -> Device:
    """On a mesh, each chip runs the program on its own part of each tensor. Gives the device, for its alarm."""
    given = _given(program, arguments)
    device = ResidentDevice(next(iter(given.values())).device(), sources, built)
    device.check(program)
    results = device.run_in_place(program, given, _placed_outputs(program, arguments, device, True))
    topologies = [tensor.tensor_topology() for tensor in given.values()]
    split = [t for t in topologies if any(isinstance(each, device.ttnn.PlacementShard) for each in t.placements())]
    for name, tensor in arguments.tensors.items():
        if name in arguments.outputs:
            storage = program["tensors"][name]["storage"]
            handle = results[name] if name in results else device.allocate(tensor.shape, storage, is_zeroed=True)
            if split:  # as in ttnn's own operations. Otherwise one chip's part would pass for the whole
                handle.update_tensor_topology(split[0])
            arguments.tensors[name] = DeviceTensor(handle, tensor.shape, tensor.dtypes)
    return device
