"""Joins loops of one length that work on the same data, so that a row is finished while it is in the nearest cache.

Outer loops are joined first, and then the loops that this has brought side by side. A loop that moves a tile along
the rows of a tensor trades places with the loop over those rows, so that each row is read from end to end.

Needs loops over elements, with their indices written out.
"""

from dataclasses import dataclass
from functools import cached_property

from tvm import tirx

from ....ir import nodes
from ....ir.nodes import Module, PrimFunc, Stmt
from ....ir.ops import GEMM
from ..analysis.dependence import Footprint, can_run_in_lanes, can_swap, has_own_jump, is_separated_by
from ..analysis.ranges import Ranges

_REACH = 32  # how many statements back a loop looks for a partner
_MOST_ACCESSES = 128  # in a loop that takes in another. Each join studies the whole of it again


@nodes.function_pass
def fuse_loops(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _fuse_within(func.body, Ranges(func)))


@dataclass(eq=False)
class _Item:
    stmt: Stmt

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint(self.stmt)


def _fuse_within(body: Stmt, ranges: Ranges) -> Stmt:
    stmts = _fused_side_by_side(body, ranges)
    return nodes.seq(nodes.with_bodies(s, [_fuse_within(inner, ranges) for inner in nodes.bodies(s)]) for s in stmts)


def _fused_side_by_side(body: Stmt, ranges: Ranges) -> list[Stmt]:
    items: list[_Item] = []
    for stmt in nodes.statements(body):
        for part in _rows_outermost(stmt, ranges) or [stmt]:
            items = _with_fused(items, _Item(part), ranges)
    return [item.stmt for item in items]


def _rows_outermost(steps: Stmt, ranges: Ranges) -> list[Stmt] | None:
    """`steps` inside the loop over rows that its body fuses into, if it moves along those and they are independent."""
    if not _is_candidate(steps):
        return None
    tensors = [load for load in nodes.find(steps.body, nodes.Load) if nodes.scope_of(load.source) == nodes.GLOBAL]
    walked = [load for load in tensors if nodes.mentions(list(load.indices)[-1:], [steps.loop_var])]
    if not walked or any(map(GEMM.match, nodes.find(steps.body, tirx.Evaluate))):
        return None
    parts = _fused_side_by_side(steps.body, ranges)
    allocations = [part for part in parts if isinstance(part, tirx.AllocBuffer)]
    rows = parts[-1]
    if len(parts) != len(allocations) + 1 or not _is_candidate(rows) or nodes.as_int(rows.extent) is None:
        return None
    body = Footprint(rows.body)
    places = [touch.indices or [] for load in walked for touch in body.accesses[load.source]]
    if not any(
        nodes.mentions(at[:-1], [rows.loop_var]) and not nodes.mentions(at[:-1], [steps.loop_var]) for at in places
    ):
        return None
    if not (nodes.find(rows.body, tirx.For) and can_swap(rows, steps, body, ranges)):
        return None
    return [*allocations, nodes.with_bodies(rows, [nodes.with_bodies(steps, [rows.body])])]


def _with_fused(items: list[_Item], new: _Item, ranges: Ranges) -> list[_Item]:
    """`items` and then `new`, which has joined one of them if it can."""
    for place in reversed(range(len(items))[-_REACH:]) if _is_candidate(new.stmt) else ():
        old = items[place]
        if not (_is_candidate(old.stmt) and _have_one_length(old.stmt, new.stmt)):
            continue
        if old.footprint.accesses.keys().isdisjoint(new.footprint.accesses):
            continue
        # What stands between the two must move ahead of the first, or else behind the second.
        ahead: list[_Item] = []
        behind: list[_Item] = []
        for item in items[place + 1 :]:
            is_free = all(item.footprint.commutes_with(other.footprint) for other in (old, *behind))
            (ahead if is_free else behind).append(item)
        if all(item.footprint.commutes_with(new.footprint) for item in behind) and (loop := _fused(old, new, ranges)):
            return [*_with_fused([*items[:place], *ahead], _Item(loop), ranges), *behind]
    return [*items, new]


def _is_candidate(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.SERIAL and not has_own_jump(stmt.body)


def _have_one_length(first: Stmt, second: Stmt) -> bool:
    if (length := nodes.as_int(first.extent)) is not None:
        return length == nodes.as_int(second.extent)
    return nodes.equal(first.extent, second.extent) and not nodes.find(first.extent, nodes.Load)


def _fused(old: _Item, new: _Item, ranges: Ranges) -> Stmt | None:
    first, second = old.stmt, new.stmt
    if old.footprint.is_pinned or new.footprint.is_pinned:
        return None
    if sum(map(len, old.footprint.accesses.values())) > _MOST_ACCESSES:
        return None
    index = nodes.cast(first.loop_var, nodes.dtype_of(second.loop_var))
    rest = nodes.substitute(second.body, {second.loop_var: index})
    later = Footprint(rest)
    changing = old.footprint.changed | later.changed
    for buffer in filter(nodes.is_buffer, old.footprint.conflicts(later)):
        touches = [*old.footprint.accesses.get(buffer, ()), *later.accesses.get(buffer, ())]
        if not is_separated_by(first.loop_var, touches, changing, ranges):
            return None
    fused = nodes.with_bodies(first, [nodes.seq([first.body, rest])])
    # A loop that could have been vectorised alone is not given up to one that cannot be.
    innermost = [loop for loop in (first, second) if not nodes.find(loop.body, tirx.For)]
    if any(can_run_in_lanes(loop, ranges) for loop in innermost) and not can_run_in_lanes(fused, ranges):
        return None
    return fused
