"""The values that the compiler adds to the author's: whether there is room for another, and whether any is allowed."""

import math

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.launch import NUM_STAGES
from tilelang.ir.nodes import Buffer, Module, PrimFunc
from tilelang.target.description import query

from ..formats import STORAGE, page_bytes
from .held import held_values
from .tensix import Tensix, option

_AUTHORS = "tt.authors_values"  # function attribute: their names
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
        self.spare = query(mod, "l1", "bytes") * (1 - _UNCOUNTED) - sum(n * self.size(v) for v, n in depths.items())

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


@nodes.function_pass
def note_authors_values(func: PrimFunc, mod: Module) -> PrimFunc:
    """Needs tile IR as the shared passes leave it. The backend gives its own values other names."""
    if option(mod, "compiler_dfbs"):
        return func
    names = {op.result.name for op in tile.ops_in(func.body) if op.result is not None}
    return func.with_attr(_AUTHORS, sorted(names))


@nodes.function_pass
def check_intermediates(func: PrimFunc, _mod: Module) -> PrimFunc:
    """Without `compiler_dfbs`, refuses a value of the compiler's that passes from one computation to another."""
    if _AUTHORS not in func.attrs:
        return func
    ops = list(tile.ops_in(func.body))
    allowed = held_values(func) | {op.source for op in ops if isinstance(op, tile.Store)}
    for op in (op for op in ops if op.result is not None and not isinstance(op, tile.Load)):
        if op.result not in allowed and op.result.name not in nodes.plain(func.attrs[_AUTHORS]):
            message = f"this needs an intermediate buffer, {op.result.name}, and compiler_dfbs is off"
            raise CompileError(message, op.span, "leave it on, or write the step's result to a buffer of your own")
    return func
