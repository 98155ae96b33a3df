"""Schedules each op into subblocks of tiles that fit DST, with the shared driver.

Needs vectorised maps and no carries. Leaves scheduled IR, in which a value has the shape
(batch axes..., tile rows, tile columns, rows, columns).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, ops, scheduled, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Stmt
from tilelang.ir.scheduled import ACCUMULATOR
from tilelang.transform.schedule import ADDEND, RESULT, Axis, OpSchedule, Step, largest_subblock

from ..calls import fpu, sfpu
from ..formats import kind_of
from .gather import MOVE_ELEMENT, gathered
from .separate_launches import is_exact
from .tensix import Tensix
from .vectors.arithmetic import as_vector, integer, number
from .vectors.expr import EVALUATE, across_lanes, is_vector, slots_needed, so_far, vector

ROW, COLUMN, DEPTH = "i", "j", "k"


@nodes.function_pass
def schedule_tiles(func: PrimFunc, mod: Module) -> PrimFunc:
    tensix = Tensix.of(mod)
    body = _Scheduler(func, tensix).body(func.body)
    return nodes.with_body(func, body).with_attr(scheduled.CAPACITY, tensix.dst_tiles * tensix.tile**2)


def _axis_names(value: Buffer) -> list[str]:
    return [*(f"b{axis}" for axis in range(len(value.shape) - 2)), ROW, COLUMN]


class _Scheduler:
    def __init__(self, func: PrimFunc, tensix: Tensix) -> None:
        self.tensix, self.exact, self.analyzer = tensix, is_exact(func), indices.analyzer_for(func)
        made = [op for op in tile.ops_in(func.body) if op.result is not None and nodes.dtype_of(op.result) == "float16"]
        # A float16 sum keeps float32's bits, and so does any copy of it.
        sums = [op for op in made if isinstance(op, tile.Gemm) or (isinstance(op, tile.Reduce) and op.kind == "sum")]
        self.rounded = set() if sums else {op.result for op in made}  # the values that are true float16
        self.buffers: dict[Buffer, Buffer] = {}

    def tile_counts(self, value: Buffer) -> list[int]:
        *batch, rows, columns = nodes.static_shape(value)
        return [*batch, self.tensix.tiles(rows), self.tensix.tiles(columns)]

    def tiled(self, value: Buffer) -> Buffer:
        if value not in self.buffers:
            shape = (*self.tile_counts(value), self.tensix.tile, self.tensix.tile)
            self.buffers[value] = nodes.buffer(value.name, shape, nodes.dtype_of(value), nodes.scope_of(value))
        return self.buffers[value]

    def tile_of(self, value: Buffer, position: Mapping[str, Expr], names: Sequence[str] = ()) -> Region:
        return scheduled.tile_at(self.tiled(value), [position.get(name, 0) for name in names or _axis_names(value)])

    def body(self, body: Stmt) -> Stmt:
        return nodes.seq([self.statement(stmt) for stmt in nodes.statements(body)])

    def statement(self, stmt: Stmt) -> Stmt:
        op = tile.parse(stmt)
        if isinstance(op, tile.Load):
            return replace(op, result=self.tiled(op.result)).to_stmt()
        if isinstance(op, tile.Store):
            return replace(op, source=self.tiled(op.source)).to_stmt()
        if isinstance(op, tile.Map):
            return self.map(op) if (element := gathered(op)) is None else self.gather(op, element)
        if isinstance(op, tile.Gemm):
            return self.gemm(op)
        if isinstance(op, tile.Reduce):
            return self.reduce(op)
        if isinstance(stmt, tirx.AllocBuffer) and tile.is_tile(stmt.buffer):
            return tirx.AllocBuffer(self.tiled(stmt.buffer), span=stmt.span)
        return nodes.with_bodies(stmt, [self.body(inner) for inner in nodes.bodies(stmt)])

    def schedule(
        self,
        op: tile.Map | tile.Gemm | tile.Reduce,
        subblock: tuple[int, int],
        inputs: Mapping[str, Sequence[str]],
        compute: Callable[[Step, Region], list[Stmt]],
        depth: int | None = None,
    ) -> Stmt:
        """`compute` gives the statements of a step, given its tile of DST; a drain's come before the pack."""
        side, names, counts = self.tensix.tile, _axis_names(op.result), self.tile_counts(op.result)
        held = [*[1] * (len(names) - 2), *subblock]
        axes = [
            Axis(name, count, side if name in (ROW, COLUMN) else 1, most)
            for name, count, most in zip(names, counts, held, strict=True)
        ]
        if depth is not None:
            axes.append(Axis(DEPTH, depth, side, is_reduction=True))
        dst = nodes.buffer("dst", (*subblock, side, side), nodes.dtype_of(op.result), ACCUMULATOR)

        def emit(step: Step) -> Stmt:
            slot = scheduled.tile_at(dst, [step.tiles[ACCUMULATOR][name] for name in (ROW, COLUMN)])
            parts = compute(step, slot)
            if step.kind == "drain":
                parts.append(ops.COPY.make(op.span, src=slot, dst=self.tile_of(op.result, step.tiles[RESULT])))
            return nodes.seq(parts)

        return scheduled.group(self.tiled(op.result), OpSchedule(axes, inputs).lower(dst, emit, op.span), op.span)

    def subblock(self, rows: int, columns: int, capacity: int) -> tuple[int, int]:
        return largest_subblock(rows, columns, capacity if self.tensix.maximizes_dst else 1)

    def map(self, op: tile.Map) -> Stmt:
        expr = op.expr if is_vector(op.expr) else op.expr.value
        names, side = _axis_names(op.result), self.tensix.tile

        def compute(step: Step, slot: Region) -> list[Stmt]:
            if step.kind == "drain":
                return []
            position = step.tiles["elements"]
            corner = [position[name] * (side if name in (ROW, COLUMN) else 1) for name in names]
            at_tile = nodes.rewrite(replace(op, expr=expr).at(corner), nodes.Load, lambda x: self.tile_read(x, op))
            return [nodes.call_stmt(EVALUATE, [slot, at_tile], op.span)]

        *_, rows, columns = self.tile_counts(op.result)
        subblock = self.subblock(rows, columns, self.tensix.dst_tiles // slots_needed(expr))
        # One input stands for all that the map reads, as each operand's tile follows from the position.
        return self.schedule(op, subblock, {"elements": names}, compute)

    def gather(self, op: tile.Map, element: nodes.Load) -> Stmt:
        def place(value: Buffer, index: Sequence[Expr]) -> Region:
            *batch, row, column = index
            side = self.tensix.tile
            position = [*batch, row // side, column // side, row % side, column % side]
            return scheduled.tile_at(self.tiled(value), [self.analyzer.simplify(p) for p in position])

        # A masked read may lie outside the value, and then takes any element.
        index = [
            tirx.min(tirx.max(i, 0), size - 1) for i, size in zip(element.indices, element.source.shape, strict=True)
        ]
        body = nodes.call_stmt(MOVE_ELEMENT, [place(element.source, index), place(op.result, op.axes)], op.span)
        for axis, extent in reversed(list(zip(op.axes, nodes.static_shape(op.result), strict=True))):
            body = nodes.loop(axis, extent, body, span=op.span) if extent > 1 else body
        return scheduled.group(self.tiled(op.result), body, op.span)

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

    def gemm(self, op: tile.Gemm) -> Stmt:
        inputs = {"a": (ROW, DEPTH), "b": (COLUMN, DEPTH) if op.transpose_b else (DEPTH, COLUMN)}

        def compute(step: Step, slot: Region) -> list[Stmt]:
            if step.kind == "update":
                a, b = (self.tile_of(x, step.tiles[name], inputs[name]) for name, x in (("a", op.a), ("b", op.b)))
                flags = {
                    "clear_accum": nodes.const(False, "bool"),
                    "transpose_a": False,
                    "transpose_b": op.transpose_b,
                }
                return [ops.GEMM.make(op.span, a=a, b=b, c=slot, **flags)]
            if step.kind == "start" and op.addend is not None:
                addend = vector(fpu.COPY, self.tile_of(op.addend, step.tiles[ADDEND]))
                return [nodes.call_stmt(EVALUATE, [slot, addend], op.span)]
            return [_start(slot, "sum", op.span)] if step.kind == "start" else []

        rows, columns = self.tile_counts(op.result)
        depth = self.tensix.tiles(op.depth)
        # matmul_block takes adjacent tiles of B, and those of a transposed B are a whole K apart.
        subblock = self.subblock(rows, 1 if op.transpose_b and depth > 1 else columns, self.tensix.dst_tiles)
        return self.schedule(op, subblock, inputs, compute, depth)

    def reduce(self, op: tile.Reduce) -> Stmt:
        names, source_dtype = _axis_names(op.source), nodes.dtype_of(op.source)
        lane_axis, key = op.dim - (len(names) - 2), (op.kind, kind_of(source_dtype))
        names[op.dim] = DEPTH
        # The FPU's operands pass through tf32. A maximum must not be cut by that, or it equals none of its terms.
        fits_tf32 = source_dtype == "bfloat16" or op.source in self.rounded or not self.tensix.dst_is_32_bit
        suits_fpu = not self.exact and (fits_tf32 or op.kind == "sum")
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
        subblock = self.subblock(rows, columns, min(op.batch, self.tensix.dst_tiles // (1 if on_fpu else 2)))
        depth = self.tile_counts(op.source)[op.dim]
        return self.schedule(op, subblock, {"source": names}, on_the_fpu if on_fpu else on_the_sfpu, depth)


def _start(slot: Region, kind: str, span: nodes.Span | None) -> Stmt:
    dtype = nodes.dtype_of(slot)
    return ops.FILL.make(span, dst=slot, value=nodes.const(ops.REDUCTIONS[kind].identity(dtype), dtype))
