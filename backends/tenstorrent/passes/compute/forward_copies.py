"""Lets ops read a value itself, in place of a copy of it that is as wide or wider.

Such copies remain where a tensor's axes of extent 1 differ from a buffer's, and where a rounding has been dropped.
Needs vectorised maps.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ...ir.calls import fpu
from ...ir.formats import Format
from ...ir.values import format_of
from ..common.kinds import launch_pass
from ..vectors.graph import graph_of


@launch_pass
def forward_copies(func: PrimFunc, _mod: Module) -> PrimFunc:
    readers: dict[Buffer, list[tile.TileOp]] = defaultdict(list)
    for op in tile.ops_in(func.body):
        for operand in op.operands:
            readers[operand].append(op)
    originals: dict[Buffer, Buffer] = {}

    def original(value: Buffer) -> Buffer:
        return originals.get(value, value)

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Map) and not originals.keys().isdisjoint(op.operands):
            op = replace(
                op, expr=nodes.rewrite(op.expr, nodes.Load, lambda x: nodes.load(original(x.source), x.indices))
            )
        elif isinstance(op, tile.Reduce):
            op = replace(op, source=original(op.source))
        elif isinstance(op, tile.Gemm):
            op = replace(op, a=original(op.a), b=original(op.b), addend=originals.get(op.addend, op.addend))
        source = _copied(op)
        if source is not None and all(_can_read(reader, source, op.result) for reader in readers[op.result]):
            originals[op.result] = source
        else:
            yield op

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


def _copied(op: tile.TileOp) -> Buffer | None:
    root = graph_of(op)
    if root is None or not isinstance(op, tile.Map) or root.row is not fpu.COPY or not op.copies(root.tiles[0]):
        return None
    (source,) = root.sources
    is_whole = format_of(op.result) in (root.format, Format.FLOAT32) and root.dtype == "float32"
    return source if is_whole and not tile.is_state(source) and not tile.is_state(op.result) else None


def _can_read(reader: tile.TileOp, source: Buffer, copy: Buffer) -> bool:
    if isinstance(reader, tile.Gemm):  # both factors are read in one format
        return format_of(source) is format_of(copy)
    return isinstance(reader, tile.Reduce) or graph_of(reader) is not None
