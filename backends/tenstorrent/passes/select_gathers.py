"""Turns each gather into the writer's calls."""

from tvm import tirx

from tilelang.ir import nodes, scheduled
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt

from ..calls import dataflow, queues
from ..calls.row import DeviceCall
from ..formats import STORAGE, page_bytes
from .gather import MOVE_ELEMENT
from .kernels import in_kernel
from .tensix import Tensix
from .tiled_values import tile_count, tile_number


@nodes.function_pass
def select_gathers(func: PrimFunc, mod: Module) -> PrimFunc:
    side = Tensix.of(mod).tile

    def select(stmt: Stmt) -> Stmt:
        if scheduled.is_group(stmt) and any(nodes.op_name(c) == MOVE_ELEMENT for c in nodes.find(stmt, nodes.Call)):
            return in_kernel("writer", _gather(stmt, side), stmt.span)
        return stmt

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.AttrStmt, select))


def _gather(group: Stmt, side: int) -> list[Stmt]:
    storage = STORAGE[nodes.dtype_of(group.node)]

    def place(part: nodes.Region, pointer: DeviceCall) -> list[Expr]:
        return [
            pointer.expr(part.source) + tile_number(part) * page_bytes(storage, side),
            *nodes.starts_of(part)[-2:],
        ]

    def copy(step: Stmt) -> Stmt:
        source, target = (
            place(step.value.args[0], dataflow.READ_POINTER),
            place(step.value.args[1], dataflow.WRITE_POINTER),
        )
        return dataflow.COPY_ELEMENT[storage].stmt(*source, *target, span=step.span)

    reserve, push = (
        row.stmt(group.node, tile_count(group.node), span=group.span) for row in (queues.RESERVE, queues.PUSH)
    )
    return [reserve, nodes.rewrite(group.body, tirx.Evaluate, copy), push]
