"""Reads each integer that steers a kernel out of its data, in a statement of its own.

Needs the result of `lower_jumps`. What steers is an offset, a trip count, a mask on indices, or a condition that
cannot become a choice between elements, as well as the names and variables behind these. Wherever that depends on
data which all iterations of `T.Parallel` share, the data comes from a `Bind` of `FETCH`.
"""

from typing import Any

from tvm import tirx

from ..ir import accesses, evaluate, jumps, nodes, ops
from ..ir.launch import Launch
from ..ir.nodes import Expr, Load, Module, PrimFunc, Region, Span, Stmt, Var
from ..ir.scalar_ops import FETCH
from ..ir.threefry import THREEFRY, is_random
from .variables import from_data, from_lanes


@nodes.function_pass
def fetch_steering_data(func: PrimFunc, _mod: Module) -> PrimFunc:
    def fetching(stmt: Stmt) -> Stmt:
        launch = Launch.match(stmt)
        return stmt if launch is None else launch.with_body(_Fetcher(launch.body).result()).to_stmt()

    return nodes.with_body(func, nodes.seq(map(fetching, nodes.statements(func.body))))


class _Fetcher:
    def __init__(self, body: Stmt) -> None:
        self.whole, self.data, self.lanes = body, from_data(body), from_lanes(body)
        self.in_scalar_code = {b for code in nodes.find(body, tirx.AttrStmt) for b in accesses.written(code)}
        self.needed: set[Var] = set()  # names and variables that depend on data, and must steer
        self.lane_data: set[Var] = set()  # names whose data differs between iterations
        self.out: list[Stmt] = []
        self.span: Span | None = None

    def result(self) -> Stmt:
        while True:
            known, body = len(self.needed), self.body(self.whole)
            if known == len(self.needed):
                return body

    def body(self, body: Stmt) -> Stmt:
        outer, self.out = self.out, []
        for stmt in nodes.statements(body):
            self.span = stmt.span
            self.statement(stmt)
        inner, self.out = self.out, outer
        return nodes.seq(inner)

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, tirx.While) and not self.is_free(stmt.condition):
            # The condition is fetched anew before each trip.
            done, span = jumps.flag("done"), stmt.span
            test = nodes.store(done, [0], nodes.cast(tirx.Not(stmt.condition), "int32"), span)
            self.out.append(tirx.AllocBuffer(done, span=span))
            self.assign(test)
            outer, self.out = self.out, [self.body(stmt.body)]
            self.span = span
            self.assign(test)
            outer.append(tirx.While(jumps.is_clear(done), nodes.seq(self.out), span))
            self.out = outer
        elif isinstance(stmt, tirx.BufferStore) and stmt.buffer in self.needed:
            self.assign(stmt)
        elif isinstance(stmt, tirx.AttrStmt | tirx.AllocBuffer):
            self.out.append(stmt)
        else:
            header = self.header(stmt)
            self.out.append(nodes.with_bodies(header, list(map(self.body, nodes.bodies(stmt)))))

    def assign(self, store: Stmt) -> None:
        value = self.steering(self.inside(store.value))
        self.out.append(nodes.store(store.buffer, store.indices, value, store.span))

    def header(self, stmt: Stmt) -> Stmt:
        new = self.inside(nodes.header(stmt))
        if isinstance(stmt, tirx.For) and not self.is_free(stmt.extent):
            return nodes.loop(new.loop_var, self.steering(new.extent), new.body, new.kind, new.span, new.annotations)
        if isinstance(stmt, tirx.Bind) and stmt.var in self.needed:
            return tirx.Bind(stmt.var, self.steering(new.value), stmt.span)
        if isinstance(stmt, tirx.AssertStmt):
            return tirx.AssertStmt(self.steering(new.condition), stmt.error_kind, stmt.message_parts, stmt.span)
        if isinstance(stmt, tirx.IfThenElse) and not self.is_free(stmt.condition) and self.must_branch(stmt):
            return tirx.IfThenElse(self.steering(new.condition), new.then_case, None, stmt.span)
        if isinstance(stmt, tirx.Bind) and self.has_lane_data(stmt.value):
            self.lane_data.add(stmt.var)
        return new

    def must_branch(self, branch: Stmt) -> bool:
        """Whether the arms do more than a mask on their stores could undo."""
        others = nodes.find(branch, (tirx.While, tirx.AttrStmt, tirx.AssertStmt, tirx.Evaluate))
        has_others = any(nodes.statements(stmt) and not ops.AtomicUpdate.match(stmt) for stmt in others)
        return has_others or not self.needed.isdisjoint(accesses.written(branch))

    def inside(self, root: Any) -> Any:
        """`root` with its indices, and its masks on indices, made to steer."""

        def steered(node: Any) -> Any:
            if isinstance(node, nodes.Region):
                starts = nodes.starts_of(node)
                is_free = self.is_free(starts)
                return (
                    node if is_free else nodes.region(node.source, map(self.steering, starts), nodes.extents_of(node))
                )
            if type(node) in evaluate.COMPARISONS:
                is_mask = nodes.mentions(node, self.lanes) and not self.has_lane_data(node)
                return self.steering(node) if is_mask else node
            if self.is_free(node.indices):
                return node
            position = list(map(self.steering, node.indices))
            if isinstance(node, nodes.Load):
                return nodes.load(node.source, position)
            return nodes.store(node.buffer, position, node.value, node.span)

        if not nodes.mentions(root, self.data):
            return root
        return nodes.rewrite(root, (Load, Region, tirx.BufferStore, *evaluate.COMPARISONS), steered)

    def is_free(self, root: Any) -> bool:
        """Of data."""
        has_floats = nodes.find(root, tirx.FloatImm) or _float_casts(root)
        return not (nodes.mentions(root, self.data) or has_floats or is_random(root))

    def has_lane_data(self, expr: Expr) -> bool:
        loads = [*nodes.find(expr, Load), *([expr] if is_random(expr) else [])]
        return nodes.mentions(expr, self.lane_data) or any(nodes.mentions(load, self.lanes) for load in loads)

    def steering(self, expr: Expr, may_be_skipped: bool = False) -> Expr:
        if self.is_free(expr):
            return expr
        if isinstance(expr, nodes.Var) or (isinstance(expr, nodes.Load) and self.can_steer(expr.source)):
            self.needed.add(expr if isinstance(expr, nodes.Var) else expr.source)
            return expr
        operands = evaluate.operands(expr)
        is_data = isinstance(expr, nodes.Load) or nodes.op_name(expr) == THREEFRY
        if is_data or any(nodes.is_float(nodes.dtype_of(operand)) for operand in operands):
            return expr if nodes.mentions(expr, self.lanes) else self.fetch(expr, may_be_skipped)
        is_lazy = evaluate.choice(expr) is not None
        new = [self.steering(part, may_be_skipped or (is_lazy and n > 0)) for n, part in enumerate(operands)]
        return evaluate.with_operands(expr, new)

    def can_steer(self, buffer: nodes.Buffer) -> bool:
        return accesses.is_variable(buffer) and buffer not in self.lanes and buffer not in self.in_scalar_code

    def fetch(self, expr: Expr, may_be_skipped: bool) -> Var:
        value = nodes.rewrite(expr, Load, _within_its_buffer) if may_be_skipped else expr
        call = nodes.call(FETCH, [value], nodes.dtype_of(expr))
        for earlier in reversed(self.out):
            if not isinstance(earlier, tirx.Bind) or ops.AtomicUpdate.match(earlier):
                break
            if nodes.equal(earlier.value, call):
                return earlier.var
        name = expr.source.name if isinstance(expr, nodes.Load) else "fetched"
        self.out.append(tirx.Bind(nodes.var(f"{name}_value", nodes.dtype_of(expr)), call, self.span))
        return self.out[-1].var


def _float_casts(root: Any) -> list[Expr]:
    return [cast for cast in nodes.find(root, tirx.Cast) if nodes.is_float(nodes.dtype_of(cast))]


def _within_its_buffer(load: Load) -> Load:
    """A fetch is made even where `i < n and x[i]` would skip it, and on-chip buffers are not guarded."""
    if nodes.scope_of(load.source) in (nodes.GLOBAL, nodes.VARIABLE):
        return load
    axes = zip(load.indices, nodes.static_shape(load.source), strict=True)
    return nodes.load(load.source, [tirx.max(tirx.min(index, size - 1), 0) for index, size in axes])
