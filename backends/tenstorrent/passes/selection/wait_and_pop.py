"""Makes each value's consumer wait for it before reading, and pop it where it dies.

Needs scheduled IR. It keeps one rule on every path: a queue holds a block exactly while its value is live.
All three kernels follow the program's one order, and a queue has room for what that order needs, so they
cannot deadlock.
"""

from typing import Any

from tvm import tirx

from tilelang.ir import nodes, scheduled, tile
from tilelang.ir.liveness import Effects, Live, Liveness, tile_effects
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Span, Stmt

from ...ir.calls import queues
from ...ir.calls.row import DeviceCall
from ...ir.values import tile_count
from ..common.kinds import launch_pass
from ..common.sections import in_kernel
from ..compute.steps import CLOSE, is_drain


def _without_results(group: Stmt) -> list[Any]:
    """What the steps of an op read."""
    return [step for step in nodes.find(group.body, tirx.Evaluate) if not is_drain(step)]


def _effects(stmt: Stmt) -> Effects | None:
    if scheduled.is_group(stmt):
        sources = [part.source for part in nodes.find(_without_results(stmt), nodes.Region)]
        result = stmt.node if tile.is_tile(stmt.node) else None
        return Effects([source for source in dict.fromkeys(sources) if tile.is_tile(source)], result)
    return Effects([], stmt.value.args[0]) if nodes.op_name(stmt) == CLOSE else tile_effects(stmt)


@launch_pass
def wait_and_pop(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _Synchronizer(func).body(func.body, frozenset(), frozenset(), set(), None))


class _Synchronizer:
    def __init__(self, func: PrimFunc) -> None:
        self.liveness = Liveness(_effects)
        self.for_writer = {op.source for op in tile.ops_in(func.body) if isinstance(op, tile.Store)}
        # Sets of buffers have no stable order, and generated code must.
        self.order = {stmt.buffer: n for n, stmt in enumerate(nodes.find(func.body, tirx.AllocBuffer))}

    def call(self, row: DeviceCall, value: Buffer, span: Span | None) -> Stmt:
        consumer = "writer" if value in self.for_writer else "compute"
        return in_kernel(consumer, [row.stmt(value, tile_count(value), span=span)], span)

    def wait(self, values: Live, awaited: set[Buffer], span: Span | None) -> list[Stmt]:
        missing = sorted(values - awaited, key=self.order.__getitem__)
        awaited.update(missing)
        return [self.call(queues.WAIT, value, span) for value in missing]

    def pop(self, values: Live, awaited: set[Buffer], span: Span | None) -> list[Stmt]:
        waits = self.wait(values, awaited, span)
        awaited -= values
        return [
            *waits,
            *(self.call(queues.POP, value, span) for value in sorted(values, key=self.order.__getitem__)),
        ]

    def body(self, body: Stmt, queued: Live, live_after: Live, awaited: set[Buffer], span: Span | None) -> Stmt:
        """`queued` is what the queues hold on entry, and `awaited` what has been waited for; it is updated."""
        parts = self.pop(queued - self.liveness.before(body, live_after), awaited, span)
        for stmt, before, after in self.liveness.annotate(body, live_after):
            if effects := self.liveness.effects(stmt):
                reads = frozenset(effects.reads)
                parts += [*self.wait(reads, awaited, stmt.span), stmt]
                # A state that is updated in place has its old block in front of the new one.
                parts += self.pop(reads - (after - {effects.writes}), awaited, stmt.span)
            elif inner := nodes.bodies(stmt):
                at_end = self.liveness.after_bodies(stmt, before, after)
                if not isinstance(stmt, tirx.IfThenElse):
                    # On later trips, a state that the loop updates is a new block.
                    awaited -= {group.node for group in nodes.find(stmt, tirx.AttrStmt)}
                exits = [set(awaited) for _ in inner]
                bodies = [self.body(b, before, at_end, e, stmt.span) for b, e in zip(inner, exits, strict=True)]
                awaited.intersection_update(*exits)
                parts += [nodes.with_bodies(stmt, bodies), *self.pop(at_end - after, awaited, stmt.span)]
            else:
                parts.append(stmt)
        return nodes.seq(parts)
