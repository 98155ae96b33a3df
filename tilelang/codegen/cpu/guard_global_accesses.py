"""Makes a read outside a tensor give its safe value, and drops a write outside it."""

from tvm import tirx

from ...ir import nodes
from ...ir.launch import safe_value
from ...ir.nodes import Expr, Load, Module, PrimFunc, Stmt
from .exprs import choose, is_inside, let


@nodes.function_pass
def guard_global_accesses(func: PrimFunc, _mod: Module) -> PrimFunc:
    def guard_load(load: Load) -> Expr:
        tensor = load.source
        if nodes.scope_of(tensor) != nodes.GLOBAL:
            return load
        safe = safe_value(func, tensor)
        return let(load.indices, lambda *at: choose(is_inside(tensor, at), nodes.load(tensor, at), safe))

    def guard_store(store: Stmt) -> Stmt:
        if nodes.scope_of(store.buffer) != nodes.GLOBAL:
            return store
        return tirx.IfThenElse(is_inside(store.buffer, store.indices), store, None, store.span)

    body = nodes.rewrite(func.body, Load, guard_load)
    return nodes.with_body(func, nodes.rewrite(body, tirx.BufferStore, guard_store))
