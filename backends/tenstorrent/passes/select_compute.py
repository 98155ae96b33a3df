"""Turns the steps of scheduled IR into the compute kernel's calls.

Each subblock becomes one DST section. Within it, each call is made for all the subblock's tiles before the
next, so that it needs one init. Temporaries take the slots above the results, a subblock's worth for each.
"""

from dataclasses import dataclass

from tvm import tirx

from tilelang.ir import nodes, ops, scheduled
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Span, Stmt

from ..calls import fpu, queues, registers, table
from .kernels import in_kernel
from .tensix import Tensix
from .tiled_values import tile_count, tile_counts, tile_number
from .vectors.expr import SCALER, call_of, constant, is_vector, slots_needed


@nodes.function_pass
def select_compute(func: PrimFunc, mod: Module) -> PrimFunc:
    scaler = constant(SCALER, Tensix.of(mod).tile)

    def select(group: Stmt) -> Stmt:
        if not scheduled.is_group(group):
            return group
        result, span = group.node, group.span
        count = tile_count(result)
        sections = _Sections(result, scaler, span).loops(group.body)
        return in_kernel(
            "compute",
            [
                queues.RESERVE.stmt(result, count, span=span),
                sections,
                queues.PUSH.stmt(result, count, span=span),
            ],
            span,
        )

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.AttrStmt, select))


@dataclass(frozen=True)
class _Sections:
    result: Buffer
    scaler: Buffer
    span: Span | None

    def loops(self, body: Stmt) -> Stmt:
        first, *steps = nodes.statements(body)
        if not isinstance(first, tirx.AllocBuffer):
            return nodes.with_bodies(first, [self.loops(first.body)])
        *work, packs = self.calls(nodes.seq(steps), first.buffer)
        acquire, commit, wait, release = (
            row.stmt(span=self.span)
            for row in (registers.ACQUIRE, registers.COMMIT, registers.AWAIT_DST, registers.RELEASE)
        )
        return nodes.seq([acquire, *work, commit, wait, packs, release])

    def calls(self, body: Stmt, dst: Buffer) -> list[Stmt]:
        parts = []
        for stmt in nodes.statements(body):
            if not isinstance(stmt, tirx.For):
                parts += self.step(stmt)
                continue
            inner = self.calls(stmt.body, dst)
            slot = next(part for part in nodes.find(stmt.body, Region) if part.source.same_as(dst))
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
        if ops.FILL.match(stmt):
            return []  # to the FPU, a released slot already reads as the identity
        if args := ops.COPY.match(stmt):
            return [
                registers.PACK.stmt(tile_number(args["src"]), self.result, tile_number(args["dst"]), span=self.span)
            ]
        if args := ops.GEMM.match(stmt):
            a, b, slot = args["a"], args["b"], args["c"]
            rows, columns = tile_counts(slot.source)
            tiles = map(tile_number, (a, b, slot))
            shape = (int(args["transpose_b"]), columns, rows, tile_counts(a.source)[-1])
            return [fpu.MATMUL.stmt(a.source, b.source, *tiles, *shape, span=self.span)]
        if args := ops.REDUCE.match(stmt):
            source = args["src"]
            row = fpu.REDUCE[args["kind"], args["dim"] - len(tile_counts(source.source))]
            tiles = map(tile_number, (source, args["dst"]))
            return [row.stmt(source.source, self.scaler, self.result, *tiles, span=self.span)]
        slot, expr = stmt.value.args
        return self.evaluate(expr, tile_number(slot), tile_count(slot.source))

    def evaluate(self, expr: Expr, slot: Expr, stride: int) -> list[Stmt]:
        """The calls that leave `expr` in `slot`, using those `stride` and its multiples above for temporaries."""
        row = call_of(expr)
        if row is None:
            return []
        if row.formats:
            (source,) = expr.args
            return [row.stmt(source.source, tile_number(source), slot, span=self.span)]
        operands = [operand for operand in expr.args if is_vector(operand)]
        parts, slots = [], [slot] * len(operands)
        for held, n in enumerate(sorted(range(len(operands)), key=lambda n: -slots_needed(operands[n]))):
            slots[n] = slot + held * stride
            parts += self.evaluate(operands[n], slots[n], stride)
        output = [slot] if "dst_out" in row.params else []
        return [*parts, row.stmt(*slots, *output, *list(expr.args)[len(operands) :], span=self.span)]
