"""Reads the loops and the steps of an op off whatever schedule its block has been given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import tvm
from tvm import s_tir, tirx

from ..errors import CompileError
from ..ir import nests, nodes
from ..ir.nodes import Buffer, Expr, PrimFunc, Region, Span, Stmt, Var
from ..ir.scheduled import ACCUMULATOR, tile_at
from .tiled_op import TiledOp

Kind = Literal["start", "update", "drain"]


@dataclass(frozen=True)
class Step:
    """The work on the result's tile at `position`, which is held in the tile `slot` of the accumulator.

    An op that reduces has one "start" for each tile, and an "update" for each point of its reduction axes; any other
    op has one "update". A "drain" then moves the tile to the result, unless that is the accumulator. `reads` are the
    op's own for this kind of step, in their order.
    """

    kind: Kind
    position: Sequence[Expr]
    slot: Region
    reads: Sequence[Region] = ()


def lowered(sch: s_tir.Schedule, op: TiledOp) -> PrimFunc:
    """Plain loops with a store for each step. The accumulator has only the tiles that are live at once."""
    passes = [
        s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.CompactBufferAllocation(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.StmtSimplify(),
    ]
    func = tvm.transform.Sequential(passes)(sch.mod)["main"]
    _check_once_for_each_tile(func, math.prod(axis.tiles for axis in op.spatial))
    return func


def _kind(store: Stmt) -> Kind:
    kind: Kind = "drain" if isinstance(store.value, nodes.Load) else store.value.attrs["kind"]
    return kind


def _check_once_for_each_tile(func: PrimFunc, tiles: int) -> None:
    """TVM takes starts and drains to be free to repeat, and on an accumulator they are not.

    It repeats a drain that is inside a reduction's loop, and a start whose loop was fused with one. It also widens
    the drain of a subblock of scattered tiles to those between them.
    """
    for nest, stmt in nests.leaves(func.body):
        if not isinstance(stmt, tirx.BufferStore) or _kind(stmt) == "update":
            continue
        if (count := len(nest.values_of(nodes.const(0)))) != tiles:
            raise CompileError(f"malformed schedule: it has {count} {_kind(stmt)}s for {tiles} tiles")


@dataclass(frozen=True)
class ScheduledOp:
    """`loops` are lowered, and may have been made for another op with the same block."""

    op: TiledOp
    loops: PrimFunc

    def lower(self, name: str, emit: Callable[[Step], Stmt], span: Span | None) -> Stmt:
        """The loops with `emit` for each step. An accumulator that they allocate gets `name`."""
        return _Reader(self, name, emit, span).read(self.loops.body)


class _Reader:
    def __init__(self, scheduled: ScheduledOp, name: str, emit: Callable[[Step], Stmt], span: Span | None) -> None:
        self.op, self.name, self.emit, self.span = scheduled.op, name, emit, span
        self.accumulator: Buffer = self.op.result  # until the loops allocate one
        # The loops are shared, so each reading puts in variables of its own.
        params = list(scheduled.loops.params)
        outer_params = params[len(params) - len(self.op.outer_vars) :]
        self.variables: dict[Var, Var] = dict(zip(outer_params, self.op.outer_vars, strict=True))

    def own(self, exprs: Sequence[Expr]) -> list[Expr]:
        return list(nodes.substitute(list(exprs), self.variables))

    def read(self, body: Stmt) -> Stmt:
        return nodes.seq([self.statement(stmt) for stmt in nodes.statements(body)])

    def statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.BufferStore):
            return self.emit(self.step(stmt))
        if isinstance(stmt, tirx.AllocBuffer):
            shape = (*nodes.static_shape(stmt.buffer), *self.op.tile_shape)
            self.accumulator = nodes.buffer(self.name, shape, nodes.dtype_of(self.op.result), ACCUMULATOR)
            return tirx.AllocBuffer(self.accumulator, span=self.span)
        if isinstance(stmt, tirx.For):
            variable = self.variables[stmt.loop_var] = nodes.var(stmt.loop_var.name, nodes.dtype_of(stmt.loop_var))
            level = nodes.loop(variable, self.own([stmt.extent])[0], stmt.body, span=self.span)
        else:
            # A split that does not divide its loop leaves a condition round the steps.
            level = tirx.IfThenElse(self.own([stmt.condition])[0], stmt.then_case, None, self.span)
        return nests.with_body(level, self.read(nests.body_of(level)))

    def step(self, store: Stmt) -> Step:
        kind = _kind(store)
        if kind == "drain":
            return Step(kind, self.own(store.indices), self.tile(self.accumulator, store.value))
        arguments = list(store.value.args)
        given = self.op.start_reads if kind == "start" else self.op.reads
        reads = [self.tile(read.source, load) for read, load in zip(given, arguments, strict=False)]
        return Step(kind, self.own(arguments[len(given) :]), self.tile(self.accumulator, store), reads)

    def tile(self, buffer: Buffer, access: nodes.Load | Stmt) -> Region:
        return tile_at(buffer, self.own(access.indices))
