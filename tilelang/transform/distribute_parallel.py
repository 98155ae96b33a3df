"""Gives every element store a `T.Parallel` nest of its own.

Needs the result of `fetch_steering_data`. Leaves kernel IR in which, scalar code apart, a parallel nest holds one
store or atomic update, perhaps under one `if`; loops and branches outside the nests depend on indices, fetches and
control variables alone; and only such values are named. This is legal because the iterations of `T.Parallel` are
independent: all of them may finish one statement before any starts the next. A serial loop becomes a parallel one if
its trips are independent too, or only add terms to a reduction.
"""

import math
from dataclasses import dataclass, field, replace

from tvm import tirx

from ..errors import CompileError
from ..ir import accesses, indices, nodes, ops
from ..ir.definitions import Definitions, is_long
from ..ir.launch import Launch
from ..ir.nodes import Buffer, Expr, Module, PrimFunc, Span, Stmt, Var
from ..ir.scalar_ops import FETCH
from .serial_folds import Fold, filled, folds_in, gathered_terms, piece_length, reduced
from .variables import control_variables, steers
from .windows import Reshape

_MOST_RESHAPED = 2**15
_DATA_HINT = "compute it from block indices, loop indices, sizes and integer arguments"


@nodes.function_pass
def distribute_parallel(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _Distributor(func).host_code(func.body))


@dataclass(frozen=True)
class _Lanes:
    """The parallel axes around a statement, and the conditions under which one index of them runs it."""

    extents: dict[Var, int] = field(default_factory=dict)
    guards: tuple[Expr, ...] = ()

    def guarded(self, condition: Expr) -> "_Lanes":
        return replace(self, guards=(*self.guards, condition))


