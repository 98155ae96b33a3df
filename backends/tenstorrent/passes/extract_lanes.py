"""Lets a map read any one row or column of a value.

The hardware can spread only the first row or column of a tile. A read of another, such as `x[i, 5]` or
`x[k, j]`, becomes a sum over that axis with all other lanes masked to zero, which puts it first.
"""

from collections.abc import Iterator
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Expr, Module, PrimFunc
from tilelang.ir.scalar_ops import if_then_else

from .tensix import Tensix


@nodes.function_pass
def extract_lanes(func: PrimFunc, mod: Module) -> PrimFunc:
    analyzer, side = indices.analyzer_for(func), Tensix.of(mod).tile

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if not isinstance(op, tile.Map):
            yield op
            return
        setup: list[tile.TileOp] = []

        def extract(load: nodes.Load) -> Expr:
            source, index = load.source, list(load.indices)
            lane_axes = [axis for axis, extent in enumerate(nodes.static_shape(source)) if extent > 1][-2:]
            for axis in lane_axes:
                is_fixed = not nodes.mentions(index[axis], op.axes) and not tile.tile_loads(index[axis])
                if is_fixed and not indices.is_multiple(analyzer, index[axis], side):
                    setup.extend(_lane_first(source, axis, index[axis], op))
                    source, index[axis] = setup[-1].result, nodes.const(0)
            return nodes.cast(nodes.load(source, index), nodes.dtype_of(load))

        expr = nodes.rewrite(op.expr, nodes.Load, extract)
        yield from (*setup, replace(op, expr=expr))

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


def _lane_first(source: nodes.Buffer, axis: int, lane: Expr, reader: tile.Map) -> list[tile.TileOp]:
    shape = nodes.static_shape(source)
    dtype = "bfloat16" if nodes.dtype_of(source) == "bool" else nodes.dtype_of(source)

    def element(*index: Expr) -> Expr:
        kept = nodes.cast(nodes.load(source, index), dtype)
        return if_then_else(tirx.EQ(index[axis], nodes.cast(lane, "int32")), kept, nodes.const(0, dtype))

    masked = tile.Map.of(tile.like(source, dtype), element, reader.span)
    result = tile.new_value(source.name, (*shape[:axis], 1, *shape[axis + 1 :]), dtype)
    return [masked, tile.Reduce(result, masked.result, "sum", axis, reader.span)]
