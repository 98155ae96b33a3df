"""Joins the tasks that each sum a stretch of one loop and add it to one window, as split-K and stream-K do."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Stmt

from .tasks import Tasks, stores_in


@dataclass(frozen=True, eq=False)
class Sums:
    """Tasks that each take a whole sum. The column `trips` of their table has the length of its loop."""

    tasks: Tasks
    trips: int


def joined(tasks: Tasks) -> Sums | None:
    """None unless each task only sums, and the stretches of each sum abut."""
    loop = _summing_loop(tasks.body)
    columns = [n for n, each in enumerate(tasks.parameters) if loop is not None and each.var.same_as(loop.extent)]
    slopes = np.array([parameter.slope for parameter in tasks.parameters])
    if not columns or not slopes.any():
        return None
    (column,), moving = columns, np.flatnonzero(slopes)[0]
    trips, first = tasks.table[:, column].clip(0), tasks.table[:, moving] // slopes[moving]
    # What the parameters would be on trip 0 is the same for all the stretches of a sum.
    origins = np.delete(tasks.table - np.outer(first, slopes), column, axis=1)
    order = np.lexsort([trips, first, *origins.T])
    trips, first, origins = trips[order], first[order], origins[order]
    goes_on = (origins[1:] == origins[:-1]).all(axis=1)
    is_plain = tasks.is_plain[order]
    if (goes_on & ((first[1:] != first[:-1] + trips[:-1]) | is_plain[1:] | is_plain[:-1])).any():
        return None
    starts = np.flatnonzero([True, *~goes_on])
    table = tasks.table[order][starts]
    table[:, column] = np.add.reduceat(trips, starts)
    return Sums(replace(tasks, table=table, is_plain=is_plain[starts]), column)


def _summing_loop(body: Stmt) -> Stmt | None:
    """The loop, if the task clears a state, adds to it there, and then adds it to a tensor that it does not read."""
    steps = [stmt for stmt in nodes.statements(body) if not isinstance(stmt, tirx.AllocBuffer)]
    loops = [n for n, stmt in enumerate(steps) if tile.parse(stmt) is None]
    if len(loops) != 1 or not isinstance(loop := steps[loops[0]], tirx.For):
        return None
    before, after = (list(tile.ops_in(nodes.seq(part))) for part in (steps[: loops[0]], steps[loops[0] + 1 :]))
    ops = list(tile.ops_in(body))
    stores, carries = stores_in(body), [op for op in ops if isinstance(op, tile.Carry)]
    if len(stores) != 1 or len(carries) != 2 or not after or after[-1] is not stores[0] or stores[0].combine != "sum":
        return None
    tensor, (cleared, carried) = stores[0].window.source, carries
    if any(isinstance(op, tile.Load) and op.window.source.same_as(tensor) for op in ops):
        return None
    inside = [tile.parse(stmt) for stmt in nodes.statements(loop.body)]
    is_cleared = cleared in before and cleared.source in {op.result for op in before if _is_zero(op)}
    if not (is_cleared and carried in inside and carried.result.same_as(cleared.result)):
        return None
    total = _followed(carried.result, list(tile.ops_in(loop.body)), _adds_to)
    stored = _followed(carried.result, after, _keeps_sums)
    return loop if total is carried and stored is stores[0] else None


def _is_zero(op: tile.TileOp) -> bool:
    return isinstance(op, tile.Map) and isinstance(op.expr, tirx.IntImm | tirx.FloatImm) and op.expr.value == 0


def _followed(
    value: Buffer, ops: list[tile.TileOp], passes_on: Callable[[tile.TileOp, Buffer], bool]
) -> tile.TileOp | None:
    """The op at which a chain of sole readers from `value` ends, each of which `passes_on` what it reads."""
    readers = [op for op in ops for operand in op.operands if operand.same_as(value)]
    if len(readers) != 1:
        return None
    return _followed(readers[0].result, ops, passes_on) if passes_on(readers[0], value) else readers[0]


def _adds_to(op: tile.TileOp, total: Buffer) -> bool:
    if isinstance(op, tile.Gemm):
        return total.same_as(op.addend) and nodes.dtype_of(total) == nodes.dtype_of(op.result)
    if not (isinstance(op, tile.Map) and isinstance(op.expr, tirx.Add)):
        return False
    return any(op.copies(term) and term.source.same_as(total) for term in (op.expr.a, op.expr.b))


def _keeps_sums(op: tile.TileOp, total: Buffer) -> bool:
    """Whether its result for a sum is the sum of its results, but for rounding."""
    if isinstance(op, tile.Reduce):
        return op.kind == "sum" and _casts_evenly(total, op.result)
    return isinstance(op, tile.Map) and _is_linear(op.expr, total)


def _is_linear(expr: Expr, total: Buffer) -> bool:
    """It reads `total` once."""
    if isinstance(expr, tirx.Cast):
        return _casts_evenly(expr.value, expr) and _is_linear(expr.value, total)
    if isinstance(expr, tirx.Mul):
        return _is_linear(expr.a, total) or _is_linear(expr.b, total)
    if isinstance(expr, tirx.Div):
        return nodes.is_float(nodes.dtype_of(expr)) and _is_linear(expr.a, total)
    return isinstance(expr, nodes.Load) and expr.source.same_as(total)


def _casts_evenly(source: Expr, result: Expr) -> bool:
    """An integer sum wraps in its own dtype."""
    dtypes = {nodes.dtype_of(source), nodes.dtype_of(result)}
    return len(dtypes) == 1 or all(map(nodes.is_float, dtypes))
