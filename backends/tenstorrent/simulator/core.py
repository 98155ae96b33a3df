"""What a core's five threads share, and what all of them do with circular buffers.

A thread's methods are the actions that the table of device calls names. One that cannot go on yet changes
nothing and returns what it waits for, and is then called again.
"""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tilelang.ir.nodes import Span

from ..ir.calls.row import DeviceCall
from ..ir.program import Launch
from ..ir.tensix import Tensix
from .memory import Fault, Queue, Storage
from .printing import Printing

Wait: TypeAlias = Callable[[], str] | None  # called only to explain a deadlock


class Core:
    """`chip` has, by position, the cores that run together with this one."""

    def __init__(
        self,
        launch: Launch,
        tensix: Tensix,
        spans: Mapping[int, Span | None],
        position: tuple[int, int],
        chip: Mapping[tuple[int, int], "Core"],
    ) -> None:
        self.tensix, self.position, self.chip, self.label = tensix, position, chip, f"core {position}"
        self.semaphore_names = [semaphore["name"] for semaphore in launch.semaphores]
        self.semaphores = [0] * len(launch.semaphores)
        self.queues: dict[int, Queue] = {}
        self.pages: dict[int, tuple[Queue, int]] = {}  # by L1 address
        address = 0
        for buffer in launch.circular_buffers:
            storage = Storage(buffer, address, tensix.tile)
            for view in reversed(buffer["indices"]):
                index = view["index"]
                queue = self.queues[index] = Queue(storage, index, view["unpack_to_dst"], spans.get(index))
            self.pages |= {address + page * storage.page_bytes: (queue, page) for page in range(queue.capacity)}
            address += queue.capacity * storage.page_bytes
        self.operands: deque[Any] = deque()  # unpacked, and not yet taken by the math thread
        self.sections: deque[Any] = deque()  # halves of DST that are committed, and not yet released
        self.subroutines = {number: each for kernel in launch.kernels for number, each in kernel.subroutines.items()}
        self.mailboxes: dict[str, deque[int]] = {"math": deque(), "pack": deque()}  # words from the unpack thread
        self.events = 0  # counts whatever may let a waiting thread go on

    def at(self, x: int, y: int) -> "Core":
        if (x, y) not in self.chip:
            raise Fault(f"core ({x}, {y}) has no part in this launch")
        return self.chip[x, y]

    def signal(self, semaphore: int, value: int) -> None:
        self.semaphores[semaphore] = value
        self.events += 1


class Thread(Printing):
    def __init__(self, core: Core, name: str) -> None:
        self.core, self.name, self.queues = core, name, core.queues
        self.word = 0
        self.tape: list[int] = []  # each word that it has used, and the cycles of each open-ended subroutine

    def cb_reserve_back(self, _call: DeviceCall, cb: int, count: int) -> Wait:
        queue = self.queues[cb]
        queue.claim("producer", self.name)
        if queue.reserve(count):
            return None
        return lambda: f"room for {count} tiles in {queue.label}, which holds {queue.held} of {queue.capacity}"

    def cb_push_back(self, _call: DeviceCall, cb: int, count: int) -> None:
        self.queues[cb].push(count)
        self.core.events += 1

    def cb_wait_front(self, _call: DeviceCall, cb: int, count: int) -> Wait:
        queue = self.queues[cb]
        queue.claim("consumer", self.name)
        return None if queue.wait(count) else lambda: f"{count} tiles in {queue.label}, which holds {queue.held}"

    def cb_pop_front(self, _call: DeviceCall, cb: int, count: int) -> None:
        self.queues[cb].pop(count)
        self.core.events += 1

    def current_word(self) -> int:
        self.tape.append(self.word)
        return self.word

    def receive_word(self, _call: DeviceCall, cb: int) -> Wait:
        if (mailbox := self.core.mailboxes.get(self.name)) is not None:
            if not mailbox:
                return lambda: f"the unpack thread to pass on a word from {self.queues[cb].label}"
            self.word = mailbox.popleft()
            return None
        self.word = self.queues[cb].readable(0).reshape(-1)[:2].view("int64").item()
        for mailbox in self.core.mailboxes.values() if self.name == "unpack" else ():
            mailbox.append(self.word)
            self.core.events += 1
        return None

    def finish(self) -> None:
        """Checks what the thread leaves behind."""


class ComputeThread(Thread):
    def __init__(self, core: Core, name: str) -> None:
        super().__init__(core, name)
        self.has_started = False

    def compute_kernel_hw_startup(self, _call: DeviceCall, cb_a: int, cb_b: int, cb_out: int) -> None:
        if self.has_started:
            raise Fault("compute_kernel_hw_startup is called a second time")
        self.has_started = True
        self.configure(self.queues[cb_a], self.queues[cb_b], self.queues[cb_out])

    def startup_reversed(self, call: DeviceCall, cb_a: int, cb_b: int, cb_out: int) -> None:
        self.compute_kernel_hw_startup(call, cb_b, cb_a, cb_out)

    def configure(self, src_a: Queue, src_b: Queue, output: Queue) -> None:
        """Takes this thread's part of the start-up."""

    def require_startup(self, call: DeviceCall) -> None:
        if not self.has_started:
            raise Fault(f"{call.function} comes before compute_kernel_hw_startup")
