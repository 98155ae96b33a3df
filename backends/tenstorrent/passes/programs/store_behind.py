"""Lets a writer that also loads fetch the next block's operands before it stores this block's result.

Otherwise it waits for the result first, and the compute kernel then waits for it. It applies to a writer with one
store, to a tensor that nothing reads, from a buffer of two blocks. The compute kernel then always has room for its
result, as only the one before is still to be stored.

Needs the three kernels, and the depths of their buffers.
"""

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc, Stmt

from ...ir.calls import dataflow, queues, table
from ...ir.program import declarations, launch_of
from ...ir.types import KernelType
from ..common.kinds import kernel_pass
from ..movement.transfers.counters import Counter

_STORE = [queues.WAIT, dataflow.WRITE_PAGE, dataflow.WRITES_FLUSHED, queues.POP]


@kernel_pass
def store_behind(func: PrimFunc, mod: Module) -> PrimFunc:
    if KernelType.of(func).kind != "writer" or table.rows_in(func.body).count(queues.WAIT) != 1:
        return func
    launch = launch_of(func, mod)
    bindings, body = declarations(func, launch)
    loops = [loop for loop in nodes.find(body, tirx.For) if queues.WAIT in table.rows_in(loop)]
    if not loops or queues.PUSH not in table.rows_in(loops[0]):
        return func
    block = next(seq for seq in nodes.find(loops[0], tirx.SeqStmt) if queues.WAIT in table.rows_in(seq))
    parts = nodes.statements(block)
    first = next(place for place, stmt in enumerate(parts) if queues.WAIT in table.rows_in(stmt))
    store = nodes.seq(parts[first:])
    if (
        table.rows_in(store) != _STORE
        or table.device_call(parts[first]) is not queues.WAIT
        or nodes.find(store, nodes.Load)
    ):
        return func
    queue, pages = parts[first].value.args
    pushes = (stmt for stmt in nodes.find(body, tirx.Evaluate) if table.device_call(stmt) is queues.PUSH)
    if any(push.value.args[0].same_as(queue) for push in pushes):
        return func  # it stores what it has loaded, and so never waits
    (buffer,) = (each.buffer for each in launch.queues if each.variable.same_as(queue))
    places = [v for v in dict.fromkeys(nodes.find(store, nodes.Var)) if v in _defined(body) - _defined(store)]
    if buffer.pages < 2 * int(pages) or any(nodes.dtype_of(place) != "int32" for place in places):
        return func

    owed, kept = Counter("blocks_done"), {place: Counter(f"last_{place.name}") for place in places}

    def late() -> Stmt:
        own = {variable: nodes.var(variable.name) for variable in _defined(store)}
        earlier = nodes.substitute(store, own | {place: counter.value for place, counter in kept.items()})
        return tirx.IfThenElse(owed.value > 0, earlier, None, store.span)

    span = parts[first].span
    noted = [*(counter.set(place, span) for place, counter in kept.items()), owed.increment(span)]
    body = nodes.rewrite(
        body, tirx.SeqStmt, lambda s: nodes.seq([*parts[:first], late(), *noted]) if s.same_as(block) else s
    )
    outer = nodes.statements(body)
    end = 1 + next(place for place, stmt in enumerate(outer) if queues.WAIT in table.rows_in(stmt))
    counters = [counter.declaration for counter in (owed, *kept.values())]
    return nodes.with_body(func, nodes.seq([*bindings, *counters, *outer[:end], late(), *outer[end:]]))


def _defined(body: Stmt) -> set[nodes.Var]:
    return {
        stmt.var if isinstance(stmt, tirx.Bind) else stmt.loop_var for stmt in nodes.find(body, (tirx.Bind, tirx.For))
    }
