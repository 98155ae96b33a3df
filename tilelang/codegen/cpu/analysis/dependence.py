"""Whether statements, iterations or blocks can see one another. Tensors are taken not to overlap."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import tvm
from tvm import ir, tirx

from ....ir import accesses, nodes, ops
from ....ir.nodes import Buffer, Expr, Stmt, Var
from ..calls import ADDRESS, is_combining
from .ranges import Atom, Linear, Ranges, constant_divisor

_DIVISIONS = (tirx.FloorDiv, tirx.FloorMod, tirx.RShift, tirx.BitwiseAnd)


@dataclass(frozen=True, eq=False)
class Access:
    indices: list[Expr] | None  # None where an op or a call takes the buffer
    store: Stmt | None = None


class Footprint:
    """What a statement uses and changes: buffers, and the names that it binds."""

    def __init__(self, stmt: Stmt) -> None:
        self.accesses: dict[Buffer, list[Access]] = defaultdict(list)
        self.written: set[Buffer] = set(accesses.written(stmt))
        self.defined: set[Var] = set()
        self.used: set[Var] = set(nodes.find(stmt, Var))
        self.is_pinned = has_own_jump(stmt)  # it has an effect that must keep its place among all others
        kinds = (nodes.Load, tirx.BufferStore, nodes.Region, nodes.Call, tirx.Evaluate, tirx.AssertStmt)
        for node in nodes.find(stmt, (*kinds, tirx.For, tirx.Bind, tirx.AllocBuffer)):
            match node:
                case ir.TensorLoad():
                    self.accesses[node.source].append(Access(list(node.indices)))
                case tirx.BufferStore():
                    self.accesses[node.buffer].append(Access(list(node.indices), node))
                case ir.TensorRegion():
                    self.accesses[node.source].append(Access(None))
                case ir.Call() if nodes.op_name(node) == ADDRESS:
                    self.accesses[node.args[0]].append(Access(None))
                case tirx.Evaluate():
                    self.is_pinned |= nodes.op_name(node) not in (None, *ops.OPS)
                case tirx.AssertStmt():
                    self.is_pinned = True
                case tirx.For():
                    self.defined.add(node.loop_var)
                case tirx.Bind():
                    self.defined.add(node.var)
                case tirx.AllocBuffer():
                    self.defined.add(node.buffer)
        self.changed = self.written | self.defined

    def conflicts(self, other: "Footprint") -> set[Var]:
        return (self.changed & other.used) | (other.changed & self.used)

    def commutes_with(self, other: "Footprint") -> bool:
        return not (self.is_pinned or other.is_pinned or self.conflicts(other))


def has_own_jump(body: Stmt) -> bool:
    """Whether it has a `break` or a `continue` that belongs to a loop around it."""
    if isinstance(body, tirx.For | tirx.While):
        return False
    if isinstance(body, tirx.SeqStmt):
        return any(map(has_own_jump, body.seq))
    return isinstance(body, tirx.Break | tirx.Continue) or any(map(has_own_jump, nodes.bodies(body)))


def is_separated_by(var: Var, touches: Sequence[Access], changing: Collection[Var], ranges: Ranges) -> bool:
    """Whether accesses made at two values of `var` certainly reach different elements.

    `changing` is all else that may differ between the two, or within one.
    """
    positions = [touch.indices for touch in touches if touch.indices is not None]
    if len(positions) < len(touches):
        return False
    if any(_keeps_apart(var, axis, {var, *changing}, ranges) for axis in zip(*positions, strict=True)):
        return True
    # A flat index that is taken apart into a row and a column stands for two variables.
    divisions = [e for e in nodes.find(positions, _DIVISIONS) if e.a.same_as(var) and (constant_divisor(e) or 0) > 1]
    if not divisions or ranges.of(var)[0] < 0:
        return False
    divisor, dtype = constant_divisor(divisions[0]) or 1, nodes.dtype_of(var)
    row, column = nodes.var("row", dtype), nodes.var("column", dtype)
    for part, count in ((row, ranges.of(var)[1] // divisor + 1), (column, divisor)):
        ranges.define(nodes.loop(part, nodes.const(count, dtype), nodes.seq([])))

    def part_of(division: Expr) -> Expr:
        if not (division.a.same_as(var) and constant_divisor(division) == divisor):
            return division
        return row if isinstance(division, tirx.FloorDiv | tirx.RShift) else column

    parted = nodes.substitute(nodes.rewrite(positions, _DIVISIONS, part_of), {var: row * divisor + column})
    return are_separated_by([row, column], [Access(list(position)) for position in parted], changing, ranges)


def are_separated_by(
    variables: Iterable[Var], touches: Sequence[Access], changing: Collection[Var], ranges: Ranges
) -> bool:
    """The same for two settings of several variables. Once one is found to part them, the rest may take it as fixed."""
    left = set(variables)
    while parting := {var for var in left if is_separated_by(var, touches, {*left, *changing}, ranges)}:
        left -= parting
    return not left


def _keeps_apart(var: Var, indices: Iterable[Expr], changing: set[Var], ranges: Ranges) -> bool:
    """Each index must be `stride * var`, plus one fixed offset, plus something that varies by less than `stride`."""
    own, shared, bits = Atom(var), None, 64
    ends: list[int] = []
    for index in indices:
        if not nodes.mentions(index, [var]):
            return False
        form = ranges.linear(index)
        fixed = {atom: n for atom, n in form.terms.items() if atom == own or not nodes.mentions(atom.expr, changing)}
        if own not in fixed or shared not in (None, fixed):
            return False
        shared, bits = fixed, min(bits, tvm.DataType(nodes.dtype_of(index)).bits)
        ends += ranges.of_linear(Linear({a: n for a, n in form.terms.items() if a not in fixed}, form.constant))
    stride, (first, last) = abs(shared[own]) if shared else 0, ranges.of(var)
    return max(ends) - min(ends) < stride and stride * (last - first + 1) <= 1 << bits


def reduction_totals(body: Footprint, loop_var: Var) -> list[Buffer]:
    """The buffers of which a loop's body uses one element, and only to combine terms into it."""

    def is_total(touches: list[Access]) -> bool:
        stores = [touch.store for touch in touches if touch.store is not None]
        if len(stores) != 1 or len(touches) != 2 or not is_combining(stores[0]):
            return False
        return not nodes.mentions(stores[0].indices, {loop_var, *body.changed})

    return [buffer for buffer, touches in body.accesses.items() if buffer not in body.defined and is_total(touches)]


