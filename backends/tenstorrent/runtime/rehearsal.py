"""Goes through a call on ttnn tensors without a device, to list the moves that rearrange them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..ir.tensors import Placement
from .copying import Axis, paired_axes
from .rearranging import Rearranger, stored_in
from .tensors import StoredTensor, in_tiles, reshapes_in_place

COPY, RESHAPE, PERMUTE, CONCAT, SLICE = "copy", "ttnn.reshape", "ttnn.permute", "ttnn.concat", "ttnn.slice"


class Move(NamedTuple):
    """One launch of an operation that rearranges the kernel's parameter `tensor`, on the device's whole `grid`."""

    tensor: str
    operation: str
    before_launch: int  # one past the last launch, if it comes after all
    grid: tuple[int, int]
    source: StoredTensor
    target: StoredTensor
    order: Sequence[int] = ()  # of a permute
    axes: Sequence[tuple[int, Axis, Axis]] = ()  # of a copy: each extent, and where the source and the target have it


class Skipped(NamedTuple):
    """A launch whose threads return at once, as the alarm has not sounded."""

    cores: int
    queues: int
    grid: tuple[int, int]


class Rehearsal(Rearranger):
    """`moves` are in the order in which they run. `views` has each tensor as a launch gets it, by launch and view."""

    def __init__(self, given: Mapping[str, StoredTensor], grid: tuple[int, int]) -> None:
        self.moves: list[Move] = []
        self.skipped: list[Skipped] = []
        self.zeroed: list[StoredTensor] = []  # the host uploads their zeros
        self.views: dict[int, Mapping[str, StoredTensor]] = {}
        self._given, self._grid, self._next_launch = given, grid, 0
        self._names = {tensor: name for name, tensor in given.items()}

    @property
    def grid(self) -> tuple[int, int]:
        return self._grid

    def rehearse(self, program: Mapping[str, Any], outputs: Mapping[str, StoredTensor] | None = None) -> "Rehearsal":
        self._names |= {tensor: name for name, tensor in (outputs or {}).items()}
        self.run_in_place(program, self._given, outputs or {})
        return self

    def is_same(self, result: StoredTensor, own: StoredTensor) -> bool:
        return result is own

    def launch(self, number: int, program: Mapping[str, Any], placed: Mapping[str, Any]) -> None:
        launch = program["launches"][number]
        if launch["after_alarm"]:
            queues = sum(len(buffer["indices"]) for buffer in launch["circular_buffers"])
            self.skipped.append(Skipped(launch["cores"], queues, self._grid))
        else:
            self.views[number], self._next_launch = placed, number + 1
        for name, view in launch["views"].items():
            self._names[placed[name]] = view["tensor"]

    def copy_after_alarm(self, source: StoredTensor, target: StoredTensor) -> None:
        self.skipped.append(Skipped(min(source.pages, math.prod(self._grid)), 1, self._grid))

    def _moved(self, operation: str, source: StoredTensor, target: StoredTensor, **details: Any) -> StoredTensor:
        name = self._names[target] = self._names[source]
        self.moves.append(Move(name, operation, self._next_launch, self._grid, source, target, **details))
        return target

    def _viewed(self, tensor: StoredTensor, shape: Sequence[int]) -> StoredTensor:
        view = _like(tensor, shape)
        self._names[view] = self._names[tensor]
        return view

    def allocate(self, shape: Sequence[int], storage: str, is_zeroed: bool = False) -> StoredTensor:
        return self.allocate_in(Placement.DRAM, shape, storage, is_zeroed)

    def allocate_in(self, place: Any, shape: Sequence[int], storage: str, is_zeroed: bool = False) -> StoredTensor:
        tensor = stored_in(place, shape, storage, self._grid)
        self.zeroed += [tensor] * is_zeroed
        return tensor

    def allocate_rows(self, shape: Sequence[int], storage: str) -> StoredTensor:
        return StoredTensor(tuple(shape), tuple(shape), storage, is_row_major=True)

    def copy(self, source: Any, target: Any, shape: Sequence[int], axes: tuple[list[Axis], list[Axis]]) -> None:
        self._names[target] = self._names[source]
        if 0 not in shape:
            self._moved(COPY, source, target, axes=paired_axes(shape, *axes))

    def with_padding(self, tensor: StoredTensor) -> StoredTensor:
        return self._viewed(tensor, tensor.padded_shape)

    def reshape(self, tensor: StoredTensor, shape: Sequence[int]) -> StoredTensor:
        if reshapes_in_place(tensor.shape, shape):
            return self._viewed(tensor, shape)
        return self._moved(RESHAPE, tensor, _like(tensor, shape))

    def permute(self, tensor: StoredTensor, order: list[int]) -> StoredTensor:
        shape = tuple(tensor.shape[axis] for axis in order)
        if all(axis == place or tensor.shape[axis] == 1 for place, axis in enumerate(order)):
            return self._viewed(tensor, shape)
        return self._moved(PERMUTE, tensor, _like(tensor, shape), order=order)

    def concat(self, tensors: Sequence[StoredTensor], axis: int) -> StoredTensor:
        shape = list(tensors[0].shape)
        shape[axis] = sum(each.shape[axis] for each in tensors)
        return self._moved(CONCAT, tensors[0], _like(tensors[0], shape))

    def slice(self, tensor: StoredTensor, ranges: Sequence[range]) -> StoredTensor:
        shape = tuple(map(len, ranges))
        return tensor if shape == tensor.shape else self._moved(SLICE, tensor, _like(tensor, shape))


def _like(tensor: StoredTensor, shape: Sequence[int]) -> StoredTensor:
    """ttnn's operations place a result as its operand is placed."""
    return replace(tensor, shape=tuple(shape), padded_shape=in_tiles(shape))
