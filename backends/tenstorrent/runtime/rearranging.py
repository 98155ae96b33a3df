"""Which operations on the device take a tensor to a layout, and back.

ttnn_rearranger.py runs them on a card, the simulator has its own, and rehearsal.py lists them for the timing model.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilelang.targets.device import OnChip

from ..ir.tensors import Distribution, Placement
from .copying import Axis, own_axes, stacked_axes
from .launcher import Arrangement, Device, run_program
from .tensors import (
    TILE,
    StoredTensor,
    in_tiles,
    is_plain,
    is_row_major,
    own_dtype,
    spread_over,
    storage_of,
    tile_counts,
)


def stored_in(place: Any, shape: Sequence[int], storage: str, grid: tuple[int, int]) -> StoredTensor:
    """For a device that is not ttnn's. Raises a `ValueError` that reads on from the tensor's name."""
    form = tuple(shape), in_tiles(shape), storage
    if isinstance(place, OnChip) and place.shard:
        shards = Distribution(place.cores, tuple(tile_counts(shape)), tuple(tile_counts(place.shard)))
        return StoredTensor(*form, Placement.L1_SHARDED, shards)
    if isinstance(place, OnChip) or (isinstance(place, str) and place == Placement.L1):
        return StoredTensor(*form, Placement.L1, spread_over(grid))
    if not isinstance(place, str) or place != Placement.DRAM:
        raise ValueError(f'needs "dram" or "l1" as its memory_config, not {place!r}')
    return StoredTensor(*form)


def _suits_ttnn(layout: Arrangement) -> bool:
    keeps_columns = layout.axes[1] == len(layout.shape) - 1
    return layout.storage == "bfloat16" and keeps_columns and 0 not in layout.shape


class Rearranger(Device):
    """Makes each layout on the device: by ttnn's operations where those serve, or else by our own copy."""

    @property
    @abstractmethod
    def grid(self) -> tuple[int, int]:
        """The columns and rows of the device's cores."""

    def holds(self, tensor: Any) -> bool:
        """Whether a tensor is on this device."""
        return True

    def check(self, program: Mapping[str, Any]) -> None:
        """Refuses a program that was compiled for another kind of device."""

    @abstractmethod
    def allocate(self, shape: Sequence[int], storage: str, is_zeroed: bool = False) -> Any:
        """A new tensor, interleaved in DRAM."""

    @abstractmethod
    def allocate_rows(self, shape: Sequence[int], storage: str) -> Any:
        """Likewise, but row-major."""

    @abstractmethod
    def allocate_in(self, place: Any, shape: Sequence[int], storage: str, is_zeroed: bool = False) -> Any:
        """`place` is a caller's memory_config. Raises a `ValueError` that reads on from the tensor's name."""

    def is_in(self, place: Any, tensor: Any) -> bool:
        return isinstance(place, str) and tensor.placement == place

    def spread_like(self, result: Any, operands: Iterable[Any]) -> None:
        """On a mesh, a result is split over the chips if an operand is. Else one part would pass for the whole."""

    @abstractmethod
    def copy(self, source: Any, target: Any, shape: Sequence[int], axes: tuple[list[Axis], list[Axis]]) -> None:
        """As `copy_into`, with the axes of the source and of the target."""

    @abstractmethod
    def copy_after_alarm(self, source: Any, target: Any) -> None:
        """A copy that the device makes only if the alarm has sounded."""

    @abstractmethod
    def with_padding(self, tensor: Any) -> Any:
        """A view whose shape takes in the padding."""

    @abstractmethod
    def is_same(self, result: Any, own: Any) -> bool:
        """Whether a result is already in the caller's own tensor."""

    # ttnn's operations of these names

    @abstractmethod
    def reshape(self, tensor: Any, shape: Sequence[int]) -> Any: ...

    @abstractmethod
    def permute(self, tensor: Any, order: list[int]) -> Any: ...

    @abstractmethod
    def concat(self, tensors: Sequence[Any], axis: int) -> Any: ...

    @abstractmethod
    def slice(self, tensor: Any, ranges: Sequence[range]) -> Any: ...

    def run_in_place(
        self, program: Mapping[str, Any], given: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """As `run`, but a result ends up in its tensor among the `given`, or among the new `outputs`."""
        views = [view for launch in program["launches"] for view in launch["views"].values()]
        shapes = {name: tensor["shape"] for name, tensor in program["tensors"].items()}
        rearranged = {view["tensor"] for view in views if not Arrangement(shapes[view["tensor"]], view).is_native}
        results = self.run(program, {**given, **{name: outputs[name] for name in outputs.keys() - rearranged}})
        for name, own in {**given, **outputs}.items():
            if name in results and not self.is_same(results[name], own):
                self.write_back(results[name], own)
        return results | dict(outputs)

    def run(self, program: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """As `run_program`. The launches after an alarm work on a spare of each tensor that cannot be written twice."""
        tensors, spares = dict(given), program.get("spares", {})
        for spare, name in spares.items():
            if name in given:
                allocate = self.allocate_rows if is_row_major(given[name]) else self.allocate
                tensors[spare] = allocate(tuple(given[name].shape), storage_of(given[name]))
                self.write_back(given[name], tensors[spare])
        results = run_program(program, self, tensors)
        for spare, name in spares.items():
            if name in results and (right := results.pop(spare, tensors.get(spare))) is not None:
                self.copy_after_alarm(right, results[name])
        return results

    def create(self, layout: Arrangement, is_zeroed: bool) -> Any:
        return self.allocate(layout.shape if layout.is_native else layout.stacked, layout.storage, is_zeroed)

    def place(self, tensor: Any, layout: Arrangement) -> Any:
        if is_row_major(tensor) != layout.is_row_major:
            allocate = self.allocate_rows if layout.is_row_major else self.allocate
            given, tensor = tensor, allocate(layout.shape, layout.storage)
            self.write_back(given, tensor)
        if layout.is_row_major or (is_plain(tensor, layout.storage) and layout.is_native):
            return tensor
        if not (is_plain(tensor) and _suits_ttnn(layout)) or tensor.is_sharded():
            placed = self.create(layout, is_zeroed=False)
            self.copy(tensor, placed, layout.shape, (own_axes(tensor), stacked_axes(layout)))
            return placed
        if layout.padded != layout.shape:
            tensor = self._padded(tensor, layout)
        return self.reshape(self._permuted(self.reshape(tensor, layout.split), layout.order), layout.stacked)

    def fetch(self, placed: Any, layout: Arrangement) -> Any:
        if layout.is_native or layout.is_row_major:
            return placed
        if not _suits_ttnn(layout):
            tensor = self.allocate(layout.shape, layout.storage)
            self.copy(placed, tensor, layout.shape, (stacked_axes(layout), own_axes(tensor)))
            return tensor
        tensor = self.reshape(self._permuted(self.reshape(placed, layout.permuted), layout.inverse), layout.padded)
        return tensor if layout.padded == layout.shape else self.slice(tensor, [*map(range, layout.shape)])

    def write_back(self, result: Any, given: Any) -> None:
        """Copies what `run_program` gave for a tensor into the caller's own."""
        self.copy(result, given, given.shape, (own_axes(result), own_axes(given)))

    def copied(self, tensor: Any, place: Any = Placement.DRAM) -> Any:
        """A plain copy, as `is_plain` has it."""
        copy = self.allocate_in(place, tuple(tensor.shape), storage_of(tensor))
        self.spread_like(copy, [tensor])
        self.write_back(tensor, copy)
        return copy

    def with_axes_in(self, tensor: Any, order: list[int]) -> Any:
        """As `permute`, for any dtype and order."""
        *_, rows, columns = -1, *range(len(order))
        if own_dtype(tensor) == "bfloat16" and (order[-1] == columns or order == [*range(rows), columns, rows]):
            return self.permute(tensor, order)
        shape, axes = [tensor.shape[axis] for axis in order], own_axes(tensor)
        permuted = self.allocate(shape, own_dtype(tensor))
        self.copy(tensor, permuted, shape, ([axes[axis] for axis in order], own_axes(permuted)))
        return permuted

    def _padded(self, tensor: Any, layout: Arrangement) -> Any:
        """With anything in the padding, as the reader masks it. Parts are joined only at the edges of tiles."""
        tensor = self.with_padding(tensor)
        wanted = [1] * (len(tensor.shape) - len(layout.shape)) + layout.padded
        for axis, size in enumerate(wanted):
            shape = list(tensor.shape)
            if (missing := size - shape[axis]) > 0:
                is_tiled = axis >= len(wanted) - 2
                shape[axis] = -(-missing // TILE) * TILE if is_tiled else missing
                tensor = self.concat([tensor, self.allocate(shape, layout.storage)], axis)
        return self.slice(tensor, [*map(range, wanted)])

    def _permuted(self, tensor: Any, order: list[int]) -> Any:
        return tensor if order == sorted(order) else self.permute(tensor, order)
