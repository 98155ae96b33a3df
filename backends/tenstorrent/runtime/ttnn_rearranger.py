"""Allocates and rearranges ttnn tensors on their device."""

from collections.abc import Iterable, Sequence
from typing import Any

from tilelang.targets.device import OnChip

from ..ir.tensors import Placement
from .copying import Axis, copy_into, own_axes
from .rearranging import Rearranger
from .tensors import StoredTensor, share_memory
from .ttnn_device import TtnnDevice


class TtnnRearranger(TtnnDevice, Rearranger):
    # Its tensors are on the device already, so they are laid out there.
    create, place, fetch = Rearranger.create, Rearranger.place, Rearranger.fetch

    @property
    def grid(self) -> tuple[int, int]:
        size = self.device.compute_with_storage_grid_size()
        return size.x, size.y

    def holds(self, tensor: Any) -> bool:
        return not isinstance(tensor, StoredTensor) and tensor.device().id() == self.device.id()

    def allocate_in(self, place: Any, shape: Sequence[int], storage: str, is_zeroed: bool = False) -> Any:
        if not isinstance(config := self._config(place), self.ttnn.MemoryConfig):
            raise ValueError(f'needs a ttnn.MemoryConfig, "dram" or "l1" as its memory_config, not {place!r}')
        try:
            return self.allocate(shape, storage, is_zeroed, config)
        except RuntimeError as error:
            reason = str(error).partition("info:")[2].partition("backtrace:")[0].strip() or str(error)
            raise ValueError(
                f"has shape {tuple(shape)}, and ttnn cannot give it this memory_config: {reason}"
            ) from None

    def is_in(self, place: Any, tensor: Any) -> bool:
        return isinstance(config := self._config(place), self.ttnn.MemoryConfig) and tensor.memory_config() == config

    def _config(self, place: Any) -> Any:
        if isinstance(place, OnChip):
            return self.config_in_l1(place.shard, place.cores)
        configs: dict[str, Any] = {
            Placement.DRAM: self.ttnn.DRAM_MEMORY_CONFIG,
            Placement.L1: self.ttnn.L1_MEMORY_CONFIG,
        }
        return configs.get(place, place) if isinstance(place, str) else place

    def allocate_rows(self, shape: Sequence[int], storage: str) -> Any:
        ttnn = self.ttnn
        form = ttnn.Shape(list(shape)), getattr(ttnn, storage), ttnn.ROW_MAJOR_LAYOUT
        return ttnn.allocate_tensor_on_device(*form, self.device, ttnn.DRAM_MEMORY_CONFIG)

    def spread_like(self, result: Any, operands: Iterable[Any]) -> None:
        for topology in (tensor.tensor_topology() for tensor in operands):
            if any(isinstance(each, self.ttnn.PlacementShard) for each in topology.placements()):
                result.update_tensor_topology(topology)
                return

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

    def concat(self, tensors: Sequence[Any], axis: int) -> Any:
        return self.ttnn.concat(list(tensors), axis)

    def slice(self, tensor: Any, ranges: Sequence[range]) -> Any:
        return self.ttnn.slice(tensor, [r.start for r in ranges], [r.stop for r in ranges], [r.step for r in ranges])
