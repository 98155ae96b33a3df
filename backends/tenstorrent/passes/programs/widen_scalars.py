"""Holds the narrow and unsigned integers that steer a kernel in int32 or int64, and wraps them by hand.

Needs the three kernels. Afterwards the printer, the simulator and the timing model meet no other integer types.
"""

from tvm import ir, tirx

from tilelang.ir import evaluate, nodes
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt, Var
from tilelang.ir.numbers import widens
from tilelang.transform.wrap_integers import wrapped

from ..common.kinds import kernel_pass

_WIDENED = {**dict.fromkeys(("int8", "uint8", "int16", "uint16"), "int32"), "uint32": "int64"}


@kernel_pass
def widen_scalars(func: PrimFunc, _mod: Module) -> PrimFunc:
    narrow = [x for x in nodes.find(func.body, (Var, tirx.Cast)) if _is_narrow(x)]
    if not narrow:
        return func
    wide = {variable: _wide_variable(variable) for variable in narrow if isinstance(variable, nodes.Var)}
    params = [wide.get(param, param) for param in func.params]
    return tirx.PrimFunc(params, _Widener(wide).body(func.body), attrs=func.attrs, span=func.span)


def _is_narrow(expr: Expr) -> bool:
    return not isinstance(expr.ty, ir.PointerType) and nodes.dtype_of(expr) in _WIDENED


def _wide_variable(variable: Var) -> Var:
    dtype = _WIDENED[nodes.dtype_of(variable)]
    if nodes.is_buffer(variable):
        return nodes.buffer(variable.name, [1], dtype, nodes.VARIABLE)
    return nodes.var(variable.name, dtype)


def _wrapped(value: Expr, dtype: str) -> Expr:
    return nodes.cast(wrapped(value, dtype), _WIDENED[dtype])


class _Widener:
    def __init__(self, wide: dict[Var, Var]) -> None:
        self.wide = wide

    def body(self, body: Stmt) -> Stmt:
        return nodes.seq(map(self.statement, nodes.statements(body)))

    def statement(self, stmt: Stmt) -> Stmt:
        bodies, span = list(map(self.body, nodes.bodies(stmt))), stmt.span
        if isinstance(stmt, tirx.For):
            variable, start, extent = map(self.expr, (stmt.loop_var, stmt.min, stmt.extent))
            return tirx.For(variable, start, extent, stmt.kind, bodies[0], None, stmt.annotations, stmt.step, span)
        if isinstance(stmt, tirx.While):
            return tirx.While(self.expr(stmt.condition), bodies[0], span)
        if isinstance(stmt, tirx.IfThenElse):
            return nodes.with_bodies(tirx.IfThenElse(self.expr(stmt.condition), bodies[0], None, span), bodies)
        if isinstance(stmt, tirx.Bind):
            return tirx.Bind(self.expr(stmt.var), self.expr(stmt.value), span)
        if isinstance(stmt, tirx.BufferStore):
            return nodes.store(self.expr(stmt.buffer), [0], self.expr(stmt.value), span)
        if isinstance(stmt, tirx.Evaluate):
            return tirx.Evaluate(self.expr(stmt.value), span)
        return nodes.substitute(stmt, self.wide)

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, nodes.Var):
            return self.wide.get(expr, expr)
        if isinstance(expr, nodes.Load):
            return nodes.load(self.expr(expr.source), [0])
        if isinstance(expr, tirx.IntImm) and _is_narrow(expr):
            return nodes.const(expr.value, _WIDENED[nodes.dtype_of(expr)])
        if not (operands := list(map(self.expr, evaluate.operands(expr)))):
            return expr
        if isinstance(expr, nodes.Call):
            result = _WIDENED[nodes.dtype_of(expr)] if _is_narrow(expr) else expr.ty
            return ir.Call(expr.op, operands, attrs=expr.attrs, span=expr.span, ret_ty=result)
        if (dtype := nodes.dtype_of(expr)) not in _WIDENED:
            return evaluate.with_operands(expr, operands)
        if not isinstance(expr, tirx.Cast):
            return _wrapped(evaluate.with_operands(expr, operands), dtype)
        if widens(nodes.dtype_of(expr.value), dtype):
            return nodes.cast(operands[0], _WIDENED[dtype])
        return _wrapped(nodes.cast(operands[0], "int64"), dtype)
