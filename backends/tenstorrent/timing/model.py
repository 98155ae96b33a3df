"""Plays all that the device does for a call, and adds up what it took."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..ir.calls.row import DeviceCall
from ..ir.machine import Machine
from ..ir.program import Launch, Program, Tapes
from ..runtime.rehearsal import Move, Rehearsal
from ..runtime.tensors import StoredTensor
from .launch_code import LaunchCode
from .moves import MoveCode, SkippedCode
from .play import TRAFFIC, PlayedLaunch, play

_EVENTS = 50_000  # in the timeline


class Timing:
    """`launches` are the kernel's own, and `moves` rearrange its tensors. `steps` has both, in their order.

    The `skipped` launches are those of the exact form, which only an alarm would have started.
    """

    def __init__(
        self,
        codes: list[LaunchCode],
        described: Mapping[str, Any],
        machine: Machine,
        tapes: Tapes | None = None,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        self.codes, self.machine, self.is_resident = codes, machine, rehearsal is not None
        self.described = described
        moves, self.zeroed = (rehearsal.moves, rehearsal.zeroed) if rehearsal else ([], [])
        playing = {number: d["cores"] for number, d in enumerate(described["launches"][: len(codes)]) if d["cores"]}
        if tapes is None and any(codes[number].depends_on_data for number in playing):
            raise ValueError(f"{described['name']} needs its inputs here, because their contents steer it")
        events = _EVENTS // max(len(playing) + len(moves), 1)
        self.launches: list[PlayedLaunch] = []
        self.moves: list[tuple[Move, PlayedLaunch]] = []
        self.steps: list[PlayedLaunch] = []
        for number in range(len(codes) + 1):
            for move in (move for move in moves if move.before_launch == number):
                code = MoveCode(move)
                self.steps.append(play(code, code.image(machine), machine, events))
                self.moves.append((move, self.steps[-1]))
            if number in playing:
                image = codes[number].image(machine, playing[number], described["scalars"], (tapes or {}).get(number))
                self.steps.append(play(codes[number], image, machine, events))
                self.launches.append(self.steps[-1])
        idle = map(SkippedCode, rehearsal.skipped if rehearsal else [])
        self.skipped = [play(code, code.image(machine), machine) for code in idle]
        self.cycles = round(sum(step.cycles for step in self.skipped) + sum(step.cycles for step in self.steps))

    def calls(self) -> Counter[DeviceCall]:
        """How often all the cores together make each call of the kernel's own."""
        counts: Counter[DeviceCall] = Counter()
        for launch in self.launches:
            for site, visits in launch.calls():
                assert site.row is not None
                counts[site.row] += visits
        return counts

    def traffic(self) -> dict[str, int]:
        by_step = [step.traffic() for step in self.steps]
        return {name: sum(each[name] for each in by_step) for name in TRAFFIC}


def assemble(program: Program, rehearsal: Rehearsal | None = None) -> list[LaunchCode]:
    """The `rehearsal` of a call on ttnn tensors says where they are. Others are interleaved in DRAM."""
    views = rehearsal.views if rehearsal else {}
    return [LaunchCode(program, _as_placed(launch, views.get(launch.number, {}))) for launch in program.launches]


def _as_placed(launch: Launch, stored: Mapping[str, StoredTensor]) -> Launch:
    if not stored:
        return launch
    tensors = {
        name: replace(view, placement=stored[name].placement, distribution=stored[name].distribution)
        for name, view in launch.tensors.items()
    }
    return replace(launch, tensors=tensors)
