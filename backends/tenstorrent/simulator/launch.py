"""Runs a launch on simulated cores."""

import os
import random
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilelang.targets.progress import LISTENER, Progress

from ..ir.program import Launch, LaunchTapes
from ..ir.tensix import Tensix
from .between_cores import NetworkedMover
from .compute import Math, Packer, Unpacker
from .core import Core
from .memory import TensorAccessor, TiledTensor
from .recording import Memories, Recorder, Recording
from .scheduler import Run, run_in_turn, run_shuffled
from .thread import Thread
from .translate import ThreadProgram

SEED = "TILELANG_SCHEDULE_SEED"  # environment variable: shuffles the order in which threads run

_THREADS: dict[str, type[Thread]] = {
    "reader": NetworkedMover, "unpack": Unpacker, "math": Math, "pack": Packer, "writer": NetworkedMover,
}  # fmt: skip


class Outcome(NamedTuple):
    tapes: LaunchTapes  # as `Thread.tape` has them
    has_sounded_alarm: bool


class _Recorded(NamedTuple):
    """`key` has all that the threads' steps follow from."""

    key: Hashable
    recording: Recording
    tapes: LaunchTapes


def run_launch(
    launch: Launch,
    tensix: Tensix,
    code: dict[Any, Any],
    cores: int,
    tensors: Mapping[str, TiledTensor],
    scalars: Mapping[str, Any],
) -> Outcome:
    """`tensors` has one for each of its views. `code` keeps the threads' translations, and the last recording."""
    chance, memories = _chance(), Memories([tensor.matrices for tensor in tensors.values()])
    forms = [(name, tensor.matrices.shape, *tensor[1:]) for name, tensor in tensors.items()]
    given = {each.name: scalars[each.name] for kernel in launch.kernels for each in kernel.scalars}
    key = cores, repr(forms), repr(given), np.array([*given.values()], float).tobytes()  # for a NaN's bits
    if listener := LISTENER.get():
        listener(_progress(memories, tensix.tile))
    with np.errstate(all="ignore"):
        if chance is None and (last := code.get(launch)) is not None and last.key == key:
            for stretch in last.recording:
                memories.play(stretch)
            return Outcome(last.tapes, memories.has_sounded_alarm)
        recorder = Recorder(memories)
        accessors = {name: TensorAccessor(number, tensors[name]) for number, name in enumerate(tensors)}
        common = {
            kernel.kind: [*(accessors[view] for view in kernel.tensors), *(given[each.name] for each in kernel.scalars)]
            for kernel in launch.kernels
        }
        tapes = _run_threads(launch, tensix, code, cores, common, recorder, chance)
        recorder.catch_up()
    if chance is None and recorder.recording is not None:
        code[launch] = _Recorded(key, recorder.recording, tapes)
    return Outcome(tapes, memories.has_sounded_alarm)


def _run_threads(
    launch: Launch,
    tensix: Tensix,
    code: dict[Any, Any],
    cores: int,
    common: Mapping[str, list[Any]],
    recorder: Recorder,
    chance: random.Random | None,
) -> LaunchTapes:
    """`common` has the common arguments of each kind of kernel."""
    tapes: LaunchTapes = {}
    is_interrupted = chance is not None
    # Cores that cannot wait for each other run one at a time, in one core's memory.
    for together in [range(cores)] if launch.semaphores else [[index] for index in range(cores)]:
        chip: dict[tuple[int, int], Core] = {}
        runs: dict[Core, list[Run]] = {}
        recorder.free_all()
        for index in together:
            core = Core(launch, tensix, launch.cores.position(index), chip, recorder)
            chip[core.position], runs[core] = core, []
            for kernel in launch.kernels_on(index):
                if (key := (kernel, is_interrupted)) not in code:
                    code[key] = [ThreadProgram(kernel.func, name, is_interrupted) for name in kernel.threads]
                for program in code[key]:
                    thread = _THREADS[program.thread](core, program.thread)
                    runs[core].append(Run(thread, program, program.start(thread, index, *common[kernel.kind])))
        run_in_turn(runs) if chance is None else run_shuffled(runs, chance)
        for index, own in zip(together, runs.values(), strict=True):
            tapes |= {(index, run.thread.name): run.thread.tape for run in own}
        chip.clear()  # the cores refer to each other
    return tapes


def _progress(memories: Memories, side: int) -> Callable[[], Progress]:
    """Its results are the tensors that have begun to change. The first element of a tile shows if it is written."""
    corners = [matrices[:, ::side, ::side].view(np.int32) for matrices in memories.tensors]
    before = [each.copy() for each in corners]

    def now() -> Progress:
        changes = [changed for corner, then in zip(corners, before, strict=True) if (changed := corner != then).any()]
        written = sum(int(each.sum()) for each in changes) / max(sum(each.size for each in changes), 1)
        return Progress(memories.steps_done, written)

    return now


def _chance() -> random.Random | None:
    if not (seed := os.environ.get(SEED, "")):
        return None
    if not seed.isdecimal():
        raise ValueError(f"{SEED} must be a whole number, not {seed!r}")
    return random.Random(int(seed))
