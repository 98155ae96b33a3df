"""What a core's five threads share."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from ..ir.program import Launch
from ..ir.queues import Fault
from ..ir.tensix import Tensix
from .memory import Storage, TileQueue
from .recording import Recorder

SOURCE_BANKS = 2


class Core:
    """`chip` has, by position, the cores that run together with this one."""

    def __init__(
        self,
        launch: Launch,
        tensix: Tensix,
        position: tuple[int, int],
        chip: Mapping[tuple[int, int], "Core"],
        recorder: Recorder,
    ) -> None:
        self.recorder = recorder
        self.tensix, self.position, self.chip, self.label = tensix, position, chip, f"core {position}"
        self.semaphore_names = [semaphore.name for semaphore in launch.semaphores]
        self.semaphores = [0] * len(launch.semaphores)
        self.queues: dict[int, TileQueue] = {}
        self.pages: dict[int, tuple[TileQueue, int]] = {}  # by L1 address
        for buffer, own in launch.circular_buffers.items():
            storage = Storage(buffer, recorder)
            self.queues |= {queue.index: TileQueue(queue, storage, launch.spans.get(queue.index)) for queue in own}
            first = self.queues[own[0].index]
            self.pages |= {first.address(page): (first, page) for page in range(buffer.pages)}
        # The first tile of each. A bank has the operands of one call, of which a matmul has the most.
        self.banks = [recorder.allocate(tensix.dst_tiles + 1) for _ in range(SOURCE_BANKS)]
        self.dst = [recorder.allocate(tensix.dst_tiles) for _ in range(tensix.dst_sections)]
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
