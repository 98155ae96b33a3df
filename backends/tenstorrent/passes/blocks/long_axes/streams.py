"""Finds the values that need never exist whole, because all their readers can take them a chunk at a time.

Such a value is *streamed* along one axis. Its readers are streamed values and *sinks*: stores, and reductions along
that axis. Loads, maps and reductions along another axis can be streamed.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from tvm import tirx

from tilelang.ir import accesses, indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Stmt

from ....ir.tensors import Placement, placement_of
from ...common.windows import Transfer, window_axes

LEAST_TILES = 4  # along an axis that is cut

Sink: TypeAlias = tile.Store | tile.Reduce


@dataclass(eq=False)
class Run:
    """Ops that may go in any order that their values allow, after the allocations and bindings in `names`."""

    names: list[Stmt] = field(default_factory=list)
    ops: list[tile.TileOp] = field(default_factory=list)

    def store_to(self, tensor: Buffer) -> tile.Store | None:
        """A run has one at most, and it comes after all the run's loads of that tensor."""
        return next((op for op in self.ops if isinstance(op, tile.Store) and op.window.source.same_as(tensor)), None)


@dataclass(eq=False)
class Fixed:
    """A statement that nothing moves past, with its bodies if it is a loop or a branch."""

    stmt: Stmt
    bodies: list[list["Run | Fixed"]]


@dataclass(frozen=True)
class _Read:
    """Along `axis` a chunk at a time, or whole if that is None.

    One that `is_near` is in the value's own run, and each chunk of the reader takes the same chunk of the value.
    """

    axis: int | None
    is_near: bool = False


def runs_of(body: Stmt) -> list[Run | Fixed]:
    parts: list[Run | Fixed] = [run := Run()]
    for stmt in nodes.statements(body):
        op = tile.parse(stmt)
        if isinstance(op, tile.Load | tile.Store | tile.Map | tile.Reduce | tile.Scan | tile.Gemm):
            if isinstance(op, Transfer) and run.store_to(op.window.source):
                parts.append(run := Run())
            run.ops.append(op)
        elif isinstance(stmt, tirx.AllocBuffer) or (isinstance(stmt, tirx.Bind) and not nodes.find(stmt, nodes.Load)):
            run.names += [] if tile.is_value_allocation(stmt) else [stmt]
        else:
            parts += [Fixed(stmt, [] if op else [runs_of(inner) for inner in nodes.bodies(stmt)]), run := Run()]
    return parts


def flattened(parts: list[Run | Fixed]) -> Iterator[Run | Fixed]:
    for part in parts:
        yield part
        for body in part.bodies if isinstance(part, Fixed) else ():
            yield from flattened(body)


