"""What the calls that move parts of tiles do to time: the loops of ir/calls/cpp/pieces.h, as instructions."""

from collections.abc import Callable
from typing import Any, Protocol

from ..ir.calls import dataflow, pieces
from ..ir.calls.pieces import FACE, Rectangle
from ..ir.calls.row import DeviceCall
from ..ir.costs import Cost, Setting
from ..ir.program import Launch, Program
from . import instructions as op
from .assembler import Assembler, Operand, Register

# A data mover's work, as shares of the time to ask for a whole page. They are fitted to wolfpine with
# `benchmarks/tenstorrent_pieces.py`.
_CALL, _RUN, _PAGE, _PIECE = 0.8, 0.6, 0.4, 0.78
_ROW, _PIECE_OF_ROW = 0.15, 0.6  # where the C++ compiler knows that each run is one row
_STAGED_PIECE = 1.2  # to note its move, and to start that
_FILL, _ZERO_PIECE, _EDGE_ROW = 0.5, 0.6, 0.2


class _Call(Protocol):
    """What this needs of a thread's part in a call, which effects.py has."""

    program: Program
    launch: Launch
    assembler: Assembler
    row: DeviceCall
    setting: Setting
    arguments: dict[str, Any]
    noc: Any

    def price(self, cycles: Callable[[Cost], float]) -> Register: ...

    def emit(self, opcode: int, *operands: Operand, name: str = "") -> None: ...

    def with_search(self, ticks: Register) -> Register: ...


