"""Goes through a call on ttnn tensors without a device, to list the moves that rearrange them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .copying import Axis, paired_axes
from .rearranging import Rearranger
from .tensors import TILE, StoredTensor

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
        tensor = StoredTensor(tuple(shape), _padded(shape), storage)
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
        """ttnn gives a view where every tile stays as it is."""
        (old_rows, old_columns), (rows, columns) = (1, 1, *tensor.shape)[-2:], (1, 1, *shape)[-2:]
        if columns == old_columns and (rows == old_rows or rows % TILE == old_rows % TILE == 0):
            return self._viewed(tensor, shape)
        return self._moved(RESHAPE, tensor, _like(tensor, shape))

    def permute(self, tensor: StoredTensor, order: list[int]) -> StoredTensor:
        shape = tuple(tensor.shape[axis] for axis in order)
        if all(axis == place or tensor.shape[axis] == 1 for place, axis in enumerate(order)):
            return self._viewed(tensor, shape)
        return self._moved(PERMUTE, tensor, _like(tensor, shape), order=order)

    def concat(self, first: StoredTensor, second: StoredTensor, axis: int) -> StoredTensor:
        shape = list(first.shape)
        shape[axis] += second.shape[axis]
        return self._moved(CONCAT, first, _like(first, shape))

    def slice(self, tensor: StoredTensor, ends: Sequence[int]) -> StoredTensor:
        if tuple(ends) == tensor.shape:
            return tensor
        return self._moved(SLICE, tensor, _like(tensor, ends))


def _padded(shape: Sequence[int]) -> tuple[int, ...]:
    *leading, rows, columns = (1,) * (2 - len(shape)) + tuple(shape)
    return (*leading, rows + -rows % TILE, columns + -columns % TILE)


def _like(tensor: StoredTensor, shape: Sequence[int]) -> StoredTensor:
    """ttnn's operations place a result as its operand is placed."""
    return replace(tensor, shape=tuple(shape), padded_shape=_padded(shape))
