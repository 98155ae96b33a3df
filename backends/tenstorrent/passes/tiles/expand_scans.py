"""Turns each scan into maps.

The SFPU scans the rows of one tile. What comes before a tile is found by doubling: each tile's total is added
to the tile 1, then 2, then 4 further on. A scan along a batch axis needs only the doubling. Needs values with
their tile axes last and their padding masked.
"""

from collections.abc import Iterator

from tilelang.ir import nodes, ops, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc
from tilelang.ir.scalar_ops import if_then_else

from ...ir.calls import sfpu
from ...ir.calls.row import DeviceCall
from ...ir.formats import kind_of
from ...ir.tensix import Tensix
from ..common.kinds import launch_pass
from ..vectors.expr import across_lanes


@launch_pass
def expand_scans(func: PrimFunc, mod: Module) -> PrimFunc:
    side = Tensix.of(mod).tile
    return nodes.with_body(
        func, tile.rewrite_ops(func.body, lambda op: _maps(op, side) if isinstance(op, tile.Scan) else [op])
    )


def _maps(op: tile.Scan, side: int) -> Iterator[tile.Map]:
    shape = nodes.static_shape(op.source)
    lane_axis, reduction = op.dim - (len(shape) - 2), ops.REDUCTIONS[op.kind]
    dtype = "float32" if nodes.is_float(nodes.dtype_of(op.result)) else nodes.dtype_of(op.result)
    identity = nodes.const(reduction.identity(dtype), dtype)
    step = side if lane_axis >= 0 else 1
    end = -(-shape[op.dim] // step) * step

    def element(value: Buffer, index: tuple[Expr, ...]) -> Expr:
        return nodes.cast(nodes.load(value, index), dtype)

    def earlier(value: Buffer, index: tuple[Expr, ...], distance: int) -> Expr:
        place = index[op.dim] + (distance if op.reverse else -distance)
        moved = (*index[: op.dim], place, *index[op.dim + 1 :])
        return if_then_else(place < end if op.reverse else place >= 0, element(value, moved), identity)

    def within_tile(call: DeviceCall, index: tuple[Expr, ...]) -> Expr:
        terms = element(op.source, index)
        return across_lanes(call, terms, lane_axis) if lane_axis >= 0 else terms

    totals, distance, name = None, step, f"{op.result.name}_totals"
    if shape[op.dim] > step:
        fold = sfpu.FOLD_ROWS[op.kind, kind_of(dtype)]
        totals = tile.Map.of(tile.like(op.source, dtype, name), lambda *i: within_tile(fold, i), op.span)
        yield totals
    while totals is not None and distance + step < shape[op.dim]:

        def doubled(*index: Expr, value: Buffer = totals.result, distance: int = distance) -> Expr:
            return reduction.combine_exprs(earlier(value, index, distance), element(value, index))

        totals, distance = tile.Map.of(tile.like(op.source, dtype, name), doubled, op.span), 2 * distance
        yield totals

    def scanned(*index: Expr) -> Expr:
        local = within_tile(sfpu.SCAN_ROWS[op.kind, kind_of(dtype), op.reverse], index)
        return local if totals is None else reduction.combine_exprs(earlier(totals.result, index, step), local)

    yield tile.Map.of(op.result, scanned, op.span)
