"""How long a launch's tile IR would take, and how much L1 it needs.

Within a block, an op waits for what it reads. Only a loop's trips and a core's blocks overlap with one another, and
only where their buffers have room for two.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import launches, stages_in
from tilelang.ir.nodes import Analyzer, Buffer, Module, PrimFunc, Stmt, Var

from ....ir import l1
from ....ir.formats import Format
from ....ir.tensors import Placement, placement_of
from ...common.block_axes import estimate
from ...common.estimates import Estimator
from ...common.gathers import FEW_PARTS
from ...common.room import Room, depths_in, moved_values
from ...common.sites import likely_trips
from ...common.windows import value_of
from .streams import LEAST_TILES

WORTHWHILE = 0.9  # the estimate is rough, so a block stays as it is unless a change is this much quicker
_USUAL_PARTS = (2, 4, 8, 16)
_IN_BFLOAT16 = 0.5  # of the time, as the FPU and the rougher fits then do much of the work
_CRAMPED = 1.25  # times as long, if later passes find no room for the temporaries that save time
_LANE_STEPS = 3  # to fold or to mask a tile's lanes takes about as long as so many steps of arithmetic


@dataclass(frozen=True)
class _Time:
    """`alone` is from start to end with nothing else in flight. In a series, the other two overlap."""

    alone: float = 0
    computing: float = 0
    moving: float = 0

    def plus(self, other: "_Time") -> "_Time":
        return _Time(self.alone + other.alone, self.computing + other.computing, self.moving + other.moving)

    def repeated(self, times: int, overlaps: bool) -> "_Time":
        later = max(self.computing, self.moving) if overlaps else self.alone
        return _Time(self.alone + (times - 1) * later, times * self.computing, times * self.moving)


@dataclass(frozen=True, eq=False)
class Setting:
    """What all the candidates for one launch have in common. Its `blocks` differ in their `block_vars`."""

    estimator: Estimator
    room: Room
    analyzer: Analyzer
    block_vars: tuple[Var, ...]
    blocks: int
    budget: int
    pace: float  # of computing, as a share of the estimator's cycles

    @staticmethod
    def of(func: PrimFunc, mod: Module) -> "Setting":
        (launch,), budget = launches(func), l1.spare_bytes(l1.capacity(mod).bytes, 0)
        blocks = math.prod(map(estimate, launch.grid))
        analyzer = indices.analyzer_for(func)
        stored = [op.source for op in tile.ops_in(launch.body) if isinstance(op, tile.Store)]
        pace = _IN_BFLOAT16 if all(nodes.dtype_of(value) == "bfloat16" for value in stored) else 1
        return Setting(Estimator(mod), Room(func, mod), analyzer, launch.block_vars, blocks, budget, pace)

    def waves(self, parts: int) -> int:
        return max(-(-self.blocks // (self.estimator.cores // parts)), 1)

    def part_counts(self, pieces: int) -> list[int]:
        """The numbers of cores worth trying for a block of so many pieces. Whole tiles of them need no mask."""
        cores = self.estimator.cores
        most = min(cores // max(self.blocks, 1), pieces)
        evenly = (
            max(n for n in range(1, limit + 1) if pieces % n == 0) for limit in (most, most // 2, most // 4) if limit
        )
        counts = {most, most - most % self.estimator.tile, min(most, self.estimator.tile), *evenly}
        # More parts than there are spare cores make a block's share small enough to stay in L1.
        counts |= {n for n in _USUAL_PARTS if most < n <= min(cores, pieces // LEAST_TILES)}
        return sorted(count for count in counts if count > 1)


class Timeline:
    def __init__(self, body: Stmt, parts: int, setting: Setting) -> None:
        self.body, self.parts, self.setting, self.estimator = body, parts, setting, setting.estimator
        self.waves = setting.waves(parts)
        self.moved = dict(moved_values(body))
        self.latency, self.lane_work = self.estimator.op_latency(), _LANE_STEPS * self.estimator.arithmetic()

    @staticmethod
    def of(func: PrimFunc, mod: Module) -> "Timeline":
        (launch,) = launches(func)
        return Timeline(launch.body, 1, Setting.of(func, mod))

    @cached_property
    def memory(self) -> int:
        """The least, in bytes. Values that are computed take turns in their buffers, and moved ones seldom can."""
        size, ops = self.setting.room.size, list(tile.ops_in(self.body))
        last = {operand: place for place, op in enumerate(ops) for operand in op.operands}
        carried = {op.source for op in ops if isinstance(op, tile.Carry)}
        states = {op.result for op in ops if isinstance(op, tile.Carry)}
        live: dict[Buffer, int] = {}
        most = 0
        for place, op in enumerate(ops):
            live = {value: own for value, own in live.items() if last.get(value, 0) >= place}
            if op.result is not None and not any(op.result in others for others in (self.moved, carried, states)):
                live[op.result] = size(op.result)
            most = max(most, sum(live.values()))
        moved = sum(max(stages, 1) * size(value) for value, stages in self.moved.items())
        return most + moved + l1.DOUBLE_BUFFERED * sum(map(size, states))

    @cached_property
    def may_overlap(self) -> bool:
        """Whether there is room for a second block of what is moved outside pipelined loops."""
        second_blocks = sum(self.setting.room.size(value) for value, stages in self.moved.items() if not stages)
        return self.memory + second_blocks <= self.setting.budget

    @cached_property
    def time(self) -> _Time:
        """Of one block."""
        return self._time(self.body)

    @cached_property
    def cycles(self) -> float:
        cycles = self.time.repeated(self.waves, self.may_overlap).alone + self.estimator.machine.firmware
        unshared = sum(depth * self.setting.room.size(value) for value, depth in depths_in(self.body).items())
        return cycles * (_CRAMPED if unshared > self.setting.budget else 1)

    def _time(self, body: Stmt, trips: int = 1) -> _Time:
        """Of one of a loop's `trips`."""
        total, waits = _Time(), False
        for stmt in nodes.statements(body):
            if op := tile.parse(stmt):
                time = self._of_op(op)
                # The writer sends the next block's partial results only when it has stored this one.
                holds_up = isinstance(op, tile.Store) and self.parts > 1 and trips <= l1.DOUBLE_BUFFERED
                total = total.plus(replace(time, computing=time.alone) if holds_up else time)
                waits |= isinstance(op, tile.Load)
            elif bodies := nodes.bodies(stmt):
                overlaps = stages_in(stmt) > 1 or (not stages_in(stmt) and self.may_overlap)
                own = likely_trips(stmt, self.setting.analyzer)
                once = max((self._time(inner, trips * own) for inner in bodies), key=lambda time: time.alone)
                time = once.repeated(own, overlaps)
                # Its buffers hold only a few trips, so other work cannot hide what a long loop waits for.
                total = total.plus(replace(time, computing=time.alone) if own > l1.DOUBLE_BUFFERED else time)
        return total.plus(_Time(self.estimator.read(0))) if waits else total

    def _of_op(self, op: tile.TileOp) -> _Time:
        estimator, room = self.estimator, self.setting.room
        if isinstance(op, tile.Load | tile.Store):
            return self._of_transfer(op)
        if op.result is None or isinstance(op, tile.Carry):
            return _Time()
        tiles = room.tiles(op.source if isinstance(op, tile.Reduce) else op.result)
        cycles = self.latency + tiles * estimator.tile_cycles(op) * self.setting.pace
        if isinstance(op, tile.Reduce):
            # Its lanes are folded once for each tile of the result, and masked unless they are whole tiles.
            is_ragged = nodes.static_shape(op.source)[op.dim] % estimator.tile != 0
            cycles += (room.tiles(op.result) + (tiles if is_ragged else 0)) * self.lane_work
        return _Time(cycles, cycles)

    def _of_transfer(self, op: tile.Load | tile.Store) -> _Time:
        estimator, size = self.estimator, self.setting.room.size(value := value_of(op))
        if placement_of(op.window.source) is Placement.GATHER:
            # The rows' way there and back takes about as long as a read. Unless they are whole tiles, they are masked.
            masks = self.setting.room.tiles(value) if self.parts % estimator.tile else 0
            cycles = estimator.read(size) + masks * (self.lane_work + self.latency) if isinstance(op, tile.Load) else 0
            return _Time(cycles, cycles)
        if encoding := Format.encoding(nodes.dtype_of(value)):
            size = self.setting.room.tiles(value) * encoding.page_bytes(estimator.tile)
        readers = self.setting.blocks * self.parts / self.waves
        if isinstance(op, tile.Load) and not nodes.mentions(op.window, self.setting.block_vars):
            # What all blocks load alike is multicast, or else stays in L1 from wave to wave.
            readers = self.parts if self.parts <= FEW_PARTS else readers / self.waves
        cycles = size / min(estimator.machine.link_bandwidth, estimator.streaming_bandwidth / max(readers, 1))
        return _Time(cycles, 0, cycles)