def can_swap(independent: Stmt, other: Stmt, body: Footprint, ranges: Ranges) -> bool:
    """Whether two directly nested loops may trade places, as the iterations of the first named are independent."""
    changing = {independent.loop_var, other.loop_var, *body.changed}
    if body.is_pinned or nodes.mentions([independent.extent, other.extent], changing):
        return False
    if ranges.can_fail(independent.extent) or ranges.can_fail(other.extent):
        return False
    written = (body.accesses[buffer] for buffer in body.written - body.defined)
    return all(is_separated_by(independent.loop_var, touches, changing, ranges) for touches in written)


def can_run_in_lanes(loop: Stmt, ranges: Ranges) -> bool:
    """Whether several iterations may take each statement together, if stores keep the order of the iterations."""
    body = Footprint(loop.body)
    if body.is_pinned or any(touch.indices is None for touches in body.accesses.values() for touch in touches):
        return False
    inner_loops = nodes.find(loop.body, (tirx.For, tirx.While))
    repeated = {store.buffer for inner in inner_loops for store in nodes.find(inner, tirx.BufferStore)}
    totals = set(reduction_totals(body, loop.loop_var))
    return all(
        (len(body.accesses[buffer]) == 1 and buffer not in repeated)
        or is_separated_by(loop.loop_var, body.accesses[buffer], body.changed, ranges)
        for buffer in body.written - body.defined - totals
    )
