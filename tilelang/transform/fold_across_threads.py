"""Makes one reduction of the terms that threads add up on their own, and whose totals are then added across threads.

That is how a GEMV is written for a GPU. Nothing sees a thread's own total, so the terms of each trip may be reduced
straight into the total of their group. They then make a matrix, laid out as the tensors that they come from.

Needs kernel IR with threads.
"""

import math
from dataclasses import dataclass

from tvm import tirx

from ..ir import accesses, indices, nodes, ops, threads
from ..ir.definitions import is_long
from ..ir.launch import Launch
from ..ir.nodes import Analyzer, Buffer, Expr, Load, Stmt, Var
from ..ir.scalar_ops import if_then_else
from .serial_folds import MOST_TERMS, combination
from .thread_grid import greatest, is_below


def with_folds_across_threads(launch: Launch, analyzer: Analyzer) -> Stmt:
    thread = next((b.var for b in nodes.find(launch.body, tirx.Bind) if threads.calls(b, threads.THREAD_INDEX)), None)
    if thread is None or not threads.calls(launch.body, threads.ALL_REDUCE, threads.WARP_REDUCE):
        return launch.body
    return _Folder(launch, thread, analyzer).body(launch.body)


@dataclass(frozen=True)
class _Groups:
    """The threads as an array of `shape`. A group lies along `dims`."""

    shape: tuple[int, ...]
    dims: list[int]

    @staticmethod
    def of(call: Expr, counts: tuple[int, ...]) -> "_Groups | None":
        if nodes.op_name(call) == threads.ALL_REDUCE:
            return _Groups(counts[::-1], threads.reduced_dims(call, counts))
        warps, rest = divmod(math.prod(counts), threads.WARP_SIZE)
        is_of_whole_warps = nodes.op_name(call) == threads.WARP_REDUCE and not rest
        return _Groups((warps, threads.WARP_SIZE), [1]) if is_of_whole_warps else None

    @property
    def others(self) -> list[int]:
        return [dim for dim in range(len(self.shape)) if dim not in self.dims]

    def count(self, dims: list[int]) -> int:
        return math.prod(self.shape[dim] for dim in dims)

    def group_of(self, thread: Expr) -> Expr:
        return self._regrouped(thread, list(range(len(self.shape))), self.others, self.others)

    def thread_at(self, group: Expr, member: Expr) -> Expr:
        every = list(range(len(self.shape)))
        first = self._regrouped(group, self.others, every, self.others)
        return first + self._regrouped(member, self.dims, every, self.dims)

    def _regrouped(self, number: Expr, source: list[int], target: list[int], dims: list[int]) -> Expr:
        """The part that `dims` have in a row-major number over the axes `target`, given one over `source`."""
        total = nodes.const(0)
        for dim in dims:
            step, stride = (self.count([other for other in axes if other > dim]) for axes in (source, target))
            total += number // step % self.shape[dim] * stride
        return total


@dataclass(frozen=True, eq=False)
class _Fold:
    own: Buffer  # each thread's variable
    kind: str
    groups: _Groups
    totals: Buffer


