"""Drops the ops whose results reach no store, and the loops, branches and states that this leaves empty.

Needs tile IR.
"""

from tvm import tirx

from ..ir import nodes, tile
from ..ir.launch import launches
from ..ir.liveness import Live, Liveness, tile_effects
from ..ir.nodes import Module, PrimFunc, Stmt
from .scalar_code import allocate_scratch


@nodes.function_pass
def remove_dead_ops(func: PrimFunc, _mod: Module) -> PrimFunc:
    return without_dead_ops(func)


def without_dead_ops(func: PrimFunc) -> PrimFunc:
    kept = []
    for launch in launches(func):
        body = _live_part(launch.body, frozenset(), Liveness(tile_effects))
        written = {op.result for op in tile.ops_in(body)}
        parts = [
            stmt
            for stmt in nodes.statements(body)
            if not (isinstance(stmt, tirx.AllocBuffer) and tile.is_state(stmt.buffer)) or stmt.buffer in written
        ]
        if written or nodes.find(body, tirx.AssertStmt):
            kept.append(launch.with_body(allocate_scratch(nodes.seq(parts))).to_stmt())
    return nodes.with_body(func, nodes.seq(kept))


def _live_part(body: Stmt, live: Live, liveness: Liveness) -> Stmt:
    parts = []
    for stmt, before, after in liveness.annotate(body, live):
        if op := tile.parse(stmt):
            if op.result is None or op.result in after:
                parts += tile.emit(op)
        elif bodies := nodes.bodies(stmt):
            bodies = [_live_part(inner, liveness.after_bodies(stmt, before, after), liveness) for inner in bodies]
            if any(map(nodes.statements, bodies)):
                parts.append(nodes.with_bodies(stmt, bodies))
        elif not tile.is_value_allocation(stmt):
            parts.append(stmt)
    return nodes.seq(parts)
