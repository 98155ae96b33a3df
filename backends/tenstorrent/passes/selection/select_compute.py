"""Turns the steps of scheduled IR into the compute kernel's calls.

Each subblock becomes one DST section. Within it, each call is made for all the subblock's tiles before the
next, so that it needs one init. Temporaries take the slots above the results, a subblock's worth for each.
"""

from tvm import tirx

from tilelang.ir import nodes, ops, scheduled, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Span, Stmt

from ...ir.calls import fpu, queues, registers, table
from ...ir.calls.row import DeviceCall
from ...ir.formats import Format
from ...ir.tensix import Tensix, option
from ...ir.values import Tolerance, format_of, tile_count, tile_counts, tile_number
from ..common.kinds import launch_pass
from ..common.sections import in_kernel
from ..compute.steps import CLOSE, DRAIN, EVALUATE, OPEN
from ..vectors.expr import CONSTANT, SCALER, WIDE_SCALER, constant
from ..vectors.fpu_forms import suits_fpu
from ..vectors.graph import Node, graph
from ..vectors.slots import Allocator

_QUEUE_STEPS = {OPEN: queues.RESERVE, CLOSE: queues.PUSH}


@launch_pass
def select_compute(func: PrimFunc, mod: Module) -> PrimFunc:
    used = (part.source for part in nodes.find(func.body, Region) if nodes.scope_of(part.source) == CONSTANT)
    constants = {name: constant(name, Tensix.of(mod).tile) for name in (SCALER, WIDE_SCALER)} | {
        c.name: c for c in used
    }

    def select(body: Stmt) -> Stmt:
        parts = []
        for stmt in nodes.statements(body):
            if scheduled.is_group(stmt):
                calls = _Group(stmt, constants, mod).calls()
            elif row := _QUEUE_STEPS.get(nodes.op_name(stmt) or ""):
                calls = [row.stmt(stmt.value.args[0], tile_count(stmt.value.args[0]), span=stmt.span)]
            elif _is_accumulator(stmt):
                calls = [registers.ACQUIRE.stmt(span=stmt.span)]
            else:
                parts.append(nodes.with_bodies(stmt, [select(inner) for inner in nodes.bodies(stmt)]))
                continue
            parts.append(in_kernel("compute", calls, stmt.span))
        return nodes.seq(parts)

    return nodes.with_body(func, select(func.body))


def _is_accumulator(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.AllocBuffer) and nodes.scope_of(stmt.buffer) == scheduled.ACCUMULATOR


