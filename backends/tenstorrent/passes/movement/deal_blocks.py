"""Deals a launch's blocks out to subgrids of cores, in waves, and gives each load its route.

Needs the compute kernel's calls, and loads and stores that are still tile ops. `sharing/` makes the choices.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import tvm
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import NUM_STAGES, Launch, launches
from tilelang.ir.nodes import Analyzer, Buffer, Module, PrimFunc, Stmt
from tilelang.targets.description import query

from ...ir.calls import queues, table
from ...ir.formats import FIDELITIES, STORAGE, page_bytes
from ...ir.tensix import Tensix
from ...ir.values import tile_count
from ..common.block_axes import BlockAxes, count
from ..common.buffer_needs import Need, l1_budget, with_needs
from ..common.sections import kernel_of
from ..common.sites import Site, find_sites, likely_trips
from ..launches.split_atomics import PARTS
from ..programs.assign_buffers import assign_buffers
from ..programs.read_ahead import wished_depth
from ..tiles.choose_tensor_layouts import VIEWS
from .placement import BLOCKS, CORE, CORES, SHARED, SUBGRID
from .select_transfers import select_transfers
from .sharing.plan import Choice, Limits, Operand, Plan, Planner
from .sharing.waves import Waves
from .transfers.pipes import pipes_that_fit

_LEFT_FOR_TENSORS = 16  # operands that need not stay leave this part of L1 free, as ttnn tensors may live there


@nodes.function_pass
def deal_blocks(func: PrimFunc, mod: Module) -> PrimFunc:
    if not launches(func):
        return func
    (launch,) = launches(func)
    dealer, pipes = _Dealer(func, launch, mod), pipes_that_fit(func, mod)
    sizes = [dealer.size(value) * max(dealer.depths.get(value, 0), 2) for value in dealer.values]
    budget, is_tight = l1_budget(mod), 2 * len(sizes) > query(mod, "l1", "circular_buffers")
    room = budget - budget // _LEFT_FOR_TENSORS - sum(sizes)
    # Pipes and operands that stay cannot share buffers, and must not be why a kernel is refused.
    for limits in ((pipes, room), (pipes, -1)):
        dealt = dealer.deal(*limits)
        if (sum(sizes) <= budget and not is_tight) or _fits(dealt, mod):
            return dealt
    return dealer.deal(0, -1)


def _fits(func: PrimFunc, mod: Module) -> bool:
    try:
        assign_buffers(select_transfers(tvm.IRModule({"launch": func}, attrs=mod.attrs)))
    except CompileError:
        return False
    return True


class _Dealer:
    def __init__(self, func: PrimFunc, launch: Launch, mod: Module) -> None:
        self.func, self.launch, self.mod, self.analyzer = func, launch, mod, indices.analyzer_for(func)
        self.views, self.tensix = nodes.plain(func.attrs[VIEWS]), Tensix.of(mod)
        self.sites = find_sites(func, launch.block_vars, launch.body, self.analyzer)
        self.block_axes, self.parts = BlockAxes(launch, self.analyzer), int(func.attrs.get(PARTS, 1))
        self.block_axes.cut_for(
            [start for site in self.sites if site.traceable for start in site.starts], self.parts > 1
        )
        self.storage = {site.op.result: self.views[site.op.window.source.name]["storage"] for site in self.sites}
        self.depths = dict(_asked_depths(launch.body, 0))
        calls = [(table.device_call(stmt), stmt.value) for stmt in nodes.find(launch.body, tirx.Evaluate)]
        self.values = list(dict.fromkeys(call.args[0] for row, call in calls if row in (queues.WAIT, queues.RESERVE)))
        self.early = set(_before_the_writer_has_work(launch.body))
        products = [call for row, call in calls if row and row.actions.get("math") == "multiply"]
        self.factors = {value for call in products for value in list(call.args)[:2]}
        pops = [call.args for row, call in calls if row is queues.POP]
        self.popped_in_parts = {value for value, pages in pops if nodes.as_int(pages) != tile_count(value)}

    def size(self, value: Buffer) -> int:
        storage = self.storage.get(value) or STORAGE[nodes.dtype_of(value)]
        return tile_count(value) * page_bytes(storage, self.tensix.tile)

    def operand(self, site: Site) -> Operand:
        value, exprs = site.op.result, [*site.starts, *site.steering]
        return Operand(
            site,
            self.size(value),
            depth=self.depths[value] or 1,
            depends_on=self.block_axes.of(exprs) if site.traceable else frozenset(self.block_axes.all),
            loop_vars=frozenset(nodes.find(exprs, nodes.Var)),
            may_stay=site.traceable and value not in self.popped_in_parts,
            precedes_stores=value in self.early,
            is_factor=value in self.factors,
        )

    def plan(self, pipes: int, room: int) -> Plan:
        operands, other_traffic = [], 0
        for site in self.sites:
            value = site.op.result if isinstance(site.op, tile.Load) else site.op.source
            if self.views[site.op.window.source.name]["writes"]:
                other_traffic += self.size(value) * site.visits
            else:
                operands.append(self.operand(site))
        product = (FIDELITIES.index(self.tensix.fidelity) + 1) / len(FIDELITIES)
        work = _tile_operations(self.launch.body, self.analyzer, product) * page_bytes("bfloat16", self.tensix.tile)
        limits = Limits(nodes.plain(query(self.mod, "grid")), pipes, room, query(self.mod, "dram_links"))
        # Blocks of unequal length go slowest, so that each core gets some of every length.
        steering = self.block_axes.of(expr for site in self.sites if site.traceable for expr in site.steering)
        first = self.block_axes.all[: self.parts > 1]
        order = [*first, *sorted(self.block_axes.all[len(first) :], key=lambda block_axis: block_axis in steering)]
        return Planner(operands, work, other_traffic, limits).best(order, self.parts)

    def deal(self, pipes: int, room: int) -> PrimFunc:
        plan = self.plan(pipes, room)
        waves = Waves(self.launch, self.block_axes, plan, nodes.plain(query(self.mod, "grid")))
        attributes = {
            CORE: waves.placement.core,
            SHARED: [_described(choice) for choice in plan.choices if choice.pipe or choice.stay.loops],
            SUBGRID: list(plan.subgrids.shape),
            CORES: self.analyzer.simplify(waves.cores()),
            BLOCKS: self.analyzer.simplify(count(self.block_axes.all)),
        }
        body = nodes.seq(waves.body() if Launch.match(stmt) else stmt for stmt in nodes.statements(self.func.body))
        return with_needs(nodes.with_body(self.func, body).with_attr(attributes), self.needs(plan))

    def needs(self, plan: Plan) -> Mapping[Buffer, Need]:
        streamed = [choice.operand for choice in plan.choices if choice.kernel == "reader" and not choice.stay.loops]
        tiles = sum(tile_count(operand.value) for operand in streamed)
        needs = {}
        for choice in plan.choices:
            value = choice.operand.value
            need = Need(pinned=bool(choice.pipe or choice.stay.loops), storage=self.storage[value])
            is_repeated = choice.operand.site.loops or not all(spread.is_one_wave for spread in plan.subgrids.spreads)
            if choice.stay.loops:
                need = replace(need, blocks=choice.stay.blocks)
            elif is_repeated and not self.depths[value]:
                need = replace(need, wished_blocks=2 if choice.pipe else wished_depth(tiles, self.mod))
            needs[value] = need
        return needs


def _described(choice: Choice) -> dict[str, object]:
    value, cores = choice.operand.value, choice.pipe.cores if choice.pipe else 1
    tiles = choice.stay.blocks * tile_count(value)
    return {"name": value.name, "along": choice.along, "cores": cores, "tiles_kept": tiles}


def _asked_depths(body: Stmt, stages: int) -> Iterator[tuple[Buffer, int]]:
    """Each loaded value with the `num_stages` round it, or 0."""
    for stmt in nodes.statements(body):
        if isinstance(op := tile.parse(stmt), tile.Load):
            yield op.result, stages
        for inner in nodes.bodies(stmt):
            yield from _asked_depths(inner, int(getattr(stmt, "annotations", {}).get(NUM_STAGES, 0)) or stages)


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


def _tile_operations(body: Stmt, analyzer: Analyzer, product: float) -> float:
    """A product of two tiles counts as `product`, which is 1 when the multiplier makes all its passes."""
    total = 0.0
    for stmt in nodes.statements(body):
        if kernel_of(stmt):
            total += _tile_operations(stmt.body, analyzer, product)
        elif inner := nodes.bodies(stmt):
            total += likely_trips(stmt, analyzer) * max(_tile_operations(part, analyzer, product) for part in inner)
        elif (row := table.device_call(stmt)) and row.init:
            args = row.arguments(stmt.value)
            tiles = math.prod(nodes.as_int(args[name]) or 1 for name in ("rows", "columns") if name in args)
            total += tiles * (product if row.actions.get("math") == "multiply" else 1)
    return total
