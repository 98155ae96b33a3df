"""Says where a played call's time went: the bottleneck, the cycles of each line, and the timeline."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tilelang.report.profile import Event, Line, LineCost

from ..ir.costs import THREADS
from ..ir.machine import WOLFPINE
from .engine import LANES
from .instructions import NOCS, TICKS
from .model import Timing
from .paths import DRAM, FIRST_NOC
from .play import PlayedLaunch

_NOCS = [f"NoC {noc}" for noc in range(NOCS)]
# The parts of a critical path, in the order of paths.py: in a table, and in a sentence.
_COLUMNS = (*THREADS, *_NOCS, "DRAM", "latency", "start and end")
_SUBJECTS = (*(f"the {name} thread" for name in THREADS), *_NOCS, "DRAM", "latency", "the launch's start and end")
_MOST, _WORTH_NAMING = 0.5, 0.15  # shares of the critical path


def _place(line: Line | None) -> str:
    return f"{Path(line.file).name}:{line.number}" if line else ""


def _dearest_call(launch: PlayedLaunch, lane: int) -> str:
    """The call that takes most of a thread's time on all cores together, with its line."""
    totals: dict[tuple[str, Line | None], float] = defaultdict(float)
    for site, own_lane, cycles in zip(launch.code.sites, launch.code.lanes, launch.busy.sum(0), strict=True):
        if site and own_lane == lane:
            totals[site.name, Line.of(site.span)] += cycles
    name, line = max(totals, key=lambda call: totals[call])
    return f"{name} at {_place(line)}" if line else name


def _busy_shares(launch: PlayedLaunch) -> list[float]:
    """Of the time: for each thread of the last core, the busiest link of each NoC, and the busiest bank."""
    threads = np.bincount(launch.code.lanes, launch.busy[launch.last_core], LANES)
    links = launch.channels.reshape(NOCS, -1).max(1)
    return [float(cycles / launch.cycles) for cycles in (*threads, *links, launch.banks.max())]


def bottleneck(timing: Timing) -> str | None:
    """Names the largest part of the longest launch's critical path, and any others that are large."""
    if not timing.steps:
        return None
    launch = max(timing.steps, key=lambda step: step.cycles)
    shares = launch.critical_path / launch.cycles
    part, *others = np.argsort(-shares, kind="stable").tolist()
    where = f" in {launch.code.name}, the longest," if len(timing.steps) > 1 else ""
    verdict = _SUBJECTS[part] if shares[part] >= _MOST else f"several parts in turn. The largest is {_SUBJECTS[part]}"
    text = f"Bound{where} by {verdict}: {shares[part]:.0%} of the critical path"
    if part < FIRST_NOC:
        text += f", most of all {_dearest_call(launch, part)}"
    elif part <= DRAM:
        busiest = "bank" if part == DRAM else "link"
        text += f", and its busiest {busiest} is busy {_busy_shares(launch)[part]:.0%} of the time"
    if large := [f"{_SUBJECTS[other]} ({shares[other]:.0%})" for other in others[:2] if shares[other] >= _WORTH_NAMING]:
        text += f". Next: {' and '.join(large)}"
    return f"{text}."


def line_costs(timing: Timing) -> list[LineCost]:
    totals: dict[tuple[Line | None, str], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for launch in timing.steps:
        times = np.stack([launch.busy[launch.last_core], launch.waiting[launch.last_core]], 1)
        for site, lane, spent in zip(launch.code.sites, launch.code.lanes, times, strict=True):
            if site and spent.any():
                totals[Line.of(site.span), THREADS[lane]] += spent
    return [LineCost(line, lane, *spent.tolist()) for (line, lane), spent in totals.items()]


def tables(timing: Timing) -> dict[str, list[dict[str, Any]]]:
    lines: dict[Line | None, dict[str, Any]] = {}
    for cost in sorted(line_costs(timing), key=lambda cost: cost.line or ("", 0)):
        row = lines.setdefault(cost.line, {"source": _place(cost.line), **dict.fromkeys(THREADS, 0)})
        row[cost.lane] = round(cost.busy)
    paths, busy = [], []
    for number, launch in enumerate(timing.launches):
        paths.append({"launch": number} | _percentages(launch.critical_path / launch.cycles))
        busy.append({"launch": number, "cycles": round(launch.cycles)} | _percentages(_busy_shares(launch)))
    moves = []
    for move, played in timing.moves:
        when = "before" if move.before_launch == 0 else f"after launch {move.before_launch - 1}"
        moves.append({"tensor": move.tensor, "operation": move.operation, "when": when, "cycles": round(played.cycles)})
    return {
        "Critical path, in percent": paths,
        "Busy, in percent": busy,
        "Rearrangements on the device": moves,
        "Launches that only an alarm starts": [{"cycles": round(launch.cycles)} for launch in timing.skipped],
        "Busy cycles by line, on the last core to finish": list(lines.values()),
    }


def _percentages(shares: np.ndarray | list[float]) -> dict[str, int]:
    return {part: round(100 * share) for part, share in zip(_COLUMNS, shares, strict=False)}


def events(timing: Timing) -> Iterator[Event]:
    began = 0.0
    for launch in timing.steps:
        lines = [Line.of(site.span) if site else None for site in launch.code.sites]
        for thread, log in enumerate(launch.events):
            y, x = divmod(thread // LANES, launch.code.grid_width)
            for number, start, end, is_wait in log.tolist():
                site = launch.code.sites[number]
                assert site is not None
                name = site.row.function if site.row else site.name
                if is_wait:
                    name = f"waits for {site.name}"
                times = began + start / TICKS, (end - start) / TICKS
                yield Event(f"core ({x}, {y})", THREADS[thread % LANES], name, *times, lines[number], bool(is_wait))
        began += launch.cycles


def notes(timing: Timing) -> Iterator[str]:
    if timing.machine.cost_model == WOLFPINE:
        yield "Modelled cycles, with the figures that follow the wolfpine simulator."
    else:
        yield "Modelled cycles: an estimate for a card."
    for launch in timing.steps:
        if launch.played < 1:
            yield f"The first {launch.played:.1%} of {launch.code.name} was played, and the rest extrapolated."
    if any(len(launch.events) < len(launch.visits) * LANES for launch in timing.steps):
        yield "The timeline has only the first cores."
    if any(launch.is_log_full for launch in timing.steps):
        yield "The timeline has only the first events of each thread."
