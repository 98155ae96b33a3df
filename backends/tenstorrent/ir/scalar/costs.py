"""What a subroutine costs, in modelled cycles of a data mover's core. docs/scalar-path.md says how they were fitted.

A loop with a bound costs its most trips, and a branch its dearer arm. Any other loop says what each trip costs with
`SPEND`, and the simulator adds those up.
"""

from tvm import tirx

from tilelang.ir import evaluate, indices, nodes, ops
from tilelang.ir.nodes import Analyzer, Expr, Region, Stmt, Var
from tilelang.ir.numbers import numpy_dtype
from tilelang.ir.scalar_ops import scalar_op
from tilelang.ir.threefry import THREEFRY

from ..calls.pieces import FACE
from ..formats import is_narrow_float
from .memories import BLOCK, SCRATCH, TENSOR
from .rectangles import SETTLE

SPEND = "tt.spend"  # (cycles)
nodes.register_op(SPEND)

_CALL, _TRIP = 60, 3
_READ = {SCRATCH: 6, BLOCK: 9, TENSOR: 20}
_WRITE = {SCRATCH: 3, BLOCK: 6, TENSOR: 95}
_DRAM_LATENCY = 500
_TRANSFER = {TENSOR: 135, BLOCK: 50, SCRATCH: 50}  # to start one
_FILLED_WORD, _MISALIGNED = 3, 22  # the second is for each element that goes through the core
_INTEGER = {tirx.Mul: 2, **dict.fromkeys(evaluate.DIVISIONS, 20)}
# The cores have no floating-point unit.
_FLOAT = {tirx.Add: 90, tirx.Sub: 90, tirx.Mul: 350, tirx.Div: 600, tirx.Max: 90, tirx.Min: 90}
_FLOAT |= {tirx.Mod: 600, tirx.FloorDiv: 700, tirx.FloorMod: 1100, **dict.fromkeys(evaluate.COMPARISONS, 45)}
_CONVERSION, _ROUNDING, _FUNCTION = 45, 12, 12000
_CHEAP_FUNCTIONS = {"abs": 1, "copysign": 3, "isnan": 3, "sqrt": 3500, "rsqrt": 4000}
_CHEAP_FUNCTIONS |= dict.fromkeys(("floor", "ceil", "trunc", "nearbyint", "round_away"), 300)
_THREEFRY = 250  # counted from its instructions
_WIDE_FACTOR = 3


def priced(body: Stmt, analyzer: Analyzer) -> tuple[Stmt, int]:
    """`body` with its `SPEND`s, and the cycles of the rest."""
    body, cycles = _Pricer(analyzer, body).body(body, None)
    return body, round(_CALL + cycles)


