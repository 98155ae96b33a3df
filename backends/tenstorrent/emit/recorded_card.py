"""A card that runs nothing, and writes down what it is asked to do, as the steps of an exported model.

Calls on its tensors take the steps that calls on ttnn tensors take, so an export does just what a compiled model does.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tilelang.targets.device import OnChip
from tilelang.targets.recorder import Recorder

from ..ir.program import TT_METAL_VERSION
from ..ir.tensors import Placement
from ..runtime.copying import Axis, describe_copy, own_axes, paired_axes
from ..runtime.launcher import scalar_word
from ..runtime.memory import Compiled, DeviceMemory, KeptTensor
from ..runtime.rearranging import Rearranger, stored_in
from ..runtime.run_model import MODEL_FORMAT_VERSION
from ..runtime.tensors import in_tiles, reshapes_in_place
from .export import model_files


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedTensor(KeptTensor):
    """A view has the `buffer` of the tensor that it shows."""

    value: int
    buffer: int


class RecordedCard(DeviceMemory, Recorder):
    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__()
        self.arch, self.grid = str(description["arch"]), (int(description["grid"][0]), int(description["grid"][1]))
        self._folders: dict[tuple[tuple[str, str], ...], str] = {}  # of each kernel, by its sources
        self._place = object()  # programs keep this with their uploads, and must not keep the weights
        self._sources: dict[str, str] = {}
        self._launches: dict[str, int] = {}  # by their JSON

    def locate(self) -> object:
        return self._place

    def device(self, tensor: Any, forms: Sequence[Compiled] = ()) -> "_Call":
        return _Call(self, forms)

    def store(self, array: np.ndarray, storage: str, is_moderate_weight: bool) -> RecordedTensor:
        return replace(self.tensor(self.new_value(), array.shape, storage), is_moderate_weight=is_moderate_weight)

    def upload_weights(self, array: np.ndarray, storage: str | None = None) -> Any:
        self.weights.append((array, tensor := super().upload_weights(array, storage)))
        return tensor

    def parts(self, tensor: Any, storage: str) -> list[np.ndarray]:
        raise ValueError("a tensor has no contents while its model is exported")

    def failures(self, flags: RecordedTensor, messages: Sequence[str]) -> list[str]:
        self.record("check_assertions", [flags.value], storage=flags.dtype, messages=list(messages))
        return []

    def tensor(self, value: int, shape: Sequence[int], storage: str) -> RecordedTensor:
        return RecordedTensor(tuple(shape), in_tiles(shape), str(storage), memory=self, value=value, buffer=value)

    def value_of(self, tensor: RecordedTensor) -> int:
        return tensor.value

    def storage_of(self, tensor: RecordedTensor) -> str:
        return tensor.dtype

    def keep(self, tensor: RecordedTensor, state: RecordedTensor) -> None:
        if tensor.buffer != state.buffer:
            self.device(tensor).write_back(tensor, state)

    def number_of(self, name: str, launch: Mapping[str, Any], sources: Mapping[str, str]) -> int:
        """Its place among the model's launches. Equal launches have one place, and equal kernels one folder."""
        if (key := tuple(sorted(sources.items()))) not in self._folders:
            self._folders[key] = f"kernels/{len(self._folders):03}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}"

        def moved(form: Mapping[str, Any]) -> dict[str, Any]:
            file = f"{self._folders[key]}/{form['file']}"
            if not form.get("forms"):
                self._sources[file] = sources[form["file"]]
            return {**form, "file": file} | ({"forms": [*map(moved, form["forms"])]} if "forms" in form else {})

        own = {**launch, "kernels": {kind: moved(kernel) for kind, kernel in launch["kernels"].items()}}
        return self._launches.setdefault(json.dumps(own), len(self._launches))

    def files(self, model: Mapping[str, Any], on_host: ModuleType) -> dict[Path, bytes]:
        header = {"format_version": MODEL_FORMAT_VERSION, "tt_metal": TT_METAL_VERSION}
        kernels = {"sources": list(self._sources), "launches": [*map(json.loads, self._launches)]}
        described = {**header, "arch": self.arch, "grid": self.grid, **model, **kernels}
        return model_files(described, self._sources, on_host)