class _Distributor:
    def __init__(self, func: PrimFunc) -> None:
        self.analyzer, self.kernel = indices.analyzer_for(func), func.body
        self.controls = control_variables(func.body)
        self.names: dict[Var, Expr] = {}
        self.private: dict[Buffer, nodes.Load] = {}  # a variable's element for the current parallel index
        self.per_thread: set[Buffer] = set()  # variables whose value a parallel loop has taken apart
        self.preamble: list[Stmt] = []

    def host_code(self, body: Stmt) -> Stmt:
        launches: list[Stmt] = []
        named: list[Stmt] = []  # each launch works out for itself what is too long to write out
        for stmt in nodes.statements(body):
            if launch := Launch.match(stmt):
                self.preamble = list(named)
                grid = tuple(self.control(extent, "a grid's extent", stmt.span) for extent in launch.grid)
                inner = self.body(launch.body, _Lanes())
                launches.append(replace(launch, grid=grid, body=nodes.seq([*self.preamble, *inner])).to_stmt())
            elif isinstance(stmt, tirx.Bind) and not nodes.find(stmt.value, nodes.Load):
                named += self.bind(stmt, _Lanes())
            else:
                message = "this target runs nothing but launches at the top of a kernel"
                raise CompileError(message, stmt.span, "move it inside `with T.Kernel(...)`")
        return nodes.seq(launches)

    def expr(self, expr: Expr, span: Span | None) -> Expr:
        def element(load: nodes.Load) -> Expr:
            if load.source in self.per_thread and load.source not in self.private:
                message = f"{load.source.name} is assigned in T.Parallel, so each thread has its own value here"
                raise CompileError(message, span, "write the terms to a fragment and use T.reduce_sum")
            return self.private.get(load.source, load)

        return nodes.rewrite(nodes.substitute(expr, self.names), nodes.Load, element)

    def control(self, expr: Expr, role: str, span: Span | None) -> Expr:
        expr = self.expr(expr, span)
        if not steers(expr, self.controls):
            raise CompileError(f"on this target, {role} cannot depend on a tensor or a float", span, _DATA_HINT)
        return expr

    def body(self, body: Stmt | None, lanes: _Lanes) -> list[Stmt]:
        return [new for stmt in nodes.statements(body) for new in self.statement(stmt, lanes)]

    def statement(self, stmt: Stmt, lanes: _Lanes) -> list[Stmt]:
        if ops.AtomicUpdate.match(stmt):
            return [_over(lanes, self.expr(stmt, stmt.span))]
        if _is_fetch(stmt):
            return [self.expr(stmt, stmt.span)]
        if isinstance(stmt, tirx.Bind):
            return self.bind(stmt, lanes)
        if isinstance(stmt, tirx.AllocBuffer):
            return self.allocate(stmt, lanes)
        if isinstance(stmt, tirx.BufferStore):
            value = self.expr(stmt.value, stmt.span)
            if not lanes.extents and not lanes.guards:
                self.per_thread.discard(stmt.buffer)
            return [_nest(self.expr(nodes.load(stmt.buffer, stmt.indices), stmt.span), value, lanes, stmt.span)]
        if isinstance(stmt, tirx.IfThenElse):
            return self.branch(stmt, lanes)
        if isinstance(stmt, tirx.For):
            if stmt.kind == tirx.ForKind.PARALLEL or _is_elementwise(stmt, self.controls) or self.reshapes(stmt, lanes):
                return self.parallel_loop(stmt, lanes)
            return self.folded_loop(stmt, lanes) or self.serial_loop(stmt, lanes)
        if lanes.extents or lanes.guards:
            message = "on this target, whether this runs cannot depend on a variable that T.Parallel assigns"
            raise CompileError(message, stmt.span, "give the condition a variable of its own")
        if isinstance(stmt, tirx.While):
            condition = self.control(stmt.condition, "a loop's condition", stmt.span)
            return [tirx.While(condition, nodes.seq(self.body(stmt.body, lanes)), stmt.span)]
        if isinstance(stmt, tirx.AttrStmt):
            self.per_thread.difference_update(accesses.written(stmt))
        return [self.expr(stmt, stmt.span)]

    def bind(self, stmt: Stmt, lanes: _Lanes) -> list[Stmt]:
        setup, self.names[stmt.var] = self.snapshot(stmt.var.name, self.expr(stmt.value, stmt.span), lanes, stmt.span)
        return setup

    def snapshot(self, name: str, value: Expr, lanes: _Lanes, span: Span | None) -> tuple[list[Stmt], Expr]:
        """Statements that capture `value`, and an expression for it that later stores do not change."""
        dtype = nodes.dtype_of(value)
        extents = {axis: extent for axis, extent in lanes.extents.items() if nodes.mentions(value, [axis])}
        loads = nodes.find(value, nodes.Load)
        # Indices are written out in full, for TVM's analysis to see, unless they double with every step.
        if not (loads or is_long(value) or (extents and nodes.is_float(dtype))):
            return [], value
        if is_long(value) and not extents and steers(value, self.controls):
            return [tirx.Bind(named := nodes.var(name, dtype), value, span)], named
        if not is_long(value) and loads and steers(value, self.controls):
            captured = {load.source: nodes.var(load.source.name, nodes.dtype_of(load)) for load in loads}
            setup = [tirx.Bind(variable, nodes.load(source, [0]), span) for source, variable in captured.items()]
            return setup, nodes.rewrite(value, nodes.Load, lambda load: captured[load.source])
        element = _temporary(name, dtype, extents)
        return [
            tirx.AllocBuffer(element.source, span=span),
            _nest(element, value, _Lanes(extents), span),
        ], element

    def allocate(self, stmt: Stmt, lanes: _Lanes) -> list[Stmt]:
        variable = stmt.buffer
        if nodes.scope_of(variable) != nodes.VARIABLE:
            return [stmt]
        # A variable starts at zero once a block, not on each pass of a loop around its declaration.
        element = nodes.load(variable, [0])
        if lanes.extents and variable not in self.controls:
            element = self.private[variable] = _temporary(variable.name, nodes.dtype_of(variable), lanes.extents)
        zero = _nest(element, nodes.const(0, nodes.dtype_of(variable)), _Lanes(lanes.extents), stmt.span)
        start = [tirx.AllocBuffer(element.source, span=stmt.span), zero]
        if lanes.extents:
            return start
        self.preamble += start
        return []

    def branch(self, stmt: Stmt, lanes: _Lanes) -> list[Stmt]:
        condition = self.expr(stmt.condition, stmt.span)
        if steers(condition, self.controls) and not nodes.mentions(condition, lanes.extents):
            arms = [nodes.seq(self.body(arm, lanes)) for arm in nodes.bodies(stmt)]
            return [nodes.with_bodies(tirx.IfThenElse(condition, arms[0], None, stmt.span), arms)]
        first, second = nodes.bodies(stmt)
        if store := accesses.as_one_store(stmt):
            return self.statement(store, lanes)
        setup: list[Stmt] = []
        if not (isinstance(first, tirx.BufferStore) and stmt.else_case is None):
            setup, condition = self.snapshot("condition", condition, lanes, stmt.span)
        taken, skipped = lanes.guarded(condition), lanes.guarded(tirx.Not(condition))
        return [*setup, *self.body(first, taken), *self.body(second, skipped)]

    def parallel_loop(self, loop: Stmt, lanes: _Lanes) -> list[Stmt]:
        extent, lanes = self.bounded(loop, lanes)
        if not isinstance(extent, int):
            message = "on this target, T.Parallel needs an extent with a bound that is known at compile time"
            raise CompileError(message, loop.span, "loop over blocks of a fixed size; ragged edges are handled")
        if extent <= 0:
            return []
        lanes = replace(lanes, extents={**lanes.extents, loop.loop_var: extent})
        stored = {store.buffer for store in nodes.find(loop.body, tirx.BufferStore)}
        local = {allocation.buffer for allocation in nodes.find(loop.body, tirx.AllocBuffer)}
        outer, setup = dict(self.private), []
        assigned = [b for b in stored - local if nodes.scope_of(b) == nodes.VARIABLE]
        for variable in sorted(assigned, key=lambda buffer: buffer.name):
            start = outer.get(variable, nodes.load(variable, [0]))
            element = self.private[variable] = _temporary(variable.name, nodes.dtype_of(variable), lanes.extents)
            setup += [
                tirx.AllocBuffer(element.source),
                _nest(element, start, _Lanes(lanes.extents), loop.span),
            ]
        body = self.body(loop.body, lanes)
        self.private = {variable: element for variable, element in outer.items() if variable not in assigned}
        self.per_thread.update(assigned)
        return [*setup, *body]

    def serial_loop(self, loop: Stmt, lanes: _Lanes) -> list[Stmt]:
        extent = self.control(loop.extent, "a trip count", loop.span)
        if nodes.mentions(extent, lanes.extents):
            extent, lanes = self.bounded(loop, lanes)
            if not isinstance(extent, int):
                message = "this trip count varies with a T.Parallel index and has no bound at compile time"
                raise CompileError(message, loop.span, "loop to a fixed bound and guard the body with an `if`")
        setup, extent = self.snapshot("trips", nodes.index(extent), _Lanes(), loop.span)
        body = nodes.seq(self.body(loop.body, lanes))
        return [*setup, nodes.loop(loop.loop_var, extent, body, span=loop.span, annotations=loop.annotations)]

    def reshapes(self, loop: Stmt, lanes: _Lanes) -> bool:
        """Whether a nest's loops, with the parallel axes round it, store once to each element of a small window."""
        extents, names, stmt = dict(lanes.extents), dict(self.names), loop
        while isinstance(stmt, tirx.For) and (trips := nodes.as_int(stmt.extent)) and nodes.statements(stmt.body):
            extents[stmt.loop_var] = trips
            *binds, stmt = nodes.statements(stmt.body)
            if not all(isinstance(bind, tirx.Bind) and not nodes.find(bind.value, nodes.Load) for bind in binds):
                return False
            for bind in binds:
                names[bind.var] = nodes.substitute(bind.value, names)
        if not isinstance(stmt, tirx.BufferStore) or math.prod(extents.values()) > _MOST_RESHAPED:
            return False
        index = nodes.substitute(list(stmt.indices), names)
        reads = (load for load in nodes.find(stmt.value, nodes.Load) if load.source.same_as(stmt.buffer))
        if not all(nodes.equal(load.indices, stmt.indices) for load in reads):
            return False
        has_every_axis = all(nodes.mentions(index, [axis]) for axis in extents)
        return has_every_axis and Reshape.match(stmt.buffer, index, extents) is not None

    def folded_loop(self, loop: Stmt, lanes: _Lanes) -> list[Stmt]:
        """Reductions that stand for a serial loop, each of a piece of its trips. Empty if there are none."""
        loop = nodes.substitute(loop, self.names)  # so that its indices show their parallel axes
        folds, span = folds_in(loop, lanes.extents, self.kernel), loop.span
        extent = self.expr(loop.extent, span)
        if not folds or any(fold.store.buffer in self.controls for fold in folds):
            return []
        if not steers(extent, set()) or nodes.mentions(extent, lanes.extents):
            return []
        width = max(math.prod((lanes.extents | fold.inner).values()) for fold in folds)
        length = piece_length(trips := nodes.as_int(extent), width)
        piece, step = nodes.var("piece"), nodes.var(loop.loop_var.name)
        terms = {fold: gathered_terms(fold, lanes.extents | fold.inner, loop.loop_var, length) for fold in folds}
        number = step if length == trips else piece * length + step

        def kept(store: Stmt) -> Stmt:
            fold = next((fold for fold in folds if fold.store.buffer.same_as(store.buffer)), None)
            if fold is None:
                return store
            at = nodes.substitute(list(terms[fold].indices), {loop.loop_var: step})
            return nodes.store(terms[fold].source, at, fold.term, store.span)

        body = nodes.substitute(nodes.rewrite(loop.body, tirx.BufferStore, kept), {loop.loop_var: number})
        if trips is None or trips % length:
            body = tirx.IfThenElse(number < extent, body, None, span)
        trip = nodes.loop(step, length, body, span=span)
        if len(accesses.written(loop)) > len(folds) and not _is_elementwise(trip, self.controls):
            return []
        indices.bind(self.analyzer, step, length)
        starts = [stmt for fold in folds for stmt in filled(terms[fold].source, fold.kind, span)]
        work = self.parallel_loop(trip, lanes)
        ends = [stmt for fold in folds for stmt in self.combined(fold, terms[fold], loop.loop_var, lanes)]
        if length == trips:
            return [*starts, *work, *ends]
        pieces = self.analyzer.simplify(tirx.ceildiv(extent, length))
        return [nodes.loop(piece, pieces, nodes.seq([*starts, *work, *ends]), span=span, annotations=loop.annotations)]

    def combined(self, fold: Fold, terms: nodes.Load, trip: Var, lanes: _Lanes) -> list[Stmt]:
        """Reduces the terms along `trip`, and combines that into the fold's element."""
        span, extents = fold.store.span, lanes.extents | fold.inner
        steps, part = reduced(fold, terms, trip, extents)
        target = self.expr(fold.target, span)
        value = ops.REDUCTIONS[fold.kind].combine_exprs(target, part)
        return [*steps, _nest(target, value, replace(lanes, extents=extents), span)]

    def bounded(self, loop: Stmt, lanes: _Lanes) -> tuple[int | None, _Lanes]:
        """The most trips that a loop can make, and the lanes with a guard for those that it does not make."""
        extent = self.control(loop.extent, "a trip count", loop.span)
        if (trips := nodes.as_int(extent)) is not None:
            return trips, lanes
        return indices.upper_bound(self.analyzer, extent), lanes.guarded(loop.loop_var < extent)


