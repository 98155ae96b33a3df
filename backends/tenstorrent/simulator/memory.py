"""DRAM, L1 and the circular buffers in it. Numbers are float32, and NaN stands for junk."""

from collections.abc import Sequence

import numpy as np

from tilelang.ir.nodes import Span

from ..ir.calls.pieces import Rectangle
from ..ir.formats import BLOCK_FLOATS, BYTES, Format
from ..ir.numerics import round_to_block_float
from ..ir.queues import PRODUCER, CircularBuffer, Fault, Queue, QueueState
from ..runtime.launcher import host_dtype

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


class TiledTensor:
    """A stack of matrices, addressed by tile. Only their own elements are kept, as the padding is junk."""

    def __init__(self, matrices: np.ndarray, storage: str, side: int, is_row_major: bool = False) -> None:
        self.matrices, self.storage, self.side, self.is_row_major = matrices, storage, side, is_row_major
        self.rows, self.columns = (-(-extent // side) for extent in matrices.shape[1:])

    def page(self, number: int) -> np.ndarray:
        if self.is_row_major:
            raise Fault("a row-major tensor has no tiles")
        matrix, place = divmod(number, max(self.rows * self.columns, 1))
        if not (0 <= matrix < len(self.matrices) and self.matrices.size):
            raise Fault(
                f"page {number} is outside the tensor, which has {len(self.matrices) * self.rows * self.columns}"
            )
        row, column = place // self.columns * self.side, place % self.columns * self.side
        return self.matrices[matrix, row : row + self.side, column : column + self.side]

    def rectangle(self, r: Rectangle) -> np.ndarray:
        """Without the columns that are padding."""
        if r.across == 0:
            return self.page(r.page)[r.row : r.row + r.rows, r.column : r.column + r.columns]
        count, height, width = self.matrices.shape
        across, pages = (1, 1) if self.is_row_major else (self.columns, self.rows * self.columns)
        if (r.across, r.is_row_major) != (across, self.is_row_major) or r.page % pages or r.page_step % pages:
            raise Fault(f"page {r.page}, with {r.across} in a row, is not the start of one of the tensor's matrices")
        matrix, step = r.page // pages, r.page_step // pages
        last = matrix + step * (r.rows - 1), r.row + r.row_step * (r.rows - 1)
        room = width if self.is_row_major else across * self.side
        if min(matrix, r.row, r.column) < 0 or last[0] >= count or last[1] >= height or r.column + r.columns > room:
            raise Fault(f"{r.rows} x {r.columns} elements from {matrix, r.row, r.column} are outside the tensor")
        columns = slice(r.column, r.column + r.columns)
        if step:
            return self.matrices[matrix : last[0] + 1 : step, r.row, columns]
        return self.matrices[matrix, r.row : last[1] + 1 : r.row_step or 1, columns]


class Storage:
    """The L1 behind one circular buffer."""

    def __init__(self, buffer: CircularBuffer, side: int) -> None:
        self.buffer = buffer
        self.pages = np.full((buffer.pages, side, side), np.nan, np.float32)
        self.packed: set[int] = set()  # the pages that hold a result of the compute kernel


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
            self.storage.pages[front : front + count] = np.nan
            self.storage.packed.difference_update(range(front, front + count))

    def readable(self, tile: int, count: int = 1, stride: int = 1) -> np.ndarray:
        last = tile + (count - 1) * stride
        if tile < 0 or last >= self.awaited:
            raise Fault(f"reads tile {last} of {self.label} with {self.awaited} waited for: cb_wait_front is missing")
        self.require_unbroken(self.front, last + 1)
        pages = range(self.front + tile, self.front + last + 1, stride)
        if self.ends.get(PRODUCER) == "pack" and not self.storage.packed.issuperset(pages):
            blank = min(set(pages) - self.storage.packed) - self.front
            raise Fault(f"reads tile {blank} of {self.label}, into which nothing has been packed")
        return self.storage.pages[pages.start : pages.stop : stride]

    def writable(self, tile: int, may_wrap: bool = False) -> np.ndarray:
        if not 0 <= tile < self.reserved:
            raise Fault(f"writes tile {tile} of {self.label} with {self.reserved} reserved: cb_reserve_back is missing")
        if not may_wrap:
            self.require_unbroken(self.back, tile + 1)
        page: np.ndarray = self.storage.pages[(self.back + tile) % self.capacity]
        return page