class _Group:
    """The calls of one group. One that works on a state in DST has no allocation, and only the last has a drain."""

    def __init__(self, group: Stmt, constants: dict[str, Buffer], mod: Module) -> None:
        self.group, self.constants, self.mod = group, constants, mod
        self.span: Span | None = group.span
        self.drain = next((call for call in nodes.find(group.body, nodes.Call) if nodes.op_name(call) == DRAIN), None)
        slots = (part.source for part in nodes.find(group.body, Region))
        self.dst = next(source for source in slots if nodes.scope_of(source) == scheduled.ACCUMULATOR)
        self.result = None if self.drain is None else self.drain.args[1].source
        rows, columns = tile_counts(self.dst)
        # Then each subblock's tiles are the next ones in the queue.
        self.is_in_order = tile.is_tile(group.node) and (rows == 1 or columns == tile_counts(group.node)[-1])
        self.pushes_subblocks = self.is_in_order and option(mod, "subblock_sync")

    def call(self, row: DeviceCall, *args: Expr | int) -> Stmt:
        return row.stmt(*args, span=self.span)

    def calls(self) -> list[Stmt]:
        parts = [self.loops(self.group.body)]
        if self.drain is None:
            return parts
        modes = {registers.SET_PACK_ADDS: self.drain.args[2], registers.SET_PACK_RELU: int(self.drain.attrs["relu"])}
        for row, is_on in modes.items():
            parts = parts if nodes.as_int(is_on) == 0 else [self.call(row, is_on), *parts, self.call(row, 0)]
        is_whole = tile.is_tile(self.group.node) and not self.pushes_subblocks
        return self.into_queue(parts, tile_count(self.result)) if is_whole else parts

    def into_queue(self, parts: list[Stmt], count: int) -> list[Stmt]:
        return [self.call(queues.RESERVE, self.result, count), *parts, self.call(queues.PUSH, self.result, count)]

    def loops(self, body: Stmt) -> Stmt:
        first, *steps = nodes.statements(body)
        if _is_accumulator(first):
            return nodes.seq([self.call(registers.ACQUIRE), *self.section(nodes.seq(steps))])
        if nodes.find(first, tirx.AllocBuffer):
            return nodes.with_bodies(first, [self.loops(first.body)])
        return nodes.seq(self.section(body))

    def section(self, body: Stmt) -> list[Stmt]:
        if self.drain is None:
            return self.steps(body)
        *work, pack = self.steps(body)
        if self.is_in_order and tile_count(self.dst) > 1 and option(self.mod, "combine_pack_tiles"):
            pack = self.call(registers.PACK_BLOCK, 0, self.result, tile_count(self.dst))
        parts = [self.call(registers.AWAIT_DST), pack, self.call(registers.RELEASE)]
        packing = self.into_queue(parts, tile_count(self.dst)) if self.pushes_subblocks else parts
        return [*work, self.call(registers.COMMIT), *packing]

    def steps(self, body: Stmt) -> list[Stmt]:
        parts = []
        for stmt in nodes.statements(body):
            if not isinstance(stmt, tirx.For):
                parts += self.step(stmt)
            elif inner := self.steps(stmt.body):
                slot = next(part for part in nodes.find(stmt.body, Region) if part.source.same_as(self.dst))
                moves = [nodes.mentions(start, [stmt.loop_var]) for start in nodes.starts_of(slot)]
                if any(moves):
                    parts += [self.for_each_tile(stmt, "row" if moves[0] else "column", call) for call in inner]
                else:
                    parts.append(nodes.with_bodies(stmt, [nodes.seq(inner)]))
        return parts

    def for_each_tile(self, loop: Stmt, name: str, call: Stmt) -> Stmt:
        if table.device_call(call) is fpu.MATMUL:
            return nodes.substitute(call, {loop.loop_var: 0})  # one call covers the subblock
        own = nodes.var(name)
        return nodes.loop(own, loop.extent, nodes.substitute(call, {loop.loop_var: own}), span=self.span)

    def step(self, stmt: Stmt) -> list[Stmt]:
        if nodes.op_name(stmt) == EVALUATE:
            return self.evaluate(stmt.value.args[0], stmt.value.args[1], stmt.span)
        if nodes.op_name(stmt) == DRAIN:
            slot, target, _adds = stmt.value.args
            place = tile_number(slot if self.pushes_subblocks else target)
            return [self.call(registers.PACK, tile_number(slot), self.result, place)]
        if args := ops.GEMM.match(stmt):
            return [self.matmul(args["a"], args["b"], args["c"], args["transpose_b"])]
        if args := ops.REDUCE.match(stmt):
            return [self.reduce(args["src"], args["dst"], args["kind"], args["dim"])]
        return []  # a fill: to the FPU, a released slot already reads as the identity

    def matmul(self, a: Region, b: Region, slot: Region, transposes: bool) -> Stmt:
        (rows, columns), depth = tile_counts(self.dst), tile_counts(a.source)[-1]
        operands = (a.source, b.source, *map(tile_number, (a, b, slot)), int(transposes))
        if option(self.mod, "block_matmul") and not (transposes and depth > 1 and columns > 1):
            return self.call(fpu.MATMUL, *operands, columns, rows, depth)
        return self.call(fpu.MATMUL_TILES, *operands)

    def reduce(self, source: Region, slot: Region, kind: str, dim: int) -> Stmt:
        row = fpu.REDUCE[kind, dim - len(tile_counts(source.source))]
        # Both operands are read in the format of SrcA, so a scaler there must be as wide as the terms.
        is_wide = not format_of(source).is_narrow and Tensix.of(self.mod).dst_is_32_bit
        scaler = self.constants[WIDE_SCALER if is_wide and row.formats == ("cb_scaler", "cb") else SCALER]
        return self.call(row, source.source, scaler, self.result, tile_number(source), tile_number(slot))

    def bears_tf32(self, read: Node) -> bool:
        return read.tolerance >= Tolerance.TF32 and read.format is Format.FLOAT32 and suits_fpu(self.mod)

    def evaluate(self, result: Region, expr: Expr, span: Span | None) -> list[Stmt]:
        calls = []
        for placed in Allocator(self.mod).place(graph(expr)):
            node, row = placed.node, placed.node.row
            assert row is not None
            *inputs, output = (tile_number(result) + n * tile_count(self.dst) for n in (*placed.inputs, placed.output))
            if row.formats:
                # Each pass that needs a constant tile makes one of its own.
                sources = [self.constants[x.name] if nodes.scope_of(x) == CONSTANT else x for x in node.sources]
                arguments = [*sources, *map(tile_number, node.tiles), output]
                row = fpu.COPY_THROUGH_FPU if row is fpu.COPY and self.bears_tf32(node) else row
            else:
                arguments = [*inputs, *[output] * ("dst_out" in row.params), *node.arguments]
            calls.append(row.stmt(*arguments, span=span))
        return calls
