"""Lets the reader ask for the next batches before the last one has arrived, so that DRAM's latency is paid once.

It applies to a reader that is one batch of plain reads, made again and again, into buffers that hold three blocks or
more. Each batch has a transaction id of its own, and is pushed when a later one has been asked for. The compute
kernel never waits for that: the later batch has room as soon as it has finished with the blocks that it already has.

Needs the three kernels, and the depths of their buffers.
"""

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt

from ...ir.calls import dataflow, queues, table
from ...ir.program import declarations, launch_of
from ...ir.types import KernelType
from ..common.kinds import kernel_pass
from ..common.prefetch import SPARE_BLOCKS, batches_ahead
from ..movement.transfers.counters import Counter

_IDS = 8  # transaction ids in use, from 1
_PLAIN = {queues.RESERVE, dataflow.WRITE_POINTER, dataflow.READ_PAGE, dataflow.READ_BARRIER, queues.PUSH}


@kernel_pass
def read_ahead(func: PrimFunc, mod: Module) -> PrimFunc:
    if KernelType.of(func).kind != "reader":
        return func
    launch = launch_of(func, mod)
    bindings, body = declarations(func, launch)
    rows = [row for call in nodes.find(body, nodes.Call) if (row := table.device_call(call))]
    loops = [loop for loop in nodes.find(body, tirx.For) if dataflow.READ_BARRIER in table.rows_in(loop.body)]
    if not loops or not _PLAIN.issuperset(rows) or rows.count(dataflow.READ_BARRIER) != 1:
        return func
    batch = next((seq for seq in nodes.find(loops[0], tirx.SeqStmt) if queues.PUSH in table.rows_in(seq)), None)
    pushes = [stmt for stmt in nodes.statements(batch) if table.device_call(stmt) is queues.PUSH]
    if not pushes or len(pushes) != rows.count(queues.PUSH):
        return func
    buffer_of = {queue.variable: queue.buffer for queue in launch.queues}
    pages = {push.value.args[0]: int(push.value.args[1]) for push in pushes}
    depths = {queue: buffer_of[queue].pages // count for queue, count in pages.items()}
    tiles = sum({buffer_of[queue]: count for queue, count in pages.items()}.values())
    ahead = min(batches_ahead(tiles, mod), min(depths.values()) - SPARE_BLOCKS)
    if ahead < 1:
        return func
    asked, span, starts = Counter("batches"), pushes[-1].span, []

    def pushed(number: Expr) -> Stmt:
        return nodes.seq([dataflow.READ_BARRIER_OF.stmt(tirx.truncmod(number, _IDS) + 1, span=span), *pushes])

    def early(stmt: Stmt) -> Stmt:
        row = table.device_call(stmt.value)
        if row is queues.RESERVE:
            queue = stmt.value.args[0]
            return row.stmt(queue, (tirx.min(asked.value, ahead) + 1) * pages[queue], span=stmt.span)
        if row is dataflow.WRITE_POINTER:
            queue = stmt.value.args[0]
            starts.append(tirx.Bind(nodes.var(f"{stmt.var.name}_start"), stmt.value))
            offset = tirx.truncmod(asked.value, depths[queue]) * (pages[queue] * buffer_of[queue].page_bytes)
            return tirx.Bind(stmt.var, starts[-1].var + offset, stmt.span)
        return nodes.seq([]) if row in (dataflow.READ_BARRIER, queues.PUSH) else stmt

    steps = nodes.seq(
        [
            dataflow.SET_READ_ID.stmt(tirx.truncmod(asked.value, _IDS) + 1),
            nodes.rewrite(batch, (tirx.Evaluate, tirx.Bind), early),
            tirx.IfThenElse(asked.value >= ahead, pushed(asked.value - ahead), None, span),
            asked.increment(span),
        ]
    )
    body = nodes.rewrite(body, tirx.SeqStmt, lambda seq: steps if seq.same_as(batch) else seq)
    left, first = nodes.var("batch"), tirx.max(asked.value - ahead, 0)
    rest = tirx.For(left, first, asked.value - first, tirx.ForKind.SERIAL, pushed(left), span=span)
    parts = [*bindings, *starts, asked.declaration, body, rest, dataflow.SET_READ_ID.stmt(0, span=span)]
    return nodes.with_body(func, nodes.seq(parts))
