"""Asserts, for a device that cannot notice, that no access overruns an on-chip buffer and no divisor is zero.

Needs kernel IR. What can be proved is not checked. What follows from a call's scalars and sizes alone is checked by
the host before the run, and costs the device nothing. The device checks the rest, which depends on data.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import tvm
from tvm import tirx

from ..ir import accesses, evaluate, indices, nodes, ops, threads
from ..ir.assumptions import assumptions_in
from ..ir.definitions import is_long
from ..ir.interpreter import overrun_message
from ..ir.launch import Launch
from ..ir.nodes import Expr, Module, PrimFunc, Stmt, Var
from .slicing import assertions_of
from .variables import dependents

_Check = tuple[Expr, str]  # what must hold, and the message if it does not


@nodes.function_pass
def insert_checks(func: PrimFunc, _mod: Module) -> PrimFunc:
    """Asserts that data takes no access outside an on-chip buffer, and makes no divisor zero."""
    return with_device_checks(func)


def with_device_checks(func: PrimFunc) -> PrimFunc:
    checker = _Checker(func, on_host=False)
    body = checker.body(func.body, False)
    return nodes.with_body(func, body) if checker.added else func


def host_checks(func: PrimFunc) -> PrimFunc | None:
    """A kernel that touches no tensor, and fails where `func` would for the same scalars; or None if it never can."""
    checker = _Checker(func, on_host=True)
    body = checker.body(func.body, False)
    if not checker.added:
        return None
    return nodes.with_body(func, _side_by_side(assertions_of(body, checker.added | checker.authors)))


def assumption_checks(func: PrimFunc) -> PrimFunc | None:
    """As `host_checks`, for each `T.assume` that depends on neither data nor the thread."""
    if not (assumed := assumptions_in(func.body)):
        return None
    checker = _Checker(func, on_host=True)
    body = checker.body(func.body, False)
    wanted = {each for each in checker.authors & set(assumed) if not threads.uses_threads(assertions_of(body, {each}))}
    return nodes.with_body(func, _side_by_side(assertions_of(body, wanted))) if wanted else None


class _Checker:
    def __init__(self, func: PrimFunc, on_host: bool) -> None:
        self.analyzer, self.on_host = indices.analyzer_for(func), on_host
        memory = [v for v in nodes.find(func.body, Var) if nodes.is_buffer(v) and not accesses.is_variable(v)]
        self.data = dependents(func.body, memory)
        self.added: set[Stmt] = set()
        self.authors: set[Stmt] = set()  # the kernel's own assertions, which may explain a failure better
        self.is_in_parallel, self.thread_count = False, 1

    def body(self, body: Stmt, is_steered: bool) -> Stmt:
        """`is_steered` says whether data decides if it runs."""
        return nodes.seq(self.statement(stmt, is_steered) for stmt in nodes.statements(body))

    def statement(self, stmt: Stmt, is_steered: bool) -> Stmt:
        is_inside_steered = is_steered or (bool(nodes.bodies(stmt)) and threads.diverges(stmt, self.data))
        if isinstance(stmt, tirx.AssertStmt) and not (is_steered or nodes.mentions(stmt, self.data)):
            self.authors.add(stmt)
        if isinstance(stmt, tirx.Bind):
            self.define(stmt)
        checks = self.assertions(stmt, is_inside_steered if isinstance(stmt, tirx.While) else is_steered)
        if not (self.on_host or self.is_in_parallel) and accesses.is_parallel(stmt):
            return nodes.seq([*checks, self.nest(stmt, is_inside_steered)])
        if isinstance(stmt, tirx.IfThenElse):
            sides = zip(nodes.bodies(stmt), (stmt.condition, tirx.Not(stmt.condition)), strict=True)
            return nodes.seq([*checks, nodes.with_bodies(stmt, [self.arm(*side, is_inside_steered) for side in sides])])
        inner = [self.body(body, is_inside_steered) for body in nodes.bodies(stmt)]
        if isinstance(stmt, tirx.While) and checks:
            inner = [nodes.seq([_before_each_continue(inner[0], checks), *checks])]
        if checks and not (self.on_host or self.is_in_parallel) and threads.is_block_statement(stmt):
            checks = [nodes.parallel([(nodes.var("once"), 1)], nodes.seq(checks), stmt.span)]
        return nodes.seq([*checks, nodes.with_bodies(stmt, inner)])

    def nest(self, loop: Stmt, is_steered: bool) -> Stmt:
        """An assertion makes scalar code of its `T.Parallel` nest, so the checks get a nest of their own."""
        self.is_in_parallel, count = True, len(self.added)
        checked = nodes.with_bodies(loop, [self.body(loop.body, is_steered)])
        self.is_in_parallel = False
        if count == len(self.added):
            return loop
        ahead = assertions_of(checked, self.added)
        if nodes.mentions(ahead, [*accesses.written(loop), *accesses.allocated(loop)]):
            return checked
        own = [s.var if isinstance(s, tirx.Bind) else s.loop_var for s in nodes.find(ahead, (tirx.Bind, tirx.For))]
        return nodes.seq([nodes.substitute(ahead, {v: nodes.var(v.name, nodes.dtype_of(v)) for v in own}), loop])

    def arm(self, body: Stmt, condition: Expr, is_steered: bool) -> Stmt:
        changing = accesses.written(body) if nodes.find(condition, nodes.Load) else []
        with self.assuming([part for part in indices.conjuncts(condition) if not nodes.mentions(part, changing)]):
            return self.body(body, is_steered)

    @contextmanager
    def assuming(self, conditions: Sequence[Expr]) -> Iterator[None]:
        with ExitStack() as scopes:
            for condition in conditions:
                if not any(nodes.is_float(nodes.dtype_of(part)) for part in nodes.find(condition, Expr)):
                    scopes.enter_context(self.analyzer.constraint_scope(self.analyzer.simplify(condition)))
            yield

    def define(self, bind: Stmt) -> None:
        if nodes.dtype_of(bind.var) not in ("int32", "int64"):
            return
        if nodes.op_name(bind.value) == threads.THREAD_INDEX:
            indices.bind(self.analyzer, bind.var, self.thread_count)
        elif nodes.find(bind.value, (nodes.Load, nodes.Call)) or is_long(self.analyzer.simplify(bind.value)):
            bounds = self.analyzer.const_int_bound(bind.value)
            self.analyzer.update(bind.var, tvm.sym.ConstIntBound(bounds.min_value, bounds.max_value), True)
        else:
            self.analyzer.bind(bind.var, bind.value, True)

    def assertions(self, stmt: Stmt, is_steered: bool) -> list[Stmt]:
        if launch := Launch.match(stmt):
            self.thread_count = math.prod(launch.threads)
        made = []
        for holds, message in self.of_statement(nodes.header(stmt)):
            if self.on_host != (is_steered or nodes.mentions(holds, self.data)):
                made.append(nodes.assertion(holds, message, stmt.span))
        self.added.update(made)
        return made

    def of_statement(self, stmt: Stmt) -> Iterator[_Check]:
        """In an order in which each can be evaluated safely once those before it hold."""
        update = ops.AtomicUpdate.match(stmt)
        if update or isinstance(stmt, tirx.BufferStore):
            target = update.target if update else nodes.load(stmt.buffer, stmt.indices)
            yield from self.of_expr(target)
            # A store outside its tensor is dropped, and its value with it.
            is_kept = _is_inside(target) if nodes.scope_of(target.source) == nodes.GLOBAL else []
            yield from self.provided(is_kept, update.value if update else stmt.value)
        elif isinstance(stmt, tirx.Bind | tirx.Evaluate | tirx.For):
            yield from self.of_expr(stmt.extent if isinstance(stmt, tirx.For) else stmt.value)
        elif isinstance(stmt, tirx.IfThenElse | tirx.While | tirx.AssertStmt):
            yield from self.of_expr(stmt.condition)

    def of_expr(self, expr: Any) -> Iterator[_Check]:
        if isinstance(expr, nodes.Load | nodes.Region):
            is_region = isinstance(expr, nodes.Region)
            for index in [*nodes.starts_of(expr), *nodes.extents_of(expr)] if is_region else expr.indices:
                yield from self.of_expr(index)
            if nodes.scope_of(expr.source) not in (nodes.GLOBAL, nodes.VARIABLE):
                empty = [e <= 0 for e in nodes.extents_of(expr) if not nodes.as_int(e)] if is_region else []
                yield from self.unproved(_is_inside(expr), empty, overrun_message("an index", expr.source))
        elif parts := evaluate.choice(expr):
            yield from self.of_expr(parts[0])
            yield from self.provided([parts[0]], parts[1])
            yield from self.provided([tirx.Not(parts[0])], parts[2])
        else:
            for operand in evaluate.operands(expr):
                yield from self.of_expr(operand)
            if type(expr) in evaluate.DIVISIONS and not nodes.is_float(dtype := nodes.dtype_of(expr)):
                yield from self.unproved([tirx.NE(expr.b, nodes.const(0, dtype))], [], evaluate.DIVISION_BY_ZERO)

    def provided(self, conditions: Sequence[Expr], expr: Expr) -> list[_Check]:
        """The checks of an expression that is evaluated only where `conditions` hold."""
        if not (found := list(self.of_expr(expr))):
            return []
        conditions = [condition for condition in conditions if not self.analyzer.can_prove(condition)]
        if not conditions:
            return found
        with self.assuming(conditions):
            return [(tirx.Or(tirx.Not(indices.all_of(conditions)), holds), why) for holds, why in self.of_expr(expr)]

    def unproved(self, tests: Sequence[Expr], excuses: Sequence[Expr], message: str) -> Iterator[_Check]:
        if (holds := indices.all_of(test for test in tests if not self.analyzer.can_prove(test))) is not None:
            for excuse in excuses:
                holds = tirx.Or(excuse, holds)
            yield holds, message


def _is_inside(access: nodes.Load | nodes.Region) -> list[Expr]:
    if isinstance(access, nodes.Region):
        axes = zip(nodes.starts_of(access), nodes.extents_of(access), access.source.shape, strict=True)
        return [test for start, extent, size in axes for test in (start >= 0, start <= size - extent)]
    return [test for at, size in zip(access.indices, access.source.shape, strict=True) for test in (at >= 0, at < size)]


def _before_each_continue(body: Stmt, checks: list[Stmt]) -> Stmt:
    def checked(stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.IfThenElse):
            return nodes.with_bodies(stmt, [_before_each_continue(arm, checks) for arm in nodes.bodies(stmt)])
        return nodes.seq([*checks, stmt]) if isinstance(stmt, tirx.Continue) else stmt

    return nodes.seq(map(checked, nodes.statements(body)))


def _side_by_side(body: Stmt) -> Stmt:
    """With parallel loops where no trip depends on another, as the interpreter runs those many times faster."""

    def parallel(loop: Stmt) -> Stmt:
        return nodes.loop(loop.loop_var, loop.extent, loop.body, tirx.ForKind.PARALLEL, loop.span)

    def rewritten(stmt: Stmt) -> Stmt:
        is_ordered = nodes.find(stmt, (tirx.BufferStore, tirx.AllocBuffer, tirx.Break)) or threads.uses_threads(stmt)
        return stmt if is_ordered else nodes.rewrite(stmt, tirx.For, parallel)

    return nodes.seq(map(rewritten, nodes.statements(body)))
