"""Deals a launch's blocks out to subgrids of cores, in waves, and gives each load its route.

Needs the compute kernel's calls, and loads and stores that are still tile ops. `sharing/` makes the choices.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import Launch, launches
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt
from tilelang.targets.description import query

from ...ir import l1
from ...ir.calls import queues, scalar, table
from ...ir.tensix import Tensix, option
from ...ir.tensors import Placement
from ...ir.types import LaunchType, Pipe, SharedLoad
from ...ir.values import tile_count, type_of, with_types
from ..common.block_axes import BlockAxes, count, estimate
from ..common.estimates import Estimator
from ..common.gathers import FEW_PARTS
from ..common.keys import places_for
from ..common.kinds import launch_pass
from ..common.prefetch import wished_depth
from ..common.room import Room, moved_values
from ..common.runs import pieces_in_a_tile
from ..common.scalar_steps import defined_by, leading_to
from ..common.sections import fetched_word, kernel_of
from ..common.sites import Site, find_sites, likely_trips
from ..common.windows import value_of
from .sharing.balance import growths
from .sharing.nocs import is_slowed_by_last_writes, is_slowed_by_reading_back, needs_both_nocs
from .sharing.plan import Choice, Limits, Operand, Plan, Planner
from .sharing.slides import find_slides
from .sharing.waves import Waves
from .transfers.pipes import pipes_that_fit


@launch_pass
def deal_blocks(func: PrimFunc, mod: Module) -> PrimFunc:
    (launch,) = launches(func)
    dealer = _Dealer(func, launch, mod)
    return min([dealer, *dealer.in_chains()], key=lambda each: each.plan.cost(each.limits.links)).deal()


class _Dealer:
    """If the launch's blocks are chains, `kept` has what each load that slides keeps from one link to the next."""

    def __init__(self, func: PrimFunc, launch: Launch, mod: Module, kept: Mapping[Buffer, int] | None = None) -> None:
        self.kept = kept or {}
        self.func, self.launch, self.mod, self.analyzer = func, launch, mod, indices.analyzer_for(func)
        self.views, self.tensix, self.room = LaunchType.of(func).tensors, Tensix.of(mod), Room(func, mod)
        self.sites = find_sites(func, launch.block_vars, launch.body, self.analyzer)
        self.estimator = Estimator(mod)
        self.block_axes, self.parts = BlockAxes(launch, self.analyzer), LaunchType.of(func).parts or 1
        self.block_axes.cut_for(
            [start for site in self.sites if site.traceable for start in site.starts], self.parts > 1
        )
        self.depths = dict(moved_values(launch.body))
        calls = [(table.device_call(stmt), stmt.value) for stmt in nodes.find(launch.body, tirx.Evaluate)]
        self.early = set(_before_the_writer_has_work(launch.body))
        products = [call for row, call in calls if row and row.actions.get("math") == "multiply"]
        self.factors = {value for call in products for value in list(call.args)[:2]}
        pops = [call.args for row, call in calls if row is queues.POP]
        self.popped_in_parts = {value for value, pages in pops if nodes.as_int(pages) != tile_count(value)}
        self.work = self.compute_cycles(launch.body) * self.estimator.machine.link_bandwidth

    def operand(self, site: Site) -> Operand:
        value, exprs = site.op.result, [*site.starts, *site.steering]
        keys, machine = self.keys(site), self.estimator.machine
        # All the cores of a line make the same trips, whatever their keys.
        fixed = self.block_axes.of(exprs) if keys else frozenset(self.block_axes.all)
        pieces = pieces_in_a_tile(site.op, self.func, self.analyzer) if self.moves_pieces(site) else 0
        asking = pieces * tile_count(value) * self.estimator.piece() * machine.link_bandwidth / self.room.size(value)
        depends_on = frozenset(self.block_axes.all) if site.deciders is None else self.block_axes.of(site.deciders)
        return Operand(
            site,
            self.room.size(value),
            depth=self.depths[value] or 1,
            depends_on=depends_on,
            loop_vars=frozenset(nodes.find(exprs, nodes.Var)),
            may_stay=site.traceable and value not in self.popped_in_parts,
            precedes_stores=value in self.early,
            is_factor=value in self.factors,
            asking=max(asking, 1),
            keyed=depends_on - fixed,
            keys=keys,
            fetches=self.fetches(nodes.seq(leading_to(nodes.statements(self.launch.body), keys))) if keys else 0,
            places=places_for(site.op, site.starts, keys),
            kept=self.kept.get(value, 0),
        )

    def in_chains(self) -> list["_Dealer"]:
        """The dealer of the chains along which the largest load slides, if any does."""
        operands = [choice.operand for choice in self.plan.choices if choice.operand.may_stay and not choice.stay.loops]
        if self.parts > 1 or self.limits.room < 0:
            return []
        slides = {slide: each for each in operands for slide in find_slides(each.site, self.block_axes, self.func)}
        if not slides:
            return []
        best = max(slides, key=lambda slide: slides[slide].size * slide.kept)
        blocks, cores = estimate(self.analyzer.simplify(count(self.block_axes.all))), math.prod(self.limits.grid)
        loading = slides[best].traffic * max(slides[best].asking, cores / self.limits.links)
        if (length := best.length(blocks, cores, self.work, loading)) == 1:
            return []
        alike = (each for each in slides if (each.axis, each.distance) == (best.axis, best.distance))
        kept = {slides[each].value: each.kept for each in alike if each.longest % length == 0}
        launch = best.chained(self.launch, self.block_axes, nodes.var("link"), length)
        body = nodes.seq(launch.to_stmt() if Launch.match(stmt) else stmt for stmt in nodes.statements(self.func.body))
        return [_Dealer(nodes.with_body(self.func, body), launch, self.mod, kept)]

    def moves_pieces(self, site: Site) -> bool:
        return self.views[site.op.window.source.name].moves_pieces

    def keys(self, site: Site) -> tuple[nodes.Var, ...]:
        """None unless each word or variable that moves the window is set once for the block, and none steers it."""
        if site.traceable or site.deciders is None:
            return ()
        words = set(map(fetched_word, nodes.find(self.launch.body, tirx.AttrStmt)))
        used = dict.fromkeys(nodes.find([list(site.starts), list(site.steering)], nodes.Var))
        keys = [each for each in used if each in words or nodes.is_buffer(each)]
        settled = {each for stmt in nodes.statements(self.launch.body) for each in defined_by(stmt)}
        return tuple(keys) if settled.issuperset(keys) and not nodes.mentions(list(site.steering), keys) else ()

    def fetches(self, body: Stmt) -> int:
        return sum(
            1
            if kernel_of(stmt)
            else sum(likely_trips(stmt, self.analyzer) * self.fetches(b) for b in nodes.bodies(stmt))
            for stmt in nodes.statements(body)
        )

    @cached_property
    def limits(self) -> Limits:
        allowance = self.room.allowance
        has_pipes = allowance.has_pipes and not (LaunchType.of(self.func).shares_blocks and self.parts > FEW_PARTS)
        pipes = pipes_that_fit(self.func, self.mod) if has_pipes else 0
        grid, room = nodes.plain(query(self.mod, "grid")), max(self.room.spare, 0) if allowance.keeps_loads else -1
        fetch = self.estimator.read(0) * self.estimator.machine.link_bandwidth
        return Limits(grid, pipes, room, query(self.mod, "dram_links"), fetch)

    @cached_property
    def plan(self) -> Plan:
        operands, other_traffic = [], 0
        for site in self.sites:
            if (view := self.views[site.op.window.source.name]).placement is Placement.GUARD:
                continue
            if view.is_written:
                other_traffic += self.room.size(value_of(site.op)) * site.visits
            else:
                operands.append(self.operand(site))
        # Blocks of unequal length go slowest, so that each core gets some of every length.
        steering = self.block_axes.of(expr for site in self.sites if site.traceable for expr in site.steering)
        first = self.block_axes.all[:1] if self.parts > 1 else []
        order = [*first, *sorted(self.block_axes.all[len(first) :], key=lambda block_axis: block_axis in steering)]
        planner = Planner(operands, self.work, other_traffic, self.limits, growths(self.block_axes, self.sites))
        last = self.block_axes.all[-1] if self.block_axes.all and option(self.mod, "deal_by_columns") else None
        return planner.best(order, self.parts, None if self.parts > 1 or last in steering else last)

    def compute_cycles(self, body: Stmt) -> float:
        """Of the calls that work on tiles."""
        total = 0.0
        for stmt in nodes.statements(body):
            if kernel_of(stmt):
                total += self.compute_cycles(stmt.body)
            elif _is_guards_turn(stmt):
                continue  # it comes too seldom to count
            elif inner := nodes.bodies(stmt):
                total += likely_trips(stmt, self.analyzer) * max(map(self.compute_cycles, inner))
            elif (row := table.device_call(stmt)) and row.init:
                args = row.arguments(stmt.value)
                rows, columns = (nodes.as_int(args.get(name, 1)) or 1 for name in ("rows", "columns"))
                total += self.estimator.cycles(row, shape=(rows, columns))
        return total

    def deal(self) -> PrimFunc:
        plan, limits = self.plan, self.limits
        # The parts of a block must keep their places, next to each other.
        uneven = growths(self.block_axes, self.sites) if self.parts == 1 else {}
        waves = Waves(self.launch, self.block_axes, plan, list(limits.grid), uneven)
        body = nodes.seq(waves.body() if Launch.match(stmt) else stmt for stmt in nodes.statements(self.func.body))
        func = with_types(nodes.with_body(self.func, body), self.buffering(plan))
        shared = [_shared_load(choice) for choice in plan.choices if choice.pipe or choice.stay.loops]
        uses_both_nocs = self.uses_both_nocs(plan, limits)
        return LaunchType.update(func, cores=waves.cores, shared_loads=shared, uses_both_nocs=uses_both_nocs)

    def uses_both_nocs(self, plan: Plan, limits: Limits) -> bool:
        if (given := option(self.mod, "dynamic_noc")) is not None:
            return bool(given)
        # In that mode a barrier also waits for the other data mover's transfers, and scalar code has many barriers.
        sections = (stmt for stmt in nodes.find(self.launch.body, tirx.AttrStmt) if kernel_of(stmt) == "writer")
        if any(scalar.RUN_SUBROUTINE in table.rows_in(section) for section in sections):
            return False
        moved = {
            site.op: self.room.size(value_of(site.op)) * site.visits
            for site in self.sites
            if (view := self.views[site.op.window.source.name]).is_written and view.placement is Placement.DRAM
        }
        read_back = sum(size for op, size in moved.items() if isinstance(op, tile.Load))
        in_flight = query(self.mod, "dram_latency_tiles") * self.estimator.tile_bytes("bfloat16")
        is_bound = needs_both_nocs(plan, self.work, sum(moved.values()), limits, in_flight)
        is_bound |= is_slowed_by_last_writes(plan, sum(moved.values()), limits)
        return is_bound or is_slowed_by_reading_back(plan, read_back, limits)

    def buffering(self, plan: Plan) -> dict[Buffer, dict[str, int]]:
        """What each loaded value now needs of its circular buffer."""
        streamed = [choice.operand for choice in plan.choices if choice.kernel == "reader" and not choice.stay.loops]
        tiles = sum(tile_count(operand.value) for operand in streamed)
        has_waves = not all(spread.is_one_wave for spread in plan.subgrids.spreads)
        needs: dict[Buffer, dict[str, int]] = {}
        for choice in plan.choices:
            value = choice.operand.value
            needs[value] = {"is_pinned": bool(choice.pipe or choice.stay.loops)}
            if choice.stay.loops:
                needs[value]["kept_blocks"] = choice.stay.blocks
            elif (choice.operand.site.loops or has_waves) and not self.depths[value]:
                needs[value]["wished_blocks"] = l1.DOUBLE_BUFFERED if choice.pipe else wished_depth(tiles, self.mod)
        return needs


def _is_guards_turn(stmt: Stmt) -> bool:
    calls = nodes.find(stmt, tirx.Evaluate) if isinstance(stmt, tirx.IfThenElse) else []
    results = [call.value.args[0] for call in calls if table.device_call(call) is queues.PUSH]
    return bool(results) and all(nodes.is_buffer(each) and type_of(each).is_for_guard for each in results)


def _shared_load(choice: Choice) -> SharedLoad:
    value = choice.operand.value
    pipe = Pipe(choice.along, choice.pipe.cores, choice.is_segmented) if choice.pipe else None
    return SharedLoad(value.name, pipe, choice.stay.blocks * tile_count(value))


def _before_the_writer_has_work(body: Stmt) -> Iterator[Buffer]:
    """The values that a block has finished loading before it first stores."""
    for stmt in nodes.statements(body):
        moves, sections = list(tile.ops_in(stmt)), map(kernel_of, nodes.find(stmt, tirx.AttrStmt))
        if "writer" not in sections and not any(isinstance(op, tile.Store) for op in moves):
            yield from (op.result for op in moves)
            continue
        if isinstance(stmt, tirx.For) and nodes.as_int(stmt.extent) == 1:
            yield from _before_the_writer_has_work(stmt.body)
        return
