"""What all of a core's threads do with circular buffers.

A thread's methods are the actions that the table of device calls names. One that cannot go on yet changes
nothing and returns what it waits for, and is then called again.
"""

from ..ir.calls.row import DeviceCall
from ..ir.queues import CONSUMER, PRODUCER, Fault, Wait
from .core import Core
from .memory import TileQueue
from .printing import Printing


class Thread(Printing):
    def __init__(self, core: Core, name: str) -> None:
        self.core, self.name, self.queues, self.recorder = core, name, core.queues, core.recorder
        self.word = 0
        self.tape: list[int] = []  # each word that it has used, and the cycles of each open-ended subroutine

    def cb_reserve_back(self, _call: DeviceCall, cb: int, count: int) -> Wait:
        queue = self.queues[cb]
        queue.claim(PRODUCER, self.name)
        return queue.reserve(count)

    def cb_push_back(self, _call: DeviceCall, cb: int, count: int) -> None:
        self.queues[cb].push(count)
        self.core.events += 1

    def cb_wait_front(self, _call: DeviceCall, cb: int, count: int) -> Wait:
        queue = self.queues[cb]
        queue.claim(CONSUMER, self.name)
        return queue.wait(count)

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
        (tile,) = self.queues[cb].readable(0)
        self.word = self.recorder.look().tiles[tile, 0, :2].view("int64").item()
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

    def configure(self, src_a: TileQueue, src_b: TileQueue, output: TileQueue) -> None:
        """Takes this thread's part of the start-up."""

    def require_startup(self, call: DeviceCall) -> None:
        if not self.has_started:
            raise Fault(f"{call.function} comes before compute_kernel_hw_startup")
