"""Times a model's call on a card: its kernels on tensors as they lie, its moves, its transfers and its dispatch."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from tilelang.targets.timed_memory import Spent, TimedMemory

from ..ir.formats import Format
from ..ir.machine import machine_of
from ..ir.tensors import Distribution, Placement
from ..runtime.launcher import is_moderate
from ..runtime.rehearsal import Rehearsal
from ..runtime.tensors import StoredTensor
from ..timing.model import Timing
from ..timing.moves import MoveCode, loop_of
from ..timing.play import play
from .floor import LAUNCH_CYCLES


class TimedCard(TimedMemory):
    def __init__(self, description: Mapping[str, Any]) -> None:
        self._machine, self._clock_mhz = machine_of(description), float(description["clock_mhz"])
        self._grid = columns, rows = int(description["grid"][0]), int(description["grid"][1])
        self._cores = Distribution(tuple((x, y) for y in range(rows) for x in range(columns)))
        self._gap = round(self._machine.dispatch_us * self._clock_mhz)
        self._given: set[StoredTensor] = set()  # what no kernel has made
        self._moderate: set[StoredTensor] = set()
        self._known: dict[Hashable, Any] = {}  # so that equal work is played once
        self.title = f"{description['arch']} ({columns}x{rows} cores)"

    def resident(self, shape: Sequence[int], dtype: str, weights: np.ndarray | None = None) -> StoredTensor:
        tensor = self._rehearsal().allocate(tuple(shape) or (1,), Format.holding(dtype))
        self._given.add(tensor)
        if weights is not None and is_moderate(_without_repeats(weights)):
            self._moderate.add(tensor)
        return tensor

    def upload(self, array: np.ndarray) -> StoredTensor:
        tensor = self.resident(array.shape, array.dtype.name)
        self.spent += Spent(uploads=self._transfer(_bytes(tensor)))
        return tensor

    def download(self, tensor: StoredTensor, dtype: str) -> np.ndarray:
        self.spent += Spent(downloads=self._transfer(_bytes(tensor)))
        return np.broadcast_to(np.zeros((), dtype), tensor.shape)

    def reshape(self, tensor: StoredTensor, shape: Sequence[int]) -> StoredTensor:
        rehearsal = self._rehearsal(tensor)
        result = rehearsal.reshape(tensor, tuple(shape) or (1,))
        for kind in () if rehearsal.moves else (self._given, self._moderate):  # a view is the same buffer
            if tensor in kind:
                kind.add(result)
        return self._played(rehearsal, result)

    def permute(self, tensor: StoredTensor, order: Sequence[int]) -> StoredTensor:
        rehearsal = self._rehearsal(tensor)
        return self._played(rehearsal, rehearsal.with_axes_in(tensor, list(order)))

    def slice(self, tensor: StoredTensor, axis: int, start: int, stop: int, step: int) -> StoredTensor:
        rehearsal, ranges = self._rehearsal(tensor), [*map(range, tensor.shape)]
        ranges[axis] = range(start, stop, step)
        return self._played(rehearsal, rehearsal.slice(tensor, ranges))

    def concatenate(self, tensors: Sequence[StoredTensor], axis: int) -> StoredTensor:
        rehearsal = self._rehearsal(tensors[0])
        return self._played(rehearsal, rehearsal.concat(tensors, axis))

    def call(
        self,
        kernel: Any,
        tensors: Mapping[str, StoredTensor],
        scalars: Mapping[str, float],
        steering: Mapping[str, np.ndarray],
        on_chip: Collection[str] = (),
    ) -> dict[str, StoredTensor]:
        executable = kernel.executable
        described = executable.tensors_of_call(scalars)
        made = {
            name: self._allocated(described[name], name in on_chip)
            for name in (kernel.params[position].name for position in kernel.out_idx)
        }
        unscanned = tuple(name for name, tensor in tensors.items() if tensor not in self._moderate)
        forms = tuple(map(_form, (*tensors.values(), *made.values())))
        key = executable, forms, unscanned, repr(scalars), *(each.tobytes() for each in steering.values())
        if key not in self._known:
            # One tensor may be given twice, and a rehearsal tells them apart.
            given = {name: replace(tensor) for name, tensor in tensors.items()}
            placed = {name: made[name] for name in on_chip}
            timing = executable.timing_on_device(given, scalars, unscanned, placed, steering)
            spent = self._spent_by(timing, executable.floor(scalars, steering).multiplying)
            self._known[key] = spent, timing.traffic()["dram_read_bytes"]
        spent, read = self._known[key]
        # A kernel may read only a part of a tensor, as of an embedding's table.
        size = sum(_bytes(each, described[name]["storage"]) for name, each in tensors.items() if each in self._given)
        self.spent += spent + Spent(reading=min(size, read) / self._machine.peak_dram_bandwidth)
        return made

    def call_on_host_arrays(self, kernel: Any) -> None:
        if kernel not in self._known:
            report, described = kernel.report(), kernel.executable.tensors_of_call({})
            launches, multiplying = report.counts["launches"], kernel.executable.floor({}, {}).multiplying
            spent = Spent(kernels=report.cycles, gaps=launches * self._gap, launches=launches, multiplying=multiplying)
            for position, param in enumerate(kernel.params):
                cycles = self._transfer(_bytes(self._allocated(described[param.name], False)))
                spent += Spent(downloads=cycles) if position in kernel.out_idx else Spent(uploads=cycles)
            self._known[kernel] = spent
        self.spent += self._known[kernel]

    def floor(self, spent: Spent) -> int:
        return LAUNCH_CYCLES + round(max(spent.multiplying, spent.reading))

    def _rehearsal(self, tensor: StoredTensor | None = None) -> Rehearsal:
        return Rehearsal({} if tensor is None else {"a tensor": tensor}, self._grid)

    def _allocated(self, described: Mapping[str, Any], is_on_chip: bool) -> StoredTensor:
        tensor = self._rehearsal().allocate(described["shape"] or (1,), described["storage"])
        return replace(tensor, placement=Placement.L1, distribution=self._cores) if is_on_chip else tensor

    def _transfer(self, size: int) -> int:
        """A transfer is a command in the same queue as the launches, and is dispatched as they are."""
        return self._gap + round(size / self._machine.host_bytes_a_us * self._clock_mhz) if size else 0

    def _played(self, rehearsal: Rehearsal, result: StoredTensor) -> StoredTensor:
        for move in (move for move in rehearsal.moves if move.target.pages):
            if (key := (loop_of(move), _form(move.source), _form(move.target))) not in self._known:
                code = MoveCode(move)
                self._known[key] = round(play(code, code.image(self._machine), self._machine).cycles)
            self.spent += Spent(moves=self._known[key], gaps=self._gap, launches=1)
        return result

    def _spent_by(self, timing: Timing, multiplying: float) -> Spent:
        """The launches of an exact form are dispatched too, though they return at once."""
        moves, launches = round(sum(step.cycles for _, step in timing.moves)), len(timing.steps) + len(timing.skipped)
        zeros = sum(self._transfer(_bytes(each)) for each in timing.zeroed)
        return Spent(timing.cycles - moves, moves, launches * self._gap, zeros, 0, launches, multiplying)


def _form(tensor: StoredTensor) -> Hashable:
    return astuple(replace(tensor, distribution=None))  # all that are in L1 lie on the same cores


def _bytes(tensor: StoredTensor, storage: str = "") -> int:
    return replace(tensor, dtype=storage or tensor.dtype).page_bytes * tensor.pages if math.prod(tensor.shape) else 0


def _without_repeats(array: np.ndarray) -> np.ndarray:
    """Weights on torch's meta device are one number, broadcast."""
    return np.asarray(array[tuple(slice(None if stride else 1) for stride in array.strides)])
