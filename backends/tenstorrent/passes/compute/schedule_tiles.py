"""Schedules each op into subblocks of tiles that fit DST, with the shared driver.

Needs maps that fit DST, and no carries. Ops that a value in DST joins get one schedule: a map starts a gemm's
subblocks, or ends those of a gemm or a reduction. Leaves scheduled IR, in which a value has the shape
(batch axes..., tile rows, tile columns, rows, columns). A group that does not finish a value has DST as its result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes, ops, scheduled, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Stmt
from tilelang.ir.scheduled import ACCUMULATOR
from tilelang.transform.schedule import ADDEND, RESULT, Axis, Step, largest_subblocks, schedule_of

from ...ir.calls import fpu, sfpu
from ...ir.formats import kind_of
from ...ir.tensix import Tensix, option
from ...ir.types import LaunchType
from ...ir.values import Home, Tolerance, format_of, type_of
from ..common.estimates import Estimator
from ..vectors.arithmetic import as_vector, integer, number
from ..vectors.expr import across_lanes, so_far, vector
from ..vectors.graph import Node, graph_of
from ..vectors.slots import Allocator
from .choose_units import added_term
from .steps import CLOSE, DRAIN, EVALUATE, OPEN

ROW, COLUMN, DEPTH = "i", "j", "k"


@nodes.function_pass
def schedule_tiles(func: PrimFunc, mod: Module) -> PrimFunc:
    tensix = Tensix.of(mod)
    body = _Scheduler(func, mod).body(func.body) if LaunchType.find(func) else func.body
    return nodes.with_body(func, body).with_attr(scheduled.CAPACITY, tensix.dst_tiles * tensix.tile**2)


def _axis_names(value: Buffer) -> list[str]:
    return [*(f"b{axis}" for axis in range(len(value.shape) - 2)), ROW, COLUMN]


@dataclass(frozen=True)
class _Work:
    """What a map does in DST, and whether the packer then does a ReLU, or adds to a packed state, for it."""

    op: tile.Map
    root: Node
    has_relu: bool = False
    adds: bool = False


class _Scheduler:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.tensix, self.analyzer, self.launch = Tensix.of(mod), indices.analyzer_for(func), LaunchType.of(func)
        self.allocator, self.estimator, self.maximizes_dst = Allocator(mod), Estimator(mod), option(mod, "maximize_dst")
        made = [op for op in tile.ops_in(func.body) if op.result is not None and nodes.dtype_of(op.result) == "float16"]
        # A float16 sum keeps float32's bits, and so does any copy of it.
        sums = [op for op in made if isinstance(op, tile.Gemm) or (isinstance(op, tile.Reduce) and op.kind == "sum")]
        self.rounded = set() if sums else {op.result for op in made}  # the values that are true float16
        self.buffers: dict[Buffer, Buffer] = {}
        homes = {op.result: type_of(op.result).home for op in tile.ops_in(func.body) if op.result is not None}
        self.in_dst = {value for value, home in homes.items() if home is Home.DST}
        self.packed = {value for value, home in homes.items() if home is Home.PACKER}
        self.waiting: dict[Buffer, tile.TileOp] = {}  # the ops of values in DST, for their readers to schedule
        self.open_sections: dict[Buffer, Buffer] = {}  # the accumulator of each state in DST
        self.loops: list[Stmt] = []
        self.unwritten: dict[Buffer, int] = {}  # for a packed state that holds nothing yet, the loops outside it

    def tile_counts(self, value: Buffer) -> list[int]:
        return self.tensix.tile_counts(value)

    def tiled(self, value: Buffer) -> Buffer:
        if value not in self.buffers:
            shape = (*self.tile_counts(value), self.tensix.tile, self.tensix.tile)
            self.buffers[value] = nodes.qualified(value, nodes.qualifiers_of(value), shape)
        return self.buffers[value]

    def tile_of(self, value: Buffer, position: Mapping[str, Expr], names: Sequence[str] = ()) -> Region:
        return scheduled.tile_at(self.tiled(value), [position.get(name, 0) for name in names or _axis_names(value)])

    def accumulator(self, subblock: Sequence[int], value: Buffer) -> Buffer:
        return nodes.buffer("dst", (*subblock, self.tensix.tile, self.tensix.tile), nodes.dtype_of(value), ACCUMULATOR)

    def body(self, body: Stmt) -> Stmt:
        parts, statements = [], nodes.statements(body)
        opened = {stmt.buffer for stmt in statements if isinstance(stmt, tirx.AllocBuffer)} & self.packed
        last_writes = {op.result: stmt for stmt in statements if opened for op in tile.ops_in(stmt)}
        for stmt in statements:
            parts.append(self.statement(stmt))
            closed = [state for state, last in last_writes.items() if state in opened and last.same_as(stmt)]
            parts += [nodes.call_stmt(CLOSE, [self.tiled(state)], stmt.span) for state in closed]
        return nodes.seq(parts)

    def statement(self, stmt: Stmt) -> Stmt:
        op = tile.parse(stmt)
        if isinstance(op, tile.Load):
            return replace(op, result=self.tiled(op.result)).to_stmt()
        if isinstance(op, tile.Store):
            return replace(op, source=self.tiled(op.source)).to_stmt()
        if isinstance(op, tile.Map | tile.Gemm | tile.Reduce):
            return self.computation(op)
        if isinstance(stmt, tirx.AllocBuffer) and tile.is_tile(stmt.buffer):
            return self.allocation(stmt.buffer, stmt.span)
        self.loops += [stmt] * isinstance(stmt, tirx.For)
        inner = [self.body(body) for body in nodes.bodies(stmt)]
        del self.loops[len(self.loops) - isinstance(stmt, tirx.For) :]
        return nodes.with_bodies(stmt, inner)

    def allocation(self, value: Buffer, span: nodes.Span | None) -> Stmt:
        if value in self.in_dst and tile.is_state(value):
            self.open_sections[value] = self.accumulator(self.tile_counts(value), value)
            return tirx.AllocBuffer(self.open_sections[value], span=span)
        allocation = tirx.AllocBuffer(self.tiled(value), span=span)
        if value not in self.packed:
            return allocation
        self.unwritten[value] = len(self.loops)
        return nodes.seq([allocation, nodes.call_stmt(OPEN, [self.tiled(value)], span)])

    def computation(self, op: tile.Map | tile.Gemm | tile.Reduce) -> Stmt:
        if op.result in self.in_dst and not tile.is_state(op.result):
            self.waiting[op.result] = op
            return nodes.seq([])
        if not isinstance(op, tile.Map):
            return self.gemm(op, None) if isinstance(op, tile.Gemm) else self.reduce(op, None)
        work, producer = self.work(op), next((self.waiting[x] for x in op.operands if x in self.waiting), None)
        if isinstance(producer, tile.Gemm):
            return self.gemm(producer, work)
        return self.reduce(producer, work) if isinstance(producer, tile.Reduce) else self.map(work)

    def work(self, op: tile.Map) -> _Work:
        root = graph_of(op)
        assert root is not None
        if op.result in self.packed and (term := added_term(op, root)):
            return _Work(op, term, adds=True)
        is_packed_once = op.result not in self.in_dst | self.packed
        return _Work(op, root.operands[0], True) if root.row is sfpu.RELU and is_packed_once else _Work(op, root)

    def has_contents(self, state: Buffer, adds: bool) -> Expr:
        """Whether the packer must add to a packed state: on any trip but the first, if nothing has started it."""
        loops = self.loops[self.unwritten.pop(state) :] if state in self.unwritten else None
        if loops is None or not adds:
            return nodes.const(adds, "bool")
        return reduce(tirx.Or, (loop.loop_var != loop.min for loop in loops))

    def schedule(
        self,
        op: tile.Map | tile.Gemm | tile.Reduce,
        last: _Work | None,
        subblock: tuple[int, int],
        inputs: Mapping[str, Sequence[str]],
        compute: Callable[[Step, Region], list[Stmt]],
        depth: int | None = None,
    ) -> Stmt:
        """`compute` gives the statements of a step, given its tile of DST. `last` is the map that ends the work."""
        result = last.op.result if last else op.result
        section = next((self.open_sections[x] for x in (result, *op.operands) if x in self.open_sections), None)
        dst = self.accumulator(subblock, op.result) if section is None else section
        side, names = self.tensix.tile, _axis_names(result)
        capacities = [*[1] * (len(names) - 2), *nodes.static_shape(dst)[:2]]
        axes = [
            Axis(name, count, side if name in (ROW, COLUMN) else 1, most)
            for name, count, most in zip(names, self.tile_counts(result), capacities, strict=True)
        ]
        if depth is not None:
            axes.append(Axis(DEPTH, depth, side, is_reduction=True))
        adds = self.has_contents(result, last.adds if last else result in self.packed)

        def emit(step: Step) -> Stmt:
            slot = scheduled.tile_at(dst, [step.tiles[ACCUMULATOR][name] for name in (ROW, COLUMN)])
            parts = compute(step, slot)
            if step.kind == "drain" and result not in self.in_dst:
                parts += [self.evaluate(last, step.tiles[RESULT], slot)] if last and last.op is not op else []
                drained = [slot, self.tile_of(result, step.tiles[RESULT]), adds]
                parts.append(nodes.call_stmt(DRAIN, drained, op.span, relu=bool(last and last.has_relu)))
            return nodes.seq(parts)

        body = schedule_of(axes, inputs).lower(dst, emit, op.span)
        if section is not None:
            body = nodes.seq(stmt for stmt in nodes.statements(body) if not isinstance(stmt, tirx.AllocBuffer))
        return scheduled.group(dst if result in self.in_dst | self.packed else self.tiled(result), body, op.span)

    def subblock(self, rows: int, columns: int, capacity: int, factor: Buffer | None = None) -> tuple[int, int]:
        """The widest, whose tiles are packed in order; but for a gemm of `factor`, the quickest."""
        shapes = largest_subblocks(rows, columns, capacity if self.maximizes_dst else 1)
        if factor is None:
            return shapes[0]
        return min(shapes, key=lambda shape: self.estimator.cycles(fpu.MATMUL, format_of(factor), shape=shape))

    def slots(self, *works: _Work | None) -> int:
        return max((self.allocator.slots(work.root) for work in works if work), default=1)

    def evaluate(self, work: _Work, position: Mapping[str, Expr], slot: Region) -> Stmt:
        op, side = work.op, self.tensix.tile
        corner = [position[name] * (side if name in (ROW, COLUMN) else 1) for name in _axis_names(op.result)]
        expr = work.root.rewritten(lambda node, _: node if node.row else replace(node, arguments=())).expr()
        at_tile = nodes.rewrite(replace(op, expr=expr).at(corner), nodes.Load, lambda x: self.tile_read(x, op))
        return nodes.call_stmt(EVALUATE, [slot, at_tile], op.span)

    def map(self, work: _Work) -> Stmt:
        def compute(step: Step, slot: Region) -> list[Stmt]:
            return [] if step.kind == "drain" else [self.evaluate(work, step.tiles["elements"], slot)]

        *_, rows, columns = self.tile_counts(work.op.result)
        subblock = self.subblock(rows, columns, self.tensix.dst_tiles // self.slots(work))
        # One input stands for all that the map reads, as each operand's tile follows from the position.
        return self.schedule(work.op, work, subblock, {"elements": _axis_names(work.op.result)}, compute)

    def tile_read(self, load: nodes.Load, op: tile.Map) -> Region:
        """The tile that holds an element. A masked read may lie outside the value, and then takes any tile."""
        *batch, row, column = load.indices
        position = [*batch, row // self.tensix.tile, column // self.tensix.tile]
        counts = self.tile_counts(load.source)
        if not all(self.stays_inside(other) for other in tile.tile_loads(op.expr) if other.source.same_as(load.source)):
            position = [tirx.min(tirx.max(p, 0), count - 1) for p, count in zip(position, counts, strict=True)]
        return scheduled.tile_at(self.tiled(load.source), [nodes.Analyzer().simplify(p) for p in position])

    def stays_inside(self, load: nodes.Load) -> bool:
        return not indices.ragged_axes(self.analyzer, nodes.region(load.source, load.indices, [1] * len(load.indices)))

    def gemm(self, op: tile.Gemm, last: _Work | None) -> Stmt:
        inputs = {"a": (ROW, DEPTH), "b": (COLUMN, DEPTH) if op.transpose_b else (DEPTH, COLUMN)}
        first = self.work(start) if isinstance(start := self.waiting.get(op.addend), tile.Map) else None

        def compute(step: Step, slot: Region) -> list[Stmt]:
            if step.kind == "update":
                a, b = (self.tile_of(x, step.tiles[name], inputs[name]) for name, x in (("a", op.a), ("b", op.b)))
                flags = {
                    "clear_accum": nodes.const(False, "bool"),
                    "transpose_a": False,
                    "transpose_b": op.transpose_b,
                }
                return [ops.GEMM.make(op.span, a=a, b=b, c=slot, **flags)]
            if step.kind != "start" or op.addend in self.open_sections:
                return []
            if first:
                return [self.evaluate(first, step.tiles[ADDEND], slot)]
            if op.addend is None or (op.addend.same_as(op.result) and op.result in self.packed):
                return [_start(slot, "sum", op.span)]
            addend = vector(fpu.COPY, self.tile_of(op.addend, step.tiles[ADDEND]))
            return [nodes.call_stmt(EVALUATE, [slot, addend], op.span)]

        rows, columns = self.tile_counts(op.result)
        depth, capacity = self.tensix.tiles(op.depth), self.tensix.dst_tiles // self.slots(first, last)
        subblock = self.subblock(rows, columns, capacity, op.a)
        if op.transpose_b and depth > 1 and (column := self.subblock(rows, 1, capacity))[0] > 1:
            subblock = column  # matmul_block takes adjacent tiles of B, and those of a transposed B are a K apart
        return self.schedule(op, last, subblock, inputs, compute, depth)

    def reduce(self, op: tile.Reduce, last: _Work | None) -> Stmt:
        names, source_dtype = _axis_names(op.source), nodes.dtype_of(op.source)
        lane_axis, key = op.dim - (len(names) - 2), (op.kind, kind_of(source_dtype))
        names[op.dim] = DEPTH
        # The FPU's operands pass through tf32. A maximum must not be cut by that, or it equals none of its terms.
        fits_tf32 = source_dtype == "bfloat16" or op.source in self.rounded or not self.tensix.dst_is_32_bit
        bears_tf32 = op.kind == "sum" and type_of(op.result).tolerance >= Tolerance.RELATIVE
        suits_fpu = bears_tf32 or (fits_tf32 and self.launch.tolerance > Tolerance.FLOAT32)
        on_fpu = (op.kind, lane_axis) in fpu.REDUCE and nodes.is_float(source_dtype) and suits_fpu

        def on_the_fpu(step: Step, slot: Region) -> list[Stmt]:
            if step.kind != "update":
                return [_start(slot, op.kind, op.span)] if step.kind == "start" else []
            source = self.tile_of(op.source, step.tiles["source"], names)
            how = {"kind": op.kind, "dim": len(names) + lane_axis, "clear": False, "nan_propagate": False}
            return [ops.REDUCE.make(op.span, src=source, dst=slot, **how)]

        def on_the_sfpu(step: Step, slot: Region) -> list[Stmt]:
            identity = ops.REDUCTIONS[op.kind].identity(source_dtype)
            start = as_vector(number(identity)) if key[1] == "float" else integer(int(identity))
            if step.kind == "start":
                expr = start
            elif step.kind == "update":
                term = vector(fpu.COPY, self.tile_of(op.source, step.tiles["source"], names))
                expr = vector(sfpu.COMBINE[key], so_far(nodes.dtype_of(start)), term)
            elif lane_axis >= 0:
                expr = across_lanes(sfpu.FOLD_ROWS[key], so_far(nodes.dtype_of(start)), lane_axis)
            else:
                return []
            return [nodes.call_stmt(EVALUATE, [slot, expr], op.span)]

        *_, rows, columns = self.tile_counts(op.result)
        capacity = self.tensix.dst_tiles // max(1 if on_fpu else 2, self.slots(last))
        if capacity == 0:
            raise CompileError("this reduction needs 2 tiles of DST at once, and a section has 1", op.span)
        subblock = self.subblock(rows, columns, min(op.batch or capacity, capacity))
        depth = self.tile_counts(op.source)[op.dim]
        return self.schedule(op, last, subblock, {"source": names}, on_the_fpu if on_fpu else on_the_sfpu, depth)


def _start(slot: Region, kind: str, span: nodes.Span | None) -> Stmt:
    dtype = nodes.dtype_of(slot)
    return ops.FILL.make(span, dst=slot, value=nodes.const(ops.REDUCTIONS[kind].identity(dtype), dtype))
