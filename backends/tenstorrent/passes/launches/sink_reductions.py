"""Reduces each trip's terms inside a loop, where the kernel combines them element by element and reduces afterwards.

A reducer is lowered to the latter. Each trip then costs more, so this is done only where the trips can then merge.
The row that they make can be a gemm's factor, or be shared among cores. Needs tile IR whose maps are fused.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from tilelang.transform.fuse_maps import with_maps_fused
from tilelang.transform.remove_dead_ops import without_dead_ops

from ...ir.tensix import Tensix, option
from ..common.kinds import launch_pass
from ..common.room import Room
from ..common.totals import combined, is_identity, terms_of
from .merge_trips import straight_line
from .trip_axes import TripAxes


@dataclass(frozen=True, eq=False)
class _Partial:
    """A state that `start` sets to the identity, `update` adds `term` to, and `total` reduces. `new` replaces it."""

    start: tile.Carry
    update: tile.Map
    term: Expr
    total: tile.Reduce
    new: Buffer

    def rewritten(self, op: tile.TileOp) -> list[tile.TileOp]:
        kind, fresh = self.total.kind, tile.like(self.new)
        if self.total.result.same_as(op.result):
            return [combined(self.total.result, [self.new], kind, op.span)]
        if not (isinstance(op, tile.Carry) and op.result.same_as(self.total.source)):
            return [op]
        if op.source.same_as(self.start.source):
            return [combined(fresh, [], kind, op.span), tile.Carry(self.new, fresh, op.span)]
        terms = replace(self.update, result=tile.like(op.source), expr=self.term)
        own = replace(self.total, result=tile.like(self.new), source=terms.result)
        return [
            terms,
            own,
            combined(fresh, [self.new, own.result], kind, op.span),
            tile.Carry(self.new, fresh, op.span),
        ]


@launch_pass
def sink_reductions(func: PrimFunc, mod: Module) -> PrimFunc:
    if not any(isinstance(op, tile.Reduce) and tile.is_state(op.source) for op in tile.ops_in(func.body)):
        return func
    if not (option(mod, "merge_trips") and Room(func, mod).allowance.share):
        return func
    for loop in nodes.find(func.body, tirx.For):
        partials = list(_partials(func, loop)) if (nodes.as_int(loop.extent) or 0) > 1 else []
        if partials and _can_merge(sunk := _sunk(func, partials), loop, Tensix.of(mod).tile):
            func = sunk
    return func


def _partials(func: PrimFunc, loop: Stmt) -> Iterator[_Partial]:
    carries = [op for op in straight_line(loop) if isinstance(op, tile.Carry)]
    ops = list(tile.ops_in(func.body)) if carries else []
    makers, reads = {op.result: op for op in ops}, Counter(operand for op in ops for operand in op.operands)
    for carry in carries:
        state, update = carry.result, makers.get(carry.source)
        starts = [op for op in ops if isinstance(op, tile.Carry) and op.result.same_as(state)]
        starts = [op for op in starts if not op.source.same_as(carry.source)]
        totals = [op for op in ops if isinstance(op, tile.Reduce) and op.source.same_as(state)]
        if not (len(starts) == len(totals) == reads[carry.source] == 1 and reads[state] == 2):
            continue
        (start,), (total,) = starts, totals
        first = makers[start.source]
        if not (isinstance(update, tile.Map) and isinstance(first, tile.Map) and is_identity(first.expr, total.kind)):
            continue
        for own, term in terms_of(update.expr, total.kind):
            is_own = update.copies(own) and own.source.same_as(state)
            if is_own and nodes.dtype_of(state) == nodes.dtype_of(total.result):
                new = tile.new_value(state.name, nodes.static_shape(total.result), nodes.dtype_of(state), tile.STATE)
                yield _Partial(start, update, term, total, new)


def _sunk(func: PrimFunc, partials: list[_Partial]) -> PrimFunc:
    body, states = func.body, {partial.total.source: partial.new for partial in partials}
    for partial in partials:
        body = tile.rewrite_ops(body, partial.rewritten)
    body = nodes.rewrite(
        body, tirx.AllocBuffer, lambda stmt: tirx.AllocBuffer(states.get(stmt.buffer, stmt.buffer), span=stmt.span)
    )
    return without_dead_ops(with_maps_fused(without_dead_ops(nodes.with_body(func, body))))


def _can_merge(func: PrimFunc, old: Stmt, side: int) -> bool:
    (loop,) = (loop for loop in nodes.find(func.body, tirx.For) if loop.loop_var.same_as(old.loop_var))
    return TripAxes.of(loop, straight_line(loop), indices.analyzer_for(func), side) is not None
