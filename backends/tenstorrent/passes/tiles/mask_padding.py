"""Keeps what pads a value to whole tiles out of the ops that mix lanes.

Padding holds anything. Before a reduction it is set to the identity, and along a gemm's K to zero in both
factors, since junk may be NaN. Where the value comes straight from a tensor whose safe value will do, the
reader sets the padding as it does a ragged edge.

Needs values with their tile axes last.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import nodes, ops, tile
from tilelang.ir.launch import safe_value
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Span
from tilelang.ir.scalar_ops import if_then_else

from ...ir.tensix import Tensix
from ...ir.values import retyped
from ..common.kinds import launch_pass


@launch_pass
def mask_padding(func: PrimFunc, mod: Module) -> PrimFunc:
    side = Tensix.of(mod).tile
    loads = {op.result: op for op in tile.ops_in(func.body) if isinstance(op, tile.Load)}
    loads = {value: op for value, op in loads.items() if not tile.is_scratch(op.window.source)}
    padded_by_reader: set[Buffer] = set()

    def masked(
        terms: list[tuple[Buffer, int]], fill: float, span: Span | None, setup: list[tile.TileOp]
    ) -> list[Buffer]:
        """Each value with `fill` beyond the end of its axis. The axes have one extent."""
        values = [value for value, _ in terms]
        if nodes.static_shape(values[0])[terms[0][1]] % side == 0:
            return values
        if all(v in loads and safe_value(func, loads[v].window.source).value == fill for v in values):
            padded_by_reader.update(values)
            return values
        maps = [_masking_map(value, axis, fill, side, span) for value, axis in terms]
        setup += maps
        return [op.result for op in maps]

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        setup: list[tile.TileOp] = []
        if isinstance(op, tile.Gemm):
            a, b = masked([(op.a, -1), (op.b, -1 if op.transpose_b else -2)], 0, op.span, setup)
            op = replace(op, a=a, b=b)
        elif isinstance(op, tile.Reduce | tile.Scan) and _meets_padding(op):
            identity = ops.REDUCTIONS[op.kind].identity(nodes.dtype_of(op.source))
            op = replace(op, source=masked([(op.source, op.dim)], identity, op.span, setup)[0])
        yield from (*setup, op)

    body = tile.rewrite_ops(func.body, expand)

    def mark(op: tile.TileOp) -> Iterator[tile.TileOp]:
        yield (replace(op, fills_padding=True) if isinstance(op, tile.Load) and op.result in padded_by_reader else op)

    return nodes.with_body(func, tile.rewrite_ops(body, mark) if padded_by_reader else body)


def _meets_padding(op: tile.Reduce | tile.Scan) -> bool:
    """A batch axis has none, and a forward scan ends before it."""
    return op.dim >= len(op.source.shape) - 2 and (isinstance(op, tile.Reduce) or op.reverse)


def _masking_map(value: Buffer, axis: int, fill: float, side: int, span: Span | None) -> tile.Map:
    shape, dtype = nodes.static_shape(value), nodes.dtype_of(value)
    padded = list(shape)
    padded[axis] += -shape[axis] % side

    def element(*index: Expr) -> Expr:
        inside = [nodes.const(0) if extent == 1 else i for i, extent in zip(index, shape, strict=True)]
        return if_then_else(index[axis] < shape[axis], nodes.load(value, inside), nodes.const(fill, dtype))

    result = retyped(tile.new_value(f"{value.name}_masked", padded, dtype), is_padded_copy=True)
    return tile.Map.of(result, element, span)
