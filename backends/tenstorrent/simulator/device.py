"""Runs a launch's cores, and says where a fault or a deadlock is."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilelang.errors import SimulationError, located
from tilelang.ir.nodes import Span

from ..calls.row import COMPUTE_THREADS
from ..program import Program
from ..runtime.launcher import Device, Layout
from .compute import Math, Packer, Unpacker
from .core import Core, Thread
from .data_mover import DataMover
from .memory import Fault, TiledTensor
from .translate import ThreadProgram

_THREADS: dict[str, type[Thread]] = {
    "reader": DataMover, "unpack": Unpacker, "math": Math, "pack": Packer, "writer": DataMover,
}  # fmt: skip


class SimulatedDevice(Device):
    def __init__(self, program: Program) -> None:
        self._program = program
        self._code = [
            [
                (kernel, ThreadProgram(kernel.func, thread))
                for kernel in launch.kernels
                for thread in (COMPUTE_THREADS if kernel.kind == "compute" else [kernel.kind])
            ]
            for launch in program.launches
        ]

    def place(self, tensor: Any, layout: Layout) -> TiledTensor:
        matrices = np.full(layout.stacked, np.nan, np.float32) if tensor is None else layout.arrange(tensor)
        return TiledTensor(matrices.view(np.float32), layout.storage, self._program.tensix.tile)

    def fetch(self, placed: TiledTensor, layout: Layout) -> np.ndarray:
        return layout.restore(placed.matrices.view(layout.host_dtype))

    def launch(self, number: int, program: Mapping[str, Any], placed: Mapping[str, Any]) -> None:
        launch, width = self._program.launches[number], self._program.grid[0]
        spans = {int(stmt.value): stmt.span for kernel in launch.kernels for stmt in kernel.parts()[0]}
        common = {
            kernel: [
                *(placed[view] for view in kernel.views),
                *(program["scalars"][s.name] for s in kernel.scalars),
            ]
            for kernel in launch.kernels
        }
        # No core waits for another, so they can run one at a time, in one core's memory.
        for index in range(program["launches"][number]["cores"]):
            core, runs = Core(launch, self._program.tensix, spans), []
            core.coordinates = index % width, index // width
            for kernel, code in self._code[number]:
                thread = _THREADS[code.thread](core, code.thread)
                runs.append(_Run(thread, code, code.start(thread, index, *common[kernel])))
            with np.errstate(all="ignore"):
                _run_core(core, runs, f"core ({index % width}, {index // width})")


@dataclass
class _Run:
    thread: Thread
    code: ThreadProgram
    steps: Generator[Callable[[], str], None, None]
    wait: Callable[[], str] | None = None

    def span_at(self, python_line: int) -> Span | None:
        return self.code.spans[python_line - 1]

    def advance(self, place: str) -> bool:
        """Runs until the thread must wait. False once it has ended."""
        try:
            self.wait = next(self.steps, None)
            if self.wait is None:
                self.thread.end_line()
                self.thread.finish()
        except (Fault, ZeroDivisionError) as fault:
            frame = fault.__traceback__ and fault.__traceback__.tb_next
            is_in_kernel = frame is not None and frame.tb_frame.f_code is self.code.start.__code__
            span = self.span_at(frame.tb_lineno) if frame and is_in_kernel else self.code.spans[-1]
            raise SimulationError(located(f"{place}, {self.thread.name} thread: {fault}", span)) from None
        return self.wait is not None

    def explain(self) -> str:
        frame = self.steps.gi_frame  # type: ignore[attr-defined]
        assert self.wait is not None
        return located(f"the {self.thread.name} thread waits for {self.wait()}", self.span_at(frame.f_lineno))


def _run_core(core: Core, runs: list[_Run], place: str) -> None:
    while runs:
        events = core.events
        waiting = [run for run in runs if run.advance(place)]
        if len(waiting) == len(runs) and events == core.events:
            raise SimulationError("\n".join([f"{place} is deadlocked:", *(run.explain() for run in runs)]))
        runs = waiting
    for queue in core.queues.values():
        if queue.held:
            consumer = queue.ends.get("consumer", "consuming")
            message = (
                f"{place}, {consumer} thread: ends with {queue.held} tiles in {queue.label}: cb_pop_front is missing"
            )
            raise SimulationError(located(message, queue.span))
