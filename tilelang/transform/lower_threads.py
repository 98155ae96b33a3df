"""Turns per-thread code into tile code.

Needs kernel IR without reducers, and leaves it without threads. What differs between threads is held in a
fragment with an element for each, and every statement that uses it becomes a `T.Parallel` nest of its own. So
all threads finish one statement before any starts the next, and barriers have nothing left to do. A branch
that only some threads take becomes a condition on the statements inside.

With warp operations the fragments are (warps, 32), and a warp reduction is a reduction along their rows.
"""

import math
from dataclasses import replace
from typing import Any

from tvm import tirx

from ..ir import accesses, indices, jumps, nodes, ops, threads
from ..ir.definitions import is_long
from ..ir.launch import Launch
from ..ir.nodes import Buffer, Expr, Load, Module, PrimFunc, Span, Stmt, Var
from ..ir.scalar_ops import if_then_else
from ..ir.threads import WARP_SIZE
from ..targets.description import own_entries
from .fold_across_threads import with_folds_across_threads
from .forward_locals import with_locals_forwarded
from .thread_grid import ThreadGrid, greatest, is_below

Mask = tuple[Expr, ...]  # the conditions under which a thread reaches a statement


@nodes.function_pass
def lower_threads(func: PrimFunc, mod: Module) -> PrimFunc:
    may_gather = bool(own_entries(mod).get("runs_scalar_code"))

    def lower(loop: Stmt) -> Stmt:
        launch = Launch.match(loop)
        if launch is None or not threads.uses_threads(launch.body):
            return loop
        analyzer, launch = indices.analyzer_for(func), launch.with_body(_without_divergent_jumps(launch.body))
        launch = launch.with_body(with_locals_forwarded(launch.body)) if may_gather else launch
        launch = launch.with_body(with_folds_across_threads(launch, analyzer)) if may_gather else launch
        grids = [ThreadGrid(shape, math.prod(launch.threads), analyzer, may_gather) for shape in _grid_shapes(launch)]
        body = min((_Lowering(launch, grid) for grid in grids), key=lambda each: each.grid.cost).result
        return replace(launch, body=body, threads=(1,)).to_stmt()

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.For, lower))


