"""Makes several trips of a gemm's K loop into one, where the cost of a trip says so.

Block sizes are chosen for a GPU's shared memory. Here a trip costs a round trip to DRAM, and a pass over the whole
sum unless that fits DST. If all the trips become one, the sum is no longer a state, and its reader can have it in
DST. Needs tile IR as the shared passes leave it.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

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


@dataclass(frozen=True)
class _Factor:
    """A load that steps along K, which is the `axis` of its result and the `window_axis` of its window."""

    load: tile.Load
    axis: int
    window_axis: int

    def merged(self, loop: Stmt, trips: int) -> tile.Load:
        shape, window = list(nodes.static_shape(self.load.result)), self.load.window
        shape[self.axis] *= trips
        extents = nodes.extents_of(window)
        extents[self.window_axis] = shape[self.axis]
        starts = nodes.substitute(nodes.starts_of(window), {loop.loop_var: loop.loop_var * trips})
        result = tile.new_value(self.load.result.name, shape, nodes.dtype_of(self.load.result))
        window = nodes.region(window.source, map(nodes.Analyzer().simplify, starts), extents)
        return replace(self.load, result=result, window=window)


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
        self.has_removed_state, self.uses = False, _uses(func.body)

    def body(self, body: Stmt) -> Stmt:
        parts: list[Stmt] = []
        # A loop of one trip stays, round all that follows, for its `num_stages`: that lets the next block's factors
        # be read ahead. One serves for a series of like loops.
        kept: list[tuple[int, Stmt]] = []
        has_trip = False
        for stmt in nodes.statements(body):
            merged = self.merged(stmt) if isinstance(stmt, tirx.For) else None
            if merged is None or nodes.as_int(merged.extent) != 1:
                parts.append(tile.map_bodies(stmt, self.body) if merged is None else merged)
                continue
            self.has_removed_state = has_trip = True
            is_served = bool(kept) and nodes.equal(kept[-1][1].annotations, merged.annotations)
            if NUM_STAGES in merged.annotations and not is_served:
                kept.append((len(parts), merged))
            parts += nodes.statements(nodes.substitute(merged.body, {merged.loop_var: 0}))
        parts = _with_states_forwarded(parts) if has_trip else parts
        outside = self.uses - _uses(body) if kept else Counter()
        for start, loop in reversed(kept):
            rest = nodes.seq(parts[start:])
            # Liveness allows for a loop of no trips, so it would ask for contents that such a state may not have.
            if not any(op.result in outside for op in tile.ops_in(rest) if op.result not in _uses(loop)):
                parts[start:] = [nodes.with_bodies(loop, [rest])]
        return nodes.seq(parts)

    def merged(self, loop: Stmt) -> Stmt | None:
        """None for any loop but one that loads two factors along K, and adds their product to a state."""
        ops = [tile.parse(stmt) for stmt in nodes.statements(loop.body) if not tile.is_value_allocation(stmt)]
        trips = nodes.as_int(loop.extent) or 0
        if list(map(type, ops)) != [tile.Load, tile.Load, tile.Gemm, tile.Carry] or nodes.as_int(loop.min) != 0:
            return None
        *loads, gemm, carry = ops
        assert isinstance(gemm, tile.Gemm) and isinstance(carry, tile.Carry)
        if not (carry.source.same_as(gemm.result) and carry.result.same_as(gemm.addend)) or trips < 1:
            return None
        by_result = {load.result: load for load in loads if isinstance(load, tile.Load)}
        if set(by_result) != {gemm.a, gemm.b} or len(gemm.a.shape) != 2 or len(gemm.b.shape) != 2:
            return None
        a = self.factor(by_result[gemm.a], 0 if gemm.transpose_a else 1, loop)
        b = self.factor(by_result[gemm.b], 1 if gemm.transpose_b else 0, loop)
        together = self.best_count(gemm, [a.load, b.load], trips) if a and b else 1
        if together == 1 and (trips > 1 or self.keeps_sums):
            return None
        new = {factor.load.result: factor.merged(loop, together) for factor in (a, b) if factor and together > 1}
        gemm = replace(gemm, a=new[gemm.a].result, b=new[gemm.b].result) if new else gemm
        merged: list[tile.TileOp] = [*(new.get(value, load) for value, load in by_result.items()), gemm, carry]
        body = [stmt for op in merged for stmt in tile.emit(op)]
        extent = nodes.const(trips // together, nodes.dtype_of(loop.loop_var))
        return nodes.loop(loop.loop_var, extent, nodes.seq(body), loop.kind, loop.span, loop.annotations)

    def factor(self, load: tile.Load, axis: int, loop: Stmt) -> _Factor | None:
        long_axes = [n for n, extent in enumerate(nodes.extents_of(load.window)) if nodes.as_int(extent) != 1]
        shape = nodes.static_shape(load.result)
        if [nodes.as_int(nodes.extents_of(load.window)[n]) for n in long_axes] != [n for n in shape if n > 1]:
            return None
        if shape[axis] == 1:
            return None
        window_axis = long_axes[-axis]
        for place, start in enumerate(nodes.starts_of(load.window)):
            form = indices.linear_form(start, [loop.loop_var])
            if form is None or form[0] != [shape[axis] if place == window_axis else 0]:
                return None
            if place == window_axis and not indices.is_multiple(self.analyzer, form[1], self.tensix.tile):
                return None
        return _Factor(load, axis, window_axis)

    def best_count(self, gemm: tile.Gemm, loads: list[tile.Load], trips: int) -> int:
        """How many trips to make into one. Their factors are whole tiles along K, unless they are all of it."""
        side, moved = self.tensix.tile, self.room.size(gemm.a) + self.room.size(gemm.b)
        bytes_a_tile_deep, storage = moved // self.tensix.tiles(gemm.depth), format_of(gemm.a)

        fresh = sum(self.room.size(load.result) for load in loads if nodes.mentions(load.window, self.block_vars))

        taken = sum(self.room.size(factor) * self.room.depths[factor] for factor in (gemm.a, gemm.b))

        def growth(count: int) -> int:
            return taken * self.tensix.tiles(count * gemm.depth) // self.tensix.tiles(gemm.depth) - taken

        def cycles(count: int) -> float:
            depth, tiles = self.tensix.tiles(count * gemm.depth), math.prod(self.tensix.tile_counts(gemm.result))
            read = depth * bytes_a_tile_deep
            loop = GemmLoop(self.blocks, trips // count, tiles, depth, read, read * fresh // moved, storage)
            return self.estimator.gemm_loop(loop, self.strategy)

        divisors = [count for count in range(2, min(trips, _MOST_TRIPS) + 1) if trips % count == 0]
        counts = [n for n in divisors if (n * gemm.depth % side == 0 or n == trips) and growth(n) <= self.room.spare]
        costs = {count: cycles(count) for count in (1, *counts) if count == 1 or count < trips or not self.keeps_sums}
        # The estimate leaves out a multicast's handshake, so of counts that it cannot tell apart the largest wins.
        best = max(count for count, cost in costs.items() if cost <= min(costs.values()) * (1 + _TOO_CLOSE))
        self.room.spare -= growth(best)
        return best


def _uses(body: Stmt) -> Counter[Buffer]:
    """How many ops read or write each state."""
    touched = (value for op in tile.ops_in(body) for value in (op.result, *op.operands))
    return Counter(value for value in touched if value is not None and tile.is_state(value))


def _with_states_forwarded(statements: list[Stmt]) -> list[Stmt]:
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
