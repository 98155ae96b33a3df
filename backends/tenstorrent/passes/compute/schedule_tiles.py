"""Schedules each op into subblocks of tiles that fit DST, with the shared driver.

Needs maps that fit DST, and no carries. Ops that a value in DST joins get one schedule: a map starts a gemm's
subblocks, makes a reduction's terms, or ends the subblocks of either. Leaves scheduled IR, in which a value has the
shape (batch axes..., tile rows, tile columns, rows, columns). A group that does not finish a value has DST as its
result.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tvm import tirx

from tilelang.ir import nodes, scheduled, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Span, Stmt
from tilelang.ir.scheduled import ACCUMULATOR
from tilelang.transform.read_schedule import Step
from tilelang.transform.schedule import schedule
from tilelang.transform.tiled_op import TiledOp

from ...ir.tensix import Tensix
from ...ir.types import LaunchType
from ...ir.values import Home, type_of
from .fpu_reductions import reduces_on_fpu
from .op_steps import COLUMN, ROW, OpSteps, Work, combining
from .row_pipelines import RowPipelines, may_interleave
from .steps import CLOSE, DRAIN, OPEN
from .subblocks import Subblocks
from .tiling import Tiling

_DST = "dst"


@nodes.function_pass
def schedule_tiles(func: PrimFunc, mod: Module) -> PrimFunc:
    tensix = Tensix.of(mod)
    body = _Scheduler(func, mod).body(func.body, ()) if LaunchType.find(func) else func.body
    return nodes.with_body(func, body).with_attr(scheduled.CAPACITY, tensix.dst_tiles * tensix.tile**2)


def _home(value: Buffer) -> Home:
    return type_of(value).home


class _Scheduler:
    """In its methods, `loops` are the kernel's own that are round a statement."""

    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.tensix = Tensix.of(mod)
        self.tiling, self.subblocks = Tiling(func, self.tensix), Subblocks(mod)
        self.pipelines = RowPipelines(func, mod) if may_interleave(func, mod) else None
        self.widths: dict[Stmt, int] = {}  # of the ops whose subblocks lie within rows
        self.waiting: dict[Buffer, tile.TileOp] = {}  # the ops of values in DST, for their readers to schedule
        self.open_sections: dict[Buffer, Buffer] = {}  # the accumulator of each state in DST
        self.unwritten: dict[Buffer, int] = {}  # for a packed state that holds nothing yet, the loops outside it

    def body(self, body: Stmt, loops: Sequence[Stmt]) -> Stmt:
        parts, statements = [], nodes.statements(body)
        allocated = (stmt.buffer for stmt in statements if isinstance(stmt, tirx.AllocBuffer))
        packed = {value for value in allocated if tile.is_state(value) and _home(value) is Home.PACKER}
        last_writes = {op.result: stmt for stmt in statements if packed for op in tile.ops_in(stmt)}
        self.widths |= self.pipelines.widths(body) if self.pipelines else {}
        for stmt in statements:
            parts.append(self.statement(stmt, loops))
            closed = [state for state, last in last_writes.items() if state in packed and last.same_as(stmt)]
            parts += [nodes.call_stmt(CLOSE, [self.tiling.tiled(state)], stmt.span) for state in closed]
        return nodes.seq(parts)

    def statement(self, stmt: Stmt, loops: Sequence[Stmt]) -> Stmt:
        op = tile.parse(stmt)
        if isinstance(op, tile.Load):
            return replace(op, result=self.tiling.tiled(op.result)).to_stmt()
        if isinstance(op, tile.Store):
            return replace(op, source=self.tiling.tiled(op.source)).to_stmt()
        if isinstance(op, tile.Map | tile.Gemm | tile.Reduce):
            return self.computation(op, loops, self.widths.get(stmt))
        if isinstance(stmt, tirx.AllocBuffer) and tile.is_tile(stmt.buffer):
            return self.allocation(stmt.buffer, stmt.span, loops)
        inside = (*loops, stmt) if isinstance(stmt, tirx.For) else loops
        return nodes.with_bodies(stmt, [self.body(body, inside) for body in nodes.bodies(stmt)])

    def allocation(self, value: Buffer, span: Span | None, loops: Sequence[Stmt]) -> Stmt:
        if _home(value) is Home.DST and tile.is_state(value):
            self.open_sections[value] = nodes.buffer(_DST, self.tiling.shape(value), nodes.dtype_of(value), ACCUMULATOR)
            return tirx.AllocBuffer(self.open_sections[value], span=span)
        allocation = tirx.AllocBuffer(self.tiling.tiled(value), span=span)
        if _home(value) is not Home.PACKER:
            return allocation
        self.unwritten[value] = len(loops)
        return nodes.seq([allocation, nodes.call_stmt(OPEN, [self.tiling.tiled(value)], span)])

    def computation(self, op: tile.Map | tile.Gemm | tile.Reduce, loops: Sequence[Stmt], width: int | None) -> Stmt:
        result = op.result
        if _home(result) is Home.DST and not tile.is_state(result):
            self.waiting[result] = op
            return nodes.seq([])
        last = Work.of(op) if isinstance(op, tile.Map) else None
        producers = [self.waiting[x] for x in op.operands if x in self.waiting]
        main, home = producers[0] if last and producers else op, _home(result)
        adds = (
            None if home is Home.DST else self.has_contents(result, last.adds if last else home is Home.PACKER, loops)
        )
        section = next((self.open_sections[x] for x in (result, *op.operands) if x in self.open_sections), None)

        def body(part: range | None) -> Stmt:
            steps, subblock = self.steps(main, last, width, part)
            if adds is not None:
                drained = [steps.slot, self.tiling.tile_of(result, steps.position), adds]
                steps.finish.append(nodes.call_stmt(DRAIN, drained, steps.span, relu=bool(last and last.has_relu)))
            return _scheduled(steps, subblock, section)

        parts = []
        if isinstance(main, tile.Gemm) and width is None and section is None and home is not Home.DST:
            parts = self.subblocks.parts_of_gemm(main, self.first_of(main), last)
        bodies, tiled = [*map(body, parts)] if parts[1:] else [body(None)], self.tiling.tiled(result)
        if home is Home.QUEUE and not parts[1:]:
            return scheduled.group(tiled, bodies[0], main.span)
        groups = [scheduled.group(scheduled.accumulator_of(each), each, main.span) for each in bodies]
        if home is Home.QUEUE:
            groups = [nodes.call_stmt(OPEN, [tiled], main.span), *groups, nodes.call_stmt(CLOSE, [tiled], main.span)]
        return nodes.seq(groups)

    def first_of(self, op: tile.Gemm) -> Work | None:
        """The map that starts its subblocks."""
        return Work.of(start) if isinstance(start := self.waiting.get(op.addend), tile.Map) else None

    def steps(
        self, op: tile.TileOp, last: Work | None, width: int | None, part: range | None
    ) -> tuple[OpSteps, tuple[int, int]]:
        """The steps of `op`, and its subblock. `last` is the map that ends its work in DST, or is `op` itself."""
        steps = OpSteps(op.result, self.tiling, op.span, part)
        if isinstance(op, tile.Gemm):
            steps.add_gemm(op, first := self.first_of(op))
            subblock = self.subblocks.of_gemm(op, first, last, width, part)
        elif isinstance(op, tile.Reduce):
            maker = self.waiting.get(op.source)
            terms = Work.of(maker) if isinstance(maker, tile.Map) else None
            if on_fpu := reduces_on_fpu(op, self.tensix):
                steps.add_fpu_reduction(op)
            else:
                steps.add_sfpu_reduction(op, terms)
            subblock = self.subblocks.of_reduction(
                op, None if on_fpu else combining(op, terms, self.tensix), last, width
            )
        else:
            assert last is not None
            steps.update.append(steps.evaluate(last))
            return steps, self.subblocks.of_map(last, width)
        if last:
            steps.finish.append(steps.evaluate(last))
        return steps, subblock

    def has_contents(self, state: Buffer, adds: bool, loops: Sequence[Stmt]) -> Expr:
        """Whether the packer must add to a packed state: on any trip but the first, if nothing has started it."""
        outside = self.unwritten.pop(state, None)
        if outside is None or not adds:
            return nodes.const(adds, "bool")
        return reduce(tirx.Or, (loop.loop_var != loop.min for loop in loops[outside:]))


