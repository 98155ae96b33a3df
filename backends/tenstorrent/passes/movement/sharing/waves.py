"""Builds the loops in which a core goes through its blocks."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import Launch, stages_in
from tilelang.ir.nodes import Buffer, Expr, Stmt, Var

from ....ir.calls import queues, table
from ....ir.types import Cores
from ....ir.values import tile_count
from ...common.block_axes import BlockAxes, BlockAxis, count, unravel
from ...common.sections import in_kernel, kernel_of, word_of
from ...common.sites import Loop
from ..routes import Route
from .balance import to_and_fro
from .plan import Choice, Plan
from .subgrids import ROW, Spread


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

    def body(self) -> Stmt:
        block_indices = [tirx.Bind(variable, value, self.span) for variable, value in self.block_axes.values.items()]
        body = nodes.seq([*block_indices, self._routed(self.launch.body, 0)])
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

    def _waves(self, spread: Spread, body: Stmt) -> Stmt:
        size, start, core = (
            self.block_axes.analyzer.simplify(count(spread.group.block_axes)),
            self._start(spread),
            self.core,
        )
        first = start if spread.is_one_wave else self.firsts[spread]
        if not spread.is_one_wave and not self.growths.keys().isdisjoint(spread.group.block_axes):
            taken = to_and_fro(first, start, size, spread)
        else:
            taken = first
        within = (core if spread.along == ROW else core // self.subgrids.across.cores) % spread.cores
        number = taken + self.cores.simplified(within) if spread.cores > 1 else taken
        body = nodes.seq([*self._indices(number, spread), body])
        may_sit_out = not indices.is_multiple(self.block_axes.analyzer, size, spread.cores)
        if may_sit_out:
            body = tirx.IfThenElse(number < size, body, self._sitting_out(body, spread), self.span)
        if spread.is_one_wave:
            return body
        step = nodes.const(spread.step)
        return tirx.For(first, start, size - start, tirx.ForKind.SERIAL, body, step=step, span=self.span)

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
        route = Route(load, choice.kernel, choice.along, stages or 1)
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
        return replace(route, least_depth=stay.blocks, is_fresh=indices.all_of(firsts))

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
        skeleton = self._only_pipes(body, inside)
        return _with_own_variables(skeleton) if nodes.statements(skeleton) else None

    def _only_pipes(self, body: Stmt, values: set[Buffer]) -> Stmt:
        """With the loops, branches, names and fetches that they need."""
        parts: list[Stmt] = []
        needed: set[Var] = set()
        for stmt in reversed(nodes.statements(body)):
            inner = [self._only_pipes(part, values) for part in nodes.bodies(stmt)]
            if (route := Route.match(stmt)) and route.load.result in values:
                kept = [replace(route, sits_out=True).to_stmt(), self._discard(route.load.result)]
            elif any(map(nodes.statements, inner)):
                kept = [nodes.with_bodies(stmt, inner)]
            else:
                kept = [stmt] if (stmt.var if isinstance(stmt, tirx.Bind) else word_of(stmt)) in needed else []
            parts[:0] = kept
            needed.update(nodes.find(kept, Var))
        return nodes.seq(parts)


def _with_own_variables(body: Stmt) -> Stmt:
    """A copy of `body` that defines no variable of the original's a second time."""
    defined: Collection[Var] = [
        stmt.var if isinstance(stmt, tirx.Bind) else stmt.loop_var for stmt in nodes.find(body, (tirx.Bind, tirx.For))
    ]
    return nodes.substitute(body, {old: nodes.var(old.name, nodes.dtype_of(old)) for old in defined})
