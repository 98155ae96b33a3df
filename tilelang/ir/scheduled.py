"""Scheduled IR, and its verifier.

Each op of tile IR has become a loop nest of *steps*: copies, fills, maps, reductions and gemms whose operands
are single tiles of buffers that are laid out in tiles. A step computes into an accumulator, which is
allocated once for each subblock, and a copy then drains it. The loops may have any order and extents, and a step
has a condition round it where a split did not divide its loop.
"""

import math
from contextlib import ExitStack

from tvm import tirx

from ..errors import CompileError
from . import indices, nests, nodes, ops, tile
from .nests import Nest
from .nodes import Analyzer, Buffer, Expr, Module, PrimFunc, Region, Span, Stmt

ACCUMULATOR = "local.accumulator"
CAPACITY = "tl.accumulator_capacity"  # function attribute: how many elements the accumulator holds

_OP = "tl.op"


def group(result: Buffer, body: Stmt, span: Span | None) -> Stmt:
    """Marks the loops that compute one op's `result`."""
    return tirx.AttrStmt(result, _OP, nodes.const(0), body, span)


def is_group(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == _OP


def is_accumulator_allocation(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.AllocBuffer) and nodes.scope_of(stmt.buffer) == ACCUMULATOR


def slots_in(steps: Stmt) -> list[Region]:
    """The tiles of an accumulator that some steps work on."""
    return [part for part in nodes.find(steps, Region) if nodes.scope_of(part.source) == ACCUMULATOR]


def accumulator_of(steps: Stmt) -> Buffer:
    return slots_in(steps)[0].source


def tile_at(buffer: Buffer, position: list[Expr]) -> Region:
    """One tile of a buffer whose leading axes count tiles and whose others run within one."""
    lanes = list(buffer.shape)[len(position) :]
    return nodes.region(buffer, [*position, *[0] * len(lanes)], [*[1] * len(position), *lanes])


@nodes.function_pass
def verify_scheduled_ir(func: PrimFunc, _mod: Module) -> PrimFunc:
    """Checks that every op is scheduled, computes into an accumulator that fits, and stays in bounds."""
    analyzer, capacity = indices.analyzer_for(func), int(func.attrs[CAPACITY])
    groups = [stmt for stmt in nodes.find(func.body, tirx.AttrStmt) if is_group(stmt)]
    round_steps = {step: nest for each in groups for nest, step in nests.leaves(each.body)}
    for stmt in nodes.find(func.body, (tirx.Evaluate, tirx.BufferStore, tirx.AllocBuffer)):
        if fault := _fault(stmt, round_steps.get(stmt, Nest()), analyzer, capacity):
            raise CompileError(f"malformed scheduled IR: {fault}", stmt.span)
    return func


def _fault(stmt: Stmt, nest: Nest, analyzer: Analyzer, capacity: int) -> str | None:
    if isinstance(stmt, tirx.AllocBuffer):
        size = math.prod(nodes.static_shape(stmt.buffer))
        overflows = is_accumulator_allocation(stmt) and size > capacity
        return f"a subblock of {size} elements exceeds the accumulator's {capacity}" if overflows else None
    if isinstance(tile.parse(stmt), tile.Map | tile.Reduce | tile.Scan | tile.Gemm):
        return "an op has not been scheduled"
    step = ops.GEMM.match(stmt) or ops.REDUCE.match(stmt)
    if step and nodes.scope_of(step["c" if "c" in step else "dst"].source) != ACCUMULATOR:
        return "a step computes outside the accumulator"
    for part in nodes.find(stmt, Region):
        if nodes.scope_of(part.source) != nodes.GLOBAL and not _stays_inside(part, nest, analyzer):
            return f"a step may reach outside {part.source.name}"
    return None


def _stays_inside(part: Region, nest: Nest, analyzer: Analyzer) -> bool:
    with ExitStack() as known:
        for condition in nest.conditions:
            known.enter_context(analyzer.constraint_scope(condition))
        unproved = indices.ragged_axes(analyzer, part)
    # The analyzer makes little of a condition on several loops, so those are run through.
    for axis in unproved:
        along, size = part.region[axis], int(part.source.shape[axis])
        if not set(nodes.find(along, nodes.Var)) <= {loop.loop_var for loop in nest.loops}:
            return False
        if not all(0 <= start <= size - int(along.extent) for start in nest.values_of(along.min)):
            return False
    return True