def _is_fetch(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.Bind) and nodes.op_name(stmt.value) == FETCH


def _temporary(name: str, dtype: str, extents: dict[Var, int]) -> nodes.Load:
    buffer = nodes.buffer(name, list(extents.values()) or [1], dtype, nodes.FRAGMENT)
    return nodes.load(buffer, list(extents) or [0])


def _nest(target: nodes.Load, value: Expr, lanes: _Lanes, span: Span | None) -> Stmt:
    return _over(lanes, nodes.store(target.source, target.indices, value, span))


def _over(lanes: _Lanes, stmt: Stmt) -> Stmt:
    span = stmt.span
    if (guard := indices.all_of(lanes.guards)) is not None:
        stmt = tirx.IfThenElse(guard, stmt, None, span)
    # Each nest gets its own variables: a serial loop that became one may have a larger range here.
    fresh = {axis: nodes.var(axis.name, nodes.dtype_of(axis)) for axis in lanes.extents}
    return nodes.parallel(zip(fresh.values(), lanes.extents.values(), strict=True), nodes.substitute(stmt, fresh), span)


def _is_elementwise(loop: Stmt, controls: set[Buffer]) -> bool:
    """Whether a serial loop's trips touch separate elements, and few enough to be one tile op."""
    others = (tirx.Evaluate, tirx.While, tirx.AllocBuffer, tirx.AssertStmt, tirx.AttrStmt)
    if nodes.as_int(loop.extent) is None or nodes.find(loop.body, others):
        return False
    definitions = Definitions(loop.body)
    for fetch in filter(_is_fetch, nodes.find(loop.body, tirx.Bind)):
        if nodes.mentions(definitions.expand(fetch.value), [loop.loop_var, *accesses.written(loop)]):
            return False
    names = Definitions(nodes.seq(bind for bind in nodes.find(loop.body, tirx.Bind) if not _is_fetch(bind)))
    stores = nodes.find(loop.body, tirx.BufferStore)
    touched = [(store.buffer, store.indices) for store in stores]
    touched += [(load.source, load.indices) for load in nodes.find(loop.body, nodes.Load)]
    touched = [(buffer, names.expand(index)) for buffer, index in touched]
    inner = [nested.loop_var for nested in nodes.find(loop.body, tirx.For)]

    def follows_loop(index: Expr) -> bool:
        step = indices.stepped_by(index, [loop.loop_var, *inner])
        return step is not None and loop.loop_var.same_as(step[0]) and steers(step[1], controls)

    for written in {store.buffer for store in stores}:
        first, *rest = (index for buffer, index in touched if buffer.same_as(written))
        if not any(map(follows_loop, first)) or not all(nodes.equal(first, index) for index in rest):
            return False
    moving = [(buffer, index) for buffer, index in touched if nodes.mentions(index, [loop.loop_var])]
    if not all(follows_loop(i) for _, index in moving for i in index if nodes.mentions(i, [loop.loop_var])):
        return False
    return bool(stores) and (not inner or any(nodes.scope_of(buffer) != nodes.GLOBAL for buffer, _ in moving))
