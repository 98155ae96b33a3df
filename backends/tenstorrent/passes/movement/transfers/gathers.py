"""Brings a vector from each part of a block to all of them, as the rows of one value.

Each part writes its row into the first part's L1, and adds one to that core's `arrived`. When all have, the first part
multicasts the tiles, and after them `valid`, the number of gathers so far. So no part can be a whole gather ahead.

Nobody asks for room. A buffer holds two blocks, and the first part has reserved both by the time that it sends one.
"""

from collections.abc import Iterator, Sequence

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Expr, Span, Stmt

from ....ir import l1
from ....ir.calls import dataflow, noc, queues
from ....ir.calls.row import DeviceCall
from ....ir.types import Cores
from ....ir.values import format_of, tile_count, tile_counts
from ...common.gathers import FEW_PARTS
from ..semaphores import Semaphores
from .counters import Counter

_FACES = 2  # along each side of a tile


class Gathers:
    """`loads` are where the rows arrive. A block's `parts` are at one place in consecutive subgrids."""

    BLOCKS, LAST_BARRIERS = l1.DOUBLE_BUFFERED, (dataflow.WRITE_BARRIER, noc.ATOMIC_BARRIER)

    def __init__(self, loads: Sequence[tile.Load], side: int, cores: Cores, parts: int, semaphores: Semaphores) -> None:
        self.inboxes = {load.window.source.name: load.result for load in loads}
        self.side, self.cores, self.parts = side, cores, parts
        self.arrived, self.valid = (semaphores.new(f"rows_{role}", loads[0].span) for role in ("arrived", "valid"))
        self.sent, self.received = Counter("rows_sent"), Counter("gathers")
        self.part, self.x, self.y = (nodes.var(name) for name in ("own_part", "first_x", "first_y"))
        part = cores.number // cores.subgrid_size % parts
        self.first = cores.number - part * cores.subgrid_size
        values = map(cores.simplified, (part, *cores.position(self.first)))
        self.declarations = [tirx.Bind(*pair) for pair in zip((self.part, self.x, self.y), values, strict=True)]
        self.declarations += [self.sent.declaration, self.received.declaration]

    def send(self, op: tile.Store) -> list[Stmt]:
        inbox, span = self.inboxes[op.window.source.name], op.span
        page, columns = format_of(inbox).page_bytes(self.side), tile_counts(inbox)[-1]
        face, rows = page // _FACES**2, self.side // _FACES
        size = face // rows
        row = self.part // self.side * (columns * page) + self.part % self.side // rows * (_FACES * face)
        source, target = nodes.var("own_row"), nodes.var("far_row")
        # A tile's row is in two pieces, one in each of two neighbouring faces.
        column = nodes.var("column") if columns > 1 else nodes.const(0)
        writes = nodes.seq(
            noc.WRITE_TO_CORE.stmt(source + offset, target + offset, size, self.x, self.y, span=span)
            for offset in (column * page + half * face for half in range(_FACES))
        )
        return [
            queues.RESERVE.stmt(inbox, self.BLOCKS * tile_count(inbox), span=span),
            tirx.Bind(source, dataflow.READ_POINTER.expr(op.source), span),
            # Every core's buffer is at the same place in its turn.
            tirx.Bind(target, dataflow.WRITE_POINTER.expr(inbox) + (row + self.part % rows * size), span),
            nodes.loop(column, columns, writes, span=span) if columns > 1 else writes,
            dataflow.WRITE_BARRIER.stmt(span=span),
            noc.SEMAPHORE_INCREMENT.stmt(self.arrived, self.x, self.y, span=span),
            self.sent.increment(span),
        ]

    def receive(self, op: tile.Load) -> list[Stmt]:
        span, pages, tiles = op.span, tile_count(op.result), nodes.var("rows")
        size = pages * format_of(op.result).page_bytes(self.side)
        passes_on = [
            noc.SEMAPHORE_WAIT.stmt(self.arrived, self.sent.value * self.parts, span=span),
            tirx.Bind(tiles, dataflow.WRITE_POINTER.expr(op.result), span),
            *self._to_others(noc.MULTICAST, [tiles, tiles, size], span),
            dataflow.WRITES_FLUSHED.stmt(span=span),
            noc.SEMAPHORE_SET.stmt(self.valid, self.received.value, span=span),
            *self._to_others(noc.SEMAPHORE_MULTICAST, [self.valid], span),
        ]
        waits = noc.SEMAPHORE_WAIT.stmt(self.valid, self.received.value, span=span)
        return [
            self.received.increment(span),
            tirx.IfThenElse(tirx.EQ(self.part, 0), nodes.seq(passes_on), waits, span),
            queues.PUSH.stmt(op.result, pages, span=span),
        ]

    def _to_others(self, row: DeviceCall, arguments: list[Expr | int], span: Span | None) -> Iterator[Stmt]:
        """Many parts are the rest of the first one's row of cores, then whole rows, and part of one more."""
        width, (x, y) = self.cores.grid[0], self.cores.position(self.first)
        end_x, end_y = self.cores.position(self.first + self.parts)
        rectangles = [
            (x + 1, y, tirx.min(x + self.parts, width) - 1, y),
            (nodes.const(0), y + 1, nodes.const(width - 1), end_y - 1),
            (nodes.const(0), tirx.max(end_y, y + 1), end_x - 1, end_y),
        ]
        if self.parts <= FEW_PARTS:
            numbers = (self.first + part * self.cores.subgrid_size for part in range(1, self.parts))
            rectangles = [self.cores.position(number) * 2 for number in numbers]
        for corners in rectangles:
            left, top, right, bottom = map(self.cores.simplified, corners)
            exists = self.cores.simplified(tirx.And(left <= right, top <= bottom))
            call = row.stmt(*arguments, left, top, right, bottom, span=span)
            if nodes.as_int(exists) != 0:
                yield call if nodes.as_int(exists) else tirx.IfThenElse(exists, call, None, span)
