"""Runs a launch on simulated cores."""

import math
import os
import random
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilelang import limits

from ..ir.formats import BLOCK_FLOATS, BYTES, Format
from ..ir.numerics import round_to_block_float
from ..ir.program import Kernel, Program, Tapes
from ..runtime.launcher import Arrangement, Device
from .between_cores import NetworkedMover
from .compute import Math, Packer, Unpacker
from .core import Core
from .memory import TiledTensor
from .scheduler import Run, run_in_turn, run_shuffled
from .thread import Thread
from .translate import ThreadProgram

SEED = "TILELANG_SCHEDULE_SEED"  # environment variable: shuffles the order in which threads run

_THREADS: dict[str, type[Thread]] = {
    "reader": NetworkedMover, "unpack": Unpacker, "math": Math, "pack": Packer, "writer": NetworkedMover,
}  # fmt: skip


class SimulatedDevice(Device):
    """Runs one call. `code` keeps the threads' translations from one call to the next."""

    def __init__(self, program: Program, code: dict[tuple[Kernel, bool], list[ThreadProgram]]) -> None:
        self._program, self._code, self._has_sounded = program, code, False
        self.tapes: Tapes = defaultdict(dict)  # as `Thread.tape` has them

    def alarm_has_sounded(self) -> bool:
        return self._has_sounded

    def create(self, layout: Arrangement, is_zeroed: bool) -> TiledTensor:
        matrices = np.full(layout.stacked, 0 if is_zeroed else np.nan, np.float32)
        return TiledTensor(matrices, layout.storage, self._program.tensix.tile, layout.is_row_major)

    def place(self, tensor: Any, layout: Arrangement) -> TiledTensor:
        matrices = layout.arrange(tensor)
        if layout.storage in BLOCK_FLOATS:
            matrices = round_to_block_float(matrices, Format(layout.storage))
        matrices = matrices.astype(_word_of(layout), copy=False)
        return TiledTensor(matrices.view(np.float32), layout.storage, self._program.tensix.tile, layout.is_row_major)

    def fetch(self, placed: TiledTensor, layout: Arrangement) -> np.ndarray:
        return layout.restore(placed.matrices.view(_word_of(layout)).astype(layout.host_dtype, copy=False))

    def launch(self, number: int, program: Mapping[str, Any], placed: Mapping[str, Any]) -> None:
        launch, chance = self._program.launches[number], _chance()
        common = {
            kernel.kind: [
                *(placed[view] for view in kernel.tensors),
                *(program["scalars"][s.name] for s in kernel.scalars),
            ]
            for kernel in launch.kernels
        }
        numbers = range(program["launches"][number]["cores"])
        # Cores that cannot wait for each other run one at a time, in one core's memory.
        for together in [numbers] if launch.semaphores else [[index] for index in numbers]:
            chip: dict[tuple[int, int], Core] = {}
            runs: dict[Core, list[Run]] = {}
            for index in together:
                core = Core(launch, self._program.tensix, launch.cores.position(index), chip)
                chip[core.position], runs[core] = core, []
                for kernel in launch.kernels_on(index):
                    for code in self._threads(kernel, chance is not None):
                        thread = _THREADS[code.thread](core, code.thread)
                        runs[core].append(Run(thread, code, code.start(thread, index, *common[kernel.kind])))
            with np.errstate(all="ignore"):
                run_in_turn(runs) if chance is None else run_shuffled(runs, chance)
            for index, own in zip(together, runs.values(), strict=True):
                self.tapes[number] |= {(index, run.thread.name): run.thread.tape for run in own}
            self._has_sounded |= any(core.has_sounded_alarm for core in runs)
            chip.clear()  # the cores refer to each other, and their memory is large

    def _threads(self, kernel: Kernel, is_interrupted: bool) -> list[ThreadProgram]:
        if (kernel, is_interrupted) not in self._code:
            self._code[kernel, is_interrupted] = [
                ThreadProgram(kernel.func, name, is_interrupted) for name in kernel.threads
            ]
        return self._code[kernel, is_interrupted]


def _word_of(layout: Arrangement) -> str:
    """Every element takes 32 bits here."""
    return "int32" if layout.host_dtype in BYTES else layout.host_dtype


def check_limits(program: Program, described: Mapping[str, Any]) -> None:
    """Refuses a call before anything is allocated for it. Each layout of a tensor is a copy in 32-bit words."""
    copies = {}
    for launch, details in zip(program.launches, described["launches"], strict=True):
        for view in details["views"].values():
            layout = Arrangement(described["tensors"][view["tensor"]]["shape"], view)
            copies[view["tensor"], layout.key] = 4 * math.prod(layout.stacked)
        span = launch.kernels[0].func.span
        limits.SIMULATED_BYTES.check(sum(copies.values()), span)
        limits.SIMULATED_BLOCKS.check(details["blocks"], span)


def _chance() -> random.Random | None:
    if not (seed := os.environ.get(SEED, "")):
        return None
    if not seed.isdecimal():
        raise ValueError(f"{SEED} must be a whole number, not {seed!r}")
    return random.Random(int(seed))
