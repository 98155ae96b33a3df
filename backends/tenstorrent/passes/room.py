"""Whether L1 has room for one more value of the compiler's own."""

import math

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.launch import NUM_STAGES
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ..formats import STORAGE, page_bytes
from .buffer_needs import l1_budget
from .tensix import Tensix, option

_UNCOUNTED = 0.1  # the share of L1 that is left for what later passes must add


class Room:
    """The L1 that is left if no buffer is shared. Optimisations ask here, so as not to cost a kernel its fit."""

    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.tensix, self.allows_intermediates = Tensix.of(mod), bool(option(mod, "compiler_dfbs"))
        stages = (int(loop.annotations.get(NUM_STAGES, 0)) for loop in nodes.find(func.body, tirx.For))
        self.depth = max([2, *stages])
        depths: dict[Buffer, int] = {}
        for op in tile.ops_in(func.body):
            if isinstance(op, tile.Load | tile.Store):
                depths[op.source if op.result is None else op.result] = self.depth
            elif op.result is not None:
                depths[op.result] = 2 if tile.is_state(op.result) else 1
        self.spare = l1_budget(mod) * (1 - _UNCOUNTED) - sum(n * self.size(v) for v, n in depths.items())

    def size(self, value: Buffer) -> int:
        *batch, rows, columns = (1, 1, *nodes.static_shape(value))
        tiles = math.prod(batch) * self.tensix.tiles(rows) * self.tensix.tiles(columns)
        return tiles * page_bytes(STORAGE.get(nodes.dtype_of(value), "float32"), self.tensix.tile)

    def take(self, value: Buffer) -> bool:
        """Whether a value that only saves time may be added. If so, it is counted."""
        if not self.allows_intermediates or self.size(value) > self.spare:
            return False
        self.spare -= self.size(value)
        return True