def _scheduled(steps: OpSteps, subblock: tuple[int, int], section: Buffer | None) -> Stmt:
    """The steps in their loops. With `section`, they work on a state that is in DST already."""

    def tiles_read(own: list[Stmt]) -> list[Region]:
        return [part for part in dict.fromkeys(nodes.find(own, Region)) if not part.same_as(steps.slot)]

    reads = {"start": tiles_read(steps.start), "update": tiles_read(steps.update), "drain": []}
    if steps.term is not None:  # its place tells how far the reduction has come, which a mask may need
        reads["update"].append(steps.term)
    statements = {"start": steps.start, "update": steps.update, "drain": steps.finish}
    result, factors = steps.tiling.tiled(steps.result), dict(zip((ROW, COLUMN), subblock, strict=True))
    if section is not None:
        # DST holds all its tiles, so they are one subblock, and the schedule has no drain.
        assert not steps.finish or not steps.start, "only a map finishes such a state"
        statements["update"] = [*steps.update, *steps.finish]
        result, factors = section, {axis.name: axis.tiles for axis in steps.axes if not axis.is_reduction}
    op = TiledOp(steps.axes, result, reads["update"], reads["start"])

    def emit(step: Step) -> Stmt:
        tiles = {steps.slot: step.slot, **dict(zip(reads[step.kind], step.reads, strict=True))}
        placed = nodes.rewrite(nodes.seq(statements[step.kind]), Region, lambda part: tiles.get(part, part))
        values = {axis.var: at for axis, at in zip(op.spatial, step.position, strict=True)}
        if steps.term in tiles:
            places = zip(nodes.starts_of(steps.term), nodes.starts_of(tiles[steps.term]), strict=True)
            values |= {own: at for own, at in places if isinstance(own, nodes.Var)}
        return nodes.substitute(placed, values)

    return schedule(op, factors).lower(_DST, emit, steps.span)
