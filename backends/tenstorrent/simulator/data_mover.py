"""The reader's and the writer's thread.

A transfer is as late as the hardware allows: a read lands, and a write arrives, only at the barrier that waits for it.
"""

from contextlib import nullcontext, redirect_stdout
from io import StringIO
from typing import Any, NamedTuple

import numpy as np

from ..ir.calls.row import DeviceCall
from ..ir.queues import Fault
from ..runtime.tensors import TILE
from .core import Core
from .memory import TensorAccessor, TileQueue
from .recording import Memories, Patch, tile_at, word_holding
from .subroutines import subroutine_step
from .thread import Thread


class Transfer(NamedTuple):
    """Between a page of one of this core's queues and `far`, a tensor's part of a tile or another core's page.

    A read with a `word` fills as much as `far` has with that.
    """

    queue: TileQueue
    page: int
    far: Patch
    noc: int | None = None  # unless it is the thread's own
    transaction: int = 0
    corner: tuple[int, int] = (0, 0)  # in the page
    word: int | None = None

    @property
    def near(self) -> Patch:
        row, column = self.corner
        return Patch(
            ((self.queue.storage.first + self.page) * TILE + row) * TILE + column, self.far.rows, self.far.columns
        )


class DataMover(Thread):
    def __init__(self, core: Core, name: str) -> None:
        super().__init__(core, name)
        self.reads: list[Transfer] = []
        self.writes: list[Transfer] = []  # that have not left
        self.on_their_way: list[tuple[Transfer, int]] = []  # each with the tile that holds its contents meanwhile
        self.transaction = 0

    def get_write_ptr(self, cb: int) -> int:
        queue = self.queues[cb]
        return queue.address(queue.back)

    def get_read_ptr(self, cb: int) -> int:
        queue = self.queues[cb]
        return queue.address(queue.front)

    def _locate(self, address: int, tensor: TensorAccessor | None = None) -> tuple[TileQueue, int]:
        if address not in self.core.pages:
            raise Fault(f"the L1 address {address} is not the start of a page of a circular buffer")
        queue, page = self.core.pages[address]
        if tensor is not None and tensor.storage != queue.format:
            raise Fault(f"{queue.label} holds {queue.format}, and the tensor {tensor.storage}")
        return queue, page

    def _reserved_page(self, address: int) -> int:
        queue, page = self._locate(address)
        self._require_done(self.reads, queue, page, 1, "writes to", "noc_async_read_barrier")
        return queue.writable(page - queue.back)

    def _require_done(
        self, transfers: list[Transfer], queue: TileQueue, first: int, count: int, action: str, barrier: str
    ) -> None:
        for pending in transfers:
            if pending.queue.storage is queue.storage and first <= pending.page < first + count:
                raise Fault(f"{action} {queue.label} while a transfer is in flight: {barrier} is missing")

    def noc_async_read_page(
        self, _call: DeviceCall, number: int, tensor: TensorAccessor, address: int, noc: int | None = None
    ) -> None:
        queue, page = self._locate(address, tensor)
        queue.writable((page - queue.back) % queue.capacity, may_wrap=True)
        self._require_done(self.writes, queue, page, 1, "reads into", "noc_async_writes_flushed")
        self.reads.append(Transfer(queue, page, tensor.page(number), noc, self.transaction))

    def noc_async_write_page(
        self, _call: DeviceCall, number: int, tensor: TensorAccessor, address: int, noc: int | None = None
    ) -> None:
        queue, page = self._locate(address, tensor)
        queue.readable(page - queue.front)
        self.writes.append(Transfer(queue, page, tensor.page(number), noc))

    def noc_async_read_set_trid(self, _call: DeviceCall, transaction: int) -> None:
        self.transaction = transaction

    def noc_async_read_barrier(self, _call: DeviceCall, noc: int | None = None) -> None:
        self._land([read for read in self.reads if read.noc == noc])
        self.reads = [read for read in self.reads if read.noc != noc]

    def noc_async_read_barrier_with_trid(self, _call: DeviceCall, transaction: int) -> None:
        self._land([read for read in self.reads if read.transaction == transaction])
        self.reads = [read for read in self.reads if read.transaction != transaction]

    def _land(self, reads: list[Transfer]) -> None:
        for read in reads:
            if read.word is None:
                self.recorder.move(read.near, read.far)
            else:
                self.recorder.fill(read.near, read.word)

    def noc_async_writes_flushed(self, _call: DeviceCall, noc: int | None = None) -> None:
        for write in self.writes:
            if write.noc == noc:
                self.on_their_way.append((write, tile := self.recorder.borrow()))
                self.recorder.move(Patch(tile * TILE**2, write.far.rows, write.far.columns), write.near)
        self.writes = [write for write in self.writes if write.noc != noc]

    def noc_async_write_barrier(self, call: DeviceCall, noc: int | None = None) -> None:
        self.noc_async_writes_flushed(call, noc)
        for write, tile in self.on_their_way:
            if write.noc == noc:
                self.recorder.move(write.far, tile_at(tile))
                self.recorder.give_back(tile)
        self.on_their_way = [(write, tile) for write, tile in self.on_their_way if write.noc != noc]

    def cb_push_back(self, call: DeviceCall, cb: int, count: int) -> None:
        queue = self.queues[cb]
        self._require_done(self.reads, queue, queue.back, count, "pushes", "noc_async_read_barrier")
        super().cb_push_back(call, cb, count)

    def cb_pop_front(self, call: DeviceCall, cb: int, count: int) -> None:
        queue = self.queues[cb]
        self._require_done(self.writes, queue, queue.front, count, "pops", "noc_async_writes_flushed")
        super().cb_pop_front(call, cb, count)

    def fill_outside(
        self,
        _call: DeviceCall,
        address: int,
        kept_rows: int,
        kept_columns: int,
        rows: int,
        columns: int,
        value: float,
    ) -> None:
        page = tile_at(self._reserved_page(address))
        if kept_rows < 0 or (kept_rows > 0 > kept_columns):
            raise Fault(f"fill_outside cannot keep {kept_rows} x {kept_columns} elements")
        for part in (page[kept_rows:rows, :columns], page[:rows, max(kept_columns, 0) : columns]):
            self.recorder.fill(part, word_holding(value))

    def test_squares(self, _call: DeviceCall, address: int, rows: int, columns: int, limit: float) -> None:
        queue, page = self._locate(address)
        if min(rows, columns) > 1:
            raise Fault(f"test_squares takes one row or one column, and is given {rows} x {columns} elements")
        lanes = queue.readable(page - queue.front)[0], slice(max(rows, 0)), slice(max(columns, 0))

        def step(memories: Memories) -> None:
            memories.has_sounded_alarm |= not (np.abs(memories.tiles[lanes]) < limit).all()

        self.recorder.step(step)

    def run_subroutine(self, _call: DeviceCall, number: int, cb: int, given: tuple[Any, ...]) -> None:
        subroutine, arguments = self.core.subroutines[number], list(given)
        for place in subroutine.block_places:
            arguments[place] = self._locate(arguments[place])
        step, has_word = subroutine_step(subroutine, self.queues[cb], arguments)
        if not (has_word or subroutine.prints or subroutine.is_open_ended):
            self.recorder.step(step)
            return
        with redirect_stdout(printed := StringIO()) if subroutine.prints else nullcontext():
            word, cycles = step(self.recorder.look())
        if subroutine.prints:
            self._write(printed.getvalue())
        self.word = self.word if word is None else word
        if subroutine.is_open_ended:
            self.tape.append(subroutine.cycles + cycles)

    def send_word(self, _call: DeviceCall, cb: int) -> None:
        tile = self.queues[cb].writable(0)
        self.recorder.look().tiles[tile, 0, :2].view(np.int64)[0] = self.word

    def write_scaler(self, _call: DeviceCall, address: int) -> None:
        self.recorder.fill(tile_at(self._reserved_page(address))[:: TILE // 2], word_holding(1.0))

    def write_lane_numbers(self, _call: DeviceCall, address: int) -> None:
        page = self._reserved_page(address)

        def step(memories: Memories) -> None:
            memories.tiles[page, 0, :] = memories.tiles[page, :, 0] = np.arange(TILE)

        self.recorder.step(step)

    def finish(self) -> None:
        for transfer in self.reads:
            raise Fault(f"ends with a read into {transfer.queue.label} in flight: noc_async_read_barrier is missing")
        for transfer in (*self.writes, *(write for write, _ in self.on_their_way)):
            raise Fault(f"ends with a write from {transfer.queue.label} in flight: noc_async_write_barrier is missing")
