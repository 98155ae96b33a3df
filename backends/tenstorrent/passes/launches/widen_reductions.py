"""Makes reductions and scans of bools and narrow integers work on int32, which is what DST holds.

The cast back wraps a sum as adding in the narrow type would have, and turns any count of bools into a bool.

Needs tile IR.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Module, PrimFunc

from ..common.kinds import launch_pass


@launch_pass
def widen_reductions(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, tile.rewrite_ops(func.body, _expand))


def _expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
    if not isinstance(op, tile.Reduce | tile.Scan) or nodes.is_float(dtype := nodes.dtype_of(op.result)):
        yield op
        return
    wide = dtype if dtype == "uint32" else "int32"
    if nodes.dtype_of(op.source) != wide:
        terms = _cast(op.source, tile.like(op.source, wide, f"{op.source.name}_wide"), op)
        op = replace(op, source=terms.result)
        yield terms
    if dtype == wide:
        yield op
    else:
        total = replace(op, result=tile.like(op.result, wide, f"{op.result.name}_wide"))
        yield from (total, _cast(total.result, op.result, op))


def _cast(source: nodes.Buffer, result: nodes.Buffer, op: tile.TileOp) -> tile.Map:
    return tile.Map.of(result, lambda *index: nodes.load(source, index), op.span)
