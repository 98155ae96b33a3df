"""A simulated card, which keeps tensors from one launch to the next.

Calls on these tensors take the steps that calls on ttnn tensors take. Kernels run on simulated cores. The copies
between them, ttnn's and our own, are done by NumPy.
"""

import gc
import itertools
import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tilelang import limits

from ..ir import l1
from ..ir.tensors import Placement
from ..runtime.copying import COLUMNS, ROWS, Axis, paired_axes
from ..runtime.memory import Compiled, DeviceMemory, KeptTensor
from ..runtime.rearranging import Rearranger, stored_in
from ..runtime.tensors import StoredTensor, in_tiles, reshapes_in_place, tile_counts
from ..runtime.ttnn_device import NoRoomError
from .launch import run_launch
from .memory import TiledTensor, blank_words, numbers_in, words_for


@dataclass(frozen=True, eq=False, kw_only=True)
class SimulatedTensor(KeptTensor):
    """`words` has its shape. The padding of its tiles is junk, and is not kept."""

    words: np.ndarray = field(repr=False)

    @cached_property
    def tiled(self) -> TiledTensor:
        *leading, rows, columns = 1, 1, *self.shape
        return TiledTensor(self.words.reshape(math.prod(leading), rows, columns), self.dtype, self.is_row_major)


class SimulatedCard(DeviceMemory):
    """`l1_bytes` is what each core has for circular buffers and tensors together."""

    is_synchronous = True

    def __init__(self, arch: str, grid: tuple[int, int], l1_bytes: int, dram_bytes: int) -> None:
        self.arch, self.grid, self.l1_bytes, self.dram_bytes = arch, grid, l1_bytes, dram_bytes
        self._numbers = itertools.count()
        # What each live tensor takes, by its number: of the host's memory, of DRAM, and of each core's L1.
        self._on_host: dict[int, int] = {}
        self._in_dram: dict[int, int] = {}
        self._in_l1: dict[int, int] = {}

    @property
    def l1_taken(self) -> int:
        return sum(self._in_l1.values())

    def locate(self) -> "SimulatedCard":
        return self

    def device(self, tensor: Any, forms: Sequence[Compiled] = ()) -> "_Call":
        return _Call(self, forms)

    def store(self, array: np.ndarray, storage: str, is_moderate_weight: bool) -> SimulatedTensor:
        tensor = self.allocate(StoredTensor(array.shape, in_tiles(array.shape), storage))
        tensor.words[...] = words_for(array, storage)
        return replace(tensor, is_moderate_weight=is_moderate_weight)

    def parts(self, tensor: SimulatedTensor, storage: str) -> list[np.ndarray]:
        return [numbers_in(tensor.words, tensor.dtype).copy()]

    def allocate(self, form: StoredTensor, is_zeroed: bool = False) -> SimulatedTensor:
        """It is freed with its last view."""
        on_host, in_l1 = 4 * math.prod(form.shape), form.l1_bytes
        in_dram, most_on_host = 0 if in_l1 else form.bytes, limits.SIMULATED_TENSORS.most
        if (
            sum(self._on_host.values()) + on_host > most_on_host
            or sum(self._in_dram.values()) + in_dram > self.dram_bytes
        ):
            gc.collect()  # a model that is no longer used may still hold its weights
            if in_dram > (free := self.dram_bytes - sum(self._in_dram.values())):
                problem = (
                    f"needs {in_dram:,} bytes of DRAM, and the other tensors leave {free:,} of {self.dram_bytes:,}"
                )
                raise NoRoomError(f"a tensor of {form.shape} {problem}")
            limits.SIMULATED_TENSORS.check(sum(self._on_host.values()) + on_host, None)
        if in_l1 > (free := self.l1_bytes - self.l1_taken):
            raise NoRoomError(f"a tensor of {form.shape} needs {in_l1:,} bytes of each core's L1, which has {free:,}")
        words, number = blank_words(form.shape, is_zeroed), next(self._numbers)
        self._on_host[number], self._in_dram[number], self._in_l1[number] = on_host, in_dram, in_l1
        weakref.finalize(words, self._free, number).atexit = False
        stored = form.shape, form.padded_shape, form.dtype, form.placement, form.distribution, form.is_row_major
        return SimulatedTensor(*stored, memory=self, words=words)

    def _free(self, number: int) -> None:
        del self._on_host[number], self._in_dram[number], self._in_l1[number]


