"""What the operations that rearrange a ttnn tensor take.

Their kernels are C++ that the model cannot read. So each is played as a loop that does as much: for each tile, some
reads that are awaited one by one, some work on a data mover, and a write. Every tile is taken to be like the first.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilelang.ir import nodes

from ..ir.calls import dataflow
from ..ir.calls.row import DeviceCall
from ..ir.costs import THREADS, Setting
from ..ir.machine import Machine
from ..runtime.copying import COLUMNS, ROWS, STACKED, are_tiled_alike, tiles_of_copy
from ..runtime.rehearsal import COPY, PERMUTE, RESHAPE, Move, Skipped
from ..runtime.tensors import TILE, StoredTensor, tile_counts
from . import instructions as op
from .assembler import Assembler, Operand, Register, Site
from .code import Code
from .effects import consumer, producer
from .engine import Image

# A data mover's cycles, fitted to wolfpine's Wormhole with `benchmarks/tenstorrent_calls.py --moves`.
_COPY_AXIS, _COPY_LANE = 75, 74  # to find where the source has a tile: for each axis, and each row and column
_COPY_ELEMENT, _WIDEN_ELEMENT = 21, 13
_ROW_TO_TILE, _TILE_TO_ROW = 130, 130  # for each of a tile's rows, from or to a row-major tensor
_RESHAPE_ROW = 145
_PERMUTE_ROW, _PERMUTE_PADDED_TILE, _PERMUTE_PADDING_ROW = 76, 165, 58

_SOURCE, _TARGET = range(2)
_QUEUE, _DEPTH = 0, 2  # from the reader to the writer
_ANY_SETTING = Setting(dst_is_32_bit=True, fidelity="HiFi4")  # a data mover's calls do not depend on it


class Loop(NamedTuple):
    """For each of `tiles`: `reads` pages, then `cycles` of work, then a write on the NoC `write_noc`.

    If it `overlaps`, the writer works on one tile while the reader fetches the next.
    """

    tiles: int
    reads: int = 1
    cycles: float = 0
    write_noc: int = 1
    overlaps: bool = True


def loop_of(move: Move) -> Loop:
    if move.operation == COPY:
        return _copy(move)
    if move.operation == RESHAPE:
        return _reshape(move.source, move.target)
    if move.operation == PERMUTE and move.order[-2] != len(move.order) - 2:
        return _permute_rows(move.source, move.target, move.order)
    return Loop(move.target.pages)


def _copy(move: Move) -> Loop:
    """runtime/cpp/copy_tiles.h, which does everything on the reader."""
    tiles, cycles, reads = tiles_of_copy(move.axes), float(_COPY_AXIS * len(move.axes)), 1
    if are_tiled_alike(move.axes):
        if move.source.page_bytes != move.target.page_bytes:
            cycles += _WIDEN_ELEMENT * TILE**2
        rows = _rows_of_tiles(move.source) / tiles
        cycles += rows * (_ROW_TO_TILE * move.source.is_row_major + _TILE_TO_ROW * move.target.is_row_major)
        return Loop(tiles, reads, cycles, write_noc=0, overlaps=False)
    # The source's page for each row of the first tile, and for each column.
    pages = {ROWS: [0], COLUMNS: [0]}
    for extent, source, target in move.axes:
        if target.role != STACKED:
            pages[target.role] = [source.page_of(index) for index in range(min(extent, target.chunk, TILE))]
    outer, inner = pages[ROWS], pages[COLUMNS]
    if len(outer) > 1 and len(set(inner[:2])) > 1:
        outer, inner = inner, outer
    reads = len(list(itertools.groupby(a + b for a in outer for b in inner)))
    elements = math.prod(extent for extent, _, _ in move.axes) / tiles
    work = cycles + _COPY_LANE * (len(outer) + len(inner)) + _COPY_ELEMENT * elements
    return Loop(tiles, reads, work, write_noc=0, overlaps=False)


def _reshape(source: StoredTensor, target: StoredTensor) -> Loop:
    """For each tile of the result, ttnn reads a map and then the tiles that it names, and copies their rows."""
    (old_rows, old_columns), (rows, columns) = (1, 1, *source.shape)[-2:], (1, 1, *target.shape)[-2:]
    elements = np.add.outer(np.arange(min(rows, TILE)) * columns, np.arange(min(columns, TILE))).ravel()
    matrix, row, column = (
        elements // (old_rows * old_columns),
        elements // old_columns % old_rows,
        elements % old_columns,
    )
    pages = set(zip(matrix, row // TILE, column // TILE, strict=True))
    return Loop(target.pages, 1 + len(pages), _RESHAPE_ROW * _rows_of_tiles(target) / target.pages, overlaps=False)


def _permute_rows(source: StoredTensor, target: StoredTensor, order: Sequence[int]) -> Loop:
    """ttnn reads whole tiles and writes them a row at a time. Then it fills the result's padding."""
    work = _PERMUTE_ROW * _rows_of_tiles(source)
    if padding := -target.shape[-2] % TILE:
        # It fills the padding a row at a time too, unless it only swaps the rows with the axis before them.
        is_swap = list(order) in ([1, 0, 2], [0, 2, 1, 3])
        filling = _PERMUTE_PADDED_TILE if is_swap else _PERMUTE_PADDING_ROW * padding
        work += filling * target.pages // tile_counts(target.shape)[-2]
    return Loop(source.pages, cycles=work / source.pages)


