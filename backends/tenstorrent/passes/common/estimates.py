"""Quick estimates from the timing model's table, for choices that are made before there is a program to time."""

import math
from dataclasses import dataclass

from tilelang.ir.nodes import Module
from tilelang.targets.description import query

from ...ir import costs
from ...ir.calls import fpu, queues, registers
from ...ir.calls.row import DeviceCall
from ...ir.machine import machine_of
from ...ir.tensix import Tensix

# A tile's way through DRAM and the NoC, as the first of a batch, and the bytes that follow it in each cycle.
_ROUND_TRIP, _BYTES_A_CYCLE = 450, 32


class Estimator:
    def __init__(self, mod: Module) -> None:
        self.tensix = Tensix.of(mod)
        self.has_many_cores = math.prod(query(mod, "grid")) > 1
        self.setting = costs.Setting.of(self.tensix)
        self.machine = machine_of(mod)

    def cycles(self, row: DeviceCall, *formats: str, shape: tuple[int, int] = (1, 1)) -> float:
        """Of the slowest thread."""
        return max(self.machine.cycles(row, self.setting, formats, shape).values())

    def op_latency(self) -> float:
        """What one more op costs beyond its tiles: its settings, its queue, and the first tile's way through."""
        rows = (registers.SET_SOURCE_FORMATS, registers.SET_PACK_FORMAT, fpu.COPY.init, fpu.COPY, registers.PACK)
        return sum(self.cycles(row) for row in (*rows, queues.PUSH, queues.WAIT) if row)

    def gemm_loop(self, loop: "GemmLoop", strategy: str) -> float:
        first, later = (_ROUND_TRIP + moved / _BYTES_A_CYCLE for moved in (loop.bytes_a_trip, loop.fresh_bytes))
        computing = loop.tiles * loop.depth * self.cycles(fpu.MATMUL, loop.storage, shape=(1, 4)) / 4
        reloading = loop.tiles * self.cycles(fpu.COPY, costs.DIRECT if self.tensix.dst_is_32_bit else "bfloat16")
        ending = 0.0
        if loop.trips > 1 and (loop.tiles > self.tensix.dst_tiles or strategy == "l1-pack"):
            sections = -(-loop.tiles // self.tensix.dst_tiles)
            computing += sections * self.cycles(registers.RELEASE) + (reloading if strategy == "dst" else 0)
            computing = max(computing, loop.tiles * self.cycles(registers.PACK))
            ending = self.op_latency() + reloading
        blocks = [max(loop.trips * reading, loop.trips * computing + ending) for reading in (first, later)]
        # The first trip's reading, or the last one's computing, overlaps with nothing, and nor does its multicast.
        # A core on its own reads the first two factors at once, one on each NoC.
        waiting = first + min(first, computing) if self.has_many_cores else min((first + _ROUND_TRIP) / 2, computing)
        return waiting + blocks[0] + (loop.blocks - 1) * blocks[1]


@dataclass(frozen=True)
class GemmLoop:
    """A core's `blocks`, each a sum of `tiles` over `trips` that are `depth` tiles deep and read `bytes_a_trip`.

    After the first block only `fresh_bytes` of those are read, as a factor that every block shares stays in L1.
    """

    blocks: int
    trips: int
    tiles: int
    depth: int
    bytes_a_trip: int
    fresh_bytes: int
    storage: str
