"""DRAM, L1 and the circular buffers in it. Numbers are float32, and NaN stands for junk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilelang.ir.nodes import Span

from ..ir.calls.pieces import Rectangle
from ..ir.formats import BLOCK_FLOATS, BYTES, Format
from ..ir.numerics import round_to_block_float
from ..ir.queues import PRODUCER, CircularBuffer, Fault, Queue, QueueState
from ..runtime.launcher import host_dtype
from ..runtime.tensors import TILE
from .recording import JUNK, Patch, Recorder, run_of_tiles, start_of_tensor

_ROUNDED_AT_ONCE = 1 << 20  # elements. Rounding them takes many times their memory


def blank_words(shape: Sequence[int], is_zeroed: bool) -> np.ndarray:
    return np.full(shape, 0 if is_zeroed else np.nan, np.float32)


def words_for(numbers: np.ndarray, storage: str) -> np.ndarray:
    """What a tensor of that format holds of them, in 32 bits each. It may share their memory."""
    words = numbers.astype(_word_dtype(storage), copy=False).view(np.float32)
    if storage not in BLOCK_FLOATS or not words.size:
        return words
    rows, step = words.reshape(-1, words.shape[-1]), -(-_ROUNDED_AT_ONCE // words.shape[-1])
    parts = [round_to_block_float(rows[row : row + step], Format(storage)) for row in range(0, len(rows), step)]
    return np.concatenate(parts).reshape(words.shape)


def numbers_in(words: np.ndarray, storage: str) -> np.ndarray:
    """The opposite of `words_for`, in the `host_dtype` of the format."""
    return words.view(_word_dtype(storage)).astype(host_dtype(storage), copy=False)


def _word_dtype(storage: str) -> str:
    return "int32" if host_dtype(storage) in BYTES else host_dtype(storage)


class TiledTensor(NamedTuple):
    """A stack of matrices in C order. Only their own elements are kept, as the padding of their tiles is junk."""

    matrices: np.ndarray
    storage: str
    is_row_major: bool = False


class TensorAccessor:
    """How a launch's threads address its tensor of this `number`. `rows` and `columns` count a matrix's tiles."""

    def __init__(self, number: int, tensor: TiledTensor) -> None:
        self.number, self.storage, self.is_row_major = number, tensor.storage, tensor.is_row_major
        self._start, (self._count, self._height, self._width) = start_of_tensor(number), tensor.matrices.shape
        self.rows, self.columns = -(-self._height // TILE), -(-self._width // TILE)

    def page(self, number: int) -> Patch:
        if self.is_row_major:
            raise Fault("a row-major tensor has no tiles")
        height, width, pages = self._height, self._width, self.rows * self.columns
        if not 0 <= number < self._count * pages:
            raise Fault(f"page {number} is outside the tensor, which has {self._count * pages}")
        matrix, place = divmod(number, pages)
        row, column = place // self.columns * TILE, place % self.columns * TILE
        start = self._start + (matrix * height + row) * width + column
        return Patch(start, min(height - row, TILE), min(width - column, TILE), width)

    def rectangle(self, r: Rectangle) -> Patch:
        """Without the columns that are padding."""
        if r.across == 0:
            return self.page(r.page)[r.row : r.row + r.rows, r.column : r.column + r.columns]
        count, height, width = self._count, self._height, self._width
        across, pages = (1, 1) if self.is_row_major else (self.columns, self.rows * self.columns)
        if (r.across, r.is_row_major) != (across, self.is_row_major) or r.page % pages or r.page_step % pages:
            raise Fault(f"page {r.page}, with {r.across} in a row, is not the start of one of the tensor's matrices")
        matrix, step = r.page // pages, r.page_step // pages
        last = matrix + step * (r.rows - 1), r.row + r.row_step * (r.rows - 1)
        room = width if self.is_row_major else across * TILE
        is_outside = max(matrix, last[0]) >= count or max(r.row, last[1]) >= height or r.column + r.columns > room
        if min(matrix, r.row, r.column, *last) < 0 or is_outside:
            raise Fault(f"{r.rows} x {r.columns} elements from {matrix, r.row, r.column} are outside the tensor")
        columns = slice(r.column, r.column + r.columns)
        if step:
            in_each_matrix = Patch(self._start + r.row * width, count, width, height * width)
            return in_each_matrix[matrix : last[0] + 1 : step, columns]
        whole = Patch(self._start + matrix * height * width, height, width, width)
        return whole[r.row : last[1] + 1 : r.row_step or 1, columns]


class Storage:
    """The L1 behind one circular buffer, whose pages are the tiles from `first` on."""

    def __init__(self, buffer: CircularBuffer, recorder: Recorder) -> None:
        self.recorder, self.first = recorder, recorder.allocate(buffer.pages)
        self.packed: set[int] = set()  # the pages that hold a result of the compute kernel
        recorder.fill(run_of_tiles(self.first, buffer.pages), JUNK)


class TileQueue(QueueState):
    """A queue with its tiles, and the threads at its ends."""

    def __init__(self, queue: Queue, storage: Storage, span: Span | None) -> None:
        super().__init__(queue)
        self.storage, self.span, self.label = storage, span, str(queue)
        self.format, self.unpacks_to_dst = queue.buffer.format, queue.unpacks_to_dst
        self.ends: dict[str, str] = {}

    def claim(self, end: str, thread: str) -> None:
        if self.ends.setdefault(end, thread) != thread:
            raise Fault(f"{self.label} already has the {self.ends[end]} thread as its {end}")

    def address(self, page: int) -> int:
        return self.queue.buffer.address + page * self.page_bytes

    def pop(self, count: int) -> None:
        front = self.front
        super().pop(count)
        if not self.queue.buffer.is_kept:
            self.storage.recorder.fill(run_of_tiles(self.storage.first + front, count), JUNK)
            self.storage.packed.difference_update(range(front, front + count))

    def readable(self, tile: int, count: int = 1, stride: int = 1) -> range:
        """The tiles that hold these pages."""
        last = tile + (count - 1) * stride
        if min(tile, last) < 0 or max(tile, last) >= self.awaited:
            raise Fault(f"reads tile {last} of {self.label} with {self.awaited} waited for: cb_wait_front is missing")
        self.require_unbroken(self.front, last + 1)
        pages = range(self.front + tile, self.front + last + 1, stride)
        if self.ends.get(PRODUCER) == "pack" and not self.storage.packed.issuperset(pages):
            blank = min(set(pages) - self.storage.packed) - self.front
            raise Fault(f"reads tile {blank} of {self.label}, into which nothing has been packed")
        return range(self.storage.first + pages.start, self.storage.first + pages.stop, stride)

    def writable(self, tile: int, may_wrap: bool = False) -> int:
        if not 0 <= tile < self.reserved:
            raise Fault(f"writes tile {tile} of {self.label} with {self.reserved} reserved: cb_reserve_back is missing")
        if not may_wrap:
            self.require_unbroken(self.back, tile + 1)
        return self.storage.first + (self.back + tile) % self.capacity