def _grid_shapes(launch: Launch) -> list[tuple[int, ...]]:
    count = math.prod(launch.threads)
    by_warp = (-(-count // WARP_SIZE), WARP_SIZE)
    if threads.calls(launch.body, *threads.WARP_CALLS):
        return [by_warp]
    return list(dict.fromkeys([(count,), launch.threads[::-1], by_warp]))


def _cooperates(loop: Stmt, varying: set[Var]) -> bool:
    """Whether the threads work together in a loop, and so must go round it in step."""
    statements = nodes.find(loop, (tirx.For, tirx.Evaluate))
    if threads.calls(loop, *threads.COLLECTIVES, threads.SYNC) or any(map(threads.is_block_statement, statements)):
        return True
    stored = {store.buffer for store in nodes.find(loop, tirx.BufferStore)}
    return not all(_keeps_to_own_part(loop, buffer, varying) for buffer in stored)


def _keeps_to_own_part(loop: Stmt, buffer: Buffer, varying: set[Var]) -> bool:
    """Whether the buffer is a thread's own, or has an axis that each thread always indexes in one way of its own."""
    touched = [
        each.indices for each in nodes.find(loop, (Load, tirx.BufferStore)) if nodes.buffer_of(each).same_as(buffer)
    ]
    return nodes.scope_of(buffer) in nodes.PER_THREAD or any(
        nodes.mentions(first, varying) and all(nodes.equal(first, other) for other in others)
        for first, *others in zip(*touched, strict=True)
    )


def _without_divergent_jumps(body: Stmt) -> Stmt:
    """Where threads go round a loop in step, one that breaks stays in it, and does nothing."""
    varying = threads.varying_values(body)

    def lower(loop: Stmt) -> Stmt:
        if accesses.is_parallel(loop) or not (
            nodes.find(loop, (tirx.Break, tirx.Continue)) and _cooperates(loop, varying)
        ):
            return loop
        if not (isinstance(loop, tirx.While) or threads.diverges(loop, varying)):
            return loop
        setup, stopped, inner = jumps.with_stop_flag(loop)
        if isinstance(loop, tirx.While):
            return nodes.seq([*setup, tirx.While(tirx.And(jumps.is_clear(stopped), loop.condition), inner, loop.span)])
        guarded = tirx.IfThenElse(jumps.is_clear(stopped), inner, None, loop.span)
        return nodes.seq([*setup, nodes.with_bodies(loop, [guarded])])

    return nodes.rewrite(body, (tirx.For, tirx.While), lower)


def _has_effect(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.BufferStore | tirx.AssertStmt) or ops.Print.match(stmt) is not None


class _Lowering:
    def __init__(self, launch: Launch, grid: ThreadGrid) -> None:
        self.grid, self.counts = grid, launch.threads
        self.varying = threads.varying_values(launch.body)
        self.names: dict[Var, Expr] = {}
        self.fragments: dict[Buffer, Buffer] = {}  # for each variable or local buffer that varies
        self.out: list[Stmt] = []
        self.span: Span | None = launch.span
        for buffer in filter(self.varying.__contains__, accesses.allocated(launch.body)):
            each = () if accesses.is_variable(buffer) else nodes.static_shape(buffer)
            self.fragments[buffer] = self.allocate(self.grid.fragment(buffer.name, nodes.dtype_of(buffer), each))
            if accesses.is_variable(buffer):
                self.fill(self.fragments[buffer], 0)
        self.statements(launch.body, ())
        self.result = nodes.seq(self.out)

    def allocate(self, buffer: Buffer) -> Buffer:
        self.out.append(tirx.AllocBuffer(buffer, span=self.span))
        return buffer

    def fill(self, buffer: Buffer, value: float) -> None:
        constant = nodes.const(value, nodes.dtype_of(buffer))
        self.out.append(ops.FILL.make(self.span, dst=nodes.whole(buffer), value=constant))

    def on_grid(self, root: Any) -> Any:
        """`root` in terms of the grid's axes and fragments."""

        def element(access: Any) -> Any:
            buffer = nodes.buffer_of(access)
            if buffer not in self.fragments:
                return access
            at = [*([] if accesses.is_variable(buffer) else access.indices), *self.grid.axes]
            if isinstance(access, nodes.Load):
                return nodes.load(self.fragments[buffer], at)
            return nodes.store(self.fragments[buffer], at, access.value, access.span)

        return nodes.substitute(nodes.rewrite(root, (Load, tirx.BufferStore), element), self.names)

    def held(self, name: str, value: Expr, mask: Mask, absent: float | None = None) -> Load:
        """`value` as each thread has it now. Those outside the mask get `absent`, if that is given."""
        fragment = self.allocate(self.grid.fragment(name, nodes.dtype_of(value)))
        if mask or self.grid.exists:
            self.fill(fragment, absent or 0)
        self.out.append(self.grid.spread(nodes.store(fragment, self.grid.axes, value, self.span), mask))
        return nodes.load(fragment, self.grid.axes)

    def stable(self, name: str, value: Expr, mask: Mask) -> Expr:
        return self.held(name, value, mask) if nodes.find(value, Load) or is_long(value) else value

    # Statements

    def body(self, body: Stmt, mask: Mask) -> Stmt:
        outer, self.out = self.out, []
        self.statements(body, mask)
        inner, self.out = self.out, outer
        return nodes.seq(inner)

    def statements(self, body: Stmt, mask: Mask) -> None:
        for stmt in nodes.statements(body) if self.grid.reaching(mask).any() else ():
            self.span = stmt.span
            if threads.is_block_statement(stmt):
                self.block_statement(stmt, mask)
            elif update := ops.AtomicUpdate.match(stmt):
                self.atomic(update, mask)
            elif isinstance(stmt, tirx.Bind):
                self.bind(stmt, mask)
            elif isinstance(stmt, tirx.IfThenElse):
                self.branch(stmt, mask)
            elif isinstance(stmt, tirx.For | tirx.While):
                self.loop(stmt, mask)
            elif _has_effect(stmt) and (mask or nodes.mentions(stmt, self.varying)):
                self.for_each_thread(self.on_grid(stmt), mask)
            elif nodes.op_name(stmt) != threads.SYNC and not nodes.mentions(stmt, self.fragments):
                self.out.append(stmt)

    def block_statement(self, stmt: Stmt, mask: Mask) -> None:
        if not all(map(self.grid.is_static, mask)):
            steps, is_reached = self.greatest(self.held("reached", nodes.const(1), mask, 0).source)
            stmt = nodes.seq([*steps, tirx.IfThenElse(is_reached > 0, stmt, None, stmt.span)])
        self.out.append(stmt)

    def greatest(self, fragment: Buffer) -> tuple[list[Stmt], Load]:
        """Statements that find the greatest of the threads' elements, and where they leave it."""
        steps = []
        for dim in reversed(range(len(self.grid.shape))):
            shape = [1 if axis >= dim else extent for axis, extent in enumerate(self.grid.shape)]
            result = self.allocate(nodes.buffer(fragment.name, shape, nodes.dtype_of(fragment), nodes.FRAGMENT))
            regions = {"src": nodes.whole(fragment), "dst": nodes.whole(result)}
            steps.append(ops.REDUCE.make(self.span, **regions, kind="max", dim=dim, clear=True, nan_propagate=False))
            fragment = result
        return steps, nodes.load(fragment, [0] * len(self.grid.shape))

    def for_each_thread(self, stmt: Stmt, mask: Mask) -> None:
        if isinstance(stmt, tirx.BufferStore):
            reads = [load for load in nodes.find(stmt.value, Load) if load.source.same_as(stmt.buffer)]
            if not all(nodes.equal(read.indices, stmt.indices) for read in reads):
                # All threads read before any writes.
                value = self.held(stmt.buffer.name, stmt.value, mask)
                stmt = nodes.store(stmt.buffer, stmt.indices, value, stmt.span)
        self.out.append(self.grid.spread(stmt, mask))

    def atomic(self, update: ops.AtomicUpdate, mask: Mask) -> None:
        stmt = self.on_grid(update.to_stmt())
        if update.previous is not None:
            fragment = self.allocate(self.grid.fragment(update.previous.name, nodes.dtype_of(update.previous)))
            self.fill(fragment, 0)
            stmt = nodes.seq([stmt, nodes.store(fragment, self.grid.axes, update.previous, self.span)])
            self.names[update.previous] = nodes.load(fragment, self.grid.axes)
        self.out.append(self.grid.spread(stmt, mask))

    def bind(self, stmt: Stmt, mask: Mask) -> None:
        name, value, op = stmt.var.name, self.on_grid(stmt.value), nodes.op_name(stmt.value)
        if op == threads.THREAD_INDEX:
            self.names[stmt.var] = self.grid.thread
        elif op == threads.WARP_REDUCE:
            self.names[stmt.var] = self.warp_reduce(name, value.args[0], str(value.attrs["kind"]), mask)
        elif op == threads.ALL_REDUCE:
            self.names[stmt.var] = self.all_reduce(name, stmt.value, value.args[0], mask)
        elif op == threads.SHUFFLE:
            self.names[stmt.var] = self.shuffle(name, value.args[0], value.args[1], mask)
        elif stmt.var in self.varying:
            self.names[stmt.var] = self.stable(name, value, mask)
        else:
            self.out.append(stmt)
            if not (nodes.find(value, Load) or is_long(value)):
                self.names[stmt.var] = value

    def branch(self, stmt: Stmt, mask: Mask) -> None:
        taken, skipped = nodes.bodies(stmt)
        if not nodes.mentions(stmt.condition, self.varying):
            self.out.append(nodes.with_bodies(stmt, [self.body(taken, mask), self.body(skipped, mask)]))
        elif store := accesses.as_one_store(stmt):
            self.statements(store, mask)
        elif nodes.statements(skipped):
            condition = self.stable("condition", self.on_grid(stmt.condition), mask)
            self.statements(taken, (*mask, *indices.conjuncts(condition)))
            self.statements(skipped, (*mask, tirx.Not(condition)))
        else:
            first, *others = indices.conjuncts(stmt.condition)
            if others:
                inner = tirx.IfThenElse(indices.all_of(others), taken, None, stmt.span)
                self.branch(tirx.IfThenElse(first, inner, None, stmt.span), mask)
            else:
                self.statements(taken, (*mask, self.stable("condition", self.on_grid(first), mask)))

    def loop(self, loop: Stmt, mask: Mask) -> None:
        # A `while` that no thread has entered would wait for stores that the mask holds back.
        may_be_idle = isinstance(loop, tirx.While) and not all(map(self.grid.is_static, mask))
        if not (may_be_idle or threads.diverges(loop, self.varying)):
            self.out.append(nodes.with_bodies(loop, [self.body(loop.body, mask)]))
        elif (trips := self.most_trips(loop)) is not None:
            body = self.body(loop.body, (*mask, is_below(loop.loop_var, self.on_grid(loop.extent))))
            self.out.append(nodes.loop(loop.loop_var, trips, body, loop.kind, loop.span, loop.annotations))
        elif _cooperates(loop, self.varying) and isinstance(loop, tirx.While):
            self.while_any(loop, mask)
        elif _cooperates(loop, self.varying):
            own_trips = self.held("trips", self.on_grid(loop.extent), mask, 0)
            steps, most = self.greatest(own_trips.source)
            self.out += [*steps, tirx.Bind(trips := nodes.var("trips", nodes.dtype_of(most)), most, loop.span)]
            body = self.body(loop.body, (*mask, loop.loop_var < own_trips))
            self.out.append(nodes.loop(loop.loop_var, trips, body, loop.kind, loop.span, loop.annotations))
        else:

            def unless_hoisted(allocation: Stmt) -> Stmt:
                return nodes.seq([]) if allocation.buffer in self.fragments else allocation

            self.for_each_thread(self.on_grid(nodes.rewrite(loop, tirx.AllocBuffer, unless_hoisted)), mask)

    def while_any(self, loop: Stmt, mask: Mask) -> None:
        """Goes round as long as any thread does."""
        test = nodes.cast(self.on_grid(loop.condition), "int32")
        going = self.held("going", test, mask, 0)
        (steps, any_going), inside = self.greatest(going.source), (*mask, going > 0)
        again = self.grid.spread(nodes.store(going.source, going.indices, test, loop.span), inside)
        body = nodes.seq([self.body(loop.body, inside), again, *steps])
        self.out += [*steps, tirx.While(any_going > 0, body, loop.span)]

    def most_trips(self, loop: Stmt) -> Expr | None:
        """A trip count that does for all threads, if theirs differ only by arithmetic on their index."""
        if isinstance(loop, tirx.While) or threads.has_divergent_jump(loop.body, self.varying):
            return None
        extent = self.on_grid(loop.extent)
        if nodes.find(extent, Load):
            return None
        most = greatest(extent, dict(zip(self.grid.axes, self.grid.shape, strict=True)))
        return None if most is None else self.grid.analyzer.simplify(most)

    def all_reduce(self, name: str, call: Expr, value: Expr, mask: Mask) -> Expr:
        kind, dtype, shape = str(call.attrs["kind"]), nodes.dtype_of(value), list(self.counts[::-1])
        at = [self.grid.thread // math.prod(shape[dim + 1 :]) % extent for dim, extent in enumerate(shape)]
        terms = self.allocate(nodes.buffer(name, shape, dtype, nodes.FRAGMENT))
        self.fill(terms, ops.REDUCTIONS[kind].identity(dtype))
        self.out.append(self.grid.spread(nodes.store(terms, at, value, self.span), mask))
        for dim in threads.reduced_dims(call, self.counts):
            shape[dim], at[dim] = 1, nodes.const(0)
            totals = self.allocate(nodes.buffer(name, shape, dtype, nodes.FRAGMENT))
            regions = {"src": nodes.whole(terms), "dst": nodes.whole(totals)}
            self.out.append(ops.REDUCE.make(self.span, **regions, kind=kind, dim=dim, clear=True, nan_propagate=False))
            terms = totals
        return indices.with_simple_indices(self.grid.analyzer, nodes.load(terms, at))

    # Warps

    def warp_reduce(self, name: str, value: Expr, kind: str, mask: Mask) -> Expr:
        dtype, warp = nodes.dtype_of(value), self.grid.axes[0]
        terms = self.held(name, value, mask, ops.REDUCTIONS[kind].identity(dtype)).source
        totals = self.allocate(nodes.buffer(name, self.grid.shape[:1], dtype, nodes.FRAGMENT))
        regions = {"src": nodes.whole(terms), "dst": nodes.whole(totals)}
        self.out.append(ops.REDUCE.make(self.span, **regions, kind=kind, dim=1, clear=True, nan_propagate=False))
        return nodes.load(totals, [warp])

    def shuffle(self, name: str, value: Expr, source: Expr, mask: Mask) -> Expr:
        offered, warp = self.held(name, value, mask, 0).source, self.grid.axes[0]
        fixed = indices.simplified(self.grid.analyzer, source)
        if not nodes.mentions(fixed, self.grid.axes) and not nodes.find(fixed, Load):
            return nodes.load(offered, [warp, fixed])
        # Each lane in turn shows its value to the warp, and those that asked for it keep it.
        wanted, lane = self.held("source", source, mask), nodes.var("source")
        received = self.allocate(self.grid.fragment(name, nodes.dtype_of(value)))
        self.fill(received, 0)
        kept = nodes.load(received, self.grid.axes)
        offer = if_then_else(tirx.EQ(wanted, lane), nodes.load(offered, [warp, lane]), kept)
        turn = self.grid.spread(nodes.store(received, self.grid.axes, offer, self.span), ())
        self.out.append(nodes.loop(lane, WARP_SIZE, turn, span=self.span))
        return kept
