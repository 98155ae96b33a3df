"""Lets one core at a time run the subroutines that update a tensor atomically.

DRAM has no atomics. A subroutine waits for nothing but its own transfers, so the lock cannot deadlock.

Needs the calls that run subroutines, and blocks that are dealt to cores.
"""

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc, Stmt

from ...ir.calls import scalar, table
from ...ir.scalar.subroutine import Subroutine
from ...ir.types import LaunchType
from ..common.kinds import launch_pass
from .semaphores import Semaphores


@launch_pass
def lock_subroutines(func: PrimFunc, mod: Module) -> PrimFunc:
    launch = LaunchType.of(func)
    atomic = {number: each for number, each in enumerate(Subroutine.all_of(launch, mod)) if each.is_atomic}
    if not atomic or nodes.as_int(launch.dealt_to.count) == 1:
        return func
    semaphores = Semaphores(func)
    lock, core = semaphores.new("lock", atomic[min(atomic)].span), launch.dealt_to.number

    def locked(stmt: Stmt) -> Stmt:
        if table.device_call(stmt) is not scalar.RUN_SUBROUTINE or int(stmt.value.args[0]) not in atomic:
            return stmt
        acquire = scalar.ACQUIRE_LOCK.stmt(lock, core, stmt.value.args[1], span=stmt.span)
        return nodes.seq([acquire, stmt, scalar.RELEASE_LOCK.stmt(lock, core, span=stmt.span)])

    return semaphores.declared(nodes.with_body(func, nodes.rewrite(func.body, tirx.Evaluate, locked)))
