"""A data mover's calls to other cores.

A multicast and a semaphore's new value arrive at once, which is the worst for a receiver that has no room yet.
"""

from ..ir.calls.row import DeviceCall
from ..ir.queues import Fault, Wait
from .core import Core
from .data_mover import Transfer
from .memory import TileQueue
from .pieces import PieceMover
from .recording import run_of_tiles, tile_at


class NetworkedMover(PieceMover):
    def __init__(self, core: Core, name: str) -> None:
        super().__init__(core, name)
        self.owes: dict[str, str] = {}  # by barrier, what it has yet to wait for
        self.unflushed: set[int] = set()  # semaphores whose words may not have left
        self.multicasts: list[TileQueue] = []  # whose tiles may not have left

    def _rectangle(self, x: int, y: int, last_x: int, last_y: int) -> list[Core]:
        cores = [self.core.at(column, row) for row in range(y, last_y + 1) for column in range(x, last_x + 1)]
        if not cores or self.core in cores:
            raise Fault(f"multicasts to ({x}, {y}) to ({last_x}, {last_y}), which must hold other cores only")
        self.owes["noc_async_write_barrier"] = "a multicast"
        return cores

    def _run_of_pages(self, core: Core, address: int, size: int) -> tuple[TileQueue, int, int]:
        queue, first = self._locate(address)
        count, rest = divmod(size, queue.page_bytes)
        if rest or first + count > queue.capacity:
            raise Fault(f"{size} bytes from page {first} are not whole pages of {queue.label}")
        return core.pages[address][0], first, count

    def noc_async_write_multicast(self, _call: DeviceCall, address: int, target: int, size: int, *corners: int) -> None:
        queue, first, count = self._run_of_pages(self.core, address, size)
        queue.writable(first + count - 1 - queue.back)
        self._require_done(self.reads, queue, first, count, "multicasts", "noc_async_read_barrier")
        source = run_of_tiles(queue.storage.first + first, count)
        for core in self._rectangle(*corners):
            far, start, _ = self._run_of_pages(core, target, size)
            if any((page - far.front) % far.capacity < far.size for page in range(start, start + count)):
                raise Fault(f"multicasts over tiles that {core.label} has not popped from {far.label}")
            self.recorder.move(run_of_tiles(far.storage.first + start, count), source)
        self.multicasts += [queue] * bool(count)

    def noc_async_write(self, _call: DeviceCall, address: int, target: int, size: int, x: int, y: int) -> None:
        if size < self._holding(self.core, address)[0].page_bytes:
            self._write_row(address, target, size, self.core.at(x, y))
            return
        queue, first, count = self._run_of_pages(self.core, address, size)
        queue.readable(first - queue.front, count)
        far, start, _ = self._run_of_pages(self.core.at(x, y), target, size)
        if not far.back <= start <= start + count <= far.back + far.reserved:
            raise Fault(f"writes to {far.label} on core ({x}, {y}), which has not reserved those tiles")
        self.writes += [Transfer(queue, first + n, tile_at(far.storage.first + start + n)) for n in range(count)]

    def _holding(self, core: Core, address: int) -> tuple[TileQueue, int, int]:
        """The queue and the page that an address is in, and its offset there."""
        start = max((start for start in core.pages if start <= address), default=address)
        queue, page = self._locate(start)
        if address - start >= queue.page_bytes:
            raise Fault(f"the L1 address {address} is in no circular buffer")
        return core.pages[start][0], page, address - start

    def _face_row(self, core: Core, address: int, size: int) -> tuple[TileQueue, int, int, slice]:
        """A tile is four square faces, each in row-major order. Gives the queue, the page, the row and the columns."""
        queue, page, offset = self._holding(core, address)
        half = core.tensix.tile // 2
        if size * half * 4 != queue.page_bytes or offset % size:
            raise Fault(f"{size} bytes from byte {offset} are not a row of a face of {queue.label}")
        face, row = divmod(offset // size, half)
        return queue, page, face // 2 * half + row, slice(face % 2 * half, (face % 2 + 1) * half)

    def _write_row(self, address: int, target: int, size: int, core: Core) -> None:
        queue, page, row, columns = self._face_row(self.core, address, size)
        far, far_page, far_row, far_columns = self._face_row(core, target, size)
        queue.readable(page - queue.front)
        if far.format != queue.format:
            raise Fault(f"{queue.label} holds {queue.format}, and {far.label} {far.format}")
        if (far_page - far.front) % far.capacity < far.size:
            raise Fault(f"writes over a tile that {core.label} has not popped from {far.label}")
        place = tile_at(far.storage.first + far_page)[far_row : far_row + 1, far_columns]
        self.writes.append(Transfer(queue, page, place, corner=(row, columns.start)))

    def noc_semaphore_wait_min(self, _call: DeviceCall, semaphore: int, value: int) -> Wait:
        words, name = self.core.semaphores, self.core.semaphore_names[semaphore]
        if words[semaphore] >= value % 2**32:
            return None
        return lambda: f"the semaphore {name} to reach {value}, from {words[semaphore]}"

    def noc_semaphore_value(self, semaphore: int) -> int:
        return self.core.semaphores[semaphore]

    def noc_semaphore_set(self, _call: DeviceCall, semaphore: int, value: int) -> None:
        if semaphore in self.unflushed:
            name = self.core.semaphore_names[semaphore]
            raise Fault(f"sets the semaphore {name} while it is being sent: noc_async_writes_flushed is missing")
        self.core.signal(semaphore, value)

    def noc_semaphore_inc(self, _call: DeviceCall, semaphore: int, x: int, y: int) -> None:
        core = self.core.at(x, y)
        core.signal(semaphore, core.semaphores[semaphore] + 1)
        self.owes["noc_async_atomic_barrier"] = f"an increment of {core.semaphore_names[semaphore]}"

    def noc_semaphore_set_remote(self, call: DeviceCall, semaphore: int, x: int, y: int) -> None:
        self.noc_semaphore_set_multicast(call, semaphore, x, y, x, y)

    def noc_semaphore_set_multicast(self, _call: DeviceCall, semaphore: int, *corners: int) -> None:
        for queue in self.multicasts:
            raise Fault(f"may signal before the tiles of {queue.label}: noc_async_writes_flushed is missing")
        for core in self._rectangle(*corners):
            core.signal(semaphore, self.core.semaphores[semaphore])
        self.unflushed.add(semaphore)

    def acquire_lock(self, _call: DeviceCall, semaphore: int, core: int, _cb: int) -> Wait:
        words = self.core.at(0, 0).semaphores
        if words[semaphore]:
            return lambda: f"the lock, which core number {words[semaphore] >> 8} holds"
        words[semaphore] = core << 8 | 1
        return None

    def release_lock(self, _call: DeviceCall, semaphore: int, core: int) -> None:
        words = self.core.at(0, 0).semaphores
        if words[semaphore] != core << 8 | 1:
            raise Fault("releases a lock that it does not hold")
        words[semaphore] = 0
        for watcher in self.core.chip.values():
            watcher.events += 1

    def noc_async_writes_flushed(self, call: DeviceCall, noc: int | None = None) -> None:
        super().noc_async_writes_flushed(call, noc)
        if noc is not None:
            return
        self.unflushed.clear()
        self.multicasts.clear()

    def noc_async_write_barrier(self, call: DeviceCall, noc: int | None = None) -> None:
        super().noc_async_write_barrier(call, noc)
        if noc is not None:
            return
        self.owes.pop(call.function, None)

    def noc_async_atomic_barrier(self, call: DeviceCall) -> None:
        self.owes.pop(call.function, None)

    def finish(self) -> None:
        super().finish()
        for barrier, subject in self.owes.items():
            raise Fault(f"ends with {subject} in flight: {barrier} is missing")
