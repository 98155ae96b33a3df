"""Builds the loops in which a core goes through its blocks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import Launch, stages_in
from tilelang.ir.nodes import Buffer, Expr, Stmt, Var

from ....ir.calls import queues, table
from ....ir.types import Cores
from ....ir.values import row_major, tile_count
from ...common.block_axes import BlockAxes, BlockAxis, count, unravel
from ...common.scalar_steps import defined_by
from ...common.sections import in_kernel, kernel_of
from ...common.sites import Loop
from ...common.windows import starting_at
from ..routes import ROW, Cuts, Route
from .balance import to_and_fro
from .plan import Choice, Plan
from .segments import find_cuts, with_own_variables
from .subgrids import Spread


class Waves:
    def __init__(
        self, launch: Launch, block_axes: BlockAxes, plan: Plan, grid: list[int], growths: Mapping[BlockAxis, int]
    ) -> None:
        self.growths = growths
        self.launch, self.block_axes, self.subgrids, self.span = launch, block_axes, plan.subgrids, launch.span
        self.choices = {choice.operand.value: choice for choice in plan.choices}
        started, blocks = (block_axes.analyzer.simplify(n) for n in (self._started(), count(block_axes.all)))
        self.cores = Cores(nodes.var("core"), started, blocks, tuple(grid), plan.subgrids.shape)
        self.consumers = {
            call.value.args[0]: kernel
            for section in nodes.find(launch.body, tirx.AttrStmt)
            for call in nodes.find(section.body, tirx.Evaluate)
            if (kernel := kernel_of(section)) and table.device_call(call) is queues.WAIT
        }
        # For each group, its first value in this subgrid's part of a wave.
        self.firsts = {s: nodes.var(f"first_{s.along}" if s.along else "block") for s in plan.subgrids.spreads}

    def _started(self) -> Expr:
        """How many cores have a block. They have the lowest numbers."""
        *inner, last = [spread for spread in self.subgrids.spreads if spread.subgrids > 1] or [self.subgrids.dealt]
        subgrids = tirx.min(tirx.ceildiv(count(last.group.block_axes), last.cores), last.subgrids)
        for spread in inner:
            subgrids *= spread.subgrids
        return subgrids * (self.subgrids.across.cores * self.subgrids.down.cores)

    def _block_indices(self) -> list[Stmt]:
        return [tirx.Bind(variable, value, self.span) for variable, value in self.block_axes.values.items()]

    def _cuts(self, spread: Spread) -> list[Stmt]:
        """What finds the segments of a line, if it has any."""
        segmented = (choice for choice in self.choices.values() if choice.pipe is spread and choice.is_segmented)
        keys = list(dict.fromkeys(key for choice in segmented for key in choice.operand.keys))
        return find_cuts(self.launch.body, keys, spread, partial(self._block_at, spread), self.span) if keys else []

    def _block_at(self, spread: Spread, place: Expr) -> list[Stmt]:
        """A core that sits out counts as having the last block, and so never starts a segment."""
        number = tirx.min(self._taken(spread) + place, self._size(spread) - 1)
        return [*self._indices(number, spread), *self._block_indices()]

    def body(self) -> Stmt:
        cuts = [stmt for spread in self.subgrids.spreads for stmt in self._cuts(spread)]
        body = nodes.seq([*cuts, *self._block_indices(), self._routed(self.launch.body, 0)])
        # What has one wave is the same for all of a core's blocks, and so goes outside.
        innermost_first = self.subgrids.spreads[::-1]
        for spread in sorted(innermost_first, key=lambda spread: spread.is_one_wave):
            body = self._with_hoisted(self._waves(spread, body), spread) if spread.group.block_axes else body
        return body

    def _start(self, spread: Spread) -> Expr:
        """A group's first value in this subgrid."""
        subgrid = self.cores.number // self.cores.subgrid_size
        spreads = self.subgrids.spreads
        for faster in spreads[: spreads.index(spread)]:
            subgrid //= faster.subgrids
        is_slowest = all(slower.subgrids == 1 for slower in spreads[spreads.index(spread) + 1 :])
        number = subgrid if is_slowest and spread.subgrids > 1 else subgrid % spread.subgrids
        return self.cores.simplified(number * spread.cores)

    def _size(self, spread: Spread) -> Expr:
        return self.block_axes.analyzer.simplify(count(spread.group.block_axes))

    def _taken(self, spread: Spread) -> Expr:
        """A group's first value in this subgrid and this wave."""
        if spread.is_one_wave:
            return self._start(spread)
        if self.growths.keys().isdisjoint(spread.group.block_axes):
            return self.firsts[spread]
        return to_and_fro(self.firsts[spread], self._start(spread), self._size(spread), spread)

    def _waves(self, spread: Spread, body: Stmt) -> Stmt:
        size, start, taken, core = self._size(spread), self._start(spread), self._taken(spread), self.core
        within = (core if spread.along == ROW else core // self.subgrids.across.cores) % spread.cores
        number = taken + self.cores.simplified(within) if spread.cores > 1 else taken
        body = nodes.seq([*self._indices(number, spread), body])
        may_sit_out = not indices.is_multiple(self.block_axes.analyzer, size, spread.cores)
        if may_sit_out:
            body = tirx.IfThenElse(number < size, body, self._sitting_out(body, spread), self.span)
        if spread.is_one_wave:
            return body
        step = nodes.const(spread.step)
        return tirx.For(self.firsts[spread], start, size - start, tirx.ForKind.SERIAL, body, step=step, span=self.span)

    def _indices(self, number: Expr, spread: Spread) -> Iterator[Stmt]:
        block_axes = spread.group.block_axes
        for block_axis, (variable, index) in zip(block_axes, unravel(number, block_axes), strict=True):
            is_reversed = self.growths.get(block_axis, 0) > 0 and not spread.is_one_wave
            yield tirx.Bind(variable, block_axis.extent - 1 - index if is_reversed else index, self.span)

    @property
    def core(self) -> Var:
        return self.cores.number

    def _routed(self, body: Stmt, stages: int) -> Stmt:
        parts = []
        for stmt in nodes.statements(body):
            if isinstance(op := tile.parse(stmt), tile.Load) and op.result in self.choices:
                parts.append(self._route(self.choices[op.result], stages).to_stmt())
                continue
            stmt = nodes.with_bodies(
                stmt, [self._routed(inner, stages_in(stmt) or stages) for inner in nodes.bodies(stmt)]
            )
            parts.append(self._with_hoisted(stmt, stmt.loop_var) if isinstance(stmt, tirx.For) else stmt)
        return nodes.seq(parts)

    def _route(self, choice: Choice, stages: int) -> Route:
        load, stay = choice.operand.site.op, choice.stay
        route = Route(load, choice.kernel, choice.along, stages or 1, is_segmented=choice.is_segmented)
        if not stay.loops:
            return route
        if choice.is_hoisted:
            starts = map(self.block_axes.spell, choice.operand.site.starts)
            window = nodes.region(load.window.source, starts, nodes.extents_of(load.window))
            return replace(route, load=replace(load, window=window), least_depth=1)
        firsts = [
            tirx.EQ(loop.var, loop.start) if isinstance(loop, Loop) else self.firsts[loop] < loop.step
            for loop in stay.loops
        ]
        is_fresh = indices.all_of(firsts)
        if stay.new:
            trip = row_major([(loop.var, loop.extent) for loop in choice.operand.site.loops[1:]])
            is_fresh = tirx.Or(is_fresh, trip >= stay.blocks)
        return replace(route, least_depth=stay.blocks, is_fresh=is_fresh)

    def _with_hoisted(self, loop: Stmt, name: Spread | Var) -> Stmt:
        """A block that is the same on every trip is loaded before the loop, and popped after it."""

        def leaves(choice: Choice) -> bool:
            if not choice.is_hoisted:
                return False
            outermost = choice.stay.loops[0]
            return outermost is name if isinstance(outermost, Spread) else outermost.var.same_as(name)

        values = {value for value, choice in self.choices.items() if leaves(choice)}
        if not values:
            return loop
        hoisted: dict[Buffer, Stmt] = {}

        def without(stmt: Stmt) -> Stmt:
            if (route := Route.match(stmt)) and route.load.result in values:
                hoisted[route.load.result] = stmt
            elif not (table.device_call(stmt) is queues.POP and stmt.value.args[0] in values):
                return stmt
            return nodes.seq([])

        loop = nodes.rewrite(loop, (tirx.AttrStmt, tirx.Evaluate), without)
        return nodes.seq([*hoisted.values(), loop, *map(self._discard, hoisted)])

    def _discard(self, value: Buffer) -> Stmt:
        calls = [row.stmt(value, tile_count(value), span=self.span) for row in (queues.WAIT, queues.POP)]
        return in_kernel(self.consumers[value], calls, self.span)

    def _sitting_out(self, body: Stmt, spread: Spread) -> Stmt | None:
        """A core with no block in a wave still takes what is multicast, which keeps its buffers in step."""
        inside = {
            value
            for value, choice in self.choices.items()
            if choice.pipe is spread and not (choice.is_hoisted and spread in choice.stay.loops)
        }
        skeleton = self._only_pipes(body, inside, spread)
        return with_own_variables(skeleton) if nodes.statements(skeleton) else None

    def _only_pipes(self, body: Stmt, values: set[Buffer], line: Spread) -> Stmt:
        """With the loops, branches, names and fetches that they need."""
        parts: list[Stmt] = []
        needed: set[Var] = set()
        for stmt in reversed(nodes.statements(body)):
            inner = [self._only_pipes(part, values, line) for part in nodes.bodies(stmt)]
            if (route := Route.match(stmt)) and route.load.result in values:
                # It has no keys of its own to fetch, and needs no window.
                load = (
                    starting_at(route.load, [0] * len(route.load.window.region)) if route.is_segmented else route.load
                )
                kept = [replace(route, load=load, sits_out=True).to_stmt(), self._discard(load.result)]
            elif (cuts := Cuts.match(stmt)) and cuts.along == line.along:
                kept = [stmt]
            elif any(map(nodes.statements, inner)):
                kept = [nodes.with_bodies(stmt, inner)]
            else:
                kept = [stmt] if defined_by(stmt) & needed else []
            parts[:0] = kept
            needed.update(nodes.find(kept, Var))
        return nodes.seq(parts)
