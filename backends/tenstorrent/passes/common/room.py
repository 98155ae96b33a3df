"""Whether a core has room, in L1 and among its circular buffers, for one more value of the compiler's own."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import accumulate

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.launch import NUM_STAGES
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt
from tilelang.targets.description import query

from ...ir.formats import STORAGE, page_bytes
from ...ir.tensix import Tensix, option
from ..launches.split_integer_gemms import values_added
from .buffer_needs import l1_budget

_UNCOUNTED = 0.1  # the share of L1 that is left for what later passes must add
_UNCOUNTED_BUFFERS = 3  # for constants, and for values that need two indices


class Room:
    """The L1 that is left if no buffer is shared. Optimisations ask here, so as not to cost a kernel its fit."""

    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.tensix, self.allows_intermediates = Tensix.of(mod), bool(option(mod, "compiler_dfbs"))
        stages = (int(loop.annotations.get(NUM_STAGES, 0)) for loop in nodes.find(func.body, tirx.For))
        self.depth = max([2, *stages])
        depths: dict[Buffer, int] = {}
        for op in tile.ops_in(func.body):
            if isinstance(op, tile.Load | tile.Store):
                depths[op.source if isinstance(op, tile.Store) else op.result] = self.depth
            elif op.result is not None:
                depths[op.result] = 2 if tile.is_state(op.result) else 1
            depths |= dict.fromkeys(self.added_later(op), 1)
        self.spare = l1_budget(mod) * (1 - _UNCOUNTED) - sum(n * self.size(v) for v, n in depths.items())
        self.spare_buffers = query(mod, "l1", "circular_buffers") - _UNCOUNTED_BUFFERS - self.buffers(func.body)
        self.taken = Counter[Buffer]()  # for each op's result; what one op adds is dead before the next

    def added_later(self, op: tile.TileOp) -> list[Buffer]:
        """The large values that the passes before vectorisation will add for an op, if they have yet to run."""
        if isinstance(op, tile.Gemm):
            digits = [] if nodes.is_float(nodes.dtype_of(op.a)) else values_added(op)
            return digits + ([tile.like(op.a, nodes.dtype_of(op.a))] if op.transpose_a else [])
        if isinstance(op, tile.Reduce) and nodes.static_shape(op.source)[op.dim] % self.tensix.tile:
            return [tile.like(op.source, nodes.dtype_of(op.source))]
        return []

    def buffers(self, body: Stmt) -> int:
        """About how many circular buffers there must be: for each kind of value, the most that are live at once."""
        ops = list(tile.ops_in(body))
        first: dict[Buffer, int] = {}
        last: dict[Buffer, int] = {}
        for place, op in enumerate(ops):
            for value in (x for x in (*op.operands, op.result) if x is not None):
                first.setdefault(value, place)
                last[value] = place
        movers = {op.result: "reader" for op in ops if isinstance(op, tile.Load)}
        movers |= {op.source: "writer" for op in ops if isinstance(op, tile.Store)}
        changes: dict[Hashable, list[int]] = defaultdict(lambda: [0] * (len(ops) + 1))
        for value, start in first.items():
            kind = STORAGE.get(nodes.dtype_of(value)), value in movers and (movers[value], self.size(value))
            changes[kind][start] += 1
            changes[kind][last[value] + 1] -= 1
        return sum(max(accumulate(steps)) for steps in changes.values())

    def size(self, value: Buffer) -> int:
        *batch, rows, columns = (1, 1, *nodes.static_shape(value))
        tiles = math.prod(batch) * self.tensix.tiles(rows) * self.tensix.tiles(columns)
        return tiles * page_bytes(STORAGE.get(nodes.dtype_of(value), "float32"), self.tensix.tile)

    def take(self, value: Buffer, op: tile.Map) -> bool:
        """Whether a value that only saves `op` time may be added. If so, it is counted."""
        if not self.allows_intermediates or self.size(value) > self.spare:
            return False
        if self.taken[op.result] >= self.spare_buffers:
            return False
        self.taken[op.result] += 1
        self.spare -= self.size(value)
        return True