class _Pricer:
    """`loop` is the variable of the innermost loop, which decides how often a read leaves the cached tile."""

    def __init__(self, analyzer: Analyzer, whole: Stmt) -> None:
        self.analyzer = analyzer
        self.values = {binding.var: binding.value for binding in nodes.find(whole, tirx.Bind)}
        for variable, value in self.values.items():
            if nodes.dtype_of(variable) == "int32":
                analyzer.update(variable, analyzer.const_int_bound(value), True)

    def body(self, body: Stmt, loop: Var | None) -> tuple[Stmt, float]:
        parts = [self.statement(stmt, loop) for stmt in nodes.statements(body)]
        return nodes.seq(stmt for stmt, _ in parts), sum(cycles for _, cycles in parts)

    def statement(self, stmt: Stmt, loop: Var | None) -> tuple[Stmt, float]:
        if isinstance(stmt, tirx.IfThenElse):
            arms = [self.body(arm, loop) for arm in nodes.bodies(stmt)]
            cycles = self.expr(stmt.condition, loop) + 2 + max(0 if _stops(arm) else cycles for arm, cycles in arms)
            return nodes.with_bodies(stmt, [arm for arm, _ in arms]), cycles
        if isinstance(stmt, tirx.For | tirx.While):
            is_for = isinstance(stmt, tirx.For)
            body, trip = self.body(stmt.body, stmt.loop_var if is_for else loop)
            trip += _TRIP + (0 if is_for else self.expr(stmt.condition, loop))
            return self.repeated(stmt, body, trip, self.most(stmt.extent) if is_for else None)
        if args := ops.COPY.match(stmt) or ops.FILL.match(stmt):
            return self.rectangle(stmt, args["dst"], args.get("src"))
        if nodes.op_name(stmt) == SETTLE:
            return stmt, _DRAM_LATENCY if nodes.scope_of(stmt.value.args[0]) == TENSOR else 10
        if isinstance(stmt, tirx.BufferStore):
            operands = sum(self.expr(part, loop) for part in (stmt.value, *stmt.indices))
            return stmt, operands + _WRITE.get(nodes.scope_of(stmt.buffer), 0)
        return stmt, self.expr(stmt.value, loop) if isinstance(stmt, tirx.Bind) else 1

    def most(self, count: Expr) -> int | None:
        bound = nodes.as_int(count) or indices.upper_bound(self.analyzer, count)
        return None if bound is None else max(bound, 0)

    def repeated(self, loop: Stmt, body: Stmt, trip: float, trips: int | None) -> tuple[Stmt, float]:
        if trips is not None:
            return nodes.with_bodies(loop, [body]), trips * trip
        return nodes.with_bodies(loop, [nodes.seq([nodes.call_stmt(SPEND, [round(trip)], loop.span), body])]), 0

    def rectangle(self, stmt: Stmt, target: Region, source: Region | None) -> tuple[Stmt, float]:
        _, rows, columns = nodes.extents_of(target)
        scopes = [nodes.scope_of(part.source) for part in (target, source) if part is not None]
        if source is None:
            width = numpy_dtype(nodes.dtype_of(target)).itemsize / 4
            # Most fills are of the part of a block that a guard cuts off, which is mostly nothing.
            is_edge = nodes.as_int(rows) is None or nodes.as_int(columns) is None
            element = 0 if is_edge else _WRITE[TENSOR] if scopes == [TENSOR] else _FILLED_WORD * width
        else:
            corners = [nodes.starts_of(part)[-1] for part in (target, source)]
            in_step = all(indices.is_multiple(self.analyzer, corner, FACE) for corner in corners)
            whole_faces = in_step and SCRATCH not in scopes and nodes.as_int(rows) != 1
            element = max(_TRANSFER[scope] for scope in scopes) / (FACE * FACE / 2 if whole_faces else FACE)
            element += 0 if in_step else _MISALIGNED
        height, length = self.most(rows), self.most(columns)
        if height is not None and length is not None:
            return stmt, _CALL + height * length * element
        count = tirx.max(rows, 0) * tirx.max(columns, 0)
        return nodes.seq([nodes.call_stmt(SPEND, [count * round(element * 16) // 16], stmt.span), stmt]), _CALL

    def expr(self, expr: Expr, loop: Var | None) -> float:
        if isinstance(expr, nodes.Load):
            scope = nodes.scope_of(expr.source)
            cycles = _READ.get(scope, 0) + sum(self.expr(index, loop) for index in expr.indices)
            return cycles + (_DRAM_LATENCY * self.miss_rate(expr, loop) if scope == TENSOR else 0)
        operands = evaluate.operands(expr)
        parts = [self.expr(operand, loop) for operand in operands]
        if evaluate.choice(expr) and not isinstance(expr, tirx.And | tirx.Or):
            return parts[0] + 2 + max(parts[1:])
        return sum(parts) + _operation(expr, operands) if operands else 0

    def miss_rate(self, load: nodes.Load, loop: Var | None) -> float:
        """A read that moves with the innermost loop in any way but by a short step is taken to miss."""
        if loop is None:
            return 1
        index = list(load.indices)
        while nodes.mentions(index, self.values):
            index = nodes.substitute(index, self.values)
        if any(nodes.mentions(inner, [loop]) for inner in nodes.find(index, nodes.Load)):
            return 1
        forms = [indices.linear_form(position, [loop]) for position in index]
        if forms[0] is None or forms[0][0] != [0]:
            return 1
        return min(1, max(1 if form is None else max(abs(form[0][0]), 1) for form in forms[1:]) / (2 * FACE))


def _stops(arm: Stmt) -> bool:
    """A launch that fails an assertion has no time, so such an arm is never the dearer."""
    return any(isinstance(s, tirx.AssertStmt) and nodes.as_int(s.condition) == 0 for s in nodes.statements(arm))


def _operation(expr: Expr, operands: list[Expr]) -> float:
    source, result = nodes.dtype_of(operands[0]), nodes.dtype_of(expr)
    factor = _WIDE_FACTOR if source.endswith("64") else 1
    rounding = _ROUNDING if is_narrow_float(result) else 0
    if isinstance(expr, tirx.Cast):
        return rounding + (_CONVERSION if nodes.is_float(source) != nodes.is_float(result) else 0)
    if nodes.op_name(expr) == THREEFRY:
        return _THREEFRY
    if op := scalar_op(expr):
        return _CHEAP_FUNCTIONS.get(op.name, _FUNCTION if nodes.is_float(source) else 20) * factor + rounding
    if nodes.is_float(source):
        return _FLOAT.get(type(expr), 1) * factor + rounding
    is_shift = type(expr) in evaluate.DIVISIONS and (nodes.as_int(expr.b) or 0).bit_count() == 1
    return (2 if is_shift else _INTEGER.get(type(expr), 1)) * factor
