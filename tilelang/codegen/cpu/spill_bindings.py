"""Holds every named value and run-time loop extent in a variable, which LLVM turns back into a register.

TVM's code generator simplifies whatever is bound to a name or bounds a loop, as if no integer wrapped and
no memory changed, and fails on some correct code. It leaves loads and stores alone.
"""

from tvm import ir, tirx

from ...ir import nodes, scalar_ops
from ...ir.evaluate import operands
from ...ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt, Var
from .exprs import stored_dtype


@nodes.function_pass
def spill_bindings(func: PrimFunc, _mod: Module) -> PrimFunc:
    spiller = _Spiller()
    body = spiller.body(func.body)
    return nodes.with_body(func, nodes.seq([*map(tirx.AllocBuffer, spiller.variables), body]))


class _Spiller:
    """Each method appends to `out` the stores that must run ahead of what it returns."""

    def __init__(self) -> None:
        self.variables: list[Buffer] = []
        self._held: dict[Var, Expr] = {}

    def body(self, body: Stmt) -> Stmt:
        out: list[Stmt] = []
        for stmt in nodes.statements(body):
            out.append(self._statement(stmt, out))
        return nodes.seq(out)

    def _statement(self, stmt: Stmt, out: list[Stmt]) -> Stmt:
        match stmt:
            case tirx.Bind():
                self._held[stmt.var] = self._spill(stmt.var.name, stmt.value, out)
                return nodes.seq([])
            case tirx.BufferStore():
                indices = [self._expr(index, out) for index in stmt.indices]
                return nodes.store(stmt.buffer, indices, self._expr(stmt.value, out), stmt.span)
            case tirx.AssertStmt():
                return nodes.assertion(self._expr(stmt.condition, out), stmt.message_parts[0].value, stmt.span)
            case tirx.IfThenElse():
                condition = self._expr(stmt.condition, out)
                return tirx.IfThenElse(condition, *map(self.body, nodes.bodies(stmt)), stmt.span)
            case tirx.For():
                is_constant = nodes.as_int(stmt.extent) is not None
                extent = stmt.extent if is_constant else self._spill("extent", stmt.extent, out)
                return nodes.loop(stmt.loop_var, extent, self.body(stmt.body), span=stmt.span)
            case tirx.While():  # its condition is a constant by now
                return nodes.with_bodies(stmt, [self.body(stmt.body)])
        return stmt

    def _expr(self, expr: Expr, out: list[Stmt]) -> Expr:
        dtype = nodes.dtype_of(expr)
        match expr:
            case ir.Var():
                return self._held.get(expr, expr)
            case tirx.IntImm() | tirx.FloatImm():
                return expr
            case tirx.Let():
                self._held[expr.var] = self._spill(expr.var.name, expr.value, out)
                return self._expr(expr.body, out)
            case ir.TensorLoad():
                return nodes.load(expr.source, [self._expr(index, out) for index in expr.indices])
            case ir.Call() if nodes.op_name(expr) == scalar_ops.IF_THEN_ELSE:
                condition, result = self._expr(expr.args[0], out), self._variable("chosen", dtype)
                out.append(tirx.IfThenElse(condition, *(self._assign(result, side) for side in expr.args[1:])))
                return nodes.cast(result[0], dtype)
        parts = [part if isinstance(part, ir.StringImm) else self._expr(part, out) for part in operands(expr)]
        if isinstance(expr, ir.Call):
            return nodes.call(expr.op, parts, dtype)
        return tirx.Cast(dtype, *parts) if isinstance(expr, tirx.Cast) else type(expr)(*parts)

    def _spill(self, name: str, value: Expr, out: list[Stmt]) -> Expr:
        variable = self._variable(name, nodes.dtype_of(value))
        out.append(self._assign(variable, value))
        return nodes.cast(variable[0], nodes.dtype_of(value))

    def _variable(self, name: str, dtype: str) -> Buffer:
        self.variables.append(nodes.buffer(name, (1,), stored_dtype(dtype), nodes.VARIABLE))
        return self.variables[-1]

    def _assign(self, variable: Buffer, value: Expr) -> Stmt:
        out: list[Stmt] = []
        value = nodes.cast(self._expr(value, out), nodes.dtype_of(variable))
        return nodes.seq([*out, nodes.store(variable, [0], value)])
