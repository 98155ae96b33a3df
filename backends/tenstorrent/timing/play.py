"""Plays one launch on the engine, and gathers what it took."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilelang.errors import SimulationError, located

from ..ir.calls import pieces
from ..ir.costs import THREADS
from ..ir.machine import Machine
from . import instructions as op
from .assembler import Site
from .code import Code
from .engine import ASTRAY, EVENT_FIELDS, LANES, NO_PAGE, STOPPED, Engine, Image
from .paths import LAUNCH, PATH_FIELDS, UNTIL
from .translate import has_compiled, run_compiled

# A launch of more instructions than this, a second or two, is played that far and then extrapolated.
STEP_LIMIT = 30_000_000
_NO_LIMIT = 1 << 62
_INTERPRETED_STEPS = 20_000  # a small launch is over sooner than the engine could be compiled
_WATCHED_CORES = 4


@dataclass(frozen=True, eq=False)
class PlayedLaunch:
    """The arrays by core and instruction are for the whole launch, even if only the share `played` of it was played.

    Times are in cycles. `channels` and `banks` are how long each was held.
    """

    code: Code
    cycles: float
    played: float
    last_core: int
    critical_path: np.ndarray  # by the parts of paths.py. It adds up to `cycles`
    visits: np.ndarray
    moved: np.ndarray
    busy: np.ndarray
    waiting: np.ndarray
    channels: np.ndarray
    banks: np.ndarray
    events: list[np.ndarray]  # for each thread of the first cores
    is_log_full: bool
    lowest_written: np.ndarray  # by tensor and core

    def first_pages(self, tensor: int) -> dict[tuple[int, int], int]:
        """The lowest page of a tensor that each core writes, by the core's x and y."""
        pages = enumerate(self.lowest_written[tensor].tolist())
        return {divmod(core, self.code.grid_width)[::-1]: page for core, page in pages if page != NO_PAGE}

    def calls(self) -> Iterator[tuple[Site, int]]:
        for site, visits in zip(self.code.sites, self.visits.sum(0).tolist(), strict=True):
            if site and site.counts and visits:
                yield site, visits

    def traffic(self) -> dict[str, int]:
        """In bytes. The pages of a tensor in L1 go from core to core."""
        totals = dict.fromkeys(TRAFFIC, 0)
        moved = self.moved.sum(0)
        for number in np.flatnonzero(moved):
            opcode = self.code.words[number, 0]
            if opcode in (op.READ_PAGE, op.WRITE_PAGE) and not self.code.is_in_l1(int(number)):
                totals["dram_read_bytes" if opcode == op.READ_PAGE else "dram_write_bytes"] += int(moved[number])
            elif opcode in (op.READ_PAGE, op.WRITE_PAGE, op.WRITE_CORES):
                totals["core_to_core_bytes"] += int(moved[number])
        return totals


TRAFFIC = ("dram_read_bytes", "dram_write_bytes", "core_to_core_bytes")


