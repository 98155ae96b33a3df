"""Runs a launch on simulated cores."""

import os
import random
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir.program import Kernel, Launch, LaunchTapes
from ..ir.tensix import Tensix
from .between_cores import NetworkedMover
from .compute import Math, Packer, Unpacker
from .core import Core
from .memory import TiledTensor
from .scheduler import Run, run_in_turn, run_shuffled
from .thread import Thread
from .translate import ThreadProgram

SEED = "TILELANG_SCHEDULE_SEED"  # environment variable: shuffles the order in which threads run

Code: TypeAlias = dict[tuple[Kernel, bool], list[ThreadProgram]]  # keeps the threads' translations between calls

_THREADS: dict[str, type[Thread]] = {
    "reader": NetworkedMover, "unpack": Unpacker, "math": Math, "pack": Packer, "writer": NetworkedMover,
}  # fmt: skip


class Outcome(NamedTuple):
    tapes: LaunchTapes  # as `Thread.tape` has them
    has_sounded_alarm: bool


def run_launch(
    launch: Launch,
    tensix: Tensix,
    code: Code,
    cores: int,
    tensors: Mapping[str, TiledTensor],
    scalars: Mapping[str, Any],
) -> Outcome:
    """`tensors` has one for each of its views."""
    chance, has_sounded = _chance(), False
    tapes: LaunchTapes = {}
    common = {
        kernel.kind: [*(tensors[view] for view in kernel.tensors), *(scalars[each.name] for each in kernel.scalars)]
        for kernel in launch.kernels
    }
    # Cores that cannot wait for each other run one at a time, in one core's memory.
    for together in [range(cores)] if launch.semaphores else [[index] for index in range(cores)]:
        chip: dict[tuple[int, int], Core] = {}
        runs: dict[Core, list[Run]] = {}
        for index in together:
            core = Core(launch, tensix, launch.cores.position(index), chip)
            chip[core.position], runs[core] = core, []
            for kernel in launch.kernels_on(index):
                for program in _threads(code, kernel, chance is not None):
                    thread = _THREADS[program.thread](core, program.thread)
                    runs[core].append(Run(thread, program, program.start(thread, index, *common[kernel.kind])))
        with np.errstate(all="ignore"):
            run_in_turn(runs) if chance is None else run_shuffled(runs, chance)
        for index, own in zip(together, runs.values(), strict=True):
            tapes |= {(index, run.thread.name): run.thread.tape for run in own}
        has_sounded |= any(core.has_sounded_alarm for core in runs)
        chip.clear()  # the cores refer to each other, and their memory is large
    return Outcome(tapes, has_sounded)


def _threads(code: Code, kernel: Kernel, is_interrupted: bool) -> list[ThreadProgram]:
    if (kernel, is_interrupted) not in code:
        code[kernel, is_interrupted] = [ThreadProgram(kernel.func, name, is_interrupted) for name in kernel.threads]
    return code[kernel, is_interrupted]


def _chance() -> random.Random | None:
    if not (seed := os.environ.get(SEED, "")):
        return None
    if not seed.isdecimal():
        raise ValueError(f"{SEED} must be a whole number, not {seed!r}")
    return random.Random(int(seed))