class _Call(Rearranger):
    """Its launches have one alarm, and so one `call` in their steps."""

    def __init__(self, card: RecordedCard, forms: Sequence[Compiled]) -> None:
        self._card, self._forms, self._number = card, forms, len(card.steps)

    @property
    def grid(self) -> tuple[int, int]:
        return self._card.grid

    def holds(self, tensor: Any) -> bool:
        return isinstance(tensor, RecordedTensor) and tensor.memory is self._card

    def launch(self, number: int, program: Mapping[str, Any], placed: Mapping[str, Any]) -> None:
        sources = {file: text for form in self._forms for file, text in form.sources.items()}
        self._launch(program, program["launches"][number], sources, placed)

    def _launch(
        self,
        program: Mapping[str, Any],
        launch: Mapping[str, Any],
        sources: Mapping[str, str],
        placed: Mapping[str, RecordedTensor],
    ) -> None:
        scalars = (scalar for kernel in launch["kernels"].values() for scalar in kernel["scalars"])
        self._card.record(
            "launch",
            [tensor.value for tensor in placed.values()],
            name=program["name"],
            call=self._number,
            launch=self._card.number_of(program["name"], _in_words(launch), sources),
            views=list(placed),
            scalars={each["name"]: _signed(scalar_word(each, program)) for each in scalars},
        )

    def alarm_has_sounded(self) -> bool:
        problem = "has met NaN, an infinity or a very large number, and has no exact form for those"
        self._card.record("check_alarm", [], call=self._number, message=f"{self._forms[0].program.name} {problem}")
        return False

    def allocate(self, shape: Sequence[int], storage: str, is_zeroed: bool = False) -> RecordedTensor:
        return self.allocate_in(Placement.DRAM, shape, storage, is_zeroed)

    def allocate_in(self, place: Any, shape: Sequence[int], storage: str, is_zeroed: bool = False) -> RecordedTensor:
        stored = stored_in(place, shape, storage, self.grid)
        in_l1 = asdict(place if isinstance(place, OnChip) else OnChip()) if stored.placement.is_in_l1 else None
        form = {"shape": [*shape], "storage": storage, "in_l1": in_l1, "is_zeroed": is_zeroed}
        tensor = self._card.tensor(self._card.record("allocate", [], call=self._number, **form), shape, storage)
        return replace(tensor, placement=stored.placement, distribution=stored.distribution)

    def allocate_rows(self, shape: Sequence[int], storage: str) -> RecordedTensor:
        value = self._card.record("allocate_rows", [], shape=list(shape), storage=storage)
        return replace(self._card.tensor(value, shape, storage), padded_shape=tuple(shape), is_row_major=True)

    def is_same(self, result: RecordedTensor, own: RecordedTensor) -> bool:
        return result.buffer == own.buffer

    def copy(self, source: Any, target: Any, shape: Sequence[int], axes: tuple[list[Axis], list[Axis]]) -> None:
        self._copy(source, target, paired_axes(shape, *axes), False)

    def copy_after_alarm(self, source: Any, target: Any) -> None:
        self._copy(source, target, paired_axes(target.shape, own_axes(source), own_axes(target)), True)

    def _copy(self, source: Any, target: Any, axes: Sequence[tuple[int, Axis, Axis]], after_alarm: bool) -> None:
        if all(extent for extent, *_ in axes):
            program, sources = describe_copy(source, target, axes, self.grid, after_alarm)
            placed = {"source": source, "target": target}
            self._launch({**program, "name": "copy"}, program["launches"][0], sources, placed)

    def with_padding(self, tensor: RecordedTensor) -> RecordedTensor:
        return self._made("with_padding", [tensor], tensor.padded_shape, is_view=True)

    def reshape(self, tensor: RecordedTensor, shape: Sequence[int]) -> RecordedTensor:
        if tuple(shape) == tensor.shape:
            return tensor
        return self._made("reshape", [tensor], shape, is_view=reshapes_in_place(tensor.shape, shape))

    def permute(self, tensor: RecordedTensor, order: list[int]) -> RecordedTensor:
        return self._made("permute", [tensor], [tensor.shape[axis] for axis in order], order=list(order))

    def concat(self, tensors: Sequence[RecordedTensor], axis: int) -> RecordedTensor:
        shape = list(tensors[0].shape)
        shape[axis] = sum(each.shape[axis] for each in tensors)
        return self._made("concat", tensors, shape, axis=axis)

    def slice(self, tensor: RecordedTensor, ranges: Sequence[range]) -> RecordedTensor:
        starts, stops, steps = ([getattr(each, name) for each in ranges] for name in ("start", "stop", "step"))
        return self._made("slice", [tensor], [*map(len, ranges)], starts=starts, stops=stops, steps=steps)

    def _made(
        self, op: str, operands: Sequence[RecordedTensor], shape: Sequence[int], is_view: bool = False, **details: Any
    ) -> RecordedTensor:
        """ttnn's operations place a result as its operand is placed."""
        value, first = self._card.record(op, [each.value for each in operands], shape=[*shape], **details), operands[0]
        made = replace(first, shape=tuple(shape), padded_shape=in_tiles(shape), value=value)
        return made if is_view else replace(made, buffer=value, is_moderate_weight=False)


def _in_words(launch: Mapping[str, Any]) -> dict[str, Any]:
    """A float scalar is exported as its bits, as JSON has no NaN or infinity."""

    def own(kernel: Mapping[str, Any]) -> dict[str, Any]:
        return {**kernel, "scalars": [{**each, "is_float": False} for each in kernel["scalars"]]}

    return {**launch, "kernels": {kind: own(kernel) for kind, kernel in launch["kernels"].items()}}


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)
