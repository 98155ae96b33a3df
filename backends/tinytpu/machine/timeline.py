"""When each unit works on each instruction, by the timing model."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from . import pipelines
from .program import Program


class Activity(NamedTuple):
    """From cycle `first` up to `end`, with any stalls on the way."""

    unit: str
    name: str
    first: int
    end: int


def timeline(program: Program) -> list[Activity]:
    """In the order of the instructions, so that each unit's are in the order of time. The program must not hang."""
    scripts = pipelines.scripts(program)
    first_cycles = pipelines.first_cycles(program, list(scripts))
    outcome = pipelines.network(program.build).run(scripts, first_cycles)
    bounds = np.cumsum([len(script) for script in scripts.values()])
    cycles = dict(zip(scripts, np.split(outcome.tick_cycles, bounds[:-1]), strict=True))

    def activity(unit: str, name: str, script: str, first_tick: int, ticks: int) -> Activity:
        first, last = cycles[script][[first_tick, first_tick + ticks - 1]].tolist()
        return Activity(unit, name, first, last + 1)

    activities = [Activity("dma_ld", "copy A and B on chip", pipelines.STAGING_START, first_cycles["dma_ld"])]
    done: Counter[str] = Counter()
    for executed in program.stream:
        name = executed.op.name
        first_tick, ticks = pipelines.fetch_ticks(executed.fetch)
        fetch = activity("sequencer", name, "sequencer", first_tick, ticks)
        activities.append(fetch._replace(end=fetch.first + ticks))  # the rest is a wait for room in a queue
        for work in executed.effect.work:
            script, stage = pipelines.working_stage(work.unit)
            iterations = work.iterations(executed.nr, program.build.T)
            activities.append(activity(work.unit, name, script, done[work.unit] + stage, iterations))
            done[work.unit] += iterations
    return [each for each in activities if each.end > each.first]
