"""Makes several trips of a loop into one, where they can be and the cost of a trip says so.

Block sizes are chosen for a GPU's shared memory. Here a trip costs a round trip to DRAM, the start of each op, and a
pass over each sum unless that stays in DST. `trip_axes.py` says which loops can merge. This takes those that only
add to their states, and `merge_rescalings` has taken the others.

Needs tile IR as the shared passes leave it. Leaves such loops with fewer trips on longer values. If all the trips
become one, the sums are no longer states, and their readers can have them in DST.
"""

import math
from collections import Counter
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import NUM_STAGES, launches
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt
from tilelang.targets.cost_model import GemmLoop
from tilelang.targets.description import query
from tilelang.transform.fuse_maps import with_maps_fused
from tilelang.transform.remove_dead_ops import without_dead_ops

from ...ir.tensix import Tensix, option
from ...ir.values import format_of
from ..common.estimates import Estimator
from ..common.kinds import launch_pass
from ..common.room import Room
from .trip_axes import TripAxes

_BLOCKS_OF_A_DYNAMIC_GRID = 4  # for each core
_TOO_CLOSE = 0.01
_MOST_TRIPS = 1024  # that become one; far more than L1 holds


@launch_pass
def merge_trips(func: PrimFunc, mod: Module) -> PrimFunc:
    if not option(mod, "merge_trips"):
        return func
    merger = _Merger(func, mod)
    func = nodes.with_body(func, merger.body(func.body))
    return without_dead_ops(with_maps_fused(without_dead_ops(func))) if merger.has_removed_state else func


