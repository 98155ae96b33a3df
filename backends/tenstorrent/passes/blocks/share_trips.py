"""Shares the trips of an online softmax among the cores that a launch of few blocks would leave idle.

So a long cache is read by the whole chip. Each *part* sums a run of the trips, a tree merges the parts, and the first
does what follows the loop. `online_sums.py` says which loops allow it.

Needs tile IR whose maps are fused. If it leaves several parts, the launch's first axis counts them.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import ml_dtypes
from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from tilelang.ir.scalar_ops import if_then_else
from tilelang.transform.remove_dead_ops import without_dead_ops

from ...ir.tensix import option
from ...ir.types import LaunchType
from ..common.block_axes import BlockAxis, count
from ..common.estimates import Estimator
from ..common.fills import constant_after
from ..common.kinds import launch_pass
from ..common.mailboxes import Tree
from ..common.room import STILL_SHORT_OF_CODE, Room
from ..common.sites import likely_trips
from .block import Block
from .online_sums import OnlineSums
from .rescaling import rescaling_loops
from .resize_blocks import best_cycles

# Where DRAM bounds both, sharing trips is quicker than splitting a side, which reads through pipes on one NoC.
_PREFERRED = 0.95
_TREE_WEIGHT = 2  # the estimate is rough, so a tree must be well worth its time
_MARGIN = 1 - 2.0**-7  # keeps a product from being rounded up to infinity


@launch_pass
def share_trips(func: PrimFunc, mod: Module) -> PrimFunc:
    room, estimator = Room(func, mod), Estimator(mod)
    has_room = room.allows_intermediates and room.allowance.share > 0 and STILL_SHORT_OF_CODE not in mod.attrs
    block = Block.of(func) if option(mod, "resize_blocks") and has_room else None
    if block is None or (most := estimator.cores // (nodes.as_int(count(block.axes)) or estimator.cores)) < 2:
        return func
    if (sharer := next(_sharers(block, mod), None)) is None:
        return func
    parts = sharer.best_parts(most)
    if parts == 1 or _PREFERRED * sharer.cycles(parts, mod) > best_cycles(func, mod):
        return func
    return without_dead_ops(sharer.shared(parts))


def _sharers(block: Block, mod: Module) -> Iterator["_Sharer"]:
    if any(isinstance(op, tile.Store) and op.combine for op in block.ops):
        return
    statements = nodes.statements(block.body)
    for place, stmt in enumerate(statements):
        if any(isinstance(op, tile.Store) for op in tile.ops_in(stmt)):
            return  # every part would make it
        is_loop = isinstance(stmt, tirx.For) and tile.parse(stmt) is None and stmt.step is None
        if is_loop and (sums := OnlineSums.of(stmt, statements[place + 1 :])):
            yield _Sharer(block, place, sums, mod)


class _Sharer:
    def __init__(self, block: Block, place: int, sums: OnlineSums, mod: Module) -> None:
        self.block, self.sums, self.estimator, self.room = block, sums, Estimator(mod), Room(block.func, mod)
        statements = nodes.statements(block.body)
        self.before, self.loop, self.after = statements[:place], statements[place], statements[place + 1 :]
        self.trips, self.span = block.analyzer.simplify(self.loop.extent), self.loop.span
        self.likely_trips, self.part = likely_trips(self.loop, block.analyzer), nodes.var("part")
        if indices.upper_bound(block.analyzer, self.trips) is None:
            own = (each.trips[1] for each in rescaling_loops(block, mod) if each.loop.same_as(self.loop))
            self.likely_trips = next(own, self.likely_trips)  # as `best_cycles` takes it to be
        # The tree has states of its own, so that what is known of the loop's numbers stays known.
        self.totals = {
            state: tile.new_value(f"{state.name}_total", nodes.static_shape(state), "float32", tile.STATE)
            for state in (sums.peak, *sums.rates)
        }

    def best_parts(self, most: int) -> int:
        """Each has a trip. DRAM is left out of this, as more parts read no more."""
        shares = {-(-self.likely_trips // limit) for limit in range(1, most + 1)}
        trip = self._computing(self.loop.body)
        costs = {(parts := -(-self.likely_trips // share)): share * trip + self._in_tree(parts) for share in shares}
        return min(sorted(costs), key=costs.__getitem__)

    def cycles(self, parts: int, mod: Module) -> float:
        share = nodes.const(-(-self.likely_trips // parts))
        apart = self._launch(parts, [*self.before, self._run(self.part * share, share), *self.after])
        return best_cycles(apart, mod) + _TREE_WEIGHT * self._in_tree(parts)

    def _in_tree(self, parts: int) -> float:
        return math.ceil(math.log2(parts)) * self._level

    @cached_property
    def _level(self) -> float:
        moving = sum(self.estimator.read(self.room.size(state)) for state in self.totals)
        return moving + self._computing(nodes.seq(self._merged(list(self.totals))))

    def _computing(self, body: Stmt) -> float:
        ops = (op for op in tile.ops_in(body) if isinstance(op, tile.Map | tile.Gemm | tile.Reduce))
        tiles = {op: self.room.tiles(op.source if isinstance(op, tile.Reduce) else op.result) for op in ops}
        return sum(self.estimator.op_latency() + count * self.estimator.tile_cycles(op) for op, count in tiles.items())

    def shared(self, parts: int) -> PrimFunc:
        trips = nodes.cast(self.trips, "int32")
        share = self.block.analyzer.simplify(tirx.ceildiv(tirx.max(trips, 0), parts))
        is_even = (nodes.as_int(trips) or 1) % parts == 0
        run = self._run(self.part * share, share if is_even else tirx.min(share, trips - self.part * share))

        def merge(arrived: list[Buffer], sender: Expr) -> list[Stmt]:
            if nodes.as_int(trips) is not None:
                return self._merged(arrived)
            return [tirx.IfThenElse(sender * share < trips, nodes.seq(self._merged(arrived)), None, self.span)]

        handed_on = [tirx.AllocBuffer(total, span=self.span) for total in self.totals.values()]
        for state, total in self.totals.items():
            handed_on += self._carried(total, tile.Map.copy(state, self.span))
        tree = Tree(self.part, parts, {param.name for param in self.block.func.params})
        named = {f"{state.name}{number}": total for number, (state, total) in enumerate(self.totals.items())}
        merged = tree.of(named, merge, nodes.substitute(self.after, self.totals), self.span)
        return self._launch(parts, [*self.before, *self._restarts(), run, *handed_on, *merged])

    def _launch(self, parts: int, statements: list[Stmt]) -> PrimFunc:
        axes = [BlockAxis(self.part, nodes.const(parts)), *self.block.axes]
        func = replace(self.block, axes=axes, body=nodes.seq(statements)).to_func()
        return LaunchType.update(func, parts=parts, shares_trips=True)

    def _run(self, first: Expr, trips: Expr) -> Stmt:
        loop, own = self.loop, nodes.var(self.loop.loop_var.name)
        trip = loop.min + nodes.cast(first + own, nodes.dtype_of(loop.loop_var))
        body = nodes.substitute(loop.body, {loop.loop_var: trip})
        return nodes.loop(own, trips, body, loop.kind, loop.span, loop.annotations)

    def _carried(self, state: Buffer, op: tile.Map) -> list[Stmt]:
        return tile.emit_all(op, tile.Carry(state, op.result, self.span))

    def _restarts(self) -> Iterator[Stmt]:
        """Later parts start their sums at 0. Their peak is finite, as their first trip may be wholly masked."""
        largest = float(ml_dtypes.finfo("float32" if self.estimator.tensix.dst_is_32_bit else "bfloat16").max)
        lowest = -largest if self.sums.scale == 1 else -largest / self.sums.scale * _MARGIN
        for state in self.totals:
            yield from self._restart(state, lowest if state.same_as(self.sums.peak) else None)

    def _restart(self, state: Buffer, lowest: float | None) -> list[Stmt]:
        constant = constant_after(self.before, state)
        if constant is not None and (constant == 0 if lowest is None else constant >= lowest):
            return []

        def element(*index: Expr) -> Expr:
            own = nodes.load(state, index) if constant is None else nodes.const(constant, "float32")
            later = nodes.const(0, "float32") if lowest is None else tirx.max(own, nodes.const(lowest, "float32"))
            return if_then_else(tirx.EQ(self.part, 0), own, later)

        return self._carried(state, tile.Map.of(tile.like(state), element, self.span))

    def _merged(self, arrived: list[Buffer]) -> list[Stmt]:
        """Adds another part's states to the totals."""
        theirs, (peak, span) = dict(zip(self.totals, arrived, strict=True)), (self.sums.peak, self.span)
        sides = self.totals, theirs
        greater = tile.Map.of(tile.like(peak), lambda *at: tirx.max(*(nodes.load(s[peak], at) for s in sides)), span)

        def weight(own: Buffer, rate: float) -> tile.Map:
            def element(*index: Expr) -> Expr:
                below = nodes.load(own, index) - nodes.load(greater.result, index)
                return nodes.call("tirx.exp2", [below * nodes.const(rate, "float32")], "float32")

            return tile.Map.of(tile.like(peak, name="weight"), element, span)

        weights = {rate: [weight(side[peak], rate) for side in sides] for rate in self.sums.rates.values()}

        def total(state: Buffer) -> tile.Map:
            def element(*index: Expr) -> Expr:
                row = [index[self.sums.rows[state]] if extent > 1 else 0 for extent in nodes.static_shape(peak)]
                pairs = zip(sides, weights[self.sums.rates[state]], strict=True)
                return tirx.Add(*(nodes.load(side[state], index) * nodes.load(op.result, row) for side, op in pairs))

            return tile.Map.of(tile.like(state), element, span)

        parts = tile.emit_all(greater, *(op for pair in weights.values() for op in pair))
        for state in self.sums.rates:
            parts += self._carried(self.totals[state], total(state))
        return [*parts, tile.Carry(self.totals[peak], greater.result, span).to_stmt()]