def _rows_of_tiles(tensor: StoredTensor) -> int:
    """In all its tiles together, but for padding."""
    return math.prod(tensor.shape[:-1]) * -(-(1, *tensor.shape)[-1] // TILE)


class MoveCode(Code):
    def __init__(self, move: Move) -> None:
        self.move, self.loop = move, loop_of(move)
        self.cores = min(self.loop.tiles, math.prod(move.grid))
        self.site = Site(f"{move.operation} of {move.tensor}", None)
        threads = [self._assemble(thread) for thread in THREADS]
        tensors = [(tensor.placement, tensor.distribution) for tensor in (move.source, move.target)]
        super().__init__(f"the {self.site.name}", threads, tensors, [_DEPTH], 1, move.grid[0])

    def image(self, machine: Machine) -> Image:
        return self.on_cores(machine, list(range(self.cores)))

    def _assemble(self, thread: str) -> Assembler:
        core = nodes.var("core")
        assembler = Assembler([core], lambda *_: None)
        if thread == "reader" or (thread == "writer" and self.loop.overlaps):
            with assembler.counting(core, self.loop.tiles, self.cores) as tile:
                if thread == "reader":
                    self._read(assembler, tile)
                if thread == "writer" or not self.loop.overlaps:
                    self._write(assembler, tile)
        assembler.emit(op.STOP)
        return assembler

    def _read(self, assembler: Assembler, tile: Register) -> None:
        self._on_queue(assembler, op.WAIT, producer(_QUEUE), "room")
        first = assembler.calculate(op.MULTIPLY, tile, self.loop.reads)
        with assembler.counting(first, assembler.calculate(op.ADD, first, self.loop.reads), 1) as page:
            size = self.move.source.page_bytes
            self._call(assembler, dataflow.READ_PAGE, op.READ_PAGE, size, 0, op.FIRST_TRANSACTION, page, _SOURCE)
            self._call(assembler, dataflow.READ_BARRIER, op.BARRIER, op.READS, waits_for="reads to arrive")
        self._on_queue(assembler, op.PASS, producer(_QUEUE))

    def _write(self, assembler: Assembler, tile: Register) -> None:
        self._on_queue(assembler, op.WAIT, consumer(_QUEUE), "tiles")
        assembler.emit(op.ISSUE, round(self.loop.cycles * op.TICKS), site=self.site)
        size, noc = self.move.target.page_bytes, self.loop.write_noc
        self._call(assembler, dataflow.WRITE_PAGE, op.WRITE_PAGE, size, noc, op.WRITES, tile, _TARGET)
        self._call(assembler, dataflow.WRITE_BARRIER, op.BARRIER, op.WRITES, waits_for="writes to arrive")
        self._on_queue(assembler, op.PASS, consumer(_QUEUE))

    def _on_queue(self, assembler: Assembler, opcode: int, end: int, waits_for: str = "") -> None:
        if self.loop.overlaps:
            assembler.emit(opcode, 0, end, 1, 0, site=Site(waits_for or self.site.name, None))

    def _call(
        self, assembler: Assembler, row: DeviceCall, opcode: int, *operands: Operand, waits_for: str = ""
    ) -> None:
        own_time = assembler.price(lambda machine: machine.cost(row, _ANY_SETTING).mover)
        assembler.emit(opcode, own_time, *operands, site=Site(waits_for or row.function, None, row))


class SkippedCode(Code):
    def __init__(self, skipped: Skipped) -> None:
        self.cores, threads = skipped.cores, [Assembler([nodes.var("core")], lambda *_: None) for _ in THREADS]
        for thread in threads:
            thread.emit(op.STOP)
        super().__init__("a launch that only the alarm starts", threads, [], [], skipped.queues, skipped.grid[0])

    def image(self, machine: Machine) -> Image:
        return self.on_cores(machine, list(range(self.cores)))
