"""A launch's five threads, assembled; and what they are given for one call on one machine."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tilelang.ir.nodes import Expr

from ..ir.calls.row import COMPUTE_THREADS, DeviceCall
from ..ir.calls.scalar import ACQUIRE_LOCK, RELEASE_LOCK
from ..ir.costs import THREADS
from ..ir.machine import Machine
from ..ir.program import Kernel, Launch, LaunchTapes, Program
from . import instructions as op
from .assembler import Assembler, Register, Site
from .effects import Call, queue_capacities
from .engine import Image


class LaunchCode:
    def __init__(self, program: Program, launch: Launch) -> None:
        self.program, self.launch = program, launch
        kernels = {kernel.kind: kernel for kernel in launch.kernels}
        self.kernels = [kernels["compute" if thread in COMPUTE_THREADS else thread] for thread in THREADS]
        self.threads = [self._assemble(*pair) for pair in zip(self.kernels, THREADS, strict=True)]
        instructions = [instruction for thread in self.threads for instruction in thread.code]
        self.words = np.array([words + (0,) * (op.WIDTH - len(words)) for words, _ in instructions], np.int64)
        self.sites: list[Site | None] = [site for _, site in instructions]
        self.lanes = np.repeat(range(len(THREADS)), [len(thread.code) for thread in self.threads])

    def _assemble(self, kernel: Kernel, thread: str) -> Assembler:
        assembler = Assembler(kernel.func.params, partial(self._call, thread))
        assembler.body(kernel.func.body)
        assembler.emit(op.STOP)
        return assembler

    def _call(self, thread: str, assembler: Assembler, row: DeviceCall, call: Expr) -> Register | None:
        return Call(self.program, self.launch, thread, assembler, row, call).assemble()

    @property
    def depends_on_data(self) -> bool:
        return any(not thread.steering.isdisjoint(thread.taped) for thread in self.threads)

    @property
    def under_lock(self) -> np.ndarray:
        """Which instructions only one core at a time can be at."""
        rows = [site and site.row for site in self.sites]
        steps = [(row is ACQUIRE_LOCK) - (row is RELEASE_LOCK) for row in rows]
        return np.cumsum(steps) > 0

    def places(self, cores: int) -> list[int]:
        """Where each core is, counting along the rows of the grid."""
        return [y * self.program.grid[0] + x for x, y in map(self.launch.cores.position, range(cores))]

    def image(
        self, machine: Machine, cores: int, scalars: Mapping[str, Any], tapes: LaunchTapes | None = None
    ) -> Image:
        places, count = self.places(cores), max(thread.register_count for thread in self.threads)
        registers = np.zeros((max(places) + 1, len(THREADS), count), np.int64)
        for lane, (kernel, thread) in enumerate(zip(self.kernels, self.threads, strict=True)):
            initial = dict(thread.initial_registers(machine))
            for scalar in kernel.scalars:
                number, value = thread.variables[scalar].number, scalars[scalar.name]
                if value is None and number in thread.steering:
                    reason = f"what it does depends on {scalar.name}"
                    raise ValueError(f"{self.program.name} needs its inputs here, because {reason}")
                initial[number] = int(np.nan_to_num(np.clip(value or 0, -(2**31), 2**31)))
            registers[:, lane, list(initial)] = list(initial.values())
            registers[places, lane, thread.variables[kernel.func.params[0]].number] = range(cores)
        entries = np.searchsorted(self.lanes, range(len(THREADS))).tolist()
        capacities = queue_capacities(self.program, self.launch)
        by_thread = {
            places[core] * len(THREADS) + THREADS.index(name): tape for (core, name), tape in (tapes or {}).items()
        }
        starts, width = machine.thread_starts(len(self.launch.queues)), self.program.grid[0]
        return Image(self.words, entries, registers, places, capacities, starts, width, by_thread)
