"""Lets one task stand for both those that add to a tensor and those that overwrite it, as stream-K has.

It loads the tensor, and a mask of positions drops what it has loaded wherever a task would overwrite. The mask is a
table with a bit for each task. `map_indices` gives it to the data mover, which then does not read those parts at all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.evaluate import Evaluator
from tilelang.ir.nodes import Expr, Stmt, Var

from ....ir.calls.pieces import FACE
from ...common.totals import combined
from ...common.windows import window_axes
from .tasks import Tasks, stores_in

_BITS, _MOST_WORDS = 30, 16


@dataclass(frozen=True, eq=False)
class Overwrites:
    """The tasks' windows tile a box of `counts` windows from `origin`. `words` has those of the table that are not 0.

    A bit is set where a task adds.
    """

    origin: Sequence[int]
    counts: Sequence[int]
    words: dict[int, int]

    @staticmethod
    def of(tasks: Tasks) -> "Overwrites | None":
        """None if the windows do not lie so, or the table is long."""
        (store,) = stores_in(tasks.body)
        columns = {p.var: tasks.table[:, n].astype(nodes.dtype_of(p.var)) for n, p in enumerate(tasks.parameters)}
        starts, extents = nodes.starts_of(store.window), np.array([int(n) for n in nodes.extents_of(store.window)])
        is_plain = all(nodes.dtype_of(start) == "int32" for start in starts) and window_axes(store)
        if not (is_plain and columns.keys() >= set(nodes.find(starts, Var))):
            return None
        values = (Evaluator(columns).value(start, np.True_) for start in starts)
        corners = np.stack([np.broadcast_to(each, len(tasks.table)) for each in values], axis=1)
        cells, rests = np.divmod(corners - (origin := corners.min(0)), extents)
        counts = (cells.max(0) + 1).tolist()
        if rests.any() or origin[-1] % FACE or extents[-1] % FACE or math.prod(counts) != len(cells):
            return None
        words: dict[int, int] = {}
        for number in np.ravel_multi_index(tuple(cells[~tasks.is_plain].T), counts).tolist():
            words[number // _BITS] = words.get(number // _BITS, 0) | 1 << number % _BITS
        return Overwrites(origin.tolist(), counts, words) if len(words) <= _MOST_WORDS else None

    def is_added(self, position: Sequence[Expr], extents: Sequence[Expr]) -> Expr:
        number, word = nodes.const(0), nodes.const(0)
        for at, first, extent, count in zip(position, self.origin, extents, self.counts, strict=True):
            number = number * count + (at - first) // int(extent) if count > 1 else number
        for place, bits in self.words.items():
            word = tirx.Select(tirx.EQ(number // _BITS, place), nodes.const(bits), word)
        return tirx.GT((word >> number % _BITS) & 1, 0)

    def in_task(self, body: Stmt) -> Stmt:
        """Its atomic sum becomes a load and a store. It must have its window to itself."""
        return tile.rewrite_ops(body, lambda op: self._update(op) if isinstance(op, tile.Store) else [op])

    def _update(self, op: tile.Store) -> list[tile.TileOp]:
        name, zero = op.window.source.name, nodes.const(0, nodes.dtype_of(op.source))
        old = tile.Load(tile.like(op.source, name=f"{name}_before"), op.window, op.ragged_axes, op.span)

        def masked(*index: Expr) -> Expr:
            position = list(nodes.starts_of(op.window))
            for own, axis in window_axes(op).items():
                position[axis] += index[own]
            is_added = self.is_added(position, nodes.extents_of(op.window))
            return tirx.Select(is_added, nodes.load(old.result, index), zero)

        kept = tile.Map.of(tile.like(old.result), masked, op.span)
        new = combined(tile.like(op.source, name=name), [kept.result, op.source], "sum", op.span)
        return [old, kept, new, replace(op, source=new.result, combine=None)]
