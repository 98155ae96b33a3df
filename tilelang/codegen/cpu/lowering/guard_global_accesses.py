"""Makes a read outside a tensor give its safe value, and drops a write outside it.

Only the axes along which the ranges of the loops prove nothing are tested.

Needs tensors that still have their axes.
"""

from collections.abc import Sequence

from tvm import tirx

from ....ir import nodes
from ....ir.launch import safe_value
from ....ir.nodes import Buffer, Expr, Load, Module, PrimFunc, Stmt
from ..analysis.ranges import Ranges
from ..exprs import all_true, choose, is_below, let


@nodes.function_pass
def guard_global_accesses(func: PrimFunc, _mod: Module) -> PrimFunc:
    ranges = Ranges(func)

    def unproved_axes(buffer: Buffer, indices: Sequence[Expr]) -> list[int]:
        return ranges.unproved_axes(buffer, indices) if nodes.scope_of(buffer) == nodes.GLOBAL else []

    def guard_load(load: Load) -> Expr:
        tensor = load.source
        if not (axes := unproved_axes(tensor, load.indices)):
            return load
        safe = safe_value(func, tensor)
        return let(load.indices, lambda *at: choose(_is_inside(tensor, at, axes), nodes.load(tensor, at), safe))

    def guard_store(store: Stmt) -> Stmt:
        if not (axes := unproved_axes(store.buffer, store.indices)):
            return store
        return tirx.IfThenElse(_is_inside(store.buffer, store.indices, axes), store, None, store.span)

    body = nodes.rewrite(func.body, tirx.BufferStore, guard_store)
    return nodes.with_body(func, nodes.rewrite(body, Load, guard_load))


def _is_inside(tensor: Buffer, indices: Sequence[Expr], axes: Sequence[int]) -> Expr:
    return all_true([is_below(indices[axis], tensor.shape[axis]) for axis in axes])
