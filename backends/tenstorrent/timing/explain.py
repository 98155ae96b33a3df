"""Says where a played call's time went: the bottleneck, the cycles of each line, and the timeline."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tilelang.report.profile import Event, Line, LineCost, Roofline

from ..ir.costs import THREADS
from ..ir.machine import WOLFPINE
from ..ir.program import Program
from .engine import LANES
from .instructions import TICKS
from .model import PlayedLaunch, Timing
from .network import NOCS

_BOUND = 0.65  # a part that is busy for this share of the time sets the pace


def _place(line: Line | None) -> str:
    return f"{Path(line.file).name}:{line.number}" if line else ""


def _heaviest(launch: PlayedLaunch, lane: int, times: np.ndarray) -> tuple[str, float]:
    """The call or the wait that takes most of a thread's time on the last core, with its line."""
    totals: dict[tuple[str, Line | None], float] = Counter()  # type: ignore[assignment]
    for number in np.flatnonzero((launch.code.lanes == lane) & (times[launch.last_core] > 0)):
        if site := launch.code.sites[number]:
            totals[site.name, Line.of(site.span)] += times[launch.last_core, number]
    name, line = max(totals, key=totals.__getitem__, default=("nothing", None))
    return name + f" at {_place(line)}" * bool(line), totals.get((name, line), 0)


def shares(launch: PlayedLaunch) -> dict[str, float]:
    """For how much of the launch each thread of the last core, the busiest link of each NoC and bank is busy."""
    busy = np.bincount(launch.code.lanes, launch.busy[launch.last_core], LANES)
    links = launch.channels.reshape(NOCS, -1).max(1)
    parts = {f"{thread} thread": cycles for thread, cycles in zip(THREADS, busy, strict=True)}
    parts |= {f"NoC {noc}": cycles for noc, cycles in enumerate(links)} | {"DRAM": launch.banks.max()}
    return {part: float(cycles / launch.cycles) for part, cycles in parts.items()}


def bottleneck(timing: Timing) -> str | None:
    if not timing.launches:
        return None
    launch = max(timing.launches, key=lambda launch: launch.cycles)
    busy = shares(launch)
    part = max(busy, key=busy.__getitem__)
    share = f"busy {busy[part]:.0%} of the time"
    if (thread := part.removesuffix(" thread")) in THREADS:
        subject = f"the {part}"
        detail = f"{share}, most of all with {_heaviest(launch, THREADS.index(thread), launch.busy)[0]}"
    else:
        subject, detail = part, f"whose busiest {'bank' if part == 'DRAM' else 'link'} is {share}"
    which = f" in launch {timing.launches.index(launch)}, the longest," * (len(timing.launches) > 1)
    if busy[part] >= _BOUND:
        return f"Bound{which} by {subject}, {detail}."
    busiest = max(range(LANES), key=lambda lane: busy[f"{THREADS[lane]} thread"])
    cause, waited = _heaviest(launch, busiest, launch.waiting)
    if waited < (fixed := timing.machine.launch_cycles(len(launch.code.launch.queues))):
        cause = f"starting and ending the launch takes {fixed / launch.cycles:.0%} of the time"
    else:
        cause = f"the {THREADS[busiest]} thread waits {waited / launch.cycles:.0%} of the time for {cause}"
    return f"Bound{which} by latency: {cause}. The busiest part is {subject}, {detail}."


def line_costs(timing: Timing) -> list[LineCost]:
    totals: dict[tuple[Line | None, str], np.ndarray] = {}
    for launch in timing.launches:
        times = np.stack([launch.busy[launch.last_core], launch.waiting[launch.last_core]], 1)
        for site, lane, spent in zip(launch.code.sites, launch.code.lanes, times, strict=True):
            if site and spent.any():
                key = Line.of(site.span), THREADS[lane]
                totals[key] = totals.get(key, 0) + spent
    return [LineCost(line, lane, *spent.tolist()) for (line, lane), spent in totals.items()]


def tables(timing: Timing) -> dict[str, list[dict[str, Any]]]:
    lines: dict[Line | None, dict[str, Any]] = {}
    for cost in sorted(line_costs(timing), key=lambda cost: cost.line or ("", 0)):
        lines.setdefault(cost.line, {"source": _place(cost.line), **dict.fromkeys(THREADS, 0)})[cost.lane] = round(
            cost.busy
        )
    launches = [
        {"launch": number, "cycles": round(launch.cycles)}
        | {part.removesuffix(" thread"): round(100 * share) for part, share in shares(launch).items()}
        for number, launch in enumerate(timing.launches)
    ]
    return {"Busy, in percent": launches, "Busy cycles by line, on the last core to finish": list(lines.values())}


def events(timing: Timing) -> Iterator[Event]:
    began = 0.0
    for launch in timing.launches:
        lines = [site and Line.of(site.span) for site in launch.code.sites]
        for thread, log in enumerate(launch.events):
            y, x = divmod(thread // LANES, launch.code.program.grid[0])
            for number, start, end, is_wait in log.tolist():
                site = launch.code.sites[number]
                assert site is not None and (site.row or not is_wait)
                name = f"waits for {site.name}" if is_wait else site.row.function if site.row else site.name
                times = began + start / TICKS, (end - start) / TICKS
                yield Event(f"core ({x}, {y})", THREADS[thread % LANES], name, *times, lines[number], bool(is_wait))
        began += launch.cycles


def roofline(timing: Timing, program: Program) -> Roofline:
    """The peak is the matrix unit's at the kernel's fidelity. Any other operation on a tile is one for each element."""
    operations = sum(site.operations * visits for launch in timing.launches for site, visits in launch.calls())
    product_cycles = timing.machine.peak_product_cycles(program.tensix.fidelity)
    peak = math.prod(program.grid) * 2 * program.tensix.tile**3 / product_cycles
    machine, traffic = timing.machine, timing.traffic()
    return Roofline(
        operations,
        traffic["dram_read_bytes"] + traffic["dram_write_bytes"],
        peak,
        len(machine.banks) * machine.bank_bandwidth,
    )


def notes(timing: Timing) -> Iterator[str]:
    if timing.machine.cost_model == WOLFPINE:
        yield "Modelled cycles, with the figures that follow the wolfpine simulator."
    else:
        yield "Modelled cycles: an estimate for a card."
    for number, launch in enumerate(timing.launches):
        if launch.played < 1:
            yield f"The first {launch.played:.1%} of launch {number} was played, and the rest extrapolated."
    if any(len(launch.events) < len(launch.visits) * LANES for launch in timing.launches):
        yield "The timeline has only the first cores."
    if any(launch.is_log_full for launch in timing.launches):
        yield "The timeline has only the first events of each thread."
