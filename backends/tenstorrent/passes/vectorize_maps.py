"""Turns each map's expression into a tree of device calls that fits DST.

Needs values with their tile axes last. A subtree that leaves too few slots for the rest becomes a map of its own.
"""

from collections.abc import Iterator
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc

from ..calls import table
from .separate_launches import is_exact
from .tensix import Tensix
from .vector_expr import LANE_NUMBERS, call_of, constant, is_vector, slots_needed, vector
from .vectorize import Vectorizer, as_vector


@nodes.function_pass
def vectorize_maps(func: PrimFunc, mod: Module) -> PrimFunc:
    tensix, analyzer = Tensix.of(mod), indices.analyzer_for(func)
    lane_numbers = constant(LANE_NUMBERS, tensix.tile)
    reloaded = {
        op.window.source
        for f in mod.functions.values()
        for op in tile.ops_in(f.body)
        if isinstance(op, tile.Load)
    }
    downloaded = {
        op.source
        for op in tile.ops_in(func.body)
        if isinstance(op, tile.Store) and op.window.source not in reloaded
    }

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Map):
            vectorizer = Vectorizer(op, analyzer, tensix, is_exact(func), lane_numbers)
            expr = as_vector(vectorizer.value(_without_final_rounding(op, downloaded)))
            spills: list[tile.TileOp] = []
            op = replace(
                op, expr=nodes.cast(_fit(expr, op, tensix.dst_tiles, spills), nodes.dtype_of(op.result))
            )
            yield from spills
        yield op

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


def _without_final_rounding(op: tile.Map, downloaded: set[Buffer]) -> Expr:
    """The packer rounds to bfloat16, and the host rounds to float16 what only it will read."""
    dtype = nodes.dtype_of(op.result)
    is_rounded_later = dtype == "bfloat16" or (dtype == "float16" and op.result in downloaded)
    return op.expr.value if is_rounded_later and isinstance(op.expr, tirx.Cast) else op.expr


def _fit(expr: Expr, op: tile.Map, capacity: int, spills: list[tile.TileOp]) -> Expr:
    call = call_of(expr)
    if call is None or not any(map(is_vector, expr.args)):
        return expr
    operands = [_fit(operand, op, capacity, spills) for operand in expr.args]
    while slots_needed(vector(call, *operands)) > capacity:
        hungriest = max(
            (n for n, x in enumerate(operands) if is_vector(x)), key=lambda n: slots_needed(operands[n])
        )
        result = tile.like(op.result, "float32", f"{op.result.name}_part")
        part = replace(op, expr=operands[hungriest])
        spills.append(tile.Map.of(result, lambda *index, part=part: part.at(index), op.span))
        operands[hungriest] = vector(table.COPY, nodes.load(result, op.axes))
    return vector(call, *operands)
