"""The verifier of pipes, combines and reading ahead. It plays the kernels' waits and signals, with no data.

A queue has one thread at each end and a semaphore only counts up, so a wait that can end stays so, and whether the
threads deadlock does not depend on their order: one run decides it, with the buffers' true capacities. A core may write
to another's buffer only where a signal that it has waited for, or the empty buffer at the start, shows room.

So that the time does not grow with the problem, it plays the first and the last subgrid, and the first and the last
trips of long loops. A fault that this shows counts only if the whole loops show it too.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tvm import tirx

from tilelang.errors import CompileError, located
from tilelang.ir import nodes
from tilelang.ir.evaluate import evaluate
from tilelang.ir.nodes import Expr, Stmt, Var

from ..calls import dataflow, noc, queues, table
from ..calls.row import DeviceCall
from ..program import Launch
from ..pruning import pruned
from ..python_printer import PythonPrinter
from ..queues import Fault, QueueState, Wait

_SIGNALS = (noc.SEMAPHORE_WAIT, noc.SEMAPHORE_SET, noc.SEMAPHORE_INCREMENT, noc.SEMAPHORE_COPY, noc.SEMAPHORE_MULTICAST)
_PLAYED = {*queues.QUEUE_CALLS, *_SIGNALS, noc.MULTICAST, noc.WRITE_TO_CORE}
_KNOWN_VALUES = {dataflow.WRITE_POINTER, dataflow.READ_POINTER, noc.SEMAPHORE_VALUE}

_SAMPLE_SIZE = 5000  # for every run-time scalar: several waves of most block sizes, and the last one uneven
_MOST_TRIPS, _MOST_WAVES, _MOST_CALLS = 8, 3, 400_000
_BUFFER_SPACING = 2**24  # between the addresses that stand for two buffers

Position = tuple[int, int]


def verify(launch: Launch) -> None:
    rows = {row for kernel in launch.kernels for row in table.rows_in(kernel.func.body)}
    if rows.isdisjoint({*_SIGNALS, dataflow.READ_BARRIER_OF}):
        return
    bodies = [pruned(nodes.rewrite(kernel.func.body, tirx.Evaluate, _if_played)) for kernel in launch.kernels]
    values = {row for call in nodes.find(bodies, nodes.Call) if (row := table.device_call(call))} - _PLAYED
    if not _KNOWN_VALUES.issuperset(values) or nodes.find(bodies, tirx.While):
        return  # what the kernels do depends on data
    try:
        _play(launch, bodies, _loops_to_shorten(bodies))
    except CompileError:
        _play(launch, bodies, set())


def _loops_to_shorten(bodies: Sequence[Stmt]) -> set[Stmt]:
    """All but those whose constant length no other kernel has. Such a loop goes through the parts of one block."""
    loops = [nodes.find(body, tirx.For) for body in bodies]
    lengths = [{nodes.as_int(loop.extent) for loop in own} for own in loops]
    return {
        loop
        for own in loops
        for loop in own
        if (length := nodes.as_int(loop.extent)) is None or sum(length in other for other in lengths) > 1
    }


def _play(launch: Launch, bodies: Sequence[Stmt], shortened: set[Stmt]) -> None:
    def sample(scalar: Var) -> float:
        return 1.0 if nodes.is_float(nodes.dtype_of(scalar)) else _SAMPLE_SIZE

    cores, chip, threads = launch.cores, _Chip(launch), []
    count = int(evaluate(cores.count, {scalar: sample(scalar) for scalar in nodes.find(cores.count, Var)}))
    # Where nothing says that subgrids keep to themselves, all the cores play.
    is_local = launch.shared_loads or launch.parts or not launch.semaphores
    together = cores.subgrid_size * max(launch.parts, 1) if is_local else count
    numbers = sorted({*range(min(together, count)), *range(max(count - together, 0), count)})
    for kernel, body in zip(launch.kernels, bodies, strict=True):
        printer = _Printer(shortened)
        start = printer.compile(nodes.with_body(kernel.func, body), "yield from ()")
        arguments = [*(None for _ in kernel.tensors), *map(sample, kernel.scalars)]
        for number in numbers:
            thread = _Thread(chip, cores.position(number), kernel.kind)
            threads.append((thread, start(thread, number, *arguments), printer.spans))
    # The author's own arithmetic may not take the sample sizes.
    with suppress(ZeroDivisionError, _TooLong):
        chip.play(threads)


def _if_played(stmt: Stmt) -> Stmt:
    return stmt if table.device_call(stmt) in _PLAYED else nodes.seq([])


class _Printer(PythonPrinter):
    def __init__(self, shortened: set[Stmt]) -> None:
        super().__init__()
        self.shortened = shortened

    def device_call(self, row: DeviceCall, args: list[Expr]) -> None:
        self.line(f"while wait := host.{row.name}({', '.join(map(self.expr, args))}): yield wait")

    def loop_range(self, loop: Stmt) -> str:
        trips = super().loop_range(loop)
        if loop not in self.shortened:
            return trips
        return f"host.ends({trips}, {_MOST_TRIPS if loop.step is None else _MOST_WAVES})"


class _TooLong(Exception):
    pass


class _Chip:
    def __init__(self, launch: Launch) -> None:
        self.queues: dict[Position, dict[int, QueueState]] = defaultdict(
            lambda: {queue.index: QueueState(queue) for queue in launch.queues}
        )
        self.names = [semaphore.name for semaphore in launch.semaphores]
        self.words: dict[tuple[Position, int], int] = defaultdict(int)
        # For each increment of a semaphore: who made it, and how far that core's buffers were reserved then.
        self.offers: dict[tuple[Position, int], deque[tuple[Position, dict[int, int]]]] = defaultdict(deque)
        # The same for each value that another core has given a semaphore.
        self.notices: dict[tuple[Position, int, int], tuple[Position, dict[int, int]]] = {}
        self.calls = 0  # that changed something

    def count_call(self) -> None:
        self.calls += 1
        if self.calls > _MOST_CALLS:
            raise _TooLong

    def play(self, threads: list[tuple["_Thread", Any, list[Any]]]) -> None:
        while threads:
            calls, waiting = self.calls, []
            for thread, steps, spans in threads:
                try:
                    if wait := next(steps, None):
                        waiting.append(((thread, steps, spans), wait))
                except Fault as fault:
                    span = spans[fault.__traceback__.tb_next.tb_lineno - 1]  # type: ignore[union-attr]
                    raise CompileError(f"malformed device program: {thread.label} {fault}", span) from None
            if waiting and calls == self.calls:
                raise CompileError("\n".join(["malformed device program: it deadlocks:", *_explained(waiting)]))
            threads = [thread for thread, _ in waiting]


def _explained(waiting: list[tuple[tuple["_Thread", Any, list[Any]], Any]]) -> Iterator[str]:
    """One thread for each line that any waits at."""
    firsts = {
        (thread.kernel, steps.gi_frame.f_lineno): (thread, spans, wait)
        for (thread, steps, spans), wait in waiting[::-1]
    }
    for (_, line), (thread, spans, wait) in reversed(firsts.items()):
        yield located(f"{thread.label} waits for {wait()}", spans[line - 1])


class _Thread:
    """The compute kernel is one thread here, which can only make it wait sooner than its three do."""

    def __init__(self, chip: _Chip, position: Position, kernel: str) -> None:
        self.chip, self.position, self.kernel, self.queues = chip, position, kernel, chip.queues[position]
        self.label = f"the {kernel} of core {position}"
        self.room: dict[Position, dict[int, int]] = defaultdict(dict)  # how far other cores are known to have reserved
        self.heard: dict[int, int] = defaultdict(int)  # the increments that it has waited for, by semaphore

    @staticmethod
    def ends(trips: range, most: int) -> Sequence[int]:
        return trips if len(trips) <= most else [*trips[: most // 2 + 1], trips[-1]]

    def get_write_ptr(self, cb: int) -> int:
        return cb * _BUFFER_SPACING + self.queues[cb].back * self.queues[cb].page_bytes

    def get_read_ptr(self, cb: int) -> int:
        return cb * _BUFFER_SPACING + self.queues[cb].front * self.queues[cb].page_bytes

    def cb_reserve_back(self, cb: int, count: int) -> Wait:
        return self.queues[cb].reserve(count)

    def cb_push_back(self, cb: int, count: int) -> None:
        self.queues[cb].push(count)
        self.chip.count_call()

    def cb_wait_front(self, cb: int, count: int) -> Wait:
        return self.queues[cb].wait(count)

    def cb_pop_front(self, cb: int, count: int) -> None:
        self.queues[cb].pop(count)
        self.chip.count_call()

    def noc_semaphore_wait_min(self, semaphore: int, value: int) -> Wait:
        word = self.position, semaphore
        if self.chip.words[word] < value:
            return lambda: f"the semaphore {self.chip.names[semaphore]} to reach {value}, from {self.chip.words[word]}"
        while self.heard[semaphore] < value and self.chip.offers[word]:
            position, reserved = self.chip.offers[word].popleft()
            self.room[position], self.heard[semaphore] = reserved, self.heard[semaphore] + 1
        if notice := self.chip.notices.pop((*word, value), None):
            self.room[notice[0]] = notice[1]
        return None

    def _reserved(self) -> tuple[Position, dict[int, int]]:
        return self.position, {index: queue.pushed + queue.reserved for index, queue in self.queues.items()}

    def noc_semaphore_value(self, semaphore: int) -> int:
        return self.chip.words[self.position, semaphore]

    def noc_semaphore_set(self, semaphore: int, value: int) -> None:
        self.chip.words[self.position, semaphore] = value
        self.chip.count_call()

    def noc_semaphore_inc(self, semaphore: int, x: int, y: int) -> None:
        self.chip.words[(x, y), semaphore] += 1
        self.chip.offers[(x, y), semaphore].append(self._reserved())
        self.chip.count_call()

    def noc_semaphore_set_remote(self, semaphore: int, x: int, y: int) -> None:
        self.noc_semaphore_set_multicast(semaphore, x, y, x, y)

    def noc_semaphore_set_multicast(self, semaphore: int, *corners: int) -> None:
        value, notice = self.noc_semaphore_value(semaphore), self._reserved()
        for position in self._rectangle(*corners):
            self.chip.words[position, semaphore] = value
            self.chip.notices[position, semaphore, value] = notice
        self.chip.count_call()

    def noc_async_write(self, _address: int, target: int, size: int, x: int, y: int) -> None:
        far = self.chip.queues[x, y][target // _BUFFER_SPACING]
        # A row goes to the block that the sender is about to receive.
        self._arrive((x, y), target, size, self._place(target) if size < far.page_bytes else far.pushed)

    def noc_async_write_multicast(self, address: int, target: int, size: int, *corners: int) -> None:
        for position in self._rectangle(*corners):
            self._arrive(position, target, size, self._place(address))

    def _place(self, address: int) -> int:
        """The number of pages that this core pushes before the one at `address`."""
        own = self.queues[address // _BUFFER_SPACING]
        return own.pushed + (address % _BUFFER_SPACING // own.page_bytes - own.pushed) % own.capacity

    def _rectangle(self, x: int, y: int, last_x: int, last_y: int) -> list[Position]:
        positions = [(column, row) for row in range(y, last_y + 1) for column in range(x, last_x + 1)]
        if not positions or self.position in positions or not all(p in self.chip.queues for p in positions):
            raise Fault(f"sends to ({x}, {y}) to ({last_x}, {last_y}), which must be other cores of its subgrid")
        return positions

    def _arrive(self, position: Position, target: int, size: int, place: int) -> None:
        """`place` is the number of pages that the receiver is to have pushed before these."""
        cb, offset = divmod(target, _BUFFER_SPACING)
        far = self.chip.queues[position][cb]
        if far.pushed > place or offset // far.page_bytes != place % far.capacity:
            raise Fault(
                f"writes to {far.queue.buffer.name} on core {position}, which is at another place in that buffer"
            )
        if place + -(-size // far.page_bytes) > max(self.room[position].get(cb, 0), far.capacity):
            raise Fault(f"writes to {far.queue.buffer.name} on core {position}, which has not said that it has room")
