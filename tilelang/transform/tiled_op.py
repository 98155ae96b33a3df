"""An op on whole tiles, and the block of it that TVM schedules.

The block has the op's own buffers and indices, with each tile as one element of a vector type. Its arithmetic is an
opaque call, because TVM's simplifier is not IEEE.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tvm import ir, s_tir, tirx

from ..ir import nodes
from ..ir.nodes import Buffer, Expr, PrimFunc, Region, Stmt, Var
from ..ir.scheduled import ACCUMULATOR, tile_at

BLOCK = "op"

# The work of one step, whose `kind` it names. It takes the tiles that it reads, and then the spatial axes.
_APPLY = "tl.apply"
nodes.register_op(_APPLY, has_effects=False)


@dataclass(frozen=True, eq=False)
class Axis:
    var: Var
    tiles: int
    is_reduction: bool = False

    @property
    def name(self) -> str:
        return str(self.var.name)


@dataclass(frozen=True, eq=False)
class TiledOp:
    """An op that updates each tile of `result` from the tiles `reads`, once for each point of its reduction axes.

    `result` has the spatial axes in their order, and then those within a tile. It may be an accumulator already.
    If the op reduces, each tile starts from `start_reads`. Indices may use the axes, and variables from outside.
    """

    axes: Sequence[Axis]
    result: Buffer
    reads: Sequence[Region]
    start_reads: Sequence[Region] = ()

    @property
    def spatial(self) -> list[Axis]:
        return [axis for axis in self.axes if not axis.is_reduction]

    @property
    def reduces(self) -> bool:
        return any(axis.is_reduction for axis in self.axes)

    @property
    def is_in_accumulator(self) -> bool:
        return nodes.scope_of(self.result) == ACCUMULATOR

    @cached_property
    def tile_shape(self) -> tuple[int, ...]:
        return nodes.static_shape(self.result)[len(self.spatial) :]

    @cached_property
    def outer_vars(self) -> list[Var]:
        own = {axis.var for axis in self.axes}
        used = nodes.find([nodes.starts_of(read) for read in (*self.reads, *self.start_reads)], Var)
        return [variable for variable in dict.fromkeys(used) if variable not in own]


def tiles_along(name: str, axes: Sequence[Axis], dtype: str, tile_shape: Sequence[int] = ()) -> Region:
    """The tile at `axes` of a new buffer that has one for each of their points."""
    buffer = nodes.buffer(name, [*(axis.tiles for axis in axes), *tile_shape], dtype)
    return tile_at(buffer, [axis.var for axis in axes])


def block_function(op: TiledOp) -> PrimFunc:
    """The op as one block in a loop for each axis. The last parameters are its `outer_vars`."""
    tile_rank, spatial = len(op.tile_shape), [axis.var for axis in op.spatial]
    sources = dict.fromkeys(read.source for read in (*op.reads, *op.start_reads))
    inputs = {source: _as_tiles(source, tile_rank) for source in sources}
    # The result has a buffer to itself even where the op works in place, as TVM moves no block that does.
    result = _as_tiles(op.result, tile_rank)

    def load(read: Region) -> Expr:
        tiles = inputs[read.source]
        return nodes.load(tiles, nodes.starts_of(read)[: len(tiles.shape)])

    def step(kind: str, loads: Sequence[Expr]) -> Stmt:
        return nodes.store(result, spatial, nodes.call(_APPLY, [*loads, *spatial], nodes.dtype_of(result), kind=kind))

    reads, start_reads = [load(read) for read in op.reads], [load(read) for read in op.start_reads]
    block = s_tir.SBlock(
        [_iterator(axis) for axis in op.axes],
        [_point(read) for read in (*reads, *start_reads)],
        [_point(nodes.load(result, spatial))],
        BLOCK,
        step("update", reads),
        step("start", start_reads) if op.reduces else None,
    )
    loop_vars = [nodes.var(axis.name) for axis in op.axes]
    body = s_tir.SBlockRealize(loop_vars, True, block)
    for loop_var, axis in reversed(list(zip(loop_vars, op.axes, strict=True))):
        body = nodes.loop(loop_var, axis.tiles, body)
    root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body))
    func = tirx.PrimFunc([*inputs.values(), result, *op.outer_vars], root)
    return func.with_attr({"global_symbol": "main", "s_tir": True})


def _as_tiles(buffer: Buffer, tile_rank: int) -> Buffer:
    shape, dtype = nodes.static_shape(buffer), nodes.dtype_of(buffer)
    rank = len(shape) - tile_rank
    lanes = math.prod(shape[rank:])
    # TVM refuses a scope that it does not know.
    scope = ACCUMULATOR if nodes.scope_of(buffer) == ACCUMULATOR else nodes.GLOBAL
    return nodes.buffer(buffer.name, shape[:rank], f"{dtype}x{lanes}" if lanes > 1 else dtype, scope)


def _iterator(axis: Axis) -> tirx.IterVar:
    kind = tirx.IterVar.CommReduce if axis.is_reduction else tirx.IterVar.DataPar
    return tirx.IterVar(ir.Range(0, axis.tiles), axis.var, kind)


def _point(load: nodes.Load) -> Region:
    return nodes.region(load.source, load.indices, [1] * len(load.indices))
