"""Turns each map's expression into a tree of device calls, one for each operation, all of them on the SFPU.

Needs values with their tile axes last. Later passes make the tree cheaper, and fit it to DST.
"""

from collections.abc import Iterator
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Expr, Module, PrimFunc
from tilelang.ir.scalar_ops import SCALAR_OPS, as_choice, scalar_op

from ...ir.tensix import Tensix, option
from ...ir.types import LaunchType
from ..common.kinds import launch_pass
from ..vectors.expr import LANE_NUMBERS, constant
from ..vectors.translate import Translator


@launch_pass
def vectorize_maps(func: PrimFunc, mod: Module) -> PrimFunc:
    tensix, analyzer = Tensix.of(mod), indices.analyzer_for(func)
    lane_numbers = constant(LANE_NUMBERS, tensix.tile)
    launches = filter(None, map(LaunchType.find, mod.functions.values()))
    loaded = {view.tensor for launch in launches for view in launch.tensors.values() if view.is_read}
    stores = (op for op in tile.ops_in(func.body) if isinstance(op, tile.Store))
    downloaded = {
        op.source for op in stores if op.window.source.name not in loaded and not tile.is_scratch(op.window.source)
    }

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Map):
            if option(mod, "assume_finite"):
                op = replace(op, expr=nodes.rewrite(op.expr, (nodes.Call, tirx.Select), _without_kept_nan))
            dtype = nodes.dtype_of(op.result)
            is_rounded_later = dtype == "float16" and op.result in downloaded  # by the host
            expr = Translator(op, analyzer, tensix, lane_numbers).translate(is_rounded_later)
            op = replace(op, expr=nodes.cast(expr, dtype))
        yield op

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


def _without_kept_nan(expr: Expr) -> Expr:
    """`x if isnan(x) else y` is `y`, as that choice serves only to pass a NaN on."""
    if (choice := as_choice(expr)) is None:
        return expr
    test, kept, other = choice
    return other if scalar_op(test) is SCALAR_OPS["isnan"] and nodes.equal(test.args[0], kept) else expr