class PieceCall:
    def __init__(self, call: _Call) -> None:
        self.call, self.assembler = call, call.assembler
        self.calculate, self.given = call.assembler.calculate, call.arguments
        self.is_row_major = bool(self.assembler.constant(self.given.get("is_row_major", 0)))

    def share(self, share: float) -> Register:
        row = dataflow.READ_PAGE if self.call.row in (pieces.FILL, pieces.FILL_EDGE) else self.call.row
        return self.assembler.price(lambda machine: share * machine.cost(row, self.call.setting).mover)

    def fill(self) -> None:
        """Zeros come over the NoC from the core's own L1, as fast as they are asked for."""
        calculate, given = self.calculate, self.given
        pitch, rows = FACE * int(given["size"]), calculate(op.MAXIMUM, given["rows"], 0)
        faces, most = calculate(op.SHIFT_RIGHT, given["columns"], 4), min(pieces.ZEROS_BYTES // pitch, FACE)
        runs = calculate(op.FLOOR_DIVIDE, calculate(op.ADD, rows, most - 1), most)
        face = calculate(op.MULTIPLY, runs, self.share(_ZERO_PIECE))
        if given["value"].value:
            face = calculate(op.ADD, face, calculate(op.MULTIPLY, rows, self.stores(pitch // 4)))
        self.call.emit(op.ISSUE, calculate(op.ADD, calculate(op.MULTIPLY, faces, face), self.share(_FILL)))

    def fill_edge(self) -> None:
        calculate, given = self.calculate, self.given
        columns = calculate(op.SUBTRACT, FACE, calculate(op.AND, given["block_column"], FACE - 1))
        size = calculate(op.MULTIPLY, columns, given["size"])
        stores = calculate(op.ADD, calculate(op.SHIFT_RIGHT, size, 2), calculate(op.AND, size, 3))
        row = calculate(op.ADD, calculate(op.MULTIPLY, stores, self.stores(1)), self.share(_EDGE_ROW))
        self.call.emit(op.ISSUE, calculate(op.ADD, calculate(op.MULTIPLY, given["rows"], row), self.share(_CALL)))

    def stores(self, count: int) -> Register:
        return self.call.price(lambda cost: cost.each * count)

    def move(self, opcode: int, group: Operand) -> None:
        assembler, calculate = self.assembler, self.calculate
        given = Rectangle(*(self.given[name] for name in Rectangle._fields))
        r = Rectangle(*(assembler.value(0 if each is given.address else each) for each in given))
        may_have_runs = assembler.constant(given.row_step) == 1 and assembler.constant(given.rows) != 1
        for number in (r.rows, r.columns, *((r.row, r.block_row) if may_have_runs else ())):
            assembler.steer(number)
        self.call.emit(op.ISSUE, self.share(_CALL))
        height = calculate(op.ADD, 1, 0)
        staged = _Staging(self) if self.call.row is pieces.READ_STAGED else None
        is_something = calculate(op.LESS, 0, calculate(op.MINIMUM, r.rows, r.columns))
        with assembler.provided(is_something), assembler.counting(0, r.rows, height) as done:
            row = calculate(op.ADD, r.row, calculate(op.MULTIPLY, done, r.row_step))
            block_row = calculate(op.ADD, r.block_row, done)
            if may_have_runs:
                deeper = calculate(op.MAXIMUM, *(calculate(op.AND, each, FACE - 1) for each in (row, block_row)))
                run = calculate(op.MINIMUM, calculate(op.SUBTRACT, r.rows, done), calculate(op.SUBTRACT, FACE, deeper))
                assembler.emit(op.SELECT, height, calculate(op.AND, r.columns, FACE - 1), 1, run)
            page = calculate(op.ADD, r.page, calculate(op.MULTIPLY, done, r.page_step))
            page = calculate(op.ADD, page, calculate(op.MULTIPLY, calculate(op.SHIFT_RIGHT, row, 5), r.across))
            self.call.emit(op.ISSUE, self.share((_RUN if may_have_runs else _ROW) + _PAGE * self.is_row_major))
            self._along_run(
                opcode, group, r, page, height, _PIECE if may_have_runs or self.is_row_major else _PIECE_OF_ROW
            )
            if staged:
                staged.add(r, calculate(op.SUBTRACT, row, block_row), height)
        if staged:
            staged.move_on(0)

    def _along_run(
        self, opcode: int, group: Operand, r: Rectangle, first: Register, height: Register, piece: float
    ) -> None:
        calculate, tensor = self.calculate, list(self.call.launch.tensors).index(self.given["tensor"].name)
        width = calculate(op.SELECT, calculate(op.EQUAL, height, FACE), r.widest, FACE)
        column_bytes = calculate(op.MULTIPLY, height, r.size)
        with self.assembler.counting(0, r.columns, width) as done:
            page, ticks = first, self.share(piece)
            if not self.is_row_major:
                page = calculate(op.ADD, first, calculate(op.SHIFT_RIGHT, calculate(op.ADD, r.column, done), 5))
                first_of_page = self.call.with_search(self.share(piece + _PAGE))
                ticks = calculate(op.SELECT, calculate(op.AND, done, FACE), ticks, first_of_page)
            columns = calculate(op.MINIMUM, width, calculate(op.SUBTRACT, r.columns, done))
            self.call.emit(
                opcode, ticks, calculate(op.MULTIPLY, columns, column_bytes), self.call.noc, group, page, tensor
            )


class _Staging:
    """Counts the pieces that wait in the staging area, and their bytes, a run of rows at a time."""

    def __init__(self, owner: PieceCall) -> None:
        self.owner, self.calculate = owner, owner.calculate
        self.count, self.taken = (self.calculate(op.ADD, 0, 0) for _ in range(2))

    def add(self, r: Rectangle, shift: Register, height: Register) -> None:
        calculate, assembler = self.calculate, self.owner.assembler
        line, pitch = self.owner.call.program.tensix.dram_line, calculate(op.MULTIPLY, r.size, FACE)
        faces = calculate(op.FLOOR_DIVIDE, calculate(op.ADD, r.columns, FACE - 1), FACE)
        count = calculate(op.SELECT, calculate(op.AND, calculate(op.MULTIPLY, shift, pitch), line - 1), faces, 0)
        if self.owner.is_row_major:  # every other piece of each row
            count = calculate(op.SHIFT_RIGHT, calculate(op.ADD, faces, calculate(op.AND, shift, 1)), 1)
        each = calculate(op.AND, calculate(op.ADD, calculate(op.MULTIPLY, height, pitch), line // 2 + 63), -64)
        assembler.emit(op.ADD, self.count, self.count, count)
        assembler.emit(op.ADD, self.taken, self.taken, calculate(op.MULTIPLY, count, each))
        self.move_on(pieces.STAGING_BYTES - pieces.STAGED_MOVES_BYTES - 1)

    def move_on(self, most_bytes: int) -> None:
        calculate, assembler, call = self.calculate, self.owner.assembler, self.owner.call
        with assembler.provided(calculate(op.LESS, most_bytes, self.taken), steers=False):
            call.emit(
                op.BARRIER, self.owner.share(_PAGE), calculate(op.ADD, op.READS, call.noc), name="reads to arrive"
            )
            issue = calculate(op.MULTIPLY, self.count, self.owner.share(_STAGED_PIECE))
            copy = calculate(op.MULTIPLY, self.taken, assembler.price(lambda machine: 64 / machine.link_bandwidth))
            latency = assembler.price(lambda machine: 2 * machine.endpoints + machine.l1_latency)
            call.emit(
                op.ISSUE, calculate(op.ADD, calculate(op.MAXIMUM, issue, calculate(op.SHIFT_RIGHT, copy, 6)), latency)
            )
            for counter in (self.count, self.taken):
                assembler.emit(op.ADD, counter, 0, 0)
