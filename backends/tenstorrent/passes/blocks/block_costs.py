"""How long a launch would take with blocks of another size, and how much L1 they would need."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations, takewhile
from statistics import fmean

from tvm import tirx

from tilelang.ir import accesses, nodes, tile
from tilelang.ir.launch import stages_in
from tilelang.ir.nodes import Buffer, Module, Stmt
from tilelang.ir.scalar_ops import scalar_op
from tilelang.targets.description import query

from ...ir import l1
from ...ir.calls import dataflow
from ...ir.tensix import option
from ...ir.values import format_of
from ..common.block_axes import BlockAxis, estimate
from ..common.estimates import Estimator, only_drops_axes
from ..common.keys import places_for, share_read
from ..common.runs import image_width, pieces_in_a_tile
from ..common.sites import likely_trips
from ..common.storage import is_tested, likely_format
from ..common.windows import Transfer, value_of
from .block import Block
from .moments import moments, widened_factors
from .rescaling import RescalingLoop
from .sides import Side

Lengths = Mapping[Side, int]
Counts = Mapping[RescalingLoop, int]  # how many trips of each become one
_CONTROL = (tirx.For, tirx.While, tirx.IfThenElse)
_KEPT_SHARE = 1 / 4  # of L1
_UPDATE_STEPS = 4  # an atomic sum reads two tiles, adds them and packs the result
_SLIDING_SHARE = 1 / 3  # of the patches, which are new to a block in a long chain
_CROWD = 32  # cores, from which their pipes hold one another up on the NoC
_LINKS_TO_A_LINE = 2  # one of each NoC
_ENDS = 2  # a map's first row and a gemm's last, each taken to be as long as a row of that gemm
_MERGED_DEPTH = 4  # the tiles of K that a gemm's trip is taken to have, once `merge_trips` has run


@dataclass(frozen=True)
class _Step:
    """An op, and how often a block runs it. `merged` of those trips are taken to become one.

    `visits` leaves out the trips of the `loop` that it is in, if that rescales.
    """

    op: tile.TileOp
    visits: int
    stages: int
    merged: int
    loop: RescalingLoop | None = None


class BlockCosts:
    """In cycles and bytes. A core's loading, computing and storing overlap, and cores share loads."""

    def __init__(self, block: Block, sides: list[Side], loops: list[RescalingLoop], share: float, mod: Module) -> None:
        self.loops = {each.loop.loop_var: each for each in loops}
        self.block, self.sides, self.estimator = block, sides, Estimator(mod)
        self.grid, self.may_share = nodes.plain(query(mod, "grid")), bool(option(mod, "multicast"))
        self.may_merge, self.machine = bool(option(mod, "merge_trips")), self.estimator.machine
        self.steps = [step for step in self._steps(block.body, 1, 0, 1) if not isinstance(step.op, tile.Carry)]
        self.shapes = {op.result: nodes.static_shape(op.result) for op in block.ops if op.result is not None}
        self.formats = {value: format_of(value) for value in self.shapes}
        self.tile_cycles = {step.op: self._tile_cycles(step) for step in self.steps}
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
        self.loaded = {op.result for op in block.ops if isinstance(op, tile.Load) or only_drops_axes(op)}
        # For each load of a convolution's patches, the side along its rows, and how long a row of its image is.
        self.images: dict[tile.TileOp, tuple[Side, int]] = {
            op: (side, width)
            for op in block.transfers
            for side in sides
            if side.axes.get(value_of(op)) == 0 and (width := image_width(op, block.func))
        }
        self.carried = {op.source for op in block.ops if isinstance(op, tile.Carry)}
        self.page_bytes: dict[tile.TileOp, int] = {}  # of each transfer
        for op in block.transfers:
            is_shared = any(nodes.as_int(axis.extent) != 1 for axis in self.sharers.get(op, ()))
            format = likely_format(op.window.source, is_shared, mod)
            self.page_bytes[op] = format.page_bytes(self.estimator.tile)
            self.tile_cycles[op] = 0 if is_shared else self.estimator.coding(op, format, block.ops)
            if is_shared and is_tested(op.window.source, mod):
                self.tile_cycles[op] += self.estimator.arithmetic() + self.estimator.product(format_of(op.result))
        for op in {op for side in sides for op in side.sums}:
            self.tile_cycles[op] += _UPDATE_STEPS * self.estimator.arithmetic()
        widened = widened_factors(block, loops, mod)
        for op in (op for op in block.transfers if loops and op.result in widened):
            self.tile_cycles[op] += self.estimator.arithmetic()
        depths = self._depths()
        if any(side.sums for side in sides) and any(step.visits > 1 for step in self.steps):
            # A block that merges along a sum is long, so what it moves once needs no second buffer.
            depths |= {
                value_of(step.op): 1
                for step in self.steps
                if isinstance(step.op, Transfer) and step.visits == 1 and not step.loop
            }
        # With merged trips, a block is so long that its own loads and stores need no second buffer either.
        single = {value_of(step.op): 1 for step in self.steps if isinstance(step.op, Transfer) and not step.loop}
        single = single | {value: 1 for loop in loops for value in loop.alternating} if loops else {}
        shares_buffers = bool(loops) or any(side.sums for side in sides) or any(self.keyed.values())
        self.moments, self.merged_moments = (
            moments(block, shares_buffers, own, self.page_bytes, widened, self.estimator.tensix)
            for own in (depths, depths | single)
        )
        # Values may share buffers, so the author's blocks are taken to fit until the launch has failed to.
        budget, own_bytes = l1.spare_bytes(l1.capacity(mod).bytes, 0), self.memory({})
        most = own_bytes + (budget - own_bytes) * share
        self.most_memory = most if own_bytes < budget else own_bytes if share == 1 else budget

    def _tile_cycles(self, step: _Step) -> float:
        """Scores are reduced and shifted by the FPU. Their masks and their casts cost next to nothing."""
        op, estimator = step.op, self.estimator
        if not step.loop or step.loop.axes.axes.keys().isdisjoint([op.result, *op.operands]):
            return estimator.tile_cycles(op)
        if isinstance(op, tile.Map):
            functions = sum(bool(scalar_op(call)) for call in nodes.find(op.expr, nodes.Call))
            return functions * (estimator.exponential() + estimator.arithmetic())
        return estimator.arithmetic() / 2 if isinstance(op, tile.Reduce) else estimator.tile_cycles(op)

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
        """A data mover's cycles for each tile that it moves in pieces."""
        return pieces_in_a_tile(op, self.block.func, self.block.analyzer) * self.estimator.piece()

    def _steps(self, body: Stmt, visits: int, stages: int, merged: int) -> Iterator[_Step]:
        for stmt in nodes.statements(body):
            if op := tile.parse(stmt):
                yield _Step(op, visits, stages, merged)
                continue
            if isinstance(stmt, tirx.For) and (loop := self.loops.get(stmt.loop_var)):
                yield from (_Step(op, visits, stages_in(stmt) or stages, 1, loop) for op in tile.ops_in(stmt.body))
                continue
            for inner in nodes.bodies(stmt):
                trips = likely_trips(stmt, self.block.analyzer)
                yield from self._steps(inner, visits * trips, stages_in(stmt) or stages, self._merged(stmt, trips))

    def _merged(self, loop: Stmt, trips: int) -> int:
        ops = list(filter(None, map(tile.parse, nodes.statements(loop.body)))) if isinstance(loop, tirx.For) else []
        depths = [self.estimator.tensix.tiles(op.depth) for op in ops if isinstance(op, tile.Gemm)]
        is_plain = self.may_merge and depths and not any(isinstance(op, tile.Reduce) for op in ops)
        return max(min(_MERGED_DEPTH // min(depths), trips), 1) if is_plain else 1

    def _tiles(self, value: Buffer, lengths: Lengths, counts: Counts) -> int:
        shape = list(self.shapes[value])
        for side, length in lengths.items():
            if (axis := side.axes.get(value)) is not None:
                shape[axis] = length
        for loop, count in counts.items():
            if (axis := loop.axes.axes.get(value)) is not None:
                shape[axis] *= count
        *batch, rows, columns = 1, 1, *(extent for extent in shape if extent > 1)
        return math.prod(batch) * self.estimator.tensix.tiles(rows) * self.estimator.tensix.tiles(columns)

    def _depths(self) -> dict[Buffer, int]:
        """How many blocks of each value there are, if none shares a buffer."""
        depths = {value: l1.DOUBLE_BUFFERED if tile.is_state(value) else 1 for value in self.shapes}
        depths |= {value: 0 for value in self.carried if not tile.is_state(value)}
        for step in self.steps:
            if isinstance(step.op, Transfer):
                depths[value_of(step.op)] = max(step.stages, l1.DOUBLE_BUFFERED) * step.merged
        return depths

    def memory(self, lengths: Lengths, counts: Counts | None = None) -> int:
        tiles = {value: self._tiles(value, lengths, counts or {}) for value in self.shapes}
        fullest = self.merged_moments if counts and min(counts.values()) > 1 else self.moments
        return max(sum(size * tiles[value] for value, size in moment.items()) for moment in fullest)

    def counts(self, lengths: Lengths) -> Counts:
        """The quickest that fit."""
        best: Counts = dict.fromkeys(self.loops.values(), 1)
        for loop in best:
            choices = ({**best, loop: count} for count in loop.counts[1:])
            fitting = takewhile(lambda counts: self.memory(lengths, counts) <= self.most_memory, choices)
            best = min([best, *fitting], key=lambda counts: self.cycles(lengths, counts))
        return best

    def _trips(self, loop: RescalingLoop, lengths: Lengths, count: int) -> float:
        """On average. Blocks that merge all make as many as the last of them."""
        fewest, most = loop.trips
        growth = max(
            [1, *(n / side.length for side, n in lengths.items() if side.block_axis.var in self.block.steering)]
        )
        blocks = next((estimate(each.extent) for each in self.block.axes if each.var in loop.steering), most)
        ends = [min((n + 1) * growth, blocks) - 1 for n in range(min(math.ceil(blocks / growth), blocks))]
        trips = [fewest + (most - fewest) * end / max(blocks - 1, 1) for end in ends[:: len(ends) // 256 * 2 + 1]]
        return fmean(math.ceil(round(each) / count) for each in trips or [most])

    def _share_moved(self, op: tile.TileOp, lengths: Lengths) -> float:
        """Patches slide from block to block if no block spans two rows of the image, and each core has several."""
        if op not in self.images:
            return 1
        side, width = self.images[op]
        length = lengths.get(side, side.length)
        blocks = math.prod(estimate(axis.extent) for axis in self.block.axes) * side.length / length
        return 1 if width % length else min(_SLIDING_SHARE + self.estimator.cores / blocks, 1)

    def _work(self, lengths: Lengths, counts: Counts) -> tuple[float, dict[_Step, tuple[float, float]]]:
        """A block's computing, and the bytes and the visits of each transfer."""
        work, moved = 0.0, {}
        trips = {loop: self._trips(loop, lengths, count) for loop, count in counts.items()}
        for step in self.steps:
            op, visits = step.op, step.visits * (trips[step.loop] if step.loop else 1)
            if isinstance(op, Transfer):
                tiles = self._tiles(value_of(op), lengths, counts) * visits
                moved[step] = tiles * self.page_bytes[op] * self._share_moved(op, lengths), visits
                work += tiles * self.tile_cycles[op]
                continue
            each = self.tile_cycles[op]
            if isinstance(op, tile.Gemm):
                depths = (n for side, n in lengths.items() if op.a in side.axes and op.result not in side.axes)
                each *= self.estimator.tensix.tiles(next(depths, op.depth)) / self.estimator.tensix.tiles(op.depth)
            if step.loop and op.result in step.loop.totals:
                work += visits * self._tiles(op.result, lengths, counts) * 2 * self.estimator.arithmetic()
                each *= counts[step.loop] if isinstance(op, tile.Gemm) else 1
            tiles = self._tiles(op.operands[0] if isinstance(op, tile.Reduce) else op.result, lengths, counts)
            if step.loop and not step.loop.axes.proof.rescales and op.result in step.loop.masked_factors:
                # A tile that is wholly hidden is only filled, so no more are computed than the author's were.
                work += step.visits * self._trips(step.loop, {}, 1) * self._tiles(op.result, lengths, {}) * each
                each = self.estimator.arithmetic()
            work += visits * (tiles * each + self.latency / step.merged)
            if step.loop and isinstance(op, tile.Gemm) and op.a not in self.loaded:
                # It takes turns with the map that makes its factor, and nothing hides the first or last row of tiles.
                rows = next((n for side, n in lengths.items() if side.axes.get(op.a) == 0), self.shapes[op.a][0])
                work += visits * tiles * each * _ENDS / self.estimator.tensix.tiles(rows)
        return work, moved

    def cycles(self, lengths: Lengths, counts: Counts | None = None) -> float:
        blocks = {axis: estimate(axis.extent) for axis in self.axes}
        for side, length in lengths.items():
            blocks[side.block_axis] = -(-blocks[side.block_axis] * side.length // length)
        work, moved = self._work(lengths, self.counts(lengths) if counts is None else counts)
        shared = [
            axis for axis in self.axes if any(axis in own for own in (*self.sharers.values(), *self.keyed.values()))
        ]
        lines = permutations([None, None, *shared] if self.may_share else [None, None], 2)
        return min(self._on_subgrids(work, moved, blocks, across, down) for across, down in dict.fromkeys(lines))

    def _on_subgrids(
        self,
        work: float,
        moved: Mapping[_Step, tuple[float, float]],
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
        bandwidth = self.estimator.streaming_bandwidth
        if (
            sum(count > 1 for count in lines.values()) == 1
        ):  # the cores fill a few lines of the grid, and all that they read comes along those
            bandwidth = min(bandwidth, _LINKS_TO_A_LINE * link * math.ceil(cores / max(lines.values())))
        loading = storing = on_dram = for_pipes = ends = sending = 0.0
        several = {axis for axis, count in blocks.items() if count > 1}
        for step, (whole, visits) in moved.items():
            # What every block loads is read once, if it can stay in L1.
            is_common = step.op in self.sharers and several <= self.sharers[step.op]
            size = whole / waves if is_common and whole <= _KEPT_SHARE * self.estimator.memory else whole
            sharing = max((n for axis, n in lines.items() if axis in self.sharers.get(step.op, ())), default=1)
            for axis, places in self.keyed.get(step.op, {}).items():
                sharing = max(sharing, 1 / share_read(lines.get(axis, 1), places, blocks[axis]))
            # Small pages come no faster than a data mover can ask for them.
            moving = max(size / link, size / self.page_bytes[step.op] * self.page_cycles)
            own = max(moving, from_dram := size * cores / sharing / bandwidth)
            on_dram += from_dram
            for_pipes += from_dram if sharing > 1 and cores >= _CROWD else 0
            sending = max(sending, size / link if sharing > 1 else 0)
            ends += own * step.merged / visits
            moving = size * max(1 / link, self.asking[step.op] / self.page_bytes[step.op])
            if isinstance(step.op, tile.Load):
                # A sender of pieces asks for them all before it multicasts.
                loading += moving + (size / link if sharing > 1 and self.asking[step.op] else 0)
            else:
                storing += moving
        on_dram += sending  # a sender reads nothing while it multicasts
        # A wave takes as long as its slowest part. Nothing hides the first loads, or the last work and stores.
        wave = max(work, loading, storing, on_dram)
        # Senders wait for one another, so their reads hide only while DRAM is idle half of the time.
        wave += max(for_pipes - wave / 2, 0)
        trips = max(visits / step.merged for step, (_, visits) in moved.items())
        last = max(work + ends, max(loading, storing, on_dram) + work / trips)
        return self.machine.firmware + self.estimator.read(0) + (waves - 1) * wave + last
