"""What each device call does to time: the engine's instructions for one thread's part in it.

A call that only takes its cycles needs nothing here. One that waits, signals or moves data has a method of its
action's name, which is the name that the simulator plays it by.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from tilelang.ir.nodes import Expr

from ..ir.calls.row import COMPUTE_THREADS, DATA_MOVERS, DeviceCall
from ..ir.costs import DIRECT, Cost, Setting
from ..ir.program import Launch, Program
from . import instructions as op
from .assembler import Assembler, Operand, Register, Site
from .pieces import PieceCall

SECTIONS, CONTEXTS, FIRST_BUFFER = range(3)  # queues
_LEAST_ISSUE = 8  # cycles for a RISC-V to start a call that its unit then runs from a macro
_WORD_BYTES = 4
_LOCK_CYCLES = 900  # three round trips to another core
_PACKS_AHEAD = 8  # that fit the 64 instructions that a thread can queue


def queue_capacities(program: Program, launch: Launch) -> list[int]:
    return [program.tensix.dst_sections, 2, *(queue.buffer.pages for queue in launch.queues)]


def producer(queue: int) -> int:
    return 2 * queue


def consumer(queue: int) -> int:
    return 2 * queue + 1


class Call:
    """One thread's part in one call."""

    def __init__(
        self, program: Program, launch: Launch, thread: str, assembler: Assembler, row: DeviceCall, call: Expr
    ) -> None:
        self.program, self.launch, self.thread, self.assembler, self.row = program, launch, thread, assembler, row
        self.setting = Setting.of(program.tensix)
        self.arguments: dict[str, Any] = row.arguments(call)
        kernel = (thread,) if thread in DATA_MOVERS else COMPUTE_THREADS
        self.is_counted = thread == next((name for name in kernel if name in row.actions), None)
        self.noc = self.arguments.get("noc", int(thread == "writer"))
        is_matmul = row.actions.get("math") == "multiply"
        self.shape, self.formats, self.operations = (1, 1), self._formats(), 0
        if is_matmul:
            rows, columns = (assembler.constant(self.arguments.get(name, 1)) or 1 for name in ("rows", "columns"))
            self.shape, self.operations = (rows, columns), 2 * program.tensix.tile**3 * rows * columns
        elif row.meaning is not None and not row.unpacks_to_dst:
            self.operations = program.tensix.tile**2

    def _formats(self) -> tuple[str, ...]:
        names: Sequence[str] = self.row.formats or ()
        formats = []
        if not names and "dst" in self.row.params and "cb" in self.row.params:
            names = ("cb",)
        for name in names:
            index = self.assembler.constant(self.arguments[name])
            assert index is not None
            queue = self.launch.queues[index]
            formats.append(DIRECT if queue.unpacks_to_dst and self.row.unpacks_to_dst else queue.buffer.format.value)
        return tuple(formats)

    def assemble(self) -> Register | None:
        row, action = self.row, self.row.actions.get(self.thread)
        if row.meaning:
            self._computation()
        elif action and hasattr(self, action):
            returned: Register | None = getattr(self, action)()
            return returned
        elif action or self.program.machine.cost(row, self.setting, self.formats, self.shape).on(self.thread):
            self.emit(op.ISSUE, self.own_time())
        return None

    def price(self, cycles: Callable[[Cost], float]) -> Register:
        key = (self.row, self.setting, self.formats, self.shape)
        return self.assembler.price(lambda machine: cycles(machine.cost(*key)))

    def own_time(self) -> Register:
        return self.price(lambda cost: cost.on(self.thread))

    def time_for(self, count: Operand) -> Register:
        calculate = self.assembler.calculate
        more = calculate(op.MULTIPLY, calculate(op.SUBTRACT, count, 1), self.price(lambda cost: cost.each))
        return calculate(op.MAXIMUM, calculate(op.ADD, self.own_time(), more), 0)

    def emit(self, opcode: int, *operands: Operand, name: str = "") -> None:
        site = Site(name or self.row.function, self.assembler.span, self.row, self.is_counted, self.operations)
        self.assembler.emit(opcode, *operands, site=site)
        self.is_counted = False

    # Tiles

    def _computation(self) -> None:
        is_unpacked = "unpack" in self.row.actions
        if self.thread == "unpack" and is_unpacked:
            self.emit(op.WAIT, 0, producer(CONTEXTS), 1, name="the math thread")
            self.emit(op.PASS, self.own_time(), producer(CONTEXTS), 1, self.price(lambda cost: cost.lead))
        elif self.thread == "pack" and self.row.borrows_sfpu:
            # It has the packer's clock, so a section's packs come after it. `reclaim_sfpu` keeps the math thread off.
            issue = self.price(lambda cost: cost.pack - cost.lag)
            self.emit(op.WORK, issue, self.own_time(), self.price(lambda cost: cost.lag))
        elif self.thread == "math" and not self.row.borrows_sfpu:
            if is_unpacked:
                self.emit(op.STALL, 0, consumer(CONTEXTS), 1, name="the unpack thread")
            issue = self.price(lambda cost: max(cost.math - cost.lag, min(cost.math, _LEAST_ISSUE)))
            self.emit(op.WORK, issue, self.own_time(), self.price(lambda cost: cost.lag))
            if is_unpacked:
                # The unpacker is done with a context before the FPU is done with the tiles.
                self.emit(op.PASS, 0, consumer(CONTEXTS), 1, self.price(lambda cost: -cost.lead - cost.math / 4))

    def pack_tile(self) -> None:
        (packed,) = self.formats
        issue, pace = self.own_time(), self.assembler.price(lambda machine: machine.pack_cycles(packed))
        if "count" in self.arguments:
            count = self.arguments["count"]
            issue, pace = self.time_for(count), self.assembler.calculate(op.MULTIPLY, pace, count)
        self.emit(
            op.WORK, issue, pace, self.assembler.price(lambda machine: machine.pack_cycles(packed) * _PACKS_AHEAD)
        )

    pack_block = pack_tile

    def tile_regs_acquire(self) -> None:
        self.emit(op.STALL, self.own_time(), producer(SECTIONS), 1, name="the pack thread")

    def reclaim_sfpu(self) -> None:
        sections = self.program.tensix.dst_sections
        self.emit(op.WAIT, self.own_time(), producer(SECTIONS), sections, name="the pack thread")

    def tile_regs_commit(self) -> None:
        self.emit(op.PASS, self.own_time(), producer(SECTIONS), 1, 0)

    def tile_regs_wait(self) -> None:
        self.emit(op.STALL, self.own_time(), consumer(SECTIONS), 1, name="the math thread")

    def tile_regs_release(self) -> None:
        self.emit(op.PASS, self.own_time(), consumer(SECTIONS), 1, 0)

    # Circular buffers

    def _on_buffer(self, opcode: int, end: Callable[[int], int], wanted: str = "") -> None:
        index = self.assembler.constant(self.arguments["cb"])
        assert index is not None
        name = f"{wanted} in {self.launch.queues[index].buffer.name}" if wanted else ""
        self.emit(opcode, self.own_time(), end(FIRST_BUFFER + index), self.arguments["count"], 0, name=name)

    def cb_reserve_back(self) -> None:
        self._on_buffer(op.WAIT, producer, "room")

    def cb_push_back(self) -> None:
        self._on_buffer(op.PASS, producer)

    def cb_wait_front(self) -> None:
        self._on_buffer(op.WAIT, consumer, "tiles")

    def cb_pop_front(self) -> None:
        if self.thread == "unpack":
            self.emit(op.STALL, 0, producer(CONTEXTS), 2, name="the math thread")
        self._on_buffer(op.PASS, consumer)

    def get_write_ptr(self) -> Register:
        return self.assembler.value(0)

    get_read_ptr = get_write_ptr

    def fill_outside(self) -> None:
        kept_rows, kept_columns, rows, columns = self._given("kept_rows kept_columns rows columns")
        kept = tirx.Min(kept_rows, rows) * tirx.Max(tirx.Min(kept_columns, columns), 0)
        self.emit(op.ISSUE, self.time_for(rows * columns - kept))

    def test_squares(self) -> None:
        rows, columns = self._given("rows columns")
        self.emit(op.ISSUE, self.time_for(tirx.Max(rows, 0) * tirx.Max(columns, 0)))

    # The scalar path

    def run_subroutine(self) -> None:
        kernel = next(kernel for kernel in self.launch.kernels if kernel.kind == self.thread)
        subroutine, assembler = kernel.subroutines[int(self.arguments["subroutine"])], self.assembler
        cycles = assembler.steer(assembler.from_tape()) if subroutine.is_open_ended else subroutine.cycles
        self.emit(op.ISSUE, assembler.calculate(op.MULTIPLY, cycles, op.TICKS), name=subroutine.reason)

    def current_word(self) -> Register:
        return self.assembler.from_tape()

    def acquire_lock(self) -> None:
        self.emit(op.ISSUE, _LOCK_CYCLES * op.TICKS)

    # The NoC

    def _given(self, names: str) -> Sequence[Any]:
        return [self.arguments[name] for name in names.split()]

    def _page(self, opcode: int, group: Operand) -> None:
        name = self.arguments["tensor"].name
        size = self.launch.tensors[name].format.page_bytes(self.program.tensix.tile)
        tensor = list(self.launch.tensors).index(name)
        ticks = self.with_search(self.own_time())
        self.emit(opcode, ticks, size, self.noc, group, self.arguments["page"], tensor)

    def with_search(self, ticks: Register) -> Register:
        """With the time to find a page among its tensor's shards."""
        spread = self.launch.tensors[self.arguments["tensor"].name].distribution
        if spread is None or (rank := spread.rank) < 2:
            return ticks
        return self.assembler.calculate(op.ADD, ticks, self.assembler.price(lambda machine: machine.shard_cycles(rank)))

    def _barrier(self, group: Operand, name: str) -> None:
        self.emit(op.BARRIER, self.own_time(), group, name=name)

    def noc_async_read_page(self) -> None:
        self._page(op.READ_PAGE, self._transaction(self.assembler.read_id))

    def noc_async_write_page(self) -> None:
        self._page(op.WRITE_PAGE, op.WRITES)

    def read_pieces(self) -> None:
        PieceCall(self).move(op.READ_PAGE, self._transaction(self.assembler.read_id))

    read_staged_pieces = read_pieces

    def write_pieces(self) -> None:
        PieceCall(self).move(op.WRITE_PAGE, op.WRITES)

    def fill_pieces(self) -> None:
        PieceCall(self).fill()

    def fill_edge(self) -> None:
        PieceCall(self).fill_edge()

    def noc_async_read_barrier(self) -> None:
        self._barrier(self.assembler.calculate(op.ADD, op.READS, self.noc), "reads to arrive")

    def noc_async_write_barrier(self) -> None:
        self._barrier(op.WRITES, "writes to arrive")

    def noc_async_writes_flushed(self) -> None:
        self._barrier(op.SENT, "writes to leave")

    def noc_async_atomic_barrier(self) -> None:
        self._barrier(op.ATOMICS, "increments to arrive")

    def _transaction(self, number: Operand) -> Register:
        return self.assembler.calculate(op.ADD, op.FIRST_TRANSACTION, number)

    def noc_async_read_set_trid(self) -> None:
        self.assembler.emit(op.ADD, self.assembler.read_id, self.arguments["id"], 0)
        self.emit(op.ISSUE, self.own_time())

    def noc_async_read_barrier_with_trid(self) -> None:
        self._barrier(self._transaction(self.arguments["id"]), "reads to arrive")

    # Between cores

    def _to_cores(self, opcode: int, size: Operand, group: int, *more: Operand) -> None:
        x, y = self._given("x y")
        corners = (x, y), (self.arguments.get("last_x", x), self.arguments.get("last_y", y))
        cores = (row * self.program.grid[0] + column for column, row in corners)
        self.emit(opcode, self.own_time(), self.assembler.steer(size), self.noc, group, *cores, *more)

    def noc_async_write(self) -> None:
        self._to_cores(op.WRITE_CORES, self.arguments["bytes"], op.WRITES)

    noc_async_write_multicast = noc_async_write

    def noc_semaphore_value(self) -> Register:
        return self.assembler.calculate(op.READ_SEMAPHORE, self.arguments["semaphore"])

    def noc_semaphore_set(self) -> None:
        self.emit(op.SET_SEMAPHORE, self.own_time(), *self._given("semaphore value"))

    def noc_semaphore_wait_min(self) -> None:
        self.emit(op.WAIT_SEMAPHORE, self.own_time(), *self._given("semaphore value"), name="another core")

    def noc_semaphore_inc(self) -> None:
        self._to_cores(op.ADD_TO_SEMAPHORES, _WORD_BYTES, op.ATOMICS, self.arguments["semaphore"], 1)

    def noc_semaphore_set_remote(self) -> None:
        self._to_cores(
            op.SET_SEMAPHORES, _WORD_BYTES, op.WRITES, self.arguments["semaphore"], self.noc_semaphore_value()
        )

    noc_semaphore_set_multicast = noc_semaphore_set_remote
