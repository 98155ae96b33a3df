"""Keeps what pads a value to whole tiles out of the ops that mix lanes.

Padding holds anything. Before a reduction it is set to the identity, and along a gemm's K to zero in both
factors, since junk may be NaN. Where the value comes straight from a tensor whose safe value will do, the
reader sets the padding as it does a ragged edge.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import nodes, ops, tile
from tilelang.ir.launch import safe_value
from tilelang.ir.nodes import Buffer, Module, PrimFunc
from tilelang.ir.scalar_ops import if_then_else

from .tensix import Tensix


@nodes.function_pass
def mask_padding(func: PrimFunc, mod: Module) -> PrimFunc:
    side = Tensix.of(mod).tile
    loads = {op.result: op for op in tile.ops_in(func.body) if isinstance(op, tile.Load)}
    padded_by_reader: set[Buffer] = set()

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        setup: list[tile.TileOp] = []

        def masked(value: Buffer, axis: int, fill: float) -> Buffer:
            shape, dtype = list(nodes.static_shape(value)), nodes.dtype_of(value)
            extent = shape[axis]
            if extent % side == 0:
                return value
            if value in loads and safe_value(func, loads[value].window.source).value == fill:
                padded_by_reader.add(value)
                return value
            shape[axis] += -extent % side

            def element(*index: nodes.Expr) -> nodes.Expr:
                inside = [
                    nodes.const(0) if n == 1 else i
                    for i, n in zip(index, nodes.static_shape(value), strict=True)
                ]
                return if_then_else(index[axis] < extent, nodes.load(value, inside), nodes.const(fill, dtype))

            setup.append(tile.Map.of(tile.new_value(f"{value.name}_masked", shape, dtype), element, op.span))
            return setup[-1].result

        if (isinstance(op, tile.Reduce) or (isinstance(op, tile.Scan) and op.reverse)) and op.dim >= len(
            op.source.shape
        ) - 2:
            identity = ops.REDUCTIONS[op.kind].identity(nodes.dtype_of(op.source))
            op = replace(op, source=masked(op.source, op.dim, identity))
        elif isinstance(op, tile.Gemm):
            op = replace(op, a=masked(op.a, -1, 0), b=masked(op.b, -1 if op.transpose_b else -2, 0))
        yield from (*setup, op)

    body = tile.rewrite_ops(func.body, expand)

    def mark(op: tile.TileOp) -> Iterator[tile.TileOp]:
        yield (
            replace(op, fills_padding=True)
            if isinstance(op, tile.Load) and op.result in padded_by_reader
            else op
        )

    return nodes.with_body(func, tile.rewrite_ops(body, mark) if padded_by_reader else body)
