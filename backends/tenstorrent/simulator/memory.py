"""DRAM, L1 and the circular buffers in it. Numbers are float32, and NaN stands for junk."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilelang.ir.nodes import Span


class Fault(Exception):
    """A broken rule of the hardware. The scheduler adds the core, the thread and the line."""


class TiledTensor:
    """A stack of matrices, addressed by tile. Only their own elements are kept, as the padding is junk."""

    def __init__(self, matrices: np.ndarray, storage: str, side: int) -> None:
        self.matrices, self.storage, self.side = matrices, storage, side
        self.rows, self.columns = (-(-extent // side) for extent in matrices.shape[1:])

    def page(self, number: int) -> np.ndarray:
        matrix, place = divmod(number, max(self.rows * self.columns, 1))
        if not (0 <= matrix < len(self.matrices) and self.matrices.size):
            raise Fault(
                f"page {number} is outside the tensor, which has {len(self.matrices) * self.rows * self.columns}"
            )
        row, column = place // self.columns * self.side, place % self.columns * self.side
        return self.matrices[matrix, row : row + self.side, column : column + self.side]


class Storage:
    """The L1 behind one circular buffer, or behind two that are one buffer under two indices."""

    def __init__(self, described: Mapping[str, Any], address: int, side: int) -> None:
        self.name, self.format, self.page_bytes = (
            described["name"],
            described["storage"],
            described["page_bytes"],
        )
        self.address, self.is_kept = address, described.get("kept", False)
        self.pages = np.full((described["pages"], side, side), np.nan, np.float32)
        self.packed: set[int] = set()  # the pages that hold a result of the compute kernel


class Queue:
    """One index of a circular buffer."""

    def __init__(self, storage: Storage, index: int, unpacks_to_dst: bool, span: Span | None) -> None:
        self.storage, self.unpacks_to_dst, self.span = storage, unpacks_to_dst, span
        self.label = f"{storage.name} (circular buffer {index})"
        self.format = (storage.format, unpacks_to_dst)
        self.capacity = len(storage.pages)
        self.front = self.back = 0  # page numbers
        self.held = self.reserved = self.awaited = 0
        self.ends: dict[str, str] = {}

    def claim(self, end: str, thread: str) -> None:
        if self.ends.setdefault(end, thread) != thread:
            raise Fault(f"{self.label} already has the {self.ends[end]} thread as its {end}")

    def reserve(self, count: int) -> bool:
        if self.held + count > self.capacity:
            return False
        self.reserved = max(self.reserved, count)
        return True

    def wait(self, count: int) -> bool:
        if self.held < count:
            return False
        self.awaited = max(self.awaited, count)
        return True

    def push(self, count: int) -> None:
        if count > self.reserved:
            raise Fault(
                f"pushes {count} tiles to {self.label} with {self.reserved} reserved: cb_reserve_back is missing"
            )
        self.back = self._advanced(self.back, count)
        self.held += count
        self.reserved -= count

    def pop(self, count: int) -> None:
        if count > self.awaited:
            raise Fault(f"pops {count} tiles of {self.label} with {self.awaited} waited for: cb_wait_front is missing")
        if not self.storage.is_kept:
            self.storage.pages[self.front : self.front + count] = np.nan
            self.storage.packed.difference_update(range(self.front, self.front + count))
        self.front = self._advanced(self.front, count)
        self.held -= count
        self.awaited -= count

    def _advanced(self, page: int, count: int) -> int:
        if page + count > self.capacity:
            raise Fault(f"{count} tiles from page {page} would wrap around the {self.capacity} of {self.label}")
        return (page + count) % self.capacity

    def readable(self, tile: int, count: int = 1, stride: int = 1) -> np.ndarray:
        last = tile + (count - 1) * stride
        if tile < 0 or last >= self.awaited:
            raise Fault(f"reads tile {last} of {self.label} with {self.awaited} waited for: cb_wait_front is missing")
        self._advanced(self.front, last + 1)
        pages = range(self.front + tile, self.front + last + 1, stride)
        if self.ends.get("producer") == "pack" and not self.storage.packed.issuperset(pages):
            blank = min(set(pages) - self.storage.packed) - self.front
            raise Fault(f"reads tile {blank} of {self.label}, into which nothing has been packed")
        return self.storage.pages[pages.start : pages.stop : stride]

    def writable(self, tile: int, may_wrap: bool = False) -> np.ndarray:
        if not 0 <= tile < self.reserved:
            raise Fault(f"writes tile {tile} of {self.label} with {self.reserved} reserved: cb_reserve_back is missing")
        if not may_wrap:
            self._advanced(self.back, tile + 1)
        page: np.ndarray = self.storage.pages[(self.back + tile) % self.capacity]
        return page
