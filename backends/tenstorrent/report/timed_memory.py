"""Times a model's call on a card: its kernels on tensors as they lie, its moves, its transfers and its dispatch."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tilelang.targets.device import OnChip
from tilelang.targets.timed_memory import Call, Needs, Spent, TimedMemory
from tilelang.tensors import without_repeats

from ..ir import l1
from ..ir.formats import Format
from ..ir.machine import machine_of
from ..ir.tensors import Placement
from ..runtime.launcher import is_moderate
from ..runtime.rehearsal import Rehearsal
from ..runtime.tensors import StoredTensor, reshapes_in_place
from ..runtime.trace import needs_host
from ..timing.launch_code import LaunchCode
from ..timing.model import Timing
from ..timing.moves import MoveCode, loop_of
from ..timing.play import play
from .floor import LAUNCH_CYCLES
from .shards import Core, as_written

LEAST_PLACED_BYTES = 128 * 1024  # DRAM moves a smaller tensor in under half a microsecond
_ALARMS_BYTES = 128  # for the word that guards write, which ttnn allocates among the tensors


class _PlayedCall(NamedTuple):
    spent: Spent
    dram_read_bytes: int
    first_pages: Mapping[str, Mapping[Core, int]]  # of each tensor that is written


# By executable. The planner and every report share these, so that equal calls are played once.
_CALLS: WeakKeyDictionary[Any, dict[Hashable, _PlayedCall]] = WeakKeyDictionary()


class TimedCard(TimedMemory):
    def __init__(self, description: Mapping[str, Any]) -> None:
        self._machine, self._clock_mhz = machine_of(description), float(description["clock_mhz"])
        self._grid = columns, rows = int(description["grid"][0]), int(description["grid"][1])
        self._gap = round(self._machine.dispatch_us * self._clock_mhz)
        self._given: set[StoredTensor] = set()  # what no kernel has made
        self._moderate: set[StoredTensor] = set()
        self._known: dict[Hashable, Any] = {}  # so that equal work is done once
        self.title = f"{description['arch']} ({columns}x{rows} cores)"
        self.dram_bytes = int(description["dram_bytes"])
        self.columns, self.chip_bytes = columns, int(description["l1"]["bytes"]) - _ALARMS_BYTES
        self.room_beside_moves = self.chip_bytes // 2  # ttnn's operations do not say what they take

    def resident(self, shape: Sequence[int], dtype: str, weights: np.ndarray | None = None) -> StoredTensor:
        tensor = self._rehearsal().allocate(tuple(shape) or (1,), Format.holding(dtype))
        self._given.add(tensor)
        if weights is not None and is_moderate(without_repeats(weights)):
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

    def run(self, call: Call) -> list[StoredTensor]:
        played, described = self._played_call(call), call.kernel.executable.described_tensors
        # A kernel may read only a part of a tensor, as of an embedding's table.
        given = (_bytes(x, described[name]["storage"]) for name, x in call.tensors.items() if x in self._given)
        reading = min(sum(given), played.dram_read_bytes) / self._machine.peak_dram_bandwidth
        self.spent += played.spent + Spent(reading=reading)
        return list(self._results(call).values())

    def call_on_host_arrays(self, kernel: Any) -> None:
        if kernel not in self._known:
            report, described = kernel.report(), kernel.executable.described_tensors
            launches, multiplying = report.counts["launches"], kernel.executable.floor({}, {}).multiplying
            spent = Spent(kernels=report.cycles, gaps=launches * self._gap, launches=launches, multiplying=multiplying)
            for position, param in enumerate(kernel.params):
                cycles = self._transfer(_bytes(self._allocated(described[param.name], None)))
                spent += Spent(downloads=cycles) if position in kernel.out_idx else Spent(uploads=cycles)
            self._known[kernel] = spent
        self.spent += self._known[kernel]

    def floor(self, spent: Spent) -> int:
        return LAUNCH_CYCLES + round(max(spent.multiplying, spent.reading))

    def placed(self, tensor: StoredTensor, place: OnChip | None) -> StoredTensor:
        return self._rehearsal().allocate_in(place, tensor.shape, tensor.dtype) if place else tensor

    def bytes_in_dram(self, shape: Sequence[int], dtype: str, storage: str = "") -> int:
        return self._rehearsal().allocate(tuple(shape) or (1,), storage or Format.holding(dtype)).bytes

    def is_view(self, shape: Sequence[int], reshaped: Sequence[int]) -> bool:
        return reshapes_in_place(shape, reshaped)

    def bytes_on_chip(self, tensor: StoredTensor, place: OnChip | None = None) -> int:
        return self.placed(tensor, place or OnChip()).l1_bytes

    def is_worth_placing(self, tensor: StoredTensor) -> bool:
        return _bytes(tensor) >= LEAST_PLACED_BYTES

    def needs(self, call: Call) -> Needs:
        executable, unscanned = call.kernel.executable, self._unscanned(call)
        if (key := (executable, unscanned)) not in self._known:
            forms, described = executable.call_on_device(call.tensors, unscanned)
            moves = Rehearsal(_apart(call.tensors), self._grid).rehearse(described).moves
            launches = [launch for form in forms for launch in form.program.launches]
            room = self.chip_bytes - max((l1.usage(launch).bytes for launch in launches), default=0)
            if any(launch["global_semaphores"] and launch["semaphores"] for launch in described["launches"]):
                room = 0  # they would stay for good among the tensors
            is_complete = len(forms) > 1 or not forms[0].program.has_guards
            room = min(room, self.room_beside_moves) if moves else room
            self._known[key] = Needs(room, frozenset(move.tensor for move in moves), is_complete)
        return self._known[key]

    def as_dealt(self, call: Call, shape: Sequence[int]) -> OnChip | None:
        if len(results := self._results(call)) != 1 or not self.needs(call).rearranged.isdisjoint(results):
            return None
        ((name, result),) = results.items()
        return as_written(self._played_call(call).first_pages.get(name, {}), result.shape, shape)

    def options_within(self, size: int) -> Mapping[str, Any]:
        return {"l1_budget": size}

    def options_by_columns(self, given: Mapping[str, Any], multiplies: bool) -> Mapping[str, Any]:
        """The compiler's own choices of blocks and of NoCs are for tensors in DRAM."""
        own = {"deal_by_columns": True, "dynamic_noc": False} | ({"resize_blocks": False} if multiplies else {})
        # LoFi is too rough for elementwise products, so they would all go to the slower SFPU.
        finer = {"math_fidelity": "HiFi2"} if given.get("math_fidelity") == "LoFi" and not multiplies else {}
        return {name: value for name, value in own.items() if name not in given} | finer

    def _rehearsal(self, tensor: StoredTensor | None = None) -> Rehearsal:
        return Rehearsal({} if tensor is None else {"a tensor": tensor}, self._grid)

    def _allocated(self, described: Mapping[str, Any], place: OnChip | None) -> StoredTensor:
        return self._rehearsal().allocate_in(place or Placement.DRAM, described["shape"] or (1,), described["storage"])

    def _results(self, call: Call) -> dict[str, StoredTensor]:
        names = (call.kernel.params[position].name for position in call.kernel.out_idx)
        return {name: self._allocated(call.kernel.executable.described_tensors[name], call.place) for name in names}

    def _unscanned(self, call: Call) -> tuple[str, ...]:
        return tuple(name for name, tensor in call.tensors.items() if tensor not in self._moderate)

    def _played_call(self, call: Call) -> _PlayedCall:
        executable, unscanned = call.kernel.executable, self._unscanned(call)
        contents = (each.tobytes() for each in call.steering.values())
        known = _CALLS.setdefault(executable, {})
        key = *map(_form, call.tensors.values()), call.place, unscanned, *contents
        if key not in known:
            placed = self._results(call) if call.place else {}
            timing = executable.timing_on_device(_apart(call.tensors), {}, unscanned, placed, call.steering)
            spent = self._spent_by(timing, executable.floor({}, call.steering).multiplying)
            first_pages = {
                view.tensor: launch.first_pages(number)
                for launch in timing.launches
                if isinstance(launch.code, LaunchCode)
                for number, view in enumerate(launch.code.launch.tensors.values())
                if view.is_written
            }
            known[key] = _PlayedCall(spent, timing.traffic()["dram_read_bytes"], first_pages)
        return known[key]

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
        return Spent(
            timing.cycles - moves,
            moves,
            launches * self._gap,
            zeros,
            0,
            launches,
            multiplying,
            waits=needs_host(timing.described),
        )


def _form(tensor: StoredTensor) -> Hashable:
    return tensor.shape, tensor.dtype, tensor.placement, tensor.distribution


def _apart(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """One tensor may be given twice, and a rehearsal tells them apart."""
    return {name: replace(tensor) for name, tensor in tensors.items()}


def _bytes(tensor: StoredTensor, storage: str = "") -> int:
    return replace(tensor, dtype=storage or tensor.dtype).bytes
