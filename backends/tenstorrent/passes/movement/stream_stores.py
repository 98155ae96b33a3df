"""Lets the writer store a block's first tiles while the compute kernel makes the rest.

When many cores each have few blocks, they all come to their last store at once, and DRAM then takes long over it with
nothing to hide that. So such a result is pushed a subblock at a time, and the writer waits for each tile by itself.

Needs a launch of device calls only. Leaves the same stores in the same order.
"""

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from tilelang.targets.description import query

from ...ir.calls import dataflow, queues, registers, table
from ...ir.calls.row import DeviceCall
from ...ir.tensix import Tensix
from ...ir.types import LaunchType
from ...ir.values import format_of, tile_count
from ..common.kinds import launch_pass
from ..common.sections import in_kernel, kernel_of

_MOST_WAVES = 4
_WRITES = (dataflow.WRITE_PAGE, dataflow.WRITE_PAGE_ON)


@launch_pass
def stream_stores(func: PrimFunc, mod: Module) -> PrimFunc:
    cores = LaunchType.of(func).dealt_to
    count, blocks = nodes.as_int(cores.count), nodes.as_int(cores.blocks)
    if count is None or blocks is None or count <= query(mod, "dram_links") or blocks > _MOST_WAVES * count:
        return func
    body = func.body
    for value in dict.fromkeys(binding.value.args[0] for binding in _read_pointers(body)):
        body = _streamed(body, value, format_of(value).page_bytes(Tensix.of(mod).tile)) or body
    return nodes.with_body(func, body)


def _read_pointers(body: Stmt) -> list[Stmt]:
    return [stmt for stmt in nodes.find(body, tirx.Bind) if table.device_call(stmt.value) is dataflow.READ_POINTER]


def _is_one_at_a_time(making: Stmt, pack: Expr) -> bool:
    """Whether each section of DST packs one tile, which follows the last one's."""
    loops = [
        loop for loop in nodes.find(making, tirx.For) if any(pack.same_as(x) for x in nodes.find(loop, nodes.Call))
    ]
    return len(loops) == 1 and pack.args[-1].same_as(loops[0].loop_var) and registers.RELEASE in table.rows_in(loops[0])


def _streamed(body: Stmt, value: Buffer, page_bytes: int) -> Stmt | None:
    """None unless one op packs `value` in order, in several subblocks, and one store of whole tiles takes it."""
    sections = [stmt for stmt in nodes.find(body, tirx.AttrStmt) if kernel_of(stmt) and nodes.mentions(stmt, [value])]
    if [kernel_of(section) for section in sections] != ["compute", "writer", "writer", "writer"]:
        return None
    making, waiting, storing, popping = sections
    packs = [call for call in nodes.find(making, nodes.Call) if table.device_call(call) in registers.PACKS]
    if len(packs) != 1 or table.rows_in(waiting) != [queues.WAIT] or set(table.rows_in(storing)).isdisjoint(_WRITES):
        return None
    row = table.device_call(packs[0])
    assert row is not None
    tiles = nodes.as_int(
        row.arguments(packs[0]).get("count", 1 if _is_one_at_a_time(making, packs[0]) else tile_count(value))
    )
    if tiles is None or tiles == tile_count(value):
        return None
    (pointer,) = (binding.var for binding in _read_pointers(storing))

    def call(row: DeviceCall, count: Expr | int, at: Stmt) -> Stmt:
        return row.stmt(value, count, span=at.span)

    def by_subblock(stmt: Stmt) -> Stmt:
        row = table.device_call(stmt)
        if row in (queues.RESERVE, queues.PUSH):
            return nodes.seq([])
        if row in registers.PACKS and "count" not in row.params:
            return row.stmt(*stmt.value.args[:-1], 0, span=stmt.span)  # its place counts from what has been pushed
        if row is registers.AWAIT_DST:
            return nodes.seq([call(queues.RESERVE, tiles, stmt), stmt])
        return nodes.seq([stmt, call(queues.PUSH, tiles, stmt)]) if row is registers.RELEASE else stmt

    def by_tile(stmt: Stmt) -> Stmt:
        if (row := table.device_call(stmt)) not in _WRITES or row is None:
            return stmt
        offset = nodes.substitute(row.arguments(stmt.value)["address"], {pointer: 0})
        return nodes.seq([call(queues.WAIT, nodes.Analyzer().simplify(offset // page_bytes + 1), stmt), stmt])

    # Tiles past the tensor's edge are not stored, and must still have come before the pop.
    new = {
        making: nodes.rewrite(making, tirx.Evaluate, by_subblock),
        waiting: nodes.seq([]),
        storing: nodes.rewrite(storing, tirx.Evaluate, by_tile),
        popping: in_kernel("writer", [waiting.body, popping.body], popping.span),
    }
    return nodes.rewrite(body, tirx.AttrStmt, lambda stmt: new.get(stmt, stmt))
