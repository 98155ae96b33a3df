"""Passes a partial result from one core's L1 to another's.

The receiver tells the sender through `ready` that it has room, and the sender answers through `valid` when the tiles
have arrived. A core sends to one other only, and asks one sender at a time, so neither count is ambiguous.
"""

from collections.abc import Sequence

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Expr, Stmt

from ....ir.calls import dataflow, noc, queues
from ....ir.types import Cores
from ....ir.values import format_of, tile_count
from ..semaphores import Semaphores
from .counters import Counter


class Mailboxes:
    """`loads` are where partial results arrive. The first index of a window says how far off the other subgrid is."""

    SEMAPHORES, BLOCKS, LAST_BARRIERS = 2, 1, (noc.ATOMIC_BARRIER,)

    def __init__(self, loads: Sequence[tile.Load], side: int, cores: Cores, semaphores: Semaphores) -> None:
        self.inboxes = {load.window.source.name: load.result for load in loads}
        self.side, self.cores = side, cores
        self.ready, self.valid = (semaphores.new(f"parts_{role}", loads[0].span) for role in ("ready", "valid"))
        self.sent, self.received = Counter("parts_sent"), Counter("parts_received")
        self.declarations = [self.sent.declaration, self.received.declaration]

    def _partner(self, op: tile.Load | tile.Store) -> tuple[list[Stmt], list[Expr]]:
        distance = nodes.cast(nodes.starts_of(op.window)[0], "int32")
        position = self.cores.own_position(distance if isinstance(op, tile.Load) else -distance)
        variables = [nodes.var("partner_x"), nodes.var("partner_y")]
        return [tirx.Bind(*pair, op.span) for pair in zip(variables, position, strict=True)], variables

    def receive(self, op: tile.Load) -> list[Stmt]:
        (bindings, sender), span, pages = self._partner(op), op.span, tile_count(op.result)
        return [
            *bindings,
            queues.RESERVE.stmt(op.result, pages, span=span),
            noc.SEMAPHORE_INCREMENT.stmt(self.ready, *sender, span=span),
            self.received.increment(span),
            noc.SEMAPHORE_WAIT.stmt(self.valid, self.received.value, span=span),
            queues.PUSH.stmt(op.result, pages, span=span),
        ]

    def send(self, op: tile.Store) -> list[Stmt]:
        (bindings, receiver), span = self._partner(op), op.span
        inbox = self.inboxes[op.window.source.name]
        size = tile_count(inbox) * format_of(inbox).page_bytes(self.side)
        # The inbox holds one block, so it has the same address here as there.
        source, target = dataflow.READ_POINTER.expr(op.source), dataflow.WRITE_POINTER.expr(inbox)
        return [
            *bindings,
            self.sent.increment(span),
            noc.SEMAPHORE_WAIT.stmt(self.ready, self.sent.value, span=span),
            noc.WRITE_TO_CORE.stmt(source, target, size, *receiver, span=span),
            dataflow.WRITE_BARRIER.stmt(span=span),
            noc.SEMAPHORE_INCREMENT.stmt(self.valid, *receiver, span=span),
        ]
