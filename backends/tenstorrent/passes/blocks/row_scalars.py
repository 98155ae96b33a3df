"""Loads the integers that a block fetches for its maps alone, such as a row's label or its length.

A fetch is one number for the whole block, and so keeps it from stacking. A loaded value can have one for each row.
"""

from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Stmt, Var

from .block import Block


def with_scalars_loaded(block: Block, variable: Var) -> Block:
    """Those that differ along the block axis `variable`."""
    maps = [op for op in block.ops if isinstance(op, tile.Map)]
    steering = tile.rewrite_ops(block.body, lambda op: [] if isinstance(op, tile.Map) else [op])
    places = [nodes.rewrite(steering, tirx.Bind, lambda stmt: tirx.Evaluate(stmt.value))]
    places += [index for op in maps for load in tile.tile_loads(op.expr) for index in load.indices]
    loads = {}
    for stmt in nodes.find(block.body, tirx.Bind):
        element = tile.fetched(stmt)
        if element is None or nodes.dtype_of(element) != "int32" or nodes.mentions(places, [stmt.var]):
            continue
        if not nodes.mentions(element, [variable]):
            continue
        window = nodes.region(element.source, element.indices, [1] * len(element.indices))
        value = tile.new_value(element.source.name, (1,), "int32")
        loads[stmt.var] = tile.Load(value, window, indices.ragged_axes(block.analyzer, window), stmt.span)
    if not loads:
        return block

    def loaded(stmt: Stmt) -> Stmt:
        return nodes.seq(tile.emit(loads[stmt.var])) if stmt.var in loads else stmt

    elements = {name: nodes.load(op.result, [0]) for name, op in loads.items()}
    return replace(block, body=nodes.substitute(nodes.rewrite(block.body, tirx.Bind, loaded), elements))
