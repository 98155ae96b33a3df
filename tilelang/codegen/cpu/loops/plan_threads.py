"""Marks the launches whose blocks may run at the same time, and locks their atomic updates.

Blocks run together unless one might read what another writes. Updates that blocks may make to one element are
done under a lock, which is taken once for a whole tile of them. Needs tile ops on tensors to be loops.
"""

import math
from collections.abc import Collection

from tvm import tirx

from ....ir import nodes
from ....ir.launch import Launch
from ....ir.nodes import Buffer, Module, PrimFunc, Stmt
from ....ir.ops import GEMM, AtomicUpdate
from ..analysis.dependence import Footprint, are_separated_by
from ..analysis.ranges import Ranges
from ..calls import LOCK, UNLOCK, marked_as_threaded
from ..printing import has_prints

_LEAST_WORK = 1 << 15  # stores that a launch must make before waking other threads can pay


@nodes.function_pass
def plan_threads(func: PrimFunc, _mod: Module) -> PrimFunc:
    ranges = Ranges(func)

    def plan(loop: Stmt) -> Stmt:
        if (launch := Launch.match(loop)) is None or _work(loop, ranges) < _LEAST_WORK:
            return loop
        if (contended := _contended_tensors(launch, ranges)) is None:
            return loop
        return marked_as_threaded(launch.with_body(_locking(launch.body, contended)))

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.For, plan))


@nodes.function_pass
def expand_atomics(func: PrimFunc, _mod: Module) -> PrimFunc:
    """Turns atomic updates, which by now no other thread can come between, into loads and stores."""
    return nodes.with_body(func, _without_atomics(func.body))


def _without_atomics(body: Stmt) -> Stmt:
    def plain(stmt: Stmt) -> Stmt:
        return update.as_plain() if (update := AtomicUpdate.match(stmt)) else stmt

    return nodes.rewrite(body, (tirx.Evaluate, tirx.Bind), plain)


def _work(stmt: Stmt, ranges: Ranges) -> float:
    """About how many stores it makes at most."""
    if isinstance(stmt, tirx.While):
        return math.inf
    if gemm := GEMM.match(stmt):
        sizes = [math.prod(ranges.of(extent)[1] for extent in nodes.extents_of(gemm[name])) for name in "abc"]
        return math.sqrt(math.prod(sizes))
    inner = sum(_work(part, ranges) for body in nodes.bodies(stmt) for part in nodes.statements(body))
    return max(inner, 1) * (max(ranges.of(stmt.extent)[1], 1) if isinstance(stmt, tirx.For) else 1)


def _contended_tensors(launch: Launch, ranges: Ranges) -> set[Buffer] | None:
    """The tensors whose atomic updates need the lock, or None if the blocks must run in turn."""
    axes = [var for var in launch.block_vars if ranges.of(var)[1] > 0]
    if not axes or has_prints(launch.body):
        return None
    body, updates = Footprint(_without_atomics(launch.body)), AtomicUpdate.all_in(launch.body)
    contended = set()
    for buffer in body.written - body.defined:
        touches = body.accesses[buffer]
        if all(touch.store is not None for touch in touches):
            continue
        if not are_separated_by(axes, touches, body.changed, ranges):
            # As a plain update, each atomic one is a load and a store.
            if len(touches) != 2 * sum(update.target.source.same_as(buffer) for update in updates):
                return None
            contended.add(buffer)
    return contended


def _locking(body: Stmt, contended: Collection[Buffer]) -> Stmt:
    parts = []
    for stmt in nodes.statements(body):
        if not any(update.target.source in contended for update in AtomicUpdate.all_in(stmt)):
            parts.append(stmt)
        elif AtomicUpdate.match(stmt) or _is_short_nest(stmt):
            parts += [nodes.call_stmt(LOCK, []), stmt, nodes.call_stmt(UNLOCK, [])]
        else:
            parts.append(nodes.with_bodies(stmt, [_locking(inner, contended) for inner in nodes.bodies(stmt)]))
    return nodes.seq(parts)


def _is_short_nest(stmt: Stmt) -> bool:
    """Whether it is loops round a body without any, so that it does little else than its updates."""
    if not isinstance(stmt, tirx.For):
        return False
    inner = [part for part in nodes.statements(stmt.body) if nodes.find(part, (tirx.For, tirx.While))]
    if inner:
        return len(inner) == 1 and _is_short_nest(inner[0])
    return not any(map(GEMM.match, nodes.find(stmt.body, tirx.Evaluate)))
