"""The reader's and the writer's thread. A NoC transfer happens only at the barrier that waits for it."""

import numpy as np

from ..calls.row import DeviceCall
from .core import Core, Thread
from .memory import Fault, Queue, TiledTensor

_Transfer = tuple[Queue, np.ndarray, np.ndarray]  # the queue, its page, and the tensor's part of that tile


class DataMover(Thread):
    def __init__(self, core: Core, name: str) -> None:
        super().__init__(core, name)
        self.reads: list[_Transfer] = []
        self.writes: list[_Transfer] = []

    def get_write_ptr(self, cb: int) -> int:
        queue = self.queues[cb]
        return int(queue.storage.address + queue.back * queue.storage.page_bytes)

    def get_read_ptr(self, cb: int) -> int:
        queue = self.queues[cb]
        return int(queue.storage.address + queue.front * queue.storage.page_bytes)

    def _locate(self, address: int, tensor: TiledTensor | None = None) -> tuple[Queue, int]:
        if address not in self.core.pages:
            raise Fault(f"the L1 address {address} is not the start of a page of a circular buffer")
        queue, page = self.core.pages[address]
        if tensor is not None and tensor.storage != queue.storage.format:
            raise Fault(f"{queue.label} holds {queue.storage.format}, and the tensor {tensor.storage}")
        return queue, page

    def _reserved_page(self, address: int) -> np.ndarray:
        queue, page = self._locate(address)
        self._require_done(self.reads, queue, "writes to", "noc_async_read_barrier")
        return queue.writable(page - queue.back)

    def _require_done(self, transfers: list[_Transfer], queue: Queue, action: str, barrier: str) -> None:
        if any(pending.storage is queue.storage for pending, _, _ in transfers):
            raise Fault(f"{action} {queue.label} while a transfer is in flight: {barrier} is missing")

    def noc_async_read_page(self, _call: DeviceCall, number: int, tensor: TiledTensor, address: int) -> None:
        queue, page = self._locate(address, tensor)
        self.reads.append((queue, queue.writable(page - queue.back), tensor.page(number)))

    def noc_async_write_page(self, _call: DeviceCall, number: int, tensor: TiledTensor, address: int) -> None:
        queue, page = self._locate(address, tensor)
        self.writes.append((queue, queue.readable(page - queue.front)[0], tensor.page(number)))

    def noc_async_read_barrier(self, _call: DeviceCall) -> None:
        for _, page, part in self.reads:
            page[: part.shape[0], : part.shape[1]] = part
        self.reads.clear()

    def noc_async_write_barrier(self, _call: DeviceCall) -> None:
        for _, page, part in self.writes:
            part[...] = page[: part.shape[0], : part.shape[1]]
        self.writes.clear()

    def cb_push_back(self, call: DeviceCall, cb: int, count: int) -> None:
        self._require_done(self.reads, self.queues[cb], "pushes", "noc_async_read_barrier")
        super().cb_push_back(call, cb, count)

    def cb_pop_front(self, call: DeviceCall, cb: int, count: int) -> None:
        self._require_done(self.writes, self.queues[cb], "pops", "noc_async_write_barrier")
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
        page = self._reserved_page(address)
        if kept_rows < 0 or (kept_rows > 0 > kept_columns):
            raise Fault(f"fill_outside cannot keep {kept_rows} x {kept_columns} elements")
        page = page.view(np.int32) if isinstance(value, int) else page
        page[kept_rows:rows, :columns] = page[:rows, max(kept_columns, 0) : columns] = value

    def copy_element(
        self,
        _call: DeviceCall,
        source: int,
        source_row: int,
        source_column: int,
        target: int,
        row: int,
        column: int,
    ) -> None:
        queue, page = self._locate(source)
        bits = queue.readable(page - queue.front)[0].view(np.uint32)[source_row, source_column]
        self._reserved_page(target).view(np.uint32)[row, column] = bits

    def write_scaler(self, _call: DeviceCall, address: int) -> None:
        page = self._reserved_page(address)
        page[:: len(page) // 2] = 1

    def write_lane_numbers(self, _call: DeviceCall, address: int) -> None:
        page = self._reserved_page(address)
        page[0, :] = page[:, 0] = np.arange(len(page))

    def finish(self) -> None:
        for queue, _, _ in self.reads + self.writes:
            raise Fault(f"ends with a transfer of {queue.label} in flight: a barrier is missing")