def play(code: Code, image: Image, machine: Machine, events: int = 0) -> PlayedLaunch:
    """It keeps about as many `events` for the timeline."""
    watched = min(_WATCHED_CORES, len(image.registers))
    engine = whole = Engine(image, machine, watched=watched, events=events // (watched * LANES))
    _run(engine, STEP_LIMIT // 4)
    settled = _progress(engine, code)
    if _run(engine, STEP_LIMIT - STEP_LIMIT // 4):
        _require_stopped(engine, code)
        ends = engine.done.reshape(-1, LANES).max(1)
    else:
        whole = Engine(image, machine, is_counting=True)
        _run(whole, _NO_LIMIT)
        ends = _extrapolate(settled, _progress(engine, code), _progress(whole, code).made)

    def by_core(array: np.ndarray) -> np.ndarray:
        return array.reshape(engine.cores, -1)

    stretch = by_core(whole.visits / np.maximum(engine.visits, 1)) / op.TICKS
    busy, played = by_core(engine.busy) * stretch, max(engine.visits.sum(), 1) / max(whole.visits.sum(), 1)
    last_core = max(image.places, key=lambda core: ends[core])
    path = _critical_path(settled, _progress(engine, code), last_core, ends[last_core]) / op.TICKS
    # The engine has no lock, so the cores' turns with it are laid end to end here.
    in_turn = np.zeros(UNTIL)
    in_turn[:LANES] = np.bincount(code.lanes, np.where(code.under_lock, busy.sum(0), 0), LANES)
    in_turn[LAUNCH] = max(image.starts)
    if in_turn.sum() > path.sum():
        path = in_turn
    path[LAUNCH] += machine.firmware
    logs = engine.events[: engine.watched * engine.event_limit * EVENT_FIELDS]
    logs = logs.reshape(engine.watched, engine.event_limit, EVENT_FIELDS)
    return PlayedLaunch(
        code=code,
        cycles=float(path.sum()),
        played=float(played),
        last_core=last_core,
        critical_path=path,
        lowest_written=engine.lowest_written.reshape(-1, engine.cores),
        visits=by_core(whole.visits),
        moved=by_core(whole.moved),
        busy=busy,
        waiting=by_core(engine.waiting) * stretch,
        channels=engine.channel_busy / played / op.TICKS,
        banks=engine.bank_busy / played / op.TICKS,
        events=[log[:count].copy() for log, count in zip(logs, engine.event_counts, strict=True)],
        is_log_full=bool(engine.event_counts.max() >= engine.event_limit),
    )


def _run(engine: Engine, steps: int) -> bool:
    """Whether it came to the end."""
    if not has_compiled() and not engine.visits.any():
        engine.steps_left[0] = min(steps, _INTERPRETED_STEPS)
        steps -= int(engine.steps_left[0])
        engine.run()
    if steps > 0 and not engine.has_ended():
        engine.steps_left[0] = steps
        run_compiled(engine, "run")
    return engine.has_ended()


class _Progress(NamedTuple):
    """By core and thread: its clock, how many instructions that take time it has made, and its path."""

    time: np.ndarray
    made: np.ndarray
    paths: np.ndarray


def _progress(engine: Engine, code: Code) -> _Progress:
    # How many pieces a call moves depends on where it starts, so it counts once.
    is_step = [not site or site.counts or site.row not in pieces.MOVES for site in code.sites]
    made = np.add.reduceat(
        engine.visits.reshape(engine.cores, -1) * is_step, np.searchsorted(code.lanes, range(LANES)), axis=1
    )
    times = engine.done.reshape(-1, LANES).copy()
    paths = engine.paths[: times.size * PATH_FIELDS].reshape(-1, LANES, PATH_FIELDS).astype(float)
    # All since a thread's last wait is its own work.
    paths[:, range(LANES), range(LANES)] += times - paths[..., UNTIL]
    return _Progress(times, made, paths[..., :UNTIL])


def _critical_path(settled: _Progress, now: _Progress, core: int, end: float) -> np.ndarray:
    """That of the core's last thread. What was not played until its `end` is like what was since `settled`."""
    earlier, path = (progress.paths[core, progress.time[core].argmax()] for progress in (settled, now))
    lately = np.maximum(path - earlier, 0)
    if not lately.any():
        lately = path
    extended: np.ndarray = path + lately / lately.sum() * (end - path.sum())
    return extended


def _extrapolate(settled: _Progress, now: _Progress, wanted: np.ndarray) -> np.ndarray:
    """When each core ends, if its thread with the most to do keeps the pace that it has had since `settled`."""
    leading = np.arange(len(wanted)), wanted.argmax(1)
    elapsed, made = (now.time - settled.time)[leading], (now.made - settled.made)[leading]
    # A core that has hardly had a turn says little, and is given the pace of all.
    pace = np.where(4 * made > made.max(), elapsed / np.maximum(made, 1), elapsed.sum() / max(made.sum(), 1))
    ends: np.ndarray = np.maximum(now.time[leading] + pace * (wanted - now.made)[leading], now.time.max(1))
    return ends


def _require_stopped(engine: Engine, code: Code) -> None:
    astray = np.flatnonzero(engine.states == ASTRAY)
    for thread in (*astray, *np.flatnonzero(engine.states != STOPPED)):
        site = code.sites[engine.counters[thread] // op.WIDTH]
        assert site is not None
        y, x = divmod(thread // LANES, engine.grid_width)
        fault = "names a core or a semaphore that is not there" if len(astray) else f"waits for ever for {site.name}"
        raise SimulationError(located(f"core ({x}, {y}), {THREADS[thread % LANES]} thread: {fault}", site.span))