class Streams:
    """`axes` has the axis of each streamed value, and `makers` its op.

    A map that gathers along the axis is streamed only `with_gathers`, as its chunks may then need scalar code.
    """

    def __init__(self, body: Stmt, analyzer: Analyzer, side: int, with_gathers: bool) -> None:
        self.analyzer, self.side, self.with_gathers = analyzer, side, with_gathers
        self.parts, self.written = runs_of(body), set(accesses.written(body))
        self.axes: dict[Buffer, int] = {}
        self.makers: dict[Buffer, tile.TileOp] = {}
        self.runs = [part for part in flattened(self.parts) if isinstance(part, Run)]
        self._run_of = {op.result: run for run in self.runs for op in run.ops}
        self._reads: dict[Buffer, set[_Read]] = defaultdict(set)
        for part in reversed(list(flattened(self.parts))):
            if isinstance(part, Run):
                for op in reversed(part.ops):
                    self._follow(op, part)
            elif fixed := tile.parse(part.stmt):
                self._read_whole(fixed)
        self.sinks = [op for run in self.runs for op in run.ops if isinstance(op, Sink) and self.is_sink(op)]

    def is_sink(self, op: tile.TileOp) -> bool:
        return isinstance(op, Sink) and op.source in self.axes and op.result not in self.axes

    def length(self, value: Buffer) -> int:
        return nodes.static_shape(value)[self.axes[value]]

    def tiles_along(self, value: Buffer) -> int:
        """The whole ones. A last chunk of one element would be a vector and lie another way, so it gets one more."""
        return self.length(value) // self.side - (self.length(value) % self.side == 1)

    def tiles_across(self, value: Buffer) -> int:
        """For each tile along the axis."""
        *batch, last = [
            1,
            *(n for axis, n in enumerate(nodes.static_shape(value)) if axis != self.axes[value] and n > 1),
        ]
        return math.prod(batch) * -(-last // self.side)

    def step(self, op: tile.Map, axis: int, load: nodes.Load) -> tuple[int, int] | None:
        """The axis of a loaded value that a map's `axis` goes along, and where it starts, if that is whole tiles."""
        moving = [n for n, index in enumerate(load.indices) if nodes.mentions(index, [op.axes[axis]])]
        stepped = indices.stepped_by(load.indices[moving[0]], [op.axes[axis]]) if len(moving) == 1 else None
        if not stepped or stepped[0] is None or (start := nodes.as_int(self.analyzer.simplify(stepped[1]))) is None:
            return None
        room = nodes.static_shape(load.source)[moving[0]] - nodes.static_shape(op.result)[axis]
        return (moving[0], start) if start % self.side == 0 and 0 <= start <= room else None

    def sources(self, value: Buffer) -> Iterator[tuple[Buffer, int]]:
        """The streamed values that a streamed one is made from, and where in each it starts."""
        op = self.makers[value]
        if isinstance(op, tile.Map):
            loads = (load for load in tile.tile_loads(op.expr) if load.source in self.axes)
            yield from ((load.source, step[1]) for load in loads if (step := self.step(op, self.axes[value], load)))
        else:
            yield from ((source, 0) for source in op.operands if source in self.axes)

    def _read_whole(self, op: tile.TileOp) -> None:
        for operand in op.operands:
            self._reads[operand].add(_Read(None))

    def _read(self, value: Buffer, axis: int | None, run: Run, is_near: bool) -> None:
        self._reads[value].add(_Read(axis, is_near and self._run_of.get(value) is run))

    def _follow(self, op: tile.TileOp, run: Run) -> None:
        if isinstance(op, Sink) and (axis := self._sink_axis(op)) is not None:
            self._read(op.source, axis, run, is_near=True)
            return
        reads = set() if op.result is None else self._reads[op.result]
        axes, is_near = {read.axis for read in reads}, all(read.is_near for read in reads)
        axis = axes.pop() if len(axes) == 1 else None
        if axis is None or not self._can_stream(op, axis, run, is_near):
            self._read_whole(op)
            return
        self.axes[op.result], self.makers[op.result] = axis, op
        if isinstance(op, tile.Reduce):
            self._read(op.source, axis, run, is_near)
        elif isinstance(op, tile.Map):
            for load in tile.tile_loads(op.expr):
                step = self.step(op, axis, load)
                is_as_long = step is not None and nodes.static_shape(load.source)[step[0]] == self.length(op.result)
                self._read(load.source, step[0] if step else None, run, is_near and is_as_long)

    def _sink_axis(self, op: Sink) -> int | None:
        """Only the longest axis is cut."""
        shape = nodes.static_shape(op.source)
        if max(shape, default=0) < LEAST_TILES * self.side:
            return None
        if isinstance(op, tile.Reduce):
            return op.dim if shape[op.dim] == max(shape) else None
        axis = max(reversed(range(len(shape))), key=shape.__getitem__)
        return axis if self._is_whole_tiles(op, axis) else None

    def _is_whole_tiles(self, op: Transfer, axis: int) -> bool:
        """Whether its chunks would be. A store may end inside a tile only where the tensor does."""
        is_tensor = not tile.is_scratch(op.window.source) and placement_of(op.window.source) is Placement.DRAM
        if not is_tensor or (place := window_axes(op).get(axis)) is None:
            return False
        part, size = op.window.region[place], op.window.source.shape[place]
        if not indices.is_multiple(self.analyzer, part.min, self.side):
            return False
        if isinstance(op, tile.Load) or int(part.extent) % self.side == 0:
            return True
        return self.analyzer.can_prove(part.min + int(part.extent) >= nodes.cast(size, nodes.dtype_of(part.min)))

    def _can_stream(self, op: tile.TileOp, axis: int, run: Run, is_near: bool) -> bool:
        """An op that reads what may change cannot be done again later, or on another chunk than its reader's."""
        if isinstance(op, tile.Load):
            is_changing = op.window.source in self.written or bool(nodes.find(op.window.region, nodes.Load))
            is_safe = not is_changing or (is_near and self._is_in_step_with_store(op, axis, run))
            return is_safe and self._is_whole_tiles(op, axis)
        if isinstance(op, tile.Reduce):
            return is_near or not tile.is_state(op.source)
        if not isinstance(op, tile.Map):
            return False
        loads = tile.tile_loads(op.expr)
        if not is_near and any(
            not tile.is_tile(x.source) or tile.is_state(x.source) for x in nodes.find(op.expr, nodes.Load)
        ):
            return False
        moving = (load for load in loads if nodes.mentions(load.indices, [op.axes[axis]]))
        return self.with_gathers or all(self.step(op, axis, load) for load in moving)

    def _is_in_step_with_store(self, op: tile.Load, axis: int, run: Run) -> bool:
        """Whether each chunk is stored just where it was loaded from, if the run stores to that tensor."""
        if (store := run.store_to(op.window.source)) is None:
            return True
        own = self.axes.get(store.source)
        is_alike = own is not None and window_axes(store).get(own) == window_axes(op).get(axis)
        return is_alike and nodes.equal(store.window, op.window)


def start_along(op: Transfer, axis: int) -> Expr:
    return nodes.starts_of(op.window)[window_axes(op)[axis]]
