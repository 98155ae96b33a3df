"""Lets a writer that also loads fetch the next block's operands before it stores this block's results.

Otherwise it waits for the results first, and the compute kernel then waits for it. It applies to a loop whose stores
all come after its loads, whatever their number and their branches, and go to tensors that nothing reads. Each must be
of a result of the compute kernel, whose buffer has room for two trips' results. That kernel then never waits for a
store that has been put off, so this adds no deadlock.

Needs the three kernels, and the depths of their buffers. Leaves the same stores in the same order.
"""

import math
from collections import defaultdict

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc, Stmt, Var

from ...ir.calls import dataflow, pieces, queues, table
from ...ir.program import launch_of
from ...ir.types import KernelType
from ..common.kinds import kernel_pass
from .delay_line import DelayLine, calls_only, can_delay, constant_trips

# A store to a tensor that is read ends in a write barrier, which is not among these.
_PLAIN = {
    queues.WAIT,
    dataflow.READ_POINTER,
    dataflow.WRITE_PAGE,
    dataflow.WRITE_PAGE_ON,
    pieces.WRITE,
    dataflow.WRITES_FLUSHED,
    dataflow.WRITES_FLUSHED_ON,
    dataflow.TEST_SQUARES,
    queues.POP,
}


@kernel_pass
def store_behind(func: PrimFunc, mod: Module) -> PrimFunc:
    kernel = KernelType.of(func)
    if kernel.kind != "writer":
        return func
    (compute,) = (
        other
        for other in mod.functions.values()
        if (own := KernelType.find(other)) and (own.launch, own.kind) == (kernel.launch, "compute")
    )
    results = {s.value.args[0] for s in nodes.find(compute.body, tirx.Evaluate) if table.device_call(s) is queues.PUSH}
    room = {queue.variable: queue.buffer.pages for queue in launch_of(func, mod).queues if queue.variable in results}
    return nodes.with_body(func, _with_late_stores(func.body, room))


def _with_late_stores(body: Stmt, room: dict[Var, int]) -> Stmt:
    parts = []
    for stmt in nodes.statements(body):
        is_loop = isinstance(stmt, tirx.For | tirx.While) and constant_trips(stmt) != 1
        stores = _last_stores(stmt.body) if is_loop else []
        if stores and _can_wait(nodes.seq(stores), stmt, room):
            line = DelayLine("store", [nodes.seq(stores)], stmt, 1)
            late = [line.run(0), *line.shift(0, stores[0].span)]
            parts += [*line.declarations, _replaced(stmt, stores, late), line.run(0)]
        else:
            parts.append(nodes.with_bodies(stmt, [_with_late_stores(inner, room) for inner in nodes.bodies(stmt)]))
    return nodes.seq(parts)


def _last_stores(body: Stmt) -> list[Stmt]:
    """The run of statements that has all of a body's waits for tiles, if loads come before it in its own sequence."""
    parts = nodes.statements(body)
    waiting = [place for place, stmt in enumerate(parts) if queues.WAIT in table.rows_in(stmt)]
    if not waiting:
        return []
    if len(waiting) == 1 and queues.PUSH in table.rows_in(only := parts[waiting[0]]):
        arms = [inner for inner in nodes.bodies(only) if queues.WAIT in table.rows_in(inner)]
        return _last_stores(arms[0]) if len(arms) == 1 else []
    follows_loads = any(queues.PUSH in table.rows_in(stmt) for stmt in parts[: waiting[0]])
    first = waiting[0]
    while first and _is_read_pointer(parts[first - 1]):  # a store that waits for each tile takes its address first
        first -= 1
    return parts[first:] if follows_loads else []


def _is_read_pointer(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.Bind) and table.device_call(stmt.value) is dataflow.READ_POINTER


def _can_wait(stores: Stmt, loop: Stmt, room: dict[Var, int]) -> bool:
    if not calls_only(stores, _PLAIN) or not can_delay(stores, loop):
        return False
    # An address that is taken ahead of the stores would be that of the block which is still held back.
    pointers = {bind.var for bind in nodes.find(loop, tirx.Bind) if _is_read_pointer(bind)}
    if nodes.mentions(stores, pointers - {bind.var for bind in nodes.find(stores, tirx.Bind)}):
        return False
    return all(2 * pages <= room.get(queue, 0) for queue, pages in _popped(stores).items())


def _popped(body: Stmt) -> dict[Var, float]:
    """The most pages that `body` can pop from each queue."""
    pages: dict[Var, float] = defaultdict(float)
    for stmt in nodes.statements(body):
        if table.device_call(stmt) is queues.POP:
            pages[stmt.value.args[0]] += int(stmt.value.args[1])
        repeats = (constant_trips(stmt) or math.inf) if isinstance(stmt, tirx.For | tirx.While) else 1
        for inner in nodes.bodies(stmt):
            for queue, count in _popped(inner).items():
                pages[queue] += count * repeats
    return pages


def _replaced(body: Stmt, old: list[Stmt], new: list[Stmt]) -> Stmt:
    """`body` with `new` for the statements `old`, which end one of its sequences."""
    parts: list[Stmt] = []
    for stmt in nodes.statements(body):
        if stmt.same_as(old[0]):
            return nodes.seq([*parts, *new])
        parts.append(nodes.with_bodies(stmt, [_replaced(inner, old, new) for inner in nodes.bodies(stmt)]))
    return nodes.seq(parts)
