"""Runs on tensors that never leave the device."""

from collections.abc import Mapping
from typing import Any

from tilelang.targets.backend import Arguments, DeviceTensor

from ..ir.formats import BLOCK_FLOATS, WIDE, option_for
from .launcher import Arrangement
from .rearranging import Rearranger
from .rehearsal import Rehearsal
from .tensors import own_dtype, storage_of, stored_as


def _check(program: Mapping[str, Any], given: Mapping[str, Any], device: Rearranger) -> None:
    def refusal(name: str, problem: str) -> ValueError:
        return ValueError(f"{program['name']}: parameter {name} {problem}")

    first = next(iter(given))
    for name, tensor in given.items():
        if not device.holds(tensor):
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
            if other != name and device.is_same(given[name], given[other]):
                raise refusal(name, f"is written, and shares memory with {other}")


def _given(program: Mapping[str, Any], arguments: Arguments, device: Rearranger) -> dict[str, Any]:
    given = {name: tensor.handle for name, tensor in arguments.tensors.items() if tensor.handle is not None}
    _check(program, given, device)
    return given


def _placed_outputs(
    program: Mapping[str, Any], arguments: Arguments, device: Rearranger, needs_zeros: bool
) -> dict[str, Any]:
    """A new tensor for each output that the caller has given a place."""
    outputs = {}
    for name, tensor in arguments.tensors.items():
        if tensor.memory_config is not None:
            described = program["tensors"][name]
            form = tensor.shape, described["storage"], needs_zeros and not described["filled"]
            try:
                outputs[name] = device.allocate_in(tensor.memory_config, *form)
            except ValueError as error:
                raise ValueError(f"{program['name']}: parameter {name} {error}") from None
    return outputs


def rehearse_resident(program: Mapping[str, Any], arguments: Arguments, device: Rearranger) -> Rehearsal:
    """What `run_resident` would do."""
    given = _given(program, arguments, device)
    outputs = {name: stored_as(each) for name, each in _placed_outputs(program, arguments, device, False).items()}
    rehearsal = Rehearsal({name: stored_as(tensor) for name, tensor in given.items()}, device.grid)
    return rehearsal.rehearse(program, outputs)


def run_resident(program: Mapping[str, Any], arguments: Arguments, device: Rearranger) -> dict[str, DeviceTensor]:
    """Gives the outputs. On a mesh, each chip runs the program on its own part of each tensor."""
    given, outputs = _given(program, arguments, device), {}
    device.check(program)
    results = device.run_in_place(program, given, _placed_outputs(program, arguments, device, True))
    for name, tensor in arguments.tensors.items():
        if name in arguments.outputs:
            storage = program["tensors"][name]["storage"]
            handle = results[name] if name in results else device.allocate(tensor.shape, storage, is_zeroed=True)
            device.spread_like(handle, given.values())
            outputs[name] = DeviceTensor(handle, tensor.shape, tensor.dtypes)
    return outputs
