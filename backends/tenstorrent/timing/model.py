"""Plays a call's launches on a machine, and adds up what they took."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilelang.errors import SimulationError, located

from ..ir.calls.row import DeviceCall
from ..ir.costs import THREADS
from ..ir.machine import Machine
from ..ir.program import Program, Tapes
from . import instructions as op
from .assembler import Site
from .engine import ASTRAY, EVENT_FIELDS, LANES, STOPPED, Engine, Image
from .launch_code import LaunchCode
from .native import has_compiled, run_natively

# A launch of more instructions than this, a second or two, is played that far and then extrapolated.
STEP_LIMIT = 30_000_000
_STEPS_AT_ONCE = 10_000_000  # Python sees an interrupt only between these
_INTERPRETED_STEPS = 20_000  # a small launch is over sooner than the engine could be compiled
_WATCHED_CORES, _EVENTS = 4, 50_000
_TRAFFIC = {op.READ_DRAM: "dram_read_bytes", op.WRITE_DRAM: "dram_write_bytes", op.WRITE_CORES: "core_to_core_bytes"}


@dataclass(frozen=True, eq=False)
class PlayedLaunch:
    """The arrays by core and instruction are for the whole launch, even if only the share `played` of it was played.

    Times are in cycles. `channels` and `banks` are how long each was held.
    """

    code: LaunchCode
    cycles: float
    played: float
    last_core: int
    visits: np.ndarray
    moved: np.ndarray
    busy: np.ndarray
    waiting: np.ndarray
    channels: np.ndarray
    banks: np.ndarray
    events: list[np.ndarray]  # for each thread of the first cores
    is_log_full: bool

    def calls(self) -> Iterator[tuple[Site, int]]:
        for site, visits in zip(self.code.sites, self.visits.sum(0).tolist(), strict=True):
            if site and site.counts and visits:
                yield site, visits


class Timing:
    def __init__(
        self, codes: list[LaunchCode], described: Mapping[str, Any], machine: Machine, tapes: Tapes | None = None
    ) -> None:
        self.machine = machine
        playing = {number: d["cores"] for number, d in enumerate(described["launches"]) if d["cores"]}
        if tapes is None and any(codes[number].depends_on_data for number in playing):
            raise ValueError(f"{described['name']} needs its inputs here, as host arrays: their contents steer it")
        events, self.launches = _EVENTS // max(len(playing), 1), list[PlayedLaunch]()
        for number, cores in playing.items():
            image = codes[number].image(machine, cores, described["scalars"], (tapes or {}).get(number))
            self.launches.append(_play(codes[number], image, machine, events))
        self.cycles = round(sum(launch.cycles for launch in self.launches))

    def calls(self) -> Counter[DeviceCall]:
        """How often all the cores together make each call."""
        counts: Counter[DeviceCall] = Counter()
        for site, visits in (call for launch in self.launches for call in launch.calls()):
            assert site.row is not None
            counts[site.row] += visits
        return counts

    def traffic(self) -> dict[str, int]:
        return {
            name: sum(int(launch.moved[:, launch.code.words[:, 0] == opcode].sum()) for launch in self.launches)
            for opcode, name in _TRAFFIC.items()
        }


def assemble(program: Program) -> list[LaunchCode]:
    return [LaunchCode(program, launch) for launch in program.launches]


def count_calls(program: Program, described: Mapping[str, Any], tapes: Tapes | None = None) -> Counter[DeviceCall]:
    return Timing(assemble(program), described, program.machine, tapes).calls()


def _run(engine: Engine, limit: float) -> bool:
    """Whether it came to the end."""
    if not has_compiled() and not engine.visits.any():
        engine.steps_left[0] = steps = min(limit, _INTERPRETED_STEPS)
        engine.run()
        limit -= steps
    while limit > 0 and engine.ready_count[0] + engine.queued[0]:
        engine.steps_left[0] = steps = min(limit, _STEPS_AT_ONCE)
        run_natively(engine, "run")
        limit -= steps
    return not engine.ready_count[0] + engine.queued[0]


def _play(code: LaunchCode, image: Image, machine: Machine, events: int) -> PlayedLaunch:
    watched = min(_WATCHED_CORES, len(image.registers))
    engine = whole = Engine(image, machine, watched=watched, events=events // (watched * LANES))
    _run(engine, STEP_LIMIT // 4)
    settled = _progress(engine, code)
    if _run(engine, STEP_LIMIT - STEP_LIMIT // 4):
        _require_stopped(engine, code)
        ends = engine.done.reshape(-1, LANES).max(1)
    else:
        _run(whole := Engine(image, machine, is_counting=True), np.inf)
        ends = _extrapolate(settled, _progress(engine, code), _progress(whole, code).made)

    def by_core(array: np.ndarray) -> np.ndarray:
        return array.reshape(engine.cores, -1)

    stretch = by_core(whole.visits / np.maximum(engine.visits, 1)) / op.TICKS
    busy, played = by_core(engine.busy) * stretch, max(engine.visits.sum(), 1) / max(whole.visits.sum(), 1)
    logs = engine.events[: engine.watched * engine.event_limit * EVENT_FIELDS].reshape(engine.watched, -1, EVENT_FIELDS)
    # The engine has no lock, so the cores' turns with it are laid end to end here.
    in_turn = busy[:, code.under_lock].sum() + max(image.starts)
    return PlayedLaunch(
        code,
        float(max(ends.max() / op.TICKS, in_turn)) + machine.firmware,
        float(played),
        max(image.places, key=ends.__getitem__),
        by_core(whole.visits),
        by_core(whole.moved),
        busy,
        by_core(engine.waiting) * stretch,
        engine.channel_busy / played / op.TICKS,
        engine.bank_busy / played / op.TICKS,
        [log[:count].copy() for log, count in zip(logs, engine.event_counts, strict=True)],
        bool(engine.event_counts.max() >= engine.event_limit),
    )


class _Progress(NamedTuple):
    """By core and thread: its clock, and how many instructions that take time it has made."""

    time: np.ndarray
    made: np.ndarray


def _progress(engine: Engine, code: LaunchCode) -> _Progress:
    made = np.add.reduceat(engine.visits.reshape(engine.cores, -1), np.searchsorted(code.lanes, range(LANES)), axis=1)
    return _Progress(engine.done.reshape(-1, LANES).copy(), made)


def _extrapolate(settled: _Progress, now: _Progress, wanted: np.ndarray) -> np.ndarray:
    """When each core ends, if its thread with the most to do keeps the pace that it has had since `settled`."""
    leading = np.arange(len(wanted)), wanted.argmax(1)
    elapsed, made = (now.time - settled.time)[leading], (now.made - settled.made)[leading]
    # A core that has hardly had a turn says little, and is given the pace of all.
    pace = np.where(4 * made > made.max(), elapsed / np.maximum(made, 1), elapsed.sum() / max(made.sum(), 1))
    ends: np.ndarray = np.maximum(now.time[leading] + pace * (wanted - now.made)[leading], now.time.max(1))
    return ends


def _require_stopped(engine: Engine, code: LaunchCode) -> None:
    astray = np.flatnonzero(engine.states == ASTRAY)
    for thread in (*astray, *np.flatnonzero(engine.states != STOPPED)):
        site = code.sites[engine.counters[thread] // op.WIDTH]
        assert site is not None
        y, x = divmod(thread // LANES, engine.grid_width)
        fault = "names a core or a semaphore that is not there" if len(astray) else f"waits for ever for {site.name}"
        raise SimulationError(located(f"core ({x}, {y}), {THREADS[thread % LANES]} thread: {fault}", site.span))
