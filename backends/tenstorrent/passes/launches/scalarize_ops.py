"""Turns the ops that tiles cannot run at all into scalar code.

No tile format holds 64 bits, so such values stay in scratch. And where scalar code updates a tensor atomically, all
its other atomic updates must take the same lock.

Needs tile IR.
"""

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes, ops, tile
from tilelang.ir.nodes import Module, PrimFunc
from tilelang.transform.scalar_code import scratch_like

from ...ir.formats import WIDE
from ...ir.tensors import Placement, placement_of
from ..common.cutting import Cutter
from ..common.element_loops import as_scalar_code, with_ops_rewritten
from ..common.kinds import launch_pass


@launch_pass
def scalarize_ops(func: PrimFunc, _mod: Module) -> PrimFunc:
    results = (op.result for op in tile.ops_in(func.body) if op.result is not None)
    in_scratch = {value: scratch_like(value) for value in results if nodes.dtype_of(value) in WIDE}
    locked = {update.target.source for update in ops.AtomicUpdate.all_in(func.body)}
    if not in_scratch and not locked:
        return func
    analyzer = indices.analyzer_for(func)

    def is_refused(op: tile.Map) -> bool:
        return not in_scratch.keys().isdisjoint(op.operands)

    def expand(op: tile.TileOp) -> list[tile.TileOp]:
        if wide := [value for value in (op.result, *op.operands) if value is not None and value in in_scratch]:
            if isinstance(op, tile.Store) and placement_of(op.window.source) is Placement.PRINTER:
                message = f"Tenstorrent cannot print data of dtype {nodes.dtype_of(wide[0])}"
                raise CompileError(message, op.span, "convert it to 32 bits first")
            reason = f"{wide[0].name} is {nodes.dtype_of(wide[0])}"
            if isinstance(op, tile.Map):
                return Cutter(op, analyzer, is_refused, lambda _part: reason, in_scratch).ops()
            return as_scalar_code(op, reason, in_scratch)
        if isinstance(op, tile.Store) and op.combine and op.window.source in locked:
            return as_scalar_code(op, f"other atomic updates of {op.window.source.name} are scalar")
        return [op]

    body = nodes.rewrite(func.body, tirx.AllocBuffer, lambda stmt: nodes.seq([]) if stmt.buffer in in_scratch else stmt)
    return with_ops_rewritten(nodes.with_body(func, body), expand)