class _Merger:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.tensix, self.room, self.analyzer = Tensix.of(mod), Room(func, mod), indices.analyzer_for(func)
        self.strategy, self.estimator = str(option(mod, "accumulation_strategy")), Estimator(mod)
        self.keeps_sums = bool(option(mod, "strict_f32_acc")) or self.strategy == "l1-pack"
        (launch,) = launches(func)
        grid = [nodes.as_int(extent) for extent in launch.grid]
        self.block_vars = [variable for variable, extent in zip(launch.block_vars, grid, strict=True) if extent != 1]
        known = [extent for extent in grid if extent is not None]
        waves = -(-math.prod(known) // math.prod(query(mod, "grid")))
        self.blocks = max(waves, 1) if known == grid else _BLOCKS_OF_A_DYNAMIC_GRID
        self.cores = min(math.prod(known), self.estimator.cores) if known == grid else self.estimator.cores
        # With cores to spare, `cut_long_axes` can share a whole row among them, but not a loop.
        self.may_share = bool(option(mod, "resize_blocks")) and 2 * self.cores <= self.estimator.cores
        self.has_removed_state, self.uses = False, _uses(func.body)

    def body(self, body: Stmt) -> Stmt:
        parts: list[Stmt] = []
        # A loop of one trip stays, round all that follows, for its `num_stages`: that lets the next block's factors
        # be read ahead. One serves for a series of like loops. It deepens the buffers of what follows too, so it
        # goes if no L1 may be spent on speed.
        kept: list[tuple[int, Stmt]] = []
        has_trip = False
        for stmt in nodes.statements(body):
            merged = self.merged(stmt) if isinstance(stmt, tirx.For) else None
            if merged is None or nodes.as_int(merged.extent) != 1:
                parts.append(tile.map_bodies(stmt, self.body) if merged is None else merged)
                continue
            self.has_removed_state = has_trip = True
            is_served = bool(kept) and nodes.equal(kept[-1][1].annotations, merged.annotations)
            if NUM_STAGES in merged.annotations and not is_served and self.room.allowance.share:
                kept.append((len(parts), merged))
            parts += nodes.statements(nodes.substitute(merged.body, {merged.loop_var: 0}))
        parts = with_states_forwarded(parts) if has_trip else parts
        outside = self.uses - _uses(body) if kept else Counter()
        for start, loop in reversed(kept):
            rest = nodes.seq(parts[start:])
            # Liveness allows for a loop of no trips, so it would ask for contents that such a state may not have.
            if not any(op.result in outside for op in tile.ops_in(rest) if op.result not in _uses(loop)):
                parts[start:] = [nodes.with_bodies(loop, [rest])]
        return nodes.seq(parts)

    def merged(self, loop: Stmt) -> Stmt | None:
        """None for a loop that is best left as it is."""
        trips, ops = nodes.as_int(loop.extent) or 0, straight_line(loop)
        if trips < 1 or not any(isinstance(op, tile.Carry) for op in ops):
            return None
        if trips == 1:
            return None if self.keeps_sums else loop
        axes = TripAxes.of(loop, ops, self.analyzer, self.tensix.tile)
        if axes is None or axes.proof.rescales or (count := self.best_count(axes, trips)) == 1:
            return None
        extent = nodes.const(trips // count, nodes.dtype_of(loop.loop_var))
        return nodes.loop(loop.loop_var, extent, _body_of(axes.merged(count)), loop.kind, loop.span, loop.annotations)

    def best_count(self, axes: TripAxes, trips: int) -> int:
        """How many trips to make into one. Unless that is all of them, its values are whole tiles long."""

        def growth(count: int) -> int:
            sizes = {value: self.room.size(axes.longer(value, count)) - self.room.size(value) for value in axes.axes}
            return sum(size * self.room.depths[value] for value, size in sizes.items())

        def is_allowed(count: int) -> bool:
            if axes.group % count:
                return False
            if count == trips:
                return not self.keeps_sums
            return trips % count == 0 and all(count * axes.step(value) % self.tensix.tile == 0 for value in axes.axes)

        counts = [n for n in range(2, min(trips, _MOST_TRIPS) + 1) if is_allowed(n) and growth(n) <= self.room.spare]
        costs = {count: self.cycles(axes, count, trips // count) for count in (1, *counts)}
        # The estimate leaves out a multicast's handshake, so of counts that it cannot tell apart the largest wins.
        best = max(count for count, cost in costs.items() if cost <= min(costs.values()) * (1 + _TOO_CLOSE))
        if trips in counts and self.may_share and all(isinstance(op, tile.Reduce) for op in axes.contractions):
            best = trips
        self.room.spare -= growth(best)
        return best

    def cycles(self, axes: TripAxes, count: int, trips: int) -> float:
        """The loop is priced as one gemm with all its products. A reduction is a product with a column of ones."""
        loads = [op for op in axes.ops if isinstance(op, tile.Load) and op.result in axes.axes]
        sizes = {op: self.room.size(axes.longer(op.result, count)) for op in loads}
        fresh = sum(size for op, size in sizes.items() if nodes.mentions(op.window, self.block_vars))
        own = sum(size for op, size in sizes.items() if all(nodes.mentions(op.window, [v]) for v in self.block_vars))
        ops = axes.merged(count)
        contractions = [new for old, new in zip(axes.ops, ops, strict=True) if old in axes.contractions]
        addends = {op.addend for op in contractions if isinstance(op, tile.Gemm)}
        sums = [op.result for op in contractions if op.result not in addends]
        tiles, storage = sum(map(self.tiles, sums)), format_of(contractions[0].operands[0])
        depth = -(-sum(map(self.tile_steps, ops)) // tiles)
        loop = GemmLoop(self.blocks, trips, tiles, depth, sum(sizes.values()), fresh, storage, own * self.cores)
        others = sum(not isinstance(op, tile.Load | tile.Carry) for op in ops) - 1
        # A sum stays in DST only while the loop computes nothing else.
        is_alone = len(sums) == 1 and others == len(contractions) - 1
        strategy = "l1-pack" if self.strategy == "auto" and not is_alone else self.strategy
        return self.estimator.gemm_loop(loop, strategy) + self.blocks * trips * others * self.estimator.op_latency()

    def tiles(self, value: Buffer) -> int:
        return self.room.size(value) // format_of(value).page_bytes(self.tensix.tile)

    def tile_steps(self, op: tile.TileOp) -> int:
        """How many times an op works on a tile."""
        if isinstance(op, tile.Gemm):
            return self.tiles(op.result) * self.tensix.tiles(op.depth)
        if isinstance(op, tile.Reduce | tile.Scan):
            return self.tiles(op.source)
        return self.tiles(op.result) if isinstance(op, tile.Map) else 0


def straight_line(loop: Stmt) -> list[tile.TileOp]:
    """The ops of a loop that counts up from 0, if it does nothing but make values and carry them. Else none."""
    if nodes.as_int(loop.min) != 0 or loop.step is not None:
        return []
    ops = []
    for stmt in nodes.statements(loop.body):
        if (op := tile.parse(stmt)) and op.result is not None:
            ops.append(op)
        elif not tile.is_value_allocation(stmt):
            return []
    return ops


def _body_of(ops: list[tile.TileOp]) -> Stmt:
    return nodes.seq(stmt for op in ops for stmt in tile.emit(op))


def _uses(body: Stmt) -> Counter[Buffer]:
    """How many ops read or write each state."""
    touched = (value for op in tile.ops_in(body) for value in (op.result, *op.operands))
    return Counter(value for value in touched if value is not None and tile.is_state(value))


def with_states_forwarded(statements: list[Stmt]) -> list[Stmt]:
    """An op that follows a carry, with no other between them, reads the carried value itself."""
    contents: dict[Buffer, Buffer] = {}
    parts = []
    for stmt in statements:
        op = tile.parse(stmt)
        if isinstance(op, tile.Carry):
            source = contents.get(op.source, op.source)
            stmt = replace(op, source=source).to_stmt()
            contents = {state: value for state, value in contents.items() if not state.same_as(op.result)}
            contents |= {} if tile.is_state(source) else {op.result: source}
        elif not isinstance(stmt, tirx.AllocBuffer):
            written = {inner.result for inner in tile.ops_in(stmt)}
            contents = {state: value for state, value in contents.items() if state not in written}
            stmt = nodes.substitute(stmt, contents)
        parts.append(stmt)
    return parts
