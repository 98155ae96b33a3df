"""The one driver of `s_tir.Schedule`: it tiles an op, splits it into subblocks and places its accumulator.

A backend describes an op by its axes and by which of them index each input. The driver builds that op's
block function, schedules it, and hands back the loops of the result with a backend's own statement for each
tile-sized step. The op's arithmetic stays opaque throughout, because TVM's simplifier is not IEEE.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import tvm
from tvm import ir, s_tir, tirx

from ..ir import nodes
from ..ir.nodes import Buffer, Expr, PrimFunc, Span, Stmt
from ..ir.scheduled import ACCUMULATOR

RESULT = "result"
ADDEND = "addend"

_STEP = "tl.step"
_APPLY = "tl.apply"
nodes.register_op(_APPLY, has_effects=False)


@dataclass(frozen=True)
class Axis:
    """`tiles` steps of `tile` elements. The accumulator holds `subblock` of them, which must divide `tiles`."""

    name: str
    tiles: int
    tile: int = 1
    subblock: int = 1
    is_reduction: bool = False

    @property
    def extent(self) -> int:
        return self.tiles * self.tile


@dataclass(frozen=True)
class Step:
    """The work on one tile of the accumulator.

    An op with a reduction axis has one "start", which takes `ADDEND`, and an "update" for each tile along
    that axis; any other op has one "update". A "drain" then moves the tile to `RESULT`. `tiles` gives, for
    each operand that the step touches and for `ACCUMULATOR`, the tile's position along each of its axes.
    """

    kind: Literal["start", "stage", "update", "drain"]
    tiles: Mapping[str, Mapping[str, Expr]]


class OpSchedule:
    """Loops nest as `axes` are ordered: subblocks outermost, then the reduction, then a subblock's tiles."""

    def __init__(self, axes: Sequence[Axis], inputs: Mapping[str, Sequence[str]]) -> None:
        self._axes = {axis.name: axis for axis in axes}
        self._spatial = [axis for axis in axes if not axis.is_reduction]
        self._reduces = len(self._spatial) < len(axes)
        result_axes = [axis.name for axis in self._spatial]
        self._inputs = {**inputs, ADDEND: result_axes} if self._reduces else dict(inputs)
        self._operands = {**self._inputs, RESULT: result_axes, ACCUMULATOR: result_axes}
        self._schedule = s_tir.Schedule(self._block_function())
        self._block = self._schedule.get_sblock("op")
        self._lay_out_tiles()
        self._place_accumulator(*self._split_into_subblocks())

    def _block_function(self) -> PrimFunc:
        kinds = {False: tirx.IterVar.DataPar, True: tirx.IterVar.CommReduce}
        iterators = {
            name: tirx.IterVar(ir.Range(0, axis.extent), name, kinds[axis.is_reduction])
            for name, axis in self._axes.items()
        }
        elements = {}
        for name in (*self._inputs, RESULT):
            axes = self._operands[name]
            buffer = nodes.buffer(name, [self._axes[axis].extent for axis in axes], "float32")
            elements[name] = nodes.load(buffer, [iterators[axis].var for axis in axes])
        result = elements[RESULT]
        terms = [elements[name] for name in self._inputs if name != ADDEND]
        value, start = nodes.call(_APPLY, terms, "float32"), None
        if self._reduces:
            # `cache_write` silently drops the old value of a block that has no init.
            value, start = result + value, nodes.store(result.source, result.indices, elements[ADDEND])
        *reads, write = (nodes.region(e.source, e.indices, [1] * len(e.indices)) for e in elements.values())
        update = nodes.store(result.source, result.indices, value)
        block = s_tir.SBlock(list(iterators.values()), reads, [write], "op", update, start)
        loop_vars = [nodes.var(name) for name in self._axes]
        body = s_tir.SBlockRealize(loop_vars, True, block)
        for loop_var, axis in reversed(list(zip(loop_vars, self._axes.values(), strict=True))):
            body = nodes.loop(loop_var, axis.extent, body)
        root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body))
        func = tirx.PrimFunc([element.source for element in elements.values()], root)
        return func.with_attr({"global_symbol": "main", "s_tir": True})

    def _lay_out_tiles(self) -> None:
        places = [("read", number) for number in range(len(self._inputs))] + [("write", 0)]
        for name, place in zip((*self._inputs, RESULT), places, strict=True):
            sizes = [self._axes[axis].tile for axis in self._operands[name]]
            if any(size > 1 for size in sizes):
                index = [nodes.var(axis) for axis in self._operands[name]]
                tiles = [i // size for i, size in zip(index, sizes, strict=True)]
                lanes = [i % size for i, size in zip(index, sizes, strict=True) if size > 1]
                self._schedule.transform_layout(self._block, place, tirx.IndexMap(index, tiles + lanes, None))

    def _split_into_subblocks(self) -> tuple[list[Any], list[Any]]:
        subblocks, reductions, tiles, lanes = [], [], [], []
        for loop, axis in zip(self._schedule.get_loops(self._block), self._axes.values(), strict=True):
            if axis.is_reduction:
                step, lane = self._schedule.split(loop, [axis.tiles, axis.tile])
                reductions.append(step)
            else:
                factors = [axis.tiles // axis.subblock, axis.subblock, axis.tile]
                subblock, tile, lane = self._schedule.split(loop, factors)
                subblocks.append(subblock)
                tiles.append(tile)
            lanes.append(lane)
        self._schedule.reorder(*subblocks, *reductions, *tiles, *lanes)
        return subblocks, reductions

    def _place_accumulator(self, subblocks: list[Any], reductions: list[Any]) -> None:
        schedule = self._schedule
        drain = schedule.cache_write(self._block, 0, ACCUMULATOR)
        schedule.reverse_compute_at(drain, subblocks[-1], preserve_unit_loops=True)
        if self._reduces:
            self._mark(schedule.decompose_reduction(self._block, reductions[0]), "start", len(self._spatial))
        self._mark(drain, "drain", sum(axis.tile > 1 for axis in self._spatial))
        self._mark(self._block, "update", len(self._axes))

    def _mark(self, block: Any, kind: str, lane_loops: int) -> None:
        """Makes one step of `block` and the loops over a tile's elements, which are its innermost."""
        if lane_loops:
            block = self._schedule.blockize(self._schedule.get_loops(block)[-lane_loops])
        self._schedule.annotate(block, _STEP, kind)

    @cached_property
    def _loops(self) -> Stmt:
        passes = s_tir.transform
        place = [passes.PlanAndUpdateBufferAllocationLocation(), passes.ConvertBlocksToOpaque()]
        return tvm.transform.Sequential([*place, passes.CompactBufferAllocation()])(self._schedule.mod)["main"].body

    def lower(self, accumulator: Buffer, emit: Callable[[Step], Stmt], span: Span | None) -> Stmt:
        """The scheduled loops, with `accumulator` allocated for each subblock and `emit` for each step."""
        return _Reader(self._operands, accumulator, emit, span).read(self._loops)


def schedule_of(axes: Sequence[Axis], inputs: Mapping[str, Sequence[str]]) -> OpSchedule:
    """Ops of one shape share a schedule, which each lowers with steps of its own."""
    return _shared_schedule(tuple(axes), tuple((name, tuple(own)) for name, own in inputs.items()))


@lru_cache(maxsize=256)
def _shared_schedule(axes: tuple[Axis, ...], inputs: tuple[tuple[str, tuple[str, ...]], ...]) -> OpSchedule:
    return OpSchedule(axes, dict(inputs))


class _Reader:
    """Reads loops and steps off a scheduled function."""

    def __init__(
        self,
        operands: Mapping[str, Sequence[str]],
        accumulator: Buffer,
        emit: Callable[[Step], Stmt],
        span: Span | None,
    ) -> None:
        self.operands, self.accumulator, self.emit, self.span = operands, accumulator, emit, span
        self.analyzer = nodes.Analyzer()
        self.loop_vars: dict[nodes.Var, nodes.Var] = {}  # each reading has variables of its own

    def read(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.For):
            self.analyzer.bind(stmt.loop_var, ir.Range.from_min_extent(stmt.min, stmt.extent), True)
            own = self.loop_vars[stmt.loop_var] = nodes.var(stmt.loop_var.name, nodes.dtype_of(stmt.loop_var))
            body = self.read(stmt.body)
            return body if int(stmt.extent) == 1 else nodes.loop(own, stmt.extent, body, span=self.span)
        if isinstance(stmt, tirx.SeqStmt):
            return nodes.seq([self.read(part) for part in stmt.seq])
        block = stmt.block
        if _STEP in block.annotations:
            return self.emit(Step(block.annotations[_STEP], self.tiles(block.body)))
        allocations = [tirx.AllocBuffer(self.accumulator, span=self.span) for _ in block.alloc_buffers]
        return nodes.seq([*allocations, self.read(block.body)])

    def tiles(self, body: Stmt) -> dict[str, dict[str, Expr]]:
        # The regions that a block declares are stale after `decompose_reduction`, so the body is asked.
        for loop in nodes.find(body, tirx.For):
            self.analyzer.bind(loop.loop_var, loop.min, True)
        tiles = {}
        for access in nodes.find(body, (nodes.Load, tirx.BufferStore)):
            buffer = access.source if isinstance(access, nodes.Load) else access.buffer
            name = ACCUMULATOR if nodes.scope_of(buffer) == ACCUMULATOR else buffer.name
            indices = list(access.indices)[: len(self.operands[name])]
            position = nodes.substitute([self.analyzer.simplify(index) for index in indices], self.loop_vars)
            tiles[name] = dict(zip(self.operands[name], position, strict=False))
        return tiles


def largest_subblocks(rows: int, columns: int, capacity: int) -> list[tuple[int, int]]:
    """The shapes with the most tiles, within `capacity`, that divide a grid of them. The widest comes first."""
    fits = [
        (r, c)
        for r in range(1, capacity + 1)
        for c in range(1, capacity // r + 1)
        if rows % r == 0 and columns % c == 0
    ]
    most = max(r * c for r, c in fits)
    return [(r, c) for r, c in fits if r * c == most]