class _Folder:
    def __init__(self, launch: Launch, thread: Var, analyzer: Analyzer) -> None:
        self.launch, self.thread, self.analyzer = launch, thread, analyzer
        self.varying = threads.varying_values(launch.body)
        self.names: dict[Var, Expr] = {}  # those that can be written out anywhere
        written = accesses.written(launch.body)
        for bind in nodes.find(launch.body, tirx.Bind):
            value = nodes.substitute(bind.value, self.names)
            if not (threads.uses_threads(bind) or nodes.mentions(value, written) or is_long(value)):
                self.names[bind.var] = value

    def body(self, body: Stmt) -> Stmt:
        """Of statements that all threads reach."""
        done, pending = list[Stmt](), nodes.statements(body)
        while pending:
            stmt, *pending = pending
            if isinstance(stmt, tirx.Bind) and (folded := self.folded(done, stmt, pending)):
                done, pending = folded
            elif nodes.bodies(stmt) and self.is_in_step(stmt):
                done.append(nodes.with_bodies(stmt, list(map(self.body, nodes.bodies(stmt)))))
            else:
                done.append(stmt)
        return nodes.seq(done)

    def is_in_step(self, stmt: Stmt) -> bool:
        return not (threads.is_block_statement(stmt) or threads.diverges(stmt, self.varying))

    def folded(self, before: list[Stmt], bind: Stmt, after: list[Stmt]) -> tuple[list[Stmt], list[Stmt]] | None:
        """The statements up to a reduction across threads, and those after it."""
        groups = _Groups.of(bind.value, self.launch.threads)
        value = None if groups is None else bind.value.args[0]
        if groups is None or not isinstance(value, nodes.Load) or not accesses.is_variable(value.source):
            return None
        own, kind, dtype = value.source, str(bind.value.attrs["kind"]), nodes.dtype_of(value)
        identity = ops.REDUCTIONS[kind].identity_expr(dtype)
        start = max((n for n, stmt in enumerate(before) if _sets(stmt, own)), default=None)
        if start is None or not nodes.equal(before[start].value, identity):
            return None
        totals = nodes.buffer(own.name, [groups.count(groups.others)], dtype, nodes.FRAGMENT)
        fold = _Fold(own, kind, groups, totals)
        work = self.accumulating(nodes.seq(before[start + 1 :]), fold)
        if work is None or not self.is_unseen(own, [*before[start:], bind], after):
            return None
        setup = [
            tirx.AllocBuffer(totals, span=bind.span),
            ops.FILL.make(before[start].span, dst=nodes.whole(totals), value=identity),
        ]
        total = nodes.load(totals, [groups.group_of(self.thread)])
        return [*before[:start], *setup, *nodes.statements(work)], self.reading(after, bind.var, total)

    def is_unseen(self, own: Buffer, fold: list[Stmt], after: list[Stmt]) -> bool:
        """Whether nothing else reads the variable before it is set again."""
        following = next((stmt for stmt in after if nodes.mentions(stmt, [own])), None)
        is_local = _reads(self.launch.body, own) == _reads(nodes.seq([*fold, *after]), own)
        return is_local and (following is None or _sets(following, own))

    def reading(self, after: list[Stmt], name: Var, total: Load) -> list[Stmt]:
        """The statements with `total` for its name, and for a variable that it is put in at once and for good."""
        after = [nodes.substitute(stmt, {name: total}) for stmt in after]
        if after and isinstance(copy := after[0], tirx.BufferStore) and nodes.equal(copy.value, total):
            rest = nodes.seq(after[1:])
            if accesses.is_variable(copy.buffer) and copy.buffer not in set(accesses.written(rest)):
                rest = nodes.rewrite(rest, Load, lambda load: total if load.source.same_as(copy.buffer) else load)
                return [copy, *nodes.statements(rest)]
        return after

    def accumulating(self, body: Stmt, fold: _Fold) -> Stmt | None:
        """`body` with reductions in place of its updates, or None if it uses the variable in another way."""
        parts = []
        for stmt in nodes.statements(body):
            if not nodes.mentions(stmt, [fold.own]):
                parts.append(stmt)
                continue
            stmt = self.with_equal_trips(stmt)
            if (reduction := self.reduction(stmt, fold)) is not None:
                parts.append(reduction)
            elif nodes.bodies(stmt) and self.is_in_step(stmt) and not nodes.mentions(nodes.header(stmt), [fold.own]):
                inner = [self.accumulating(part, fold) for part in nodes.bodies(stmt)]
                if any(part is None for part in inner):
                    return None
                parts.append(nodes.with_bodies(stmt, inner))
            else:
                return None
        return nodes.seq(parts)

    def with_equal_trips(self, loop: Stmt) -> Stmt:
        """A loop such as `range(thread, n, threads)` as one that all threads go round, with a branch inside."""
        if not isinstance(loop, tirx.For) or not nodes.mentions(loop.extent, self.varying):
            return loop
        own = nodes.substitute(loop.extent, self.names)
        most = None if nodes.find(own, Load) else greatest(own, {self.thread: math.prod(self.launch.threads)})
        if most is None:
            return loop
        body = tirx.IfThenElse(is_below(loop.loop_var, own), loop.body, None, loop.span)
        return nodes.loop(loop.loop_var, self.analyzer.simplify(most), body, loop.kind, loop.span, loop.annotations)

    def term_of(self, body: Stmt, fold: _Fold) -> Expr | None:
        """What a body that does nothing else combines into the variable."""
        *binds, last = nodes.statements(body) or [body]
        if not all(isinstance(bind, tirx.Bind) and bind.var in self.names for bind in binds):
            return None
        if isinstance(last, tirx.IfThenElse) and last.else_case is None:
            identity = ops.REDUCTIONS[fold.kind].identity_expr(nodes.dtype_of(fold.own))
            term = self.term_of(last.then_case, fold)
            return None if term is None else if_then_else(last.condition, term, identity)
        found = combination(last) if isinstance(last, tirx.BufferStore) and last.buffer.same_as(fold.own) else None
        return found[1] if found and found[0] == fold.kind else None

    def reduction(self, stmt: Stmt, fold: _Fold) -> Stmt | None:
        """For an update, or for a loop of them in which each thread takes a run of neighbours."""
        is_run = isinstance(stmt, tirx.For) and not accesses.is_parallel(stmt)
        run, step = (nodes.as_int(stmt.extent) or 0, stmt.loop_var) if is_run else (1, nodes.var("step"))
        if (term := self.term_of(stmt.body if is_run else stmt, fold)) is None or not 0 < run * math.prod(
            fold.groups.shape
        ) <= MOST_TERMS:
            return None
        term, groups = nodes.substitute(term, self.names), fold.groups
        if nodes.mentions(term, {fold.own, *self.varying} - {self.thread}) or nodes.dtype_of(step) != "int32":
            return None
        group, column = nodes.var("group"), nodes.var("column")
        extents = {group: groups.count(groups.others), column: groups.count(groups.dims) * run}
        for axis, extent in extents.items():
            indices.bind(self.analyzer, axis, extent)
        thread = self.analyzer.simplify(groups.thread_at(group, column // run))
        term = indices.with_simple_indices(
            self.analyzer, nodes.substitute(term, {self.thread: thread, step: column % run})
        )
        if not all(_is_in_order(position, group, column) for position in nodes.indices_in(term)):
            return None
        terms = nodes.buffer(fold.own.name, list(extents.values()), nodes.dtype_of(term), nodes.FRAGMENT)
        regions = {"src": nodes.whole(terms), "dst": nodes.whole(fold.totals)}
        return nodes.seq(
            [
                tirx.AllocBuffer(terms, span=stmt.span),
                nodes.parallel(extents.items(), nodes.store(terms, extents, term, stmt.span), stmt.span),
                ops.REDUCE.make(stmt.span, **regions, kind=fold.kind, dim=1, clear=False, nan_propagate=False),
            ]
        )


def _sets(stmt: Stmt, variable: Buffer) -> bool:
    is_store = isinstance(stmt, tirx.BufferStore) and stmt.buffer.same_as(variable)
    return is_store and not nodes.mentions(stmt.value, [variable])


def _reads(body: Stmt, variable: Buffer) -> int:
    """How many statements read it."""
    own = (nodes.header(stmt) for stmt in nodes.in_order(body, Stmt))
    return sum(any(load.source.same_as(variable) for load in nodes.find(stmt, Load)) for stmt in own)


def _is_in_order(position: list[Expr], group: Var, column: Var) -> bool:
    """Whether an access goes along its buffer as the terms do, and so needs no gather."""
    goes_round = nodes.mentions(nodes.find(position, tirx.FloorMod), [column])
    strides = (indices.linear_form(index, [column]) for index in position)
    is_dense = all(form is None or form[0] in ([0], [1]) for form in strides)
    return is_dense and indices.keeps_apart(position, [group, column]) and not goes_round
