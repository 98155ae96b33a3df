"""Numbers pages in the target's index type, where that is wider than the int32 of the language.

Needs device programs. The loops and bindings that a page's number depends on become wide with it, and their other
uses narrow them again.
"""

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt, Var
from tilelang.targets.description import index_dtype

from ...ir.calls import table
from ..common.kinds import kernel_pass

_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max)
_PAGE = "page"  # the parameter of a call that is an index into a tensor


@kernel_pass
def widen_indices(func: PrimFunc, mod: Module) -> PrimFunc:
    if index_dtype(mod) == "int32":
        return func
    return nodes.with_body(func, _Widener(func.body, index_dtype(mod)).body(func.body))


class _Widener:
    def __init__(self, body: Stmt, dtype: str) -> None:
        calls = ((table.device_call(call), call) for call in nodes.find(body, nodes.Call))
        needed = set(
            nodes.find([row.arguments(call)[_PAGE] for row, call in calls if row and _PAGE in row.params], Var)
        )
        bindings = nodes.find(body, tirx.Bind)
        for binding in reversed(bindings):
            if binding.var in needed:
                needed.update(nodes.find(binding.value, Var))
        own = [*(binding.var for binding in bindings), *(loop.loop_var for loop in nodes.find(body, tirx.For))]
        self.dtype = dtype
        self.wide = {v: nodes.var(v.name, dtype) for v in own if v in needed and nodes.dtype_of(v) == "int32"}
        self.narrowed = {old: tirx.Cast("int32", new) for old, new in self.wide.items()}

    def index(self, expr: Expr) -> Expr:
        if isinstance(expr, _ARITHMETIC):
            return type(expr)(self.index(expr.a), self.index(expr.b))
        if isinstance(expr, tirx.IntImm):
            return nodes.const(expr.value, self.dtype)
        return self.wide[expr] if expr in self.wide else nodes.cast(nodes.substitute(expr, self.narrowed), self.dtype)

    def body(self, body: Stmt) -> Stmt:
        return nodes.seq(map(self.statement, nodes.statements(body)))

    def statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.Bind) and stmt.var in self.wide:
            return tirx.Bind(self.wide[stmt.var], self.index(stmt.value), stmt.span)
        if isinstance(stmt, tirx.For) and stmt.loop_var in self.wide:
            start, step = self.index(stmt.min), None if stmt.step is None else self.index(stmt.step)
            extent = self.index(nodes.loop_end(stmt)) - start
            return tirx.For(
                self.wide[stmt.loop_var], start, extent, stmt.kind, self.body(stmt.body), step=step, span=stmt.span
            )
        if (row := table.device_call(stmt)) and _PAGE in row.params:
            arguments = row.arguments(stmt.value).items()
            given = (self.index(x) if name == _PAGE else nodes.substitute(x, self.narrowed) for name, x in arguments)
            return row.stmt(*given, span=stmt.span)
        header = nodes.substitute(nodes.header(stmt), self.narrowed)
        return nodes.with_bodies(header, [self.body(inner) for inner in nodes.bodies(stmt)])
