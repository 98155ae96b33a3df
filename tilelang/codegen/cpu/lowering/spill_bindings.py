"""Holds every named value and run-time loop extent in a variable, which LLVM turns back into a register.

TVM's code generator simplifies whatever is bound to a name or bounds a loop, as if no integer wrapped and
no memory changed, and fails on some correct code. It leaves loads and stores alone.

Needs code that is otherwise ready for TVM.
"""

from tvm import ir, tirx

from ....ir import accesses, nodes, scalar_ops
from ....ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt, Var
from ....ir.numbers import numpy_dtype
from ..calls import ADDRESS, INTERRUPTED, PREFETCH, is_outlined
from ..exprs import children, stored_dtype, with_children

_READ_DATA_INTO_L2 = 0, 2, 1  # the other arguments of llvm.prefetch


@nodes.function_pass
def spill_bindings(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _Spiller().frame(func.body))


def _as_function(body: Stmt) -> Stmt:
    # Until its next statement, TVM gives the caller's instructions the callee's debug scope, which LLVM refuses.
    resume = tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.donothing"))
    return nodes.seq([tirx.AttrStmt(0, "compute_scope", ir.StringImm("loops"), body), resume])


class _Spiller:
    """Each method appends to `out` the stores that must run ahead of what it returns."""

    def __init__(self) -> None:
        self._variables: list[Buffer] = []
        self._replacements: dict[Var, Expr] = {}

    def frame(self, body: Stmt) -> Stmt:
        """Of the function, an outlined body or one thread's share of a launch, with variables of its own."""
        outer, self._variables = self._variables, []
        body = self._body(body)
        own, self._variables = self._variables, outer
        return nodes.seq([*map(tirx.AllocBuffer, own), body])

    def _body(self, body: Stmt) -> Stmt:
        out: list[Stmt] = []
        for stmt in nodes.statements(body):
            out.append(self._statement(stmt, out))
        return nodes.seq(out)

    def _statement(self, stmt: Stmt, out: list[Stmt]) -> Stmt:
        match stmt:
            case tirx.Bind():
                self._replacements[stmt.var] = self._spill(stmt.var.name, stmt.value, out)
                return nodes.seq([])
            case tirx.BufferStore():
                indices = [self._expr(index, out) for index in stmt.indices]
                return nodes.store(stmt.buffer, indices, self._expr(stmt.value, out), stmt.span)
            case tirx.Evaluate() | tirx.Return():
                return type(stmt)(self._expr(stmt.value, out), stmt.span)
            case tirx.AllocBuffer():
                # LLVM could take a value that was never written to be one thing in a check, and another in its use.
                size = stmt.buffer.shape[0] * numpy_dtype(nodes.dtype_of(stmt.buffer)).itemsize
                zeroing = tirx.address_of(stmt.buffer[0]), nodes.const(0, "int8"), size, nodes.const(False, "bool")
                return nodes.seq([stmt, tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.memset", *zeroing))])
            case tirx.DeclBuffer():
                return nodes.substitute(stmt, self._replacements)
            case tirx.IfThenElse():
                condition = self._expr(stmt.condition, out)
                return tirx.IfThenElse(condition, *map(self._body, nodes.bodies(stmt)), stmt.span)
            case tirx.For() if is_outlined(stmt):
                return _as_function(self.frame(stmt.body))
            case tirx.For():
                is_constant = nodes.as_int(stmt.extent) is not None
                extent = stmt.extent if is_constant else self._spill("extent", stmt.extent, out)
                # Earlier passes repeat loops, and TVM wants each to have a variable of its own.
                index = self._replacements[stmt.loop_var] = nodes.var(stmt.loop_var.name, nodes.dtype_of(stmt.loop_var))
                body = (self.frame if accesses.is_parallel(stmt) else self._body)(stmt.body)
                return nodes.loop(index, extent, body, stmt.kind, stmt.span)
            case tirx.While():  # its condition is a constant by now
                return nodes.with_bodies(stmt, [self._body(stmt.body)])
            case tirx.Break() | tirx.Continue():
                return tirx.Evaluate(tirx.break_loop() if isinstance(stmt, tirx.Break) else tirx.continue_loop())
        return stmt

    def _expr(self, expr: Expr, out: list[Stmt]) -> Expr:
        match expr:
            case ir.Var():
                return self._replacements.get(expr, expr)
            case tirx.IntImm() | tirx.FloatImm() | ir.StringImm():
                return expr
            case tirx.Let():
                self._replacements[expr.var] = self._spill(expr.var.name, expr.value, out)
                return self._expr(expr.body, out)
            case ir.Call() if nodes.op_name(expr) == ADDRESS:
                return tirx.reinterpret("uint64", tirx.address_of(expr.args[0][0]))
            case ir.Call() if nodes.op_name(expr) == PREFETCH:
                place = tirx.address_of(self._expr(expr.args[0], out))
                return tirx.call_llvm_intrin("void", "llvm.prefetch", place, *map(nodes.const, _READ_DATA_INTO_L2))
            case ir.Call() if nodes.op_name(expr) == INTERRUPTED:
                # A volatile copy, as LLVM would move a plain load out of the loop.
                seen = self._variable("interrupted", "int32")
                places = tirx.address_of(seen[0]), tirx.reinterpret("handle", expr.args[0])
                size, is_volatile = nodes.const(4, "int64"), nodes.const(True, "bool")
                out.append(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.memcpy", *places, size, is_volatile)))
                return seen[0]
            case ir.Call() if nodes.op_name(expr) == scalar_ops.IF_THEN_ELSE:
                dtype = nodes.dtype_of(expr)
                condition, result = self._expr(expr.args[0], out), self._variable("chosen", dtype)
                out.append(tirx.IfThenElse(condition, *(self._assign(result, side) for side in expr.args[1:])))
                return nodes.cast(result[0], dtype)
        return with_children(expr, [self._expr(part, out) for part in children(expr)])

    def _spill(self, name: str, value: Expr, out: list[Stmt]) -> Expr:
        variable = self._variable(name, nodes.dtype_of(value))
        out.append(self._assign(variable, value))
        return nodes.cast(variable[0], nodes.dtype_of(value))

    def _variable(self, name: str, dtype: str) -> Buffer:
        self._variables.append(nodes.buffer(name, (1,), stored_dtype(dtype), nodes.VARIABLE))
        return self._variables[-1]

    def _assign(self, variable: Buffer, value: Expr) -> Stmt:
        out: list[Stmt] = []
        value = nodes.cast(self._expr(value, out), nodes.dtype_of(variable))
        return nodes.seq([*out, nodes.store(variable, [0], value)])
