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
from .assembler import Assembler, Register
from .code import Code
from .effects import Call, queue_capacities
from .engine import Image


class LaunchCode(Code):
    def __init__(self, program: Program, launch: Launch) -> None:
        self.program, self.launch = program, launch
        kernels = {kernel.kind: kernel for kernel in launch.kernels}
        self.kernels = [kernels["compute" if thread in COMPUTE_THREADS else thread] for thread in THREADS]
        super().__init__(
            f"launch {launch.number}",
            [self._assemble(kernel, thread) for kernel, thread in zip(self.kernels, THREADS, strict=True)],
            [(view.placement, view.distribution) for view in launch.tensors.values()],
            queue_capacities(program, launch),
            len(launch.queues),
            program.grid[0],
        )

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
    def steering_scalars(self) -> set[str]:
        pairs = zip(self.kernels, self.threads, strict=True)
        return {
            x.name for kernel, thread in pairs for x in kernel.scalars if thread.variables[x].number in thread.steering
        }

    @property
    def under_lock(self) -> np.ndarray:
        rows = [site.row if site else None for site in self.sites]
        acquired, released = (np.cumsum([row is call for row in rows]) for call in (ACQUIRE_LOCK, RELEASE_LOCK))
        return np.greater(acquired, released)

    def image(
        self, machine: Machine, cores: int, scalars: Mapping[str, Any], tapes: LaunchTapes | None = None
    ) -> Image:
        places = [y * self.grid_width + x for x, y in map(self.launch.cores.position, range(cores))]
        pairs = zip(self.kernels, self.threads, strict=True)
        return self.on_cores(machine, places, [self._arguments(*pair, scalars) for pair in pairs], tapes)

    def _arguments(self, kernel: Kernel, thread: Assembler, scalars: Mapping[str, Any]) -> dict[int, int]:
        arguments = {}
        for scalar in kernel.scalars:
            register, value = thread.variables[scalar].number, scalars[scalar.name]
            if value is None and register in thread.steering:
                reason = f"what it does depends on {scalar.name}"
                raise ValueError(f"{self.program.name} needs its inputs here, because {reason}")
            arguments[register] = int(np.nan_to_num(np.clip(value or 0, -(2**31), 2**31)))
        return arguments
