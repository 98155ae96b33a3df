"""Records what a launch's threads do to tiles, and then does it.

The threads keep the hardware's rules, and move no numbers themselves. Unless one of them looks at a number, a launch
takes the same steps whatever its tensors hold. Its recording then serves each later launch on tensors of those shapes.
"""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..runtime.tensors import TILE
from .instructions import ARRAY_SHIFT, AS_IT_IS, CONVERT, FILL, INSTRUCTION, MOVE, Conversion, interpreter

JUNK = int(np.float32(np.nan).view(np.int32))
SCRATCH = range(3)  # tiles that any thread may use within one of its calls

_STRETCH = 1 << 13  # instructions and steps. No signal is handled while the hot loop runs, so this is short
_MOST_KEPT, _STEP_BYTES = 64 << 20, 512  # bytes of a recording, and about what one step takes of those
_MOST_IDLE_TILES = 1 << 14  # that a thread of this process keeps between launches


class Patch:
    """A rectangle of words. It is cut and transposed as a NumPy matrix is, and holds no numbers."""

    __slots__ = ("across", "columns", "down", "rows", "start")

    def __init__(self, start: int, rows: int, columns: int, down: int = TILE, across: int = 1) -> None:
        self.start, self.rows, self.columns, self.down, self.across = start, rows, columns, down, across

    def __getitem__(self, index: slice | tuple[slice, slice]) -> "Patch":
        of_rows, of_columns = index if isinstance(index, tuple) else (index, slice(None))
        rows, columns = range(self.rows)[of_rows], range(self.columns)[of_columns]
        start = self.start + rows.start * self.down + columns.start * self.across
        return Patch(start, len(rows), len(columns), self.down * rows.step, self.across * columns.step)

    def transpose(self) -> "Patch":
        return Patch(self.start, self.columns, self.rows, self.across, self.down)

    @property
    def is_tile(self) -> bool:
        return self.rows == self.columns == self.down == TILE and self.across == 1


@lru_cache(maxsize=1 << 16)
def tile_at(number: int) -> Patch:
    return Patch(number * TILE**2, TILE, TILE)


def run_of_tiles(first: int, count: int) -> Patch:
    return Patch(first * TILE**2, count * TILE, TILE)


def start_of_tensor(number: int) -> int:
    return number + 1 << ARRAY_SHIFT


def word_holding(value: float) -> int:
    """An integer's own bits, or else those of the nearest float32."""
    return value if isinstance(value, int) else int(np.float32(value).view(np.int32))


class _Idle(threading.local):
    """Fresh memory would cost more than most launches."""

    tiles = np.empty((0, TILE, TILE), np.float32)


_idle = _Idle()


class Memories:
    """What a launch works on. `tiles` are those of all its cores: their L1, their source registers and their DST."""

    def __init__(self, tensors: Sequence[np.ndarray]) -> None:
        self.tensors, self.has_sounded_alarm, self.steps_done = tensors, False, 0
        self._span = np.zeros(2, np.int64)
        self._use(_idle.tiles)

    def _use(self, tiles: np.ndarray) -> None:
        self.tiles = tiles
        addresses = np.array([array.ctypes.data for array in (tiles, *self.tensors)], np.int64)
        self._starts = (addresses - (lowest := int(addresses.min()))) // tiles.itemsize
        self._addresses = [lowest, self._starts.ctypes.data, 0, self._span.ctypes.data]

    def play(self, stretch: "_Stretch") -> None:
        if stretch.tiles > len(self.tiles):
            grown = np.empty((max(stretch.tiles, len(self.tiles) * 3 // 2), TILE, TILE), np.float32)
            grown[: len(self.tiles)] = self.tiles
            self._use(grown)
            if len(grown) <= _MOST_IDLE_TILES:
                _idle.tiles = grown
        self.steps_done += stretch.steps[-1][0] + len(stretch.steps) - 1
        first, span, addresses, run = 0, self._span, self._addresses, interpreter()
        addresses[2] = stretch.instructions.ctypes.data
        for end, step in stretch.steps:
            if end > first:
                span[0], span[1], first = first, end - first, end
                run(addresses)
            if step is not None:
                step(self)


Step: TypeAlias = Callable[[Memories], Any]


class _Stretch(NamedTuple):
    """Each of the `steps` comes after so many of the `instructions`."""

    instructions: np.ndarray
    steps: Sequence[tuple[int, Step | None]]
    tiles: int


Recording: TypeAlias = Sequence[_Stretch]


class Recorder:
    """`recording` is None once it is of no use to a later launch."""

    def __init__(self, memories: Memories) -> None:
        self.recording: list[_Stretch] | None = []
        self._memories, self._instructions = memories, bytearray()
        self._steps: list[tuple[int, Step | None]] = []
        self._count = self._bytes = self._most_tiles = 0
        self.free_all()

    def free_all(self) -> None:
        self._next_tile, self._spare = len(SCRATCH), list[int]()

    def allocate(self, count: int) -> int:
        """The first of so many tiles, which hold anything."""
        self._next_tile += count
        self._most_tiles = max(self._most_tiles, self._next_tile)
        return self._next_tile - count

    def borrow(self) -> int:
        return self._spare.pop() if self._spare else self.allocate(1)

    def give_back(self, tile: int) -> None:
        self._spare.append(tile)

    def emit(self, kind: int, target: int, *operands: int) -> None:
        self._instructions += INSTRUCTION.pack(kind, target, *operands)
        self._count += 1
        if self._count >= _STRETCH:
            self.catch_up()

    def step(self, step: Step) -> None:
        """For work that has no instruction. It must hold on to no core, no thread and no tensor."""
        self._steps.append((len(self._instructions) // INSTRUCTION.size, step))
        self._count += 1
        if self._count >= _STRETCH:
            self.catch_up()

    def move(self, target: Patch, source: Patch) -> None:
        """A source of one row or one column is spread over the target."""
        down, across = source.down * (source.rows > 1), source.across * (source.columns > 1)
        self.emit(MOVE, target.start, source.start, target.rows, target.columns, target.down, down, across)

    def fill(self, target: Patch, word: int) -> None:
        self.emit(FILL, target.start, word, target.rows, target.columns, target.down, 0, 0)

    def convert(self, target: int, source: int, conversion: Conversion) -> None:
        if target != source or conversion != AS_IT_IS:
            self.emit(CONVERT, target * TILE**2, source * TILE**2, *conversion)

    def apply(self, function: Callable[..., np.ndarray], target: int, *sources: int) -> None:
        """Has a function of some tiles' numbers give those of another."""

        def step(memories: Memories) -> None:
            tiles = memories.tiles
            tiles[target] = function(*[tiles[source] for source in sources])

        self.step(step)

    def catch_up(self) -> None:
        """Does the work so far."""
        if not self._count:
            return
        steps = [*self._steps, (len(self._instructions) // INSTRUCTION.size, None)]
        stretch = _Stretch(np.frombuffer(self._instructions, np.int64), steps, max(self._most_tiles, len(SCRATCH)))
        self._bytes += len(self._instructions) + len(steps) * _STEP_BYTES
        self._instructions, self._steps, self._count = bytearray(), [], 0
        if self._bytes > _MOST_KEPT:
            self.recording = None
        if self.recording is not None:
            self.recording.append(stretch)
        self._memories.play(stretch)

    def look(self) -> Memories:
        """For a thread whose next steps, or whose prints, depend on the numbers."""
        self.recording = None
        self.catch_up()
        return self._memories
