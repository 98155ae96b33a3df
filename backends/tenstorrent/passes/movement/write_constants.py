"""Makes each constant tile once on a core. The writer does it, as it has nothing to store yet.

Needs the calls that read these tiles, and buffers that have no places yet.
"""

from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt

from ...ir.calls import dataflow, queues
from ...ir.formats import Format
from ..common.kinds import launch_pass
from ..common.sections import in_kernel
from ..vectors.expr import CONSTANT, HALF_SCALER, LANE_NUMBERS, SCALER, WIDE_SCALER

_WRITERS = {
    LANE_NUMBERS: dataflow.WRITE_LANE_NUMBERS,
    SCALER: dataflow.WRITE_SCALER[Format.BFLOAT16],
    WIDE_SCALER: dataflow.WRITE_SCALER[Format.FLOAT32],
    HALF_SCALER: dataflow.WRITE_SCALER[Format.FLOAT16],
}


@launch_pass
def write_constants(func: PrimFunc, _mod: Module) -> PrimFunc:
    body = func.body
    for tile in dict.fromkeys(nodes.find(body, nodes.Var)):
        if nodes.is_buffer(tile) and nodes.scope_of(tile) == CONSTANT:
            body = _with_constant(tile, body, nodes.statements(func.body)[-1].span)
    return nodes.with_body(func, body)


def _with_constant(tile: Buffer, body: Stmt, span: nodes.Span | None) -> Stmt:
    reserve, push, wait, pop = (
        row.stmt(tile, 1, span=span) for row in (queues.RESERVE, queues.PUSH, queues.WAIT, queues.POP)
    )
    write = _WRITERS[tile.name].stmt(dataflow.WRITE_POINTER.expr(tile), span=span)
    before = [in_kernel("writer", [reserve, write, push], span), in_kernel("compute", [wait], span)]
    return nodes.seq([*before, body, in_kernel("compute", [pop], span)])
