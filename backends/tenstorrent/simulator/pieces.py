"""A data mover's calls on parts of tiles."""

from collections.abc import Iterator

from ..ir.calls import pieces
from ..ir.calls.pieces import FACE, Rectangle
from ..ir.calls.row import DeviceCall
from ..ir.formats import BLOCK_FLOATS
from ..ir.queues import Fault
from .data_mover import DataMover, Transfer
from .memory import TensorAccessor, TileQueue
from .recording import Patch, word_holding


class PieceMover(DataMover):
    def _tiles_under(
        self, address: int, across: int, corner: tuple[int, int], shape: tuple[int, int], size: int
    ) -> Iterator[tuple[TileQueue, int, tuple[int, int], tuple[slice, slice]]]:
        """Each page that a rectangle of a block lies in, the corner there, and that part of the rectangle."""
        side, (queue, first) = self.core.tensix.tile, self._locate(address)
        if queue.format in BLOCK_FLOATS or size * side * side != queue.page_bytes:
            raise Fault(f"{queue.label} holds {queue.format}, which cannot be moved in elements of {size} bytes")
        (top, left), (rows, columns) = corner, shape
        last = first + (top + rows - 1) // side * across + (left + columns - 1) // side
        if min(shape) > 0 and (min(corner) < 0 or left + columns > across * side or last >= queue.capacity):
            raise Fault(f"{rows} x {columns} elements from {corner} are not within a block of {queue.label}")
        for row in [top, *range(top - top % side + side, top + rows, side)] if min(shape) > 0 else []:
            for column in (left, *range(left - left % side + side, left + columns, side)):
                ends = min(row - row % side + side - top, rows), min(column - column % side + side - left, columns)
                part = slice(row - top, ends[0]), slice(column - left, ends[1])
                yield queue, first + row // side * across + column // side, (row % side, column % side), part

    def _transfers(self, tensor: TensorAccessor, r: Rectangle) -> list[Transfer]:
        if min(r.rows, r.columns) <= 0:
            return []
        if r.column % r.widest or r.block_column % r.widest or r.widest % FACE:
            raise Fault(f"pieces {r.widest} wide cannot go from column {r.column} to column {r.block_column}")
        self._locate(r.address, tensor)
        far, corner = tensor.rectangle(r), (r.block_row, r.block_column)
        tiles = self._tiles_under(r.address, r.block_across, corner, (r.rows, r.columns), r.size)
        return [Transfer(queue, page, far[part], None, self.transaction, at) for queue, page, at, part in tiles]

    def read_pieces(self, call: DeviceCall, tensor: TensorAccessor, *numbers: int) -> None:
        r = Rectangle(*numbers[: len(Rectangle._fields)])
        transfers = self._transfers(tensor, r)
        if transfers and call is not pieces.READ_STAGED and not _is_aligned(r, self.core.tensix.dram_line):
            raise Fault(f"reads row {r.row} to row {r.block_row}, which is at another place in a line of DRAM")
        for queue, page, *_ in transfers:
            queue.writable((page - queue.back) % queue.capacity, may_wrap=True)
            self._require_done(self.writes, queue, page, 1, "reads into", "noc_async_writes_flushed")
        self.reads += [each._replace(noc=numbers[-1]) for each in transfers] if call is pieces.READ_ON else transfers

    read_staged_pieces = read_pieces

    def write_pieces(self, _call: DeviceCall, tensor: TensorAccessor, *numbers: int) -> None:
        for transfer in self._transfers(tensor, Rectangle(*numbers)):
            transfer.queue.readable(transfer.page - transfer.queue.front)
            self.writes.append(transfer)

    def _fills(
        self, address: int, across: int, corner: tuple[int, int], shape: tuple[int, int], size: int, value: float
    ) -> Iterator[Transfer]:
        whole, word = Patch(0, max(shape[0], 0), max(shape[1], 0)), word_holding(value)
        for queue, page, at, part in self._tiles_under(address, across, corner, shape, size):
            queue.writable((page - queue.back) % queue.capacity, may_wrap=True)
            yield Transfer(queue, page, whole[part], None, self.transaction, at, word)

    def fill_pieces(
        self,
        _call: DeviceCall,
        address: int,
        across: int,
        row: int,
        column: int,
        rows: int,
        columns: int,
        size: int,
        value: float,
    ) -> None:
        if min(rows, columns) > 0 and (column % FACE or columns % FACE):
            raise Fault(f"fill_pieces is given {columns} columns from {column}, which are not whole faces")
        for fill in self._fills(address, across, (row, column), (rows, columns), size, value):
            if any(read.page == fill.page and _overlap(read, fill) for read in self.reads):
                raise Fault(f"fills a part of {fill.queue.label} that is being read into")
            self.reads.append(fill)

    def fill_edge(
        self, _call: DeviceCall, address: int, across: int, column: int, rows: int, size: int, value: float
    ) -> None:
        for fill in self._fills(address, across, (0, column), (rows, FACE - column % FACE), size, value):
            self._require_done(self.reads, fill.queue, fill.page, 1, "writes to", "noc_async_read_barrier")
            self._land([fill])


def _overlap(a: Transfer, b: Transfer) -> bool:
    """Of two that have the same number of page."""
    rows = range(max(a.corner[0], b.corner[0]), min(a.corner[0] + a.far.rows, b.corner[0] + b.far.rows))
    columns = range(max(a.corner[1], b.corner[1]), min(a.corner[1] + a.far.columns, b.corner[1] + b.far.columns))
    return a.queue.storage is b.queue.storage and bool(rows and columns)


def _is_aligned(r: Rectangle, line: int) -> bool:
    shifts = [r.row - r.block_row, *([r.row_step - 1] if r.rows > 1 else []), *([1] if r.is_row_major else [])]
    return all(shift * FACE * r.size % line == 0 for shift in shifts)
