"""Simulates rigid pipelines joined by bounded queues. Nothing here knows of TinyTPU.

A process advances by at most one tick a cycle, and only when every queue that the tick reads has an entry
and every queue that it writes has room. A queue has one reader and one writer, so the cycle of a tick does
not depend on the order in which processes are visited: each simply runs until it blocks.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import tvm
from tvm.script import tirx as T

_PORTS = 8  # A tick's accesses are the bits of one byte.


class Queue(NamedTuple):
    depth: int
    latency: int
    """Cycles from the write of an entry to its earliest read."""


class Port(NamedTuple):
    queue: str
    writes: bool


class Process(NamedTuple):
    name: str
    script: str
    """The name of its sequence of ticks. Processes that act alike share one."""
    ports: tuple[Port | None, ...]
    """What each bit of a tick accesses. None where this process lacks a queue that its script mentions."""


class Outcome(NamedTuple):
    ticks: list[int]
    """How many ticks each process made."""
    last_cycles: list[int]
    """The cycle of each process's last tick."""
    blocked: list[tuple[Process, Port]]
    """Every access that can never happen. Empty if all processes finished."""
    tick_cycles: np.ndarray
    """The cycle of each tick of all the scripts, end to end. Of processes that share a script, the latest counts."""


class Network:
    """Processes and queues, laid out as tables. Queue q has two ends: 2q is read and 2q + 1 is written."""

    def __init__(self, processes: Sequence[Process], queues: Mapping[str, Queue]) -> None:
        self.processes = processes
        numbers = {name: number for number, name in enumerate(queues)}
        self._ends = np.full((len(processes), _PORTS), -1, np.int32)
        for ends, process in zip(self._ends, processes, strict=True):
            for bit, port in enumerate(process.ports):
                if port:
                    ends[bit] = 2 * numbers[port.queue] + port.writes
        self._depths = np.array([queue.depth for queue in queues.values()])
        self._delays = np.array([(1, queue.latency) for queue in queues.values()], np.int32).ravel()

    def run(self, scripts: Mapping[str, np.ndarray], first_cycles: Mapping[str, int]) -> Outcome:
        """Runs until nothing can tick. A script is a uint8 for each tick, with a bit for each port used."""
        accesses = np.concatenate(list(scripts.values()))
        spans, offset = {}, 0
        for name, script in scripts.items():
            spans[name] = (offset, offset + len(script), first_cycles[name] - 1)
            offset += len(script)
        starts, stops, cycles = np.array([spans[each.script] for each in self.processes], np.int32).T.copy()
        positions = starts.copy()

        # No queue gets more entries than there are ticks, which bounds the memory of a very deep one.
        depths = np.minimum(self._depths, len(accesses)).astype(np.int32)
        tokens = np.zeros_like(self._delays)
        tokens[1::2] = depths
        slots = np.zeros_like(tokens)
        ready = np.zeros((len(depths), depths.max()), np.int32)
        times = np.zeros(len(accesses), np.int32)
        _kernel()(accesses, self._ends, stops, depths, self._delays, positions, cycles, tokens, slots, ready, times)

        blocked = [
            (self.processes[number], port)
            for number in np.flatnonzero(positions < stops).tolist()
            for bit, port in enumerate(self.processes[number].ports)
            if port and accesses[positions[number]] >> bit & 1 and not tokens[self._ends[number, bit]]
        ]
        return Outcome((positions - starts).tolist(), cycles.tolist(), blocked, times)


@cache
def _kernel() -> Callable[..., None]:
    """The hot loop, compiled on first use.

    Both ends of a queue act alike: each uses up a token and hands one to the other end. The reader's tokens
    are entries, and the writer's are free slots.
    """

    @T.prim_func
    def advance(
        accesses_: T.handle,
        ends_: T.handle,
        stops_: T.handle,
        depths_: T.handle,
        delays_: T.handle,
        positions_: T.handle,
        cycles_: T.handle,
        tokens_: T.handle,
        slots_: T.handle,
        ready_: T.handle,
        times_: T.handle,
    ) -> None:
        ticks, processes, queues, deepest = T.int32(), T.int32(), T.int32(), T.int32()
        accesses = T.match_buffer(accesses_, (ticks,), "uint8", align=1)
        ends = T.match_buffer(ends_, (processes, _PORTS), "int32", align=4)
        stops = T.match_buffer(stops_, (processes,), "int32", align=4)
        depths = T.match_buffer(depths_, (queues,), "int32", align=4)
        delays = T.match_buffer(delays_, (queues * 2,), "int32", align=4)
        positions = T.match_buffer(positions_, (processes,), "int32", align=4)
        cycles = T.match_buffer(cycles_, (processes,), "int32", align=4)
        tokens = T.match_buffer(tokens_, (queues * 2,), "int32", align=4)
        slots = T.match_buffer(slots_, (queues * 2,), "int32", align=4)
        # The cycle from which each slot may be used by the end that holds its token.
        ready = T.match_buffer(ready_, (queues, deepest), "int32", align=4)
        times = T.match_buffer(times_, (ticks,), "int32", align=4)

        progress = 1
        while progress == 1:
            progress = 0
            for process in range(processes):
                blocked = 0
                while blocked == 0 and positions[process] < stops[process]:
                    used = T.Cast("int32", accesses[positions[process]])
                    cycle = cycles[process] + 1
                    bit = 0
                    while used >> bit != 0:
                        end = ends[process, bit]
                        if (used >> bit) & 1 == 1 and end >= 0:
                            cycle = T.max(cycle, ready[end >> 1, slots[end]])
                            if tokens[end] == 0:
                                blocked = 1
                        bit = bit + 1
                    if blocked == 0:
                        bit = 0
                        while used >> bit != 0:
                            end = ends[process, bit]
                            if (used >> bit) & 1 == 1 and end >= 0:
                                ready[end >> 1, slots[end]] = cycle + delays[end]
                                slots[end] = T.Select(slots[end] + 1 == depths[end >> 1], 0, slots[end] + 1)
                                tokens[end] = tokens[end] - 1
                                tokens[end ^ 1] = tokens[end ^ 1] + 1
                            bit = bit + 1
                        cycles[process] = cycle
                        times[positions[process]] = T.max(times[positions[process]], cycle)
                        positions[process] = positions[process] + 1
                        progress = 1

    return tvm.compile(advance, target="llvm").jit()["advance"]
