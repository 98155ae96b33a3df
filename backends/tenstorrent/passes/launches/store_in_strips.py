"""Finishes and stores a loop's sum a strip of tiles at a time, where no later block would hide that work.

The writer then sends one strip while the SFPU makes the next. It is for a last map that takes long: one with a
function, or one whose result is to be encoded.

Needs tile IR whose blocks have their size and whose maps are fused.
"""

import math
from collections import Counter
from dataclasses import replace

from tilelang.ir import nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Module, PrimFunc, Stmt
from tilelang.ir.scalar_ops import scalar_op
from tilelang.targets.description import query

from ...ir.tensix import Tensix, option
from ...ir.tensors import Placement, placement_of
from ...ir.types import ProgramType
from ..common.kinds import launch_pass
from ..common.storage import encoding_of


@launch_pass
def store_in_strips(func: PrimFunc, mod: Module) -> PrimFunc:
    (launch,), program, tensix = launches(func), ProgramType.of(mod["main"]), Tensix.of(mod)
    blocks = math.prod(nodes.as_int(extent) or math.inf for extent in launch.grid)
    if blocks > math.prod(query(mod, "grid")) or program.is_exact or not option(mod, "resize_blocks"):
        return func
    ops = list(tile.ops_in(func.body))
    readers = Counter(operand for op in ops for operand in op.operands)
    loaded = {op.window.source for op in ops if isinstance(op, tile.Load)}

    def suits(op: tile.Map, store: tile.Store) -> bool:
        tensor, shape = store.window.source, nodes.static_shape(op.result)
        is_plain = not store.combine and tensor not in loaded and placement_of(tensor) is Placement.DRAM
        if not (is_plain and store.source.same_as(op.result) and readers[op.result] == 1):
            return False
        if len(shape) != 2 or shape != _long_extents(store) or shape[0] % tensix.tile or shape[0] == tensix.tile:
            return False
        if math.prod(tensix.tile_counts(op.result)) <= tensix.dst_tiles:  # such a sum is finished in DST
            return False
        is_encoded = encoding_of(tensor.name, nodes.dtype_of(tensor), mod) is not None
        is_long = is_encoded or any(map(scalar_op, nodes.find(op.expr, nodes.Call)))
        return is_long and any(map(tile.is_state, op.operands)) and _reads_rows_in_place(op)

    statements = nodes.statements(launch.body)
    last = [tile.parse(stmt) for stmt in statements[-2:]]
    if len(statements) < 3 or not tile.is_value_allocation(statements[-3]):
        return func
    if not (isinstance(last[0], tile.Map) and isinstance(last[1], tile.Store) and suits(last[0], last[1])):
        return func
    body = nodes.seq([*statements[:-3], _in_strips(last[0], last[1], tensix.tile)])
    return nodes.with_body(func, launch.with_body(body).to_stmt())


def _long_extents(store: tile.Store) -> tuple[int, ...]:
    return tuple(int(extent) for extent in nodes.extents_of(store.window) if int(extent) > 1)


def _reads_rows_in_place(op: tile.Map) -> bool:
    used = (index for load in nodes.find(op.expr, nodes.Load) for index in load.indices)
    return all(index.same_as(op.axes[0]) or not nodes.mentions(index, op.axes[:1]) for index in used)


def _in_strips(op: tile.Map, store: tile.Store, side: int) -> Stmt:
    (rows, columns), strip = nodes.static_shape(op.result), nodes.var("strip")
    result = tile.new_value(op.result.name, (side, columns), nodes.dtype_of(op.result))
    made = tile.Map.of(result, lambda row, column: op.at([strip * side + row, column]), op.span)
    starts, extents = list(nodes.starts_of(store.window)), [int(each) for each in nodes.extents_of(store.window)]
    axis = extents.index(rows)
    starts[axis], extents[axis] = starts[axis] + nodes.cast(strip * side, nodes.dtype_of(starts[axis])), side
    stored = replace(store, source=result, window=nodes.region(store.window.source, starts, extents))
    return nodes.loop(strip, rows // side, nodes.seq(tile.emit_all(made, stored)), span=op.span)
