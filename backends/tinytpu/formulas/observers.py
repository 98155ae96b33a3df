"""Prints and assertions only observe a kernel, and TinyTPU has no instruction for either."""

from tvm import tirx

from tilelang.ir import nodes, ops
from tilelang.ir.nodes import Module, PrimFunc, Stmt
from tilelang.transform.probes import places, replaced


def is_observer(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.AssertStmt) or ops.Print.match(stmt) is not None


def without_observers(func: PrimFunc) -> PrimFunc:
    changes = {place.path: nodes.seq([]) for place in places(func) if is_observer(place.stmt)}
    return replaced(func, changes, []) if changes else func


@nodes.function_pass
def drop_observers(func: PrimFunc, _mod: Module) -> PrimFunc:
    """Takes out the prints and assertions, which are the host's work."""
    return without_observers(func)
