"""Runs several iterations of a loop at once, in the lanes of vectors.

It takes the innermost loops whose iterations are independent. A vector load or store is made where all its lanes are
proved, or else tested, to lie inside the buffer. Whatever has no vector form (the edge of a tensor, a gather, a call to
the C library, a branch on which lanes disagree) stays the author's scalar code in a short loop over the lanes, and
later passes check that like any other. So no vector operation can fail.

Needs loops over elements, in their final order.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from tvm import ir, tirx

from ....ir import accesses, nodes, scalar_ops
from ....ir.evaluate import DIVISIONS, choice
from ....ir.nodes import Buffer, Expr, Load, Module, PrimFunc, Span, Stmt, Var
from ....ir.numbers import integer_range
from ..analysis.dependence import Footprint, can_run_in_lanes, has_own_jump, reduction_totals
from ..analysis.lanes import Patterns
from ..analysis.ranges import Ranges
from ..calls import COMBINE
from ..exprs import (
    all_true,
    as_index,
    assign,
    broadcast,
    children,
    intrinsic,
    is_below,
    let,
    like,
    plus,
    redirected,
    run_from,
    shuffle,
    vector_at,
    with_children,
)
from ..lowering.functions import has_vector_form
from ..machine import Vectors
from .lane_totals import LaneTotals

_LEAST_LANES = 4
_WIDEST_STRIDE = 4  # up to this, one long load and a shuffle beat a gather


@nodes.function_pass
def vectorize_loops(func: PrimFunc, mod: Module) -> PrimFunc:
    ranges, native = Ranges(func), Vectors.of(mod).lanes("float32")

    def vectorize(loop: Stmt) -> Stmt:
        if loop.kind != tirx.ForKind.SERIAL or nodes.find(loop.body, tirx.Ramp):
            return loop
        lanes = _lanes_for(loop.extent, native * _registers_per_value(loop.body), ranges)
        return _vectorized(loop, lanes, ranges) if lanes > 1 and can_run_in_lanes(loop, ranges) else loop

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.For, vectorize))


def _registers_per_value(body: Stmt) -> int:
    """Several hide the latency of a chain of operations, which is all that there is to a plain reduction."""
    if nodes.find(body, tirx.For):
        return 1  # more would be more rows to walk along at once
    return 4 if {nodes.op_name(call) for call in nodes.find(body, nodes.Call)} == {COMBINE} else 2


def _lanes_for(extent: Expr, most: int, ranges: Ranges) -> int:
    """The width that takes the fewest steps, with the iterations that are left over."""
    length = ranges.of(extent)[1]
    widths = [most >> n for n in range(most.bit_length()) if _LEAST_LANES <= most >> n <= length]
    if nodes.as_int(extent) is None:
        return max(widths, default=1)
    return min(widths, key=lambda lanes: sum(divmod(length, lanes)), default=1)


def _vectorized(loop: Stmt, lanes: int, ranges: Ranges) -> Stmt:
    out: list[Stmt] = []
    dtype, span = nodes.dtype_of(loop.loop_var), loop.span
    if (length := nodes.as_int(loop.extent)) is None:
        out.append(tirx.Bind(nodes.var("extent", dtype), tirx.Max(loop.extent, nodes.const(0, dtype)), span))
        ranges.define(out[-1])
        whole, rest = (node(out[-1].var, nodes.const(lanes, dtype)) for node in (tirx.FloorDiv, tirx.FloorMod))
    else:
        whole, rest = (nodes.const(count, dtype) for count in divmod(length, lanes))
    steps = nodes.loop(nodes.var(f"{loop.loop_var.name}.vector", dtype), whole, nodes.seq([]), span=span)
    ranges.define(steps)

    # Each lane has its own copy of what the body allocates, and its own part of each reduction.
    footprint = Footprint(loop.body)
    updates = (
        touch.store for total in reduction_totals(footprint, loop.loop_var) for touch in footprint.accesses[total]
    )
    totals = [LaneTotals(update, lanes, ranges.of(loop.extent)[1]) for update in updates if update is not None]
    copies = {old: _lane_buffer(old.name, nodes.dtype_of(old), lanes, old) for old in accesses.allocated(loop.body)}
    writer = _Writer(loop.loop_var, steps.loop_var * lanes, lanes, ranges)
    body = reduce(lambda body, total: total.redirect(body, writer.lane), totals, loop.body)
    body = redirected(body, copies, lambda indices: [*indices, writer.lane])
    body = nodes.rewrite(body, tirx.AllocBuffer, lambda stmt: tirx.AllocBuffer(copies[stmt.buffer]))

    step = nodes.seq([writer.body(body), *(total.after_step(steps.loop_var) for total in totals)])
    out += [
        *(total.start() for total in totals),
        nodes.with_bodies(steps, [step]),
        *(total.finish() for total in totals),
    ]
    if nodes.as_int(rest) != 0:
        index = nodes.var(f"{loop.loop_var.name}.rest", dtype)
        out.append(
            nodes.loop(index, rest, nodes.substitute(loop.body, {loop.loop_var: whole * lanes + index}), span=span)
        )
    return nodes.seq(out)


def _lane_buffer(name: str, dtype: str, lanes: int, each: Buffer | None = None) -> Buffer:
    return nodes.buffer(name, [*(() if each is None else each.shape), lanes], dtype, nodes.LOCAL)


class _Writer:
    """Writes the statements of one vector step. In the scalar code that it is given, `lane` is the lane's number."""

    def __init__(self, loop_var: Var, first: Expr, lanes: int, ranges: Ranges) -> None:
        self.loop_var, self.first, self.lanes, self.ranges = loop_var, first, lanes, ranges
        self.lane = nodes.var("lane", nodes.dtype_of(loop_var))
        ranges.define(nodes.loop(self.lane, lanes, nodes.seq([])))
        self.patterns = Patterns(loop_var, first, lanes, self.varies, ranges)
        self.varying = {loop_var, self.lane}
        self.vectors: dict[Var, Var] = {}  # for each name whose value varies
        self.out: list[Stmt] = []
        self.span: Span | None = None

    def varies(self, root: Any) -> bool:
        return nodes.mentions(root, self.varying)

    def written_by(self, write: Callable[[], Any]) -> Stmt:
        outer, self.out = self.out, []
        write()
        inner, self.out = self.out, outer
        return nodes.seq(inner)

    def named(self, name: str, value: Expr) -> Expr:
        if isinstance(value, ir.Var | tirx.IntImm):
            return value
        self.out.append(tirx.Bind(nodes.var(name, nodes.dtype_of(value)), value, self.span))
        self.ranges.define(self.out[-1])
        return self.out[-1].var

    def new_lanes(self, dtype: str) -> Buffer:
        self.out.append(tirx.AllocBuffer(buffer := _lane_buffer("lanes", dtype, self.lanes)))
        return buffer

    def in_lanes(self, vector: Expr, dtype: str) -> Expr:
        """The element of `vector`, for scalar code."""
        buffer = self.new_lanes(dtype)
        self.out.append(assign(vector_at(buffer, [0], self.lanes), vector, self.span))
        return buffer[self.lane]

    # Scalar code

    def by_lane(self, stmt: Stmt) -> None:
        names = [name for name in dict.fromkeys(nodes.find(stmt, Var)) if name in self.vectors]
        own = {bind.var for bind in nodes.find(stmt, tirx.Bind)}
        values = {name: self.in_lanes(self.vectors[name], nodes.dtype_of(name)) for name in names if name not in own}
        body = nodes.substitute(stmt, {**values, self.loop_var: tirx.Add(self.first, self.lane)})
        self.out.append(nodes.loop(self.lane, nodes.const(self.lanes, nodes.dtype_of(self.lane)), body, span=self.span))

    def value_by_lane(self, expr: Expr) -> Expr:
        buffer = self.new_lanes(nodes.dtype_of(expr))
        self.by_lane(nodes.store(buffer, [self.lane], expr, self.span))
        return vector_at(buffer, [0], self.lanes)

    def either(self, tests: list[Expr], together: Stmt, apart: Stmt) -> None:
        """The vector statement where the tests hold, and the scalar one for each lane where they do not."""
        self.out.append(
            tirx.IfThenElse(all_true(tests), together, self.written_by(lambda: self.by_lane(apart)), self.span)
        )

    # Statements

    def body(self, body: Stmt) -> Stmt:
        return self.written_by(lambda: self.statement(body))

    def statement(self, stmt: Stmt) -> None:
        self.span = stmt.span
        match stmt:
            case tirx.SeqStmt():
                for part in stmt.seq:
                    self.statement(part)
            case tirx.AllocBuffer() | tirx.Evaluate():  # the latter can only be an empty body
                self.out.append(stmt)
            case tirx.Bind() if self.varies(stmt.value):
                self.vectors[stmt.var] = self.named(stmt.var.name, self.value(stmt.value))
                self.varying.add(stmt.var)
            case tirx.Bind():
                self.out.append(stmt)
            case tirx.BufferStore():
                self.store(stmt)
            case tirx.IfThenElse() if self.varies(stmt.condition):
                self.divergent_branch(stmt)
            case tirx.IfThenElse():
                self.out.append(nodes.with_bodies(stmt, [self.body(arm) for arm in nodes.bodies(stmt)]))
            case tirx.For() if not (self.varies(stmt.extent) or has_own_jump(stmt.body)):
                self.out.append(nodes.with_bodies(stmt, [self.body(stmt.body)]))
            case _:
                self.by_lane(stmt)

    def divergent_branch(self, branch: Stmt) -> None:
        if store := self.as_store_of_choice(branch):
            self.store(store)
            return
        taken, skipped = nodes.bodies(branch)
        mask = self.named("taken", self.value(branch.condition))
        every, some = (intrinsic(f"vector.reduce.{kind}", mask, dtype="bool") for kind in ("and", "or"))
        mixed = self.written_by(lambda: self.by_lane(branch))
        otherwise = tirx.IfThenElse(some, mixed, self.body(skipped), branch.span)
        self.out.append(tirx.IfThenElse(every, self.body(taken), otherwise, branch.span))

    def as_store_of_choice(self, branch: Stmt) -> Stmt | None:
        """A lane that skips a store to its own on-chip element may as well store what is there."""
        taken, skipped = nodes.bodies(branch)
        if not isinstance(taken, tirx.BufferStore):
            return None
        old = nodes.load(taken.buffer, taken.indices)
        if not nodes.statements(skipped) and nodes.scope_of(taken.buffer) != nodes.GLOBAL:
            if not (place := self.place(old)) or place[1] != list(range(self.lanes)):
                return None
            branch = nodes.with_bodies(branch, [taken, assign(old, old)])
        store = accesses.as_one_store(branch)
        return None if store is None or self.ranges.can_fail(old) or self.ranges.can_fail(store.value) else store

    def store(self, store: Stmt) -> None:
        target = nodes.load(store.buffer, store.indices)
        place = self.place(target)
        # The value of a store outside its tensor is not computed, and so cannot fail.
        is_fragile = nodes.scope_of(store.buffer) == nodes.GLOBAL and self.ranges.can_fail(store.value)
        if place is None or place[1] != list(range(self.lanes)):
            value = store.value if is_fragile else self.in_lanes(self.value(store.value), nodes.dtype_of(target))
            self.by_lane(assign(target, value, store.span))
            return
        elements, tests = self.elements(target, place[0], self.lanes)

        def store_together() -> None:
            self.out.append(assign(elements, self.value(store.value), store.span))

        if not tests:
            store_together()
        elif is_fragile:
            self.either(tests, self.written_by(store_together), store)
        else:
            name = nodes.var("stored", nodes.dtype_of(target))
            self.vectors[name] = self.named("stored", self.value(store.value))
            self.either(tests, assign(elements, self.vectors[name], store.span), assign(target, name, store.span))

    # Values

    def value(self, expr: Expr) -> Expr:
        if not self.varies(expr):
            return broadcast(expr, self.lanes)
        if isinstance(expr, ir.Var):
            return run_from(self.first, self.lanes) if expr.same_as(self.loop_var) else self.vectors[expr]
        if isinstance(expr, ir.TensorLoad):
            return self.load(expr)
        if parts := choice(expr):
            if any(map(self.ranges.can_fail, parts[1:])):
                return self.value_by_lane(expr)
            return tirx.Select(*map(self.value, parts))
        values = [self.value(part) for part in children(expr)]
        if self.has_vector_form(expr):
            return with_children(expr, values, self.lanes)
        scalars = [self.in_lanes(v, nodes.dtype_of(part)) for v, part in zip(values, children(expr), strict=True)]
        return self.value_by_lane(with_children(expr, scalars))

    def has_vector_form(self, expr: Expr) -> bool:
        dtype = nodes.dtype_of(expr)
        if op := scalar_ops.scalar_op(expr):
            return has_vector_form(op.name, nodes.dtype_of(expr.args[0]))
        if nodes.is_float(dtype):
            return not isinstance(expr, tirx.Mod)
        return type(expr) not in DIVISIONS or (nodes.as_int(expr.b) or 0) > 0

    def load(self, load: Load) -> Expr:
        if (place := self.place(load)) is None:
            return self.value_by_lane(load)
        starts, picks = place
        elements, tests = self.elements(load, starts, max(picks) + 1)
        if max(picks) == 0:
            elements = broadcast(elements, self.lanes)
        elif picks != list(range(self.lanes)):
            # TVM lets a shuffle give no more lanes than it takes.
            copies = -(-self.lanes // (max(picks) + 1))
            elements = let([elements], lambda run: shuffle([run] * copies, picks))
        if not tests:
            return elements
        buffer = self.new_lanes(nodes.dtype_of(load))
        found = vector_at(buffer, [0], self.lanes)
        self.either(tests, assign(found, elements, self.span), nodes.store(buffer, [self.lane], load, self.span))
        return found

    def place(self, access: Load) -> tuple[list[Expr], list[int]] | None:
        """If the lanes' elements lie close together in one row: where the first is, and how far on each lane's."""
        if not access.indices:
            return None
        *leading, last = access.indices
        rows = [self.patterns.of(index) for index in leading]
        if not all(row and row.is_uniform for row in rows):
            return None
        starts = [row.base for row in rows if row]
        if last.same_as(self.lane):
            return [*starts, like(last, 0)], list(range(self.lanes))
        if (along := self.patterns.of(last)) is None:
            return None
        # Lanes that wrapped would leave a run that the tests take for one inside the buffer.
        is_long = self.ranges.of(access.source.shape[-1])[1] > integer_range(nodes.dtype_of(last))[1]
        least = min(along.offsets)
        if max(along.offsets) - least >= _WIDEST_STRIDE * self.lanes or (
            is_long and not self.patterns.does_not_wrap(along)
        ):
            return None
        return [*starts, plus(along.base, least)], [offset - least for offset in along.offsets]

    def elements(self, access: Load, starts: list[Expr], count: int) -> tuple[Expr, list[Expr]]:
        """The load of `count` elements from `starts` on, and the tests on which that lies inside the buffer."""
        shape, tests, starts = list(access.source.shape), [], [as_index(start) for start in starts]
        for axis in self.ranges.unproved_axes(access.source, access.indices):
            start = starts[axis] = self.named("start", starts[axis])
            tests.append(is_below(start, shape[axis]))
            if axis == len(shape) - 1:
                tests.append(tirx.LE(plus(start, count), as_index(shape[axis])))
        return vector_at(access.source, starts, count), tests