class _Call(Rearranger):
    def __init__(self, card: SimulatedCard, forms: Sequence[Compiled]) -> None:
        self._card, self._has_sounded = card, False
        self._launches = [(form, launch) for form in forms for launch in form.program.launches]

    @property
    def grid(self) -> tuple[int, int]:
        return self._card.grid

    def holds(self, tensor: Any) -> bool:
        return isinstance(tensor, SimulatedTensor) and tensor.memory is self._card

    def check(self, program: Mapping[str, Any]) -> None:
        name, arch, grid = program["name"], program["arch"], program["grid"]
        if arch != self._card.arch or grid[0] > self.grid[0] or grid[1] > self.grid[1]:
            found = f"a {self._card.arch} with a grid of {list(self.grid)}"
            raise ValueError(f"{name} was compiled for a {arch} with a grid of {grid}, but its tensors are on {found}")

    def alarm_has_sounded(self) -> bool:
        return self._has_sounded

    def launch(self, number: int, program: Mapping[str, Any], placed: Mapping[str, Any]) -> None:
        (form, launch), details = self._launches[number], program["launches"][number]
        if (taken := self._card.l1_taken) and (size := l1.usage(launch).bytes) > self._card.l1_bytes - taken:
            problem = (
                f"needs {size:,} bytes of L1 on each core, and the tensors in L1 leave {self._card.l1_bytes - taken:,}"
            )
            raise NoRoomError(f"{program['name']} {problem}; move some to DRAM, or give it a smaller l1_budget")
        if self._has_sounded or not details["after_alarm"]:
            limits.SIMULATED_BLOCKS.check(details["blocks"], launch.kernels[0].func.span)
            tensors = {name: tensor.tiled for name, tensor in placed.items()}
            outcome = run_launch(launch, form.program.tensix, form.code, details["cores"], tensors, program["scalars"])
            self._has_sounded |= outcome.has_sounded_alarm

    def allocate(self, shape: Sequence[int], storage: str, is_zeroed: bool = False) -> SimulatedTensor:
        return self.allocate_in(Placement.DRAM, shape, storage, is_zeroed)

    def allocate_in(self, place: Any, shape: Sequence[int], storage: str, is_zeroed: bool = False) -> SimulatedTensor:
        return self._card.allocate(stored_in(place, shape, storage, self.grid), is_zeroed)

    def allocate_rows(self, shape: Sequence[int], storage: str) -> SimulatedTensor:
        return self._card.allocate(StoredTensor(tuple(shape), tuple(shape), storage, is_row_major=True))

    def is_same(self, result: SimulatedTensor, own: SimulatedTensor) -> bool:
        return bool(np.may_share_memory(result.words, own.words))

    def copy(self, source: Any, target: Any, shape: Sequence[int], axes: tuple[list[Axis], list[Axis]]) -> None:
        if 0 not in shape:
            extents, sources, targets = zip(*paired_axes(shape, *axes), strict=True) if len(shape) else ((), (), ())
            read, written = _elements(source.tiled, extents, sources), _elements(target.tiled, extents, targets)
            written[0][written[1]] = read[0][read[1]]

    def copy_after_alarm(self, source: Any, target: Any) -> None:
        if self._has_sounded:
            self.write_back(source, target)

    def with_padding(self, tensor: SimulatedTensor) -> SimulatedTensor:
        padded = self.allocate(tensor.padded_shape, tensor.dtype)
        *_, rows, columns = 1, 1, *tensor.shape
        padded.words[..., :rows, :columns] = tensor.words
        return padded

    def reshape(self, tensor: SimulatedTensor, shape: Sequence[int]) -> SimulatedTensor:
        """As on a card, a kernel that writes to the result changes `tensor` only if no tile had to change."""
        words = tensor.words.reshape(shape)
        if reshapes_in_place(tensor.shape, words.shape):
            return replace(tensor, shape=words.shape, padded_shape=in_tiles(words.shape), words=words)
        return self._result(tensor, words)

    def permute(self, tensor: SimulatedTensor, order: list[int]) -> SimulatedTensor:
        return self._result(tensor, tensor.words.transpose(order))

    def concat(self, tensors: Sequence[SimulatedTensor], axis: int) -> SimulatedTensor:
        return self._result(tensors[0], np.concatenate([each.words for each in tensors], axis))

    def slice(self, tensor: SimulatedTensor, ranges: Sequence[range]) -> SimulatedTensor:
        return self._result(tensor, tensor.words[tuple(slice(each.start, each.stop, each.step) for each in ranges)])

    def _result(self, operand: SimulatedTensor, words: np.ndarray) -> SimulatedTensor:
        """ttnn's operations place a result as its operand is placed."""
        result = self.allocate_in(operand.placement, words.shape, operand.dtype)
        result.words[...] = words
        return result


def _elements(tensor: TiledTensor, extents: Sequence[int], axes: Sequence[Axis]) -> tuple[np.ndarray, Any]:
    """An array and an index into it, which together give the elements that a copy finds along these axes."""
    words, (_, height, width) = tensor.matrices.reshape(-1), tensor.matrices.shape
    across = [
        axis.chunk_stride // math.prod(tile_counts((height, width))) * height * width for axis in axes
    ]  # the chunks
    within = [{ROWS: width, COLUMNS: 1}.get(axis.role, 0) for axis in axes]
    if all(axis.chunk == 1 or axis.chunk >= extent for axis, extent in zip(axes, extents, strict=True)):
        steps = [far if axis.chunk == 1 else near for axis, far, near in zip(axes, across, within, strict=True)]
        return np.ndarray(extents, words.dtype, words, strides=[step * words.itemsize for step in steps]), ...
    places = zip(np.indices(extents, sparse=True), axes, across, within, strict=True)
    return words, sum(index // axis.chunk * far + index % axis.chunk * near for index, axis, far, near in places)
