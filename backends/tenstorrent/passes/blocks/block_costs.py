"""How long a launch would take with blocks of another size, and how much L1 they would need."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations

from tvm import tirx

from tilelang.ir import accesses, nodes, tile
from tilelang.ir.launch import stages_in
from tilelang.ir.nodes import Buffer, Module, Stmt
from tilelang.targets.description import query

from ...ir import l1
from ...ir.calls import dataflow
from ...ir.tensix import option
from ...ir.values import format_of
from ..common.block_axes import BlockAxis, estimate
from ..common.estimates import Estimator
from ..common.keys import places_for, share_read
from ..common.runs import pieces_in_a_tile
from ..common.sites import likely_trips
from ..common.storage import is_tested, likely_format
from ..common.windows import Transfer, value_of
from .block import Block
from .sides import Side

Lengths = Mapping[Side, int]
_CONTROL = (tirx.For, tirx.While, tirx.IfThenElse)
_KEPT_SHARE = 1 / 4  # of L1
_CROWD = 32  # cores, from which their pipes hold one another up on the NoC
_MERGED_DEPTH = 4  # the tiles of K that a gemm's trip is taken to have, once `merge_trips` has run


@dataclass(frozen=True)
class _Step:
    """An op, and how often a block runs it. `merged` of those trips are taken to become one."""

    op: tile.TileOp
    visits: int
    stages: int
    merged: int


class BlockCosts:
    """In cycles and bytes. A core's loading, computing and storing overlap, and cores share loads."""

    def __init__(self, block: Block, sides: list[Side], mod: Module) -> None:
        self.block, self.sides, self.estimator = block, sides, Estimator(mod)
        self.grid, self.may_share = nodes.plain(query(mod, "grid")), bool(option(mod, "multicast"))
        self.may_merge, self.machine = bool(option(mod, "merge_trips")), self.estimator.machine
        self.steps = [step for step in self._steps(block.body, 1, 0, 1) if not isinstance(step.op, tile.Carry)]
        self.shapes = {op.result: nodes.static_shape(op.result) for op in block.ops if op.result is not None}
        self.formats = {value: format_of(value) for value in self.shapes}
        self.tile_cycles = {step.op: self.estimator.tile_cycles(step.op) for step in self.steps}
        self.latency, self.page_cycles = self.estimator.op_latency(), self.estimator.cycles(dataflow.READ_PAGE)
        own = {side.block_axis: side for side in sides}
        self.axes = [*block.axes, *(axis for axis in own if axis not in block.axes)]
        self.sharers: dict[tile.TileOp, set[BlockAxis]] = {
            op: {
                axis
                for axis in self.axes
                if not (nodes.mentions(op.window, [axis.var]) or axis.var in block.steering)
                and not (axis in own and op.result in own[axis].axes)
            }
            for op in block.transfers
            if isinstance(op, tile.Load)
        }
        self.keyed = {op: self._keyed(op) for op in self.sharers}
        self.asking: dict[tile.TileOp, float] = {op: self._asking(op) for op in block.transfers}
        self.carried = {op.source for op in block.ops if isinstance(op, tile.Carry)}
        self.page_bytes: dict[tile.TileOp, int] = {}  # of each transfer
        for op in block.transfers:
            is_shared = any(nodes.as_int(axis.extent) != 1 for axis in self.sharers.get(op, ()))
            format = likely_format(op.window.source, is_shared, mod)
            self.page_bytes[op] = format.page_bytes(self.estimator.tile)
            self.tile_cycles[op] = 0 if is_shared else self.estimator.coding(op, format, block.ops)
            if is_shared and is_tested(op.window.source, mod):
                self.tile_cycles[op] += self.estimator.arithmetic() + self.estimator.product(format_of(op.result))

    def _keyed(self, op: tile.TileOp) -> dict[BlockAxis, int]:
        """The block axes that move a load only through its keys, each with the places that those choose from."""
        words = [stmt.var for stmt in nodes.statements(self.block.body) if tile.fetched(stmt) is not None]
        words += filter(accesses.is_variable, accesses.allocated(self.block.body))
        control = [s.extent if isinstance(s, tirx.For) else s.condition for s in nodes.find(self.block.body, _CONTROL)]
        if not (isinstance(op, tile.Load) and nodes.mentions(op.window, words)) or nodes.mentions(control, words):
            return {}
        steering = (axis for axis in self.axes if axis.var in self.block.steering)
        places = places_for(op, nodes.starts_of(op.window), words)
        return {axis: places for axis in steering if not nodes.mentions([op.window, control], [axis.var])}

    def _asking(self, op: Transfer) -> float:
        """A data mover's cycles for each byte that it moves in pieces."""
        count = pieces_in_a_tile(op, self.block.func, self.block.analyzer)
        return count * self.estimator.piece() / self.formats[value_of(op)].page_bytes(self.estimator.tile)

    def _steps(self, body: Stmt, visits: int, stages: int, merged: int) -> Iterator[_Step]:
        for stmt in nodes.statements(body):
            if op := tile.parse(stmt):
                yield _Step(op, visits, stages, merged)
                continue
            for inner in nodes.bodies(stmt):
                trips = likely_trips(stmt, self.block.analyzer)
                yield from self._steps(inner, visits * trips, stages_in(stmt) or stages, self._merged(stmt, trips))

    def _merged(self, loop: Stmt, trips: int) -> int:
        ops = list(filter(None, map(tile.parse, nodes.statements(loop.body)))) if isinstance(loop, tirx.For) else []
        depths = [self.estimator.tensix.tiles(op.depth) for op in ops if isinstance(op, tile.Gemm)]
        is_plain = self.may_merge and depths and not any(isinstance(op, tile.Reduce) for op in ops)
        return max(min(_MERGED_DEPTH // min(depths), trips), 1) if is_plain else 1

    def _bytes(self, value: Buffer, lengths: Lengths) -> int:
        shape = list(self.shapes[value])
        for side, length in lengths.items():
            if value in side.axes:
                shape[side.axes[value]] = length
        return l1.block_bytes([extent for extent in shape if extent > 1], self.formats[value], self.estimator.tile)

    def _tiles(self, value: Buffer, lengths: Lengths) -> int:
        return self._bytes(value, lengths) // self.formats[value].page_bytes(self.estimator.tile)

    def memory(self, lengths: Lengths) -> int:
        """If no value shared a buffer."""
        depths = {value: l1.DOUBLE_BUFFERED if tile.is_state(value) else 1 for value in self.shapes}
        depths |= {value: 0 for value in self.carried if not tile.is_state(value)}
        for step in self.steps:
            if isinstance(step.op, Transfer):
                depths[value_of(step.op)] = max(step.stages, l1.DOUBLE_BUFFERED) * step.merged
        return sum(depth * self._bytes(value, lengths) for value, depth in depths.items())

    def cycles(self, lengths: Lengths) -> float:
        blocks = {axis: estimate(axis.extent) for axis in self.axes}
        for side, length in lengths.items():
            blocks[side.block_axis] = -(-blocks[side.block_axis] * side.length // length)
        work, moved = 0.0, {}
        for step in self.steps:
            op = step.op
            if isinstance(op, Transfer):
                tiles = self._tiles(value_of(op), lengths) * step.visits
                moved[step] = tiles * self.page_bytes[op]
                work += tiles * self.tile_cycles[op]
                continue
            tiles = self._tiles(op.operands[0] if isinstance(op, tile.Reduce) else op.result, lengths)
            work += step.visits * (tiles * self.tile_cycles[op] + self.latency / step.merged)
        shared = [
            axis for axis in self.axes if any(axis in own for own in (*self.sharers.values(), *self.keyed.values()))
        ]
        lines = permutations([None, None, *shared] if self.may_share else [None, None], 2)
        return min(self._on_subgrids(work, moved, blocks, across, down) for across, down in dict.fromkeys(lines))

    def _on_subgrids(
        self,
        work: float,
        moved: Mapping[_Step, int],
        blocks: Mapping[BlockAxis, int],
        across: BlockAxis | None,
        down: BlockAxis | None,
    ) -> float:
        """With one block axis along the rows of each subgrid, and one along its columns."""
        lines = {
            axis: max(min(side, blocks[axis]), 1) for axis, side in zip((across, down), self.grid, strict=True) if axis
        }
        subgrids = math.prod(
            side // lines.get(axis, 1) if axis else side for axis, side in zip((across, down), self.grid, strict=True)
        )
        waves = max(-(-math.prod(-(-count // lines.get(axis, 1)) for axis, count in blocks.items()) // subgrids), 1)
        cores, link = math.prod(blocks.values()) / waves, self.machine.link_bandwidth
        loading = storing = on_dram = for_pipes = ends = 0.0
        several = {axis for axis, count in blocks.items() if count > 1}
        for step, whole in moved.items():
            # What every block loads is read once, if it can stay in L1.
            is_common = step.op in self.sharers and several <= self.sharers[step.op]
            size = whole / waves if is_common and whole <= _KEPT_SHARE * self.estimator.memory else whole
            sharing = max((n for axis, n in lines.items() if axis in self.sharers.get(step.op, ())), default=1)
            for axis, places in self.keyed.get(step.op, {}).items():
                sharing = max(sharing, 1 / share_read(lines.get(axis, 1), places, blocks[axis]))
            # Small pages come no faster than a data mover can ask for them.
            moving = max(size / link, size / self.page_bytes[step.op] * self.page_cycles)
            own = max(moving, from_dram := size * cores / sharing / self.estimator.streaming_bandwidth)
            on_dram += from_dram
            for_pipes += from_dram if sharing > 1 and cores >= _CROWD else 0
            ends += own * step.merged / step.visits
            moving = size * max(1 / link, self.asking[step.op])
            if isinstance(step.op, tile.Load):
                loading += moving
            else:
                storing += moving
        # A wave takes as long as its slowest part. Nothing hides the first loads, or the last work and stores.
        wave = max(work, loading, storing, on_dram)
        # Senders wait for one another, so their reads hide only while DRAM is idle half of the time.
        wave += max(for_pipes - wave / 2, 0)
        trips = max(step.visits / step.merged for step in moved)
        last = max(work + ends, max(loading, storing, on_dram) + work / trips)
        return self.machine.firmware + self.estimator.read(0) + (waves - 1) * wave + last
