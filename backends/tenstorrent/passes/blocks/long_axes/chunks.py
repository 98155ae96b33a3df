"""Builds a block's body with its long axes cut.

The sinks of a run go in *passes*. A pass goes along the axis once, and makes each chunk of the streamed values that
its sinks need. A sink is in the first pass after the reductions that it depends on, and all stores are in the last.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TypeAlias

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.launch import NUM_STAGES
from tilelang.ir.nodes import Buffer, Expr, Stmt
from tilelang.ir.ops.reduce import partial_dtype

from ...common.totals import combined, started, updated
from ...common.windows import Transfer, window_axes
from .all_reduce import AllReduce, Total
from .streams import Fixed, Run, Sink, Streams

_Slice: TypeAlias = tuple[Buffer, int]  # a streamed value, and where in it a sink's axis starts
_Made: TypeAlias = dict[_Slice, Buffer]


class Keeps(IntEnum):
    """What stays in L1, of all that several passes need. The rest is loaded or computed again."""

    NOTHING = 0
    LOADS = 1
    EVERYTHING = 2


@dataclass(frozen=True)
class Cut:
    """`parts` cores share each block. A chunk has about `tiles` tiles, and `stages` of them are in L1 at once."""

    parts: int
    tiles: int
    keeps: Keeps
    stages: int


@dataclass(frozen=True, eq=False)
class _Stretch:
    """`trips` chunks of `size` elements, from `start`, on the cores where `condition` holds."""

    start: Expr
    size: int
    trips: int = 1
    condition: Expr | None = None


def chunk_tiles(tiles: int, parts: int, most: int) -> int:
    """The length of a chunk that leaves least over, of those that are at least half of `most`."""
    share = tiles // parts
    return share if share <= most else min(range(most, most // 2, -1), key=lambda size: share % size)


class Chunker:
    def __init__(self, streams: Streams, cut: Cut, all_reduce: AllReduce) -> None:
        self.streams, self.cut, self.all_reduce, self.side = streams, cut, all_reduce, streams.side
        self.plans = {run: self._plan(run) for run in streams.runs}
        passes = [sinks for plan in self.plans.values() for _, own in plan for sinks in own.values()]
        self.uses = Counter((self._length(sinks[0]), each) for sinks in passes for each in self._needed(sinks))
        self.widths: dict[int, int] = defaultdict(int)  # by length: the most tiles across the axis
        for length, (value, _) in self.uses:
            self.widths[length] = max(self.widths[length], streams.tiles_across(value))

    def body(self, parts: Sequence[Run | Fixed], kept: dict[int, _Made]) -> Stmt:
        """`kept` has, for each length, the values that are in L1 along all of this core's first stretch."""
        kept, built = defaultdict(dict, {length: dict(made) for length, made in kept.items()}), []
        for part in parts:
            if isinstance(part, Fixed):
                bodies = [self.body(inner, kept) for inner in part.bodies]
                built.append(nodes.with_bodies(part.stmt, bodies) if bodies else part.stmt)
                continue
            built += part.names
            for whole, passes in self.plans[part]:
                built += [stmt for op in whole for stmt in self._whole(op)]
                built += [stmt for length, sinks in passes.items() for stmt in self._pass(sinks, kept[length])]
        return nodes.seq(built)

    def _length(self, sink: Sink) -> int:
        return self.streams.length(sink.source)

    def _plan(self, run: Run) -> list[tuple[list[tile.TileOp], dict[int, list[Sink]]]]:
        """For each stage: the ops that stay whole, and then the sinks of a pass for each length."""
        ready: dict[Buffer, int] = defaultdict(int)
        stages, latest = {}, 0
        for op in run.ops:
            stages[op] = max((ready[operand] for operand in op.operands), default=0)
            if self.streams.is_sink(op):
                latest = max(latest, stages[op])
            if op.result is not None:
                ready[op.result] = stages[op] + self.streams.is_sink(op)
        plan: list[tuple[list[tile.TileOp], dict[int, list[Sink]]]] = [([], {}) for _ in range(latest + 2)]
        for op, stage in stages.items():
            if isinstance(op, Sink) and self.streams.is_sink(op):
                plan[stage if isinstance(op, tile.Reduce) else latest][1].setdefault(self._length(op), []).append(op)
            elif op.result not in self.streams.axes:
                plan[stage][0].append(op)
        return plan

    def _needed(self, sinks: Sequence[Sink]) -> list[_Slice]:
        """Each after those that it is made from."""
        found: dict[_Slice, None] = {}

        def visit(value: Buffer, shift: int) -> None:
            if (value, shift) not in found:
                for source, start in self.streams.sources(value):
                    visit(source, shift + start)
                found[value, shift] = None

        for sink in sinks:
            visit(sink.source, 0)
        return list(found)

    def _whole(self, op: tile.TileOp) -> list[Stmt]:
        """Every part has the same whole values, and one stores them."""
        if isinstance(op, tile.Store) and not tile.is_scratch(op.window.source):
            return [self.all_reduce.on_one_part([op.to_stmt()], op.span)]
        return tile.emit(op)

    def _stretches(self, value: Buffer) -> Iterator[_Stretch]:
        """Equal shares of whole chunks; then what is left, in equal pieces for some of the parts; then the end."""
        parts, part, side = self.cut.parts, self.all_reduce.part, self.side
        length, tiles = self.streams.length(value), self.streams.tiles_along(value)
        size = chunk_tiles(tiles, parts, max(self.cut.tiles // self.widths[length], 1))
        trips = tiles // (parts * size)
        yield _Stretch(part * (trips * size * side), size * side, trips)
        done, pieces = parts * trips * size, 0
        if parts > 1 and done < tiles:
            size = -(-(tiles - done) // parts)
            pieces = (tiles - done) // size
            yield _Stretch((part * size + done) * side, size * side, 1, part < pieces if pieces < parts else None)
            done += pieces * size
        if done * side < length:
            is_mine = tirx.EQ(part, pieces % parts) if parts > 1 else None
            yield _Stretch(nodes.const(done * side), length - done * side, 1, is_mine)

    def _is_kept(self, length: int, needed: _Slice) -> bool:
        least = Keeps.LOADS if isinstance(self.streams.makers[needed[0]], tile.Load) else Keeps.EVERYTHING
        return self.uses[length, needed] > 1 and self.cut.keeps >= least

    def _pass(self, sinks: list[Sink], kept: _Made) -> list[Stmt]:
        length, span = self._length(sinks[0]), sinks[0].span
        first, *others = self._stretches(sinks[0].source)
        share = _Chunk(self.streams, first.start, first.size * first.trips, kept)
        for needed in self._needed(sinks):
            if first.trips == 1 or self._is_kept(length, needed):
                share.value(*needed)
        at_once = [sink for sink in sinks if first.trips == 1 or (sink.result is not None and (sink.source, 0) in kept)]
        totals, built = share.sinks(at_once), share.statements
        later = dict.fromkeys(others, sinks)
        if looped := [sink for sink in sinks if sink not in at_once]:
            later = {first: looped, **later}
        for op in dict.fromkeys(op for own in later.values() for op in own if isinstance(op, tile.Reduce)):
            state = tile.new_value(op.result.name, nodes.static_shape(op.result), _carried_dtype(op), tile.STATE)
            built += started(state, totals.get(op), op.kind, op.span)
            totals[op] = state
        for stretch, own in later.items():
            trip = nodes.var("chunk")
            offset = trip * stretch.size if stretch.trips > 1 else nodes.const(0)
            chunk = _Chunk(
                self.streams, stretch.start + offset, stretch.size, {}, kept if stretch is first else {}, offset
            )
            for op, total in chunk.sinks(own).items():
                chunk.statements += updated(totals[op], total, op.kind, op.span)
            body = nodes.seq(chunk.statements)
            if stretch.trips > 1:
                body = nodes.loop(trip, stretch.trips, body, span=span, annotations={NUM_STAGES: self.cut.stages})
            built.append(body if stretch.condition is None else tirx.IfThenElse(stretch.condition, body, None, span))
        if self.cut.parts > 1:
            return built + self.all_reduce.of(
                [Total(op.result, total, op.kind, op.span) for op, total in totals.items()]
            )
        return built + tile.emit_all(*(combined(op.result, [total], op.kind, op.span) for op, total in totals.items()))


def _carried_dtype(op: tile.Reduce) -> str:
    return partial_dtype(op.kind, nodes.dtype_of(op.result))


class _Chunk:
    """Makes the streamed values for `size` elements from `start`. In those that are `kept`, they start at `offset`."""

    def __init__(
        self, streams: Streams, start: Expr, size: int, made: _Made, kept: _Made | None = None, offset: Expr | int = 0
    ) -> None:
        self.streams, self.start, self.size = streams, start, size
        self.made, self.kept, self.offset = made, kept or {}, offset
        self.statements: list[Stmt] = []

    def sinks(self, sinks: Sequence[Sink]) -> dict[tile.Reduce, Buffer]:
        """Adds these, and gives this chunk's total for each reduction. Every load comes before the first store."""
        sources = {sink: self.value(sink.source, 0) for sink in sinks}
        totals = {op: tile.like(op.result, _carried_dtype(op)) for op in sinks if isinstance(op, tile.Reduce)}
        for op, source in sources.items():
            if isinstance(op, tile.Reduce):
                self.statements += tile.emit(replace(op, result=totals[op], source=source))
            else:
                self.statements += tile.emit(replace(op, source=source, window=self._window(op, op.source, 0)))
        return totals

    def value(self, whole: Buffer, shift: int) -> Buffer:
        if (whole, shift) not in self.made:
            op = self._op(whole, shift)
            self.statements += tile.emit(op)
            self.made[whole, shift] = op.result
        return self.made[whole, shift]

    def _op(self, whole: Buffer, shift: int) -> tile.TileOp:
        op, axis, shape = self.streams.makers[whole], self.streams.axes[whole], list(nodes.static_shape(whole))
        shape[axis] = self.size
        result = tile.new_value(whole.name, shape, nodes.dtype_of(whole))
        if (whole, shift) in self.kept:
            return tile.Map.of(result, lambda *index: self._element(whole, shift, list(index)), op.span)
        if isinstance(op, tile.Load):
            return replace(op, result=result, window=self._window(op, whole, shift))
        if isinstance(op, tile.Reduce):
            return replace(op, result=result, source=self._source(op, axis, result, shift))
        assert isinstance(op, tile.Map)
        return tile.Map.of(result, lambda *index: self._mapped(op, axis, shift, list(index)), op.span)

    def _source(self, op: tile.Reduce, axis: int, result: Buffer, shift: int) -> Buffer:
        if op.source in self.streams.axes:
            return self.value(op.source, shift)
        shape = list(nodes.static_shape(op.source))
        shape[axis] = nodes.static_shape(result)[axis]

        def element(*index: Expr) -> Expr:
            return nodes.load(op.source, [*index[:axis], index[axis] + self.start + shift, *index[axis + 1 :]])

        part = tile.Map.of(tile.new_value(op.source.name, shape, nodes.dtype_of(op.source)), element, op.span)
        self.statements += tile.emit(part)
        return part.result

    def _mapped(self, op: tile.Map, axis: int, shift: int, index: list[Expr]) -> Expr:
        def in_chunk(load: nodes.Load) -> Expr:
            if load.source not in self.streams.axes or (step := self.streams.step(op, axis, load)) is None:
                return load
            at = list(load.indices)
            at[step[0]] = index[axis]
            return self._element(load.source, shift + step[1], at)

        position = [*index[:axis], index[axis] + (self.start + shift), *index[axis + 1 :]]
        return replace(op, expr=nodes.rewrite(op.expr, nodes.Load, in_chunk)).at(position)

    def _element(self, whole: Buffer, shift: int, index: list[Expr]) -> Expr:
        if (whole, shift) not in self.kept:
            return nodes.load(self.value(whole, shift), index)
        index[self.streams.axes[whole]] += self.offset
        return nodes.load(self.kept[whole, shift], index)

    def _window(self, op: Transfer, whole: Buffer, shift: int) -> nodes.Region:
        starts, extents = nodes.starts_of(op.window), nodes.extents_of(op.window)
        place = window_axes(op)[self.streams.axes[whole]]
        starts[place] += nodes.cast(self.start + shift, nodes.dtype_of(starts[place]))
        extents[place] = self.size
        return nodes.region(op.window.source, starts, extents)
