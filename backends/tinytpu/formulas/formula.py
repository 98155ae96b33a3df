"""Formula IR, and its verifier.

A function at this level is a list of formulas, after the scratch tensors that they need. Each is one parallel
nest that sets elements of a tensor, each at most once, to an expression of other tensors. A *fold* in that
expression reduces a term over an axis.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes, ops
from tilelang.ir.nodes import Expr, Load, Module, PrimFunc, Span, Stmt, Var

_FOLD = "tpu.fold"
nodes.register_op(_FOLD, has_effects=False)


FOLD_KINDS = {"sum": tirx.Add, "max": tirx.Max, "min": tirx.Min}


def identity(kind: str, dtype: str) -> Expr:
    return nodes.const(ops.REDUCTIONS[kind].identity(dtype), dtype)


class Fold(NamedTuple):
    """The sum, max or min of `term` as `axis` runs from 0 to `extent`."""

    kind: str
    axis: Var
    extent: int
    term: Expr
    span: Span | None

    @staticmethod
    def match(expr: Expr) -> "Fold | None":
        if nodes.op_name(expr) != _FOLD:
            return None
        axis, extent, term = expr.args
        return Fold(str(expr.attrs["kind"]), axis, int(extent), term, expr.span)

    def to_expr(self) -> Expr:
        arguments = [self.axis, self.extent, self.term]
        return nodes.call(_FOLD, arguments, nodes.dtype_of(self.term), self.span, kind=self.kind)


def folds_in(root: Any) -> list[Fold]:
    return [fold for call in nodes.find(root, nodes.Call) if (fold := Fold.match(call))]


def is_index(expr: Expr) -> bool:
    """Whether an expression depends on position alone."""
    return not nodes.find(expr, Load) and not folds_in(expr)


@dataclass(frozen=True, eq=False)
class Formula:
    """`target = value` at each position of `axes` where `guard` holds. Writes outside the tensor are lost."""

    axes: Mapping[Var, int]
    target: Load
    value: Expr
    guard: Expr | None
    span: Span | None

    @staticmethod
    def parse(stmt: Stmt) -> "Formula":
        loops, store = nodes.parallel_nest(stmt)
        guard = None
        if isinstance(store, tirx.IfThenElse):
            guard, store = store.condition, store.then_case
        axes = {loop.loop_var: int(loop.extent) for loop in loops}
        return Formula(axes, nodes.load(store.buffer, store.indices), store.value, guard, store.span)

    def to_stmt(self) -> Stmt:
        stmt = nodes.store(self.target.source, self.target.indices, self.value, self.span)
        if self.guard is not None:
            stmt = tirx.IfThenElse(self.guard, stmt, None, self.span)
        return nodes.parallel(self.axes.items(), stmt, self.span)


def formulas_of(func: PrimFunc) -> list[Formula]:
    statements = nodes.statements(func.body)
    return [Formula.parse(stmt) for stmt in statements if not isinstance(stmt, tirx.AllocBuffer)]


def with_formulas(func: PrimFunc, formulas: Sequence[Formula]) -> PrimFunc:
    parameters = set(func.params)
    scratch = [tirx.AllocBuffer(each.target.source) for each in formulas if each.target.source not in parameters]
    return nodes.with_body(func, nodes.seq([*scratch, *(formula.to_stmt() for formula in formulas)]))


@nodes.function_pass
def verify_formulas(func: PrimFunc, _mod: Module) -> PrimFunc:
    """Proves that no element is written twice, or read by anything but the formula for that same element."""
    for formula in formulas_of(func):
        tensor = formula.target.source
        if not _is_one_to_one(formula):
            raise CompileError(
                f"TinyTPU needs each element of {tensor.name} stored once, and these stores may overlap",
                formula.span,
                "give each block its own part of the output, and sum over K in a loop inside the block",
            )
        for load in nodes.find(formula.value, Load):
            if not all(map(is_index, load.indices)):
                message = f"TinyTPU's addresses are fixed, and this picks from {load.source.name} by data"
                raise CompileError(message, formula.span, "gather before the call, or use a one-hot T.gemm")
            if load.source.same_as(tensor) and not nodes.equal(load, formula.target):
                message = f"this store to {tensor.name} depends on other elements of {tensor.name}"
                raise CompileError(message, formula.span, "write the result to another tensor")
    return func


def _is_one_to_one(formula: Formula) -> bool:
    """Whether every axis can be read back from the target's index, as a digit of a mixed-radix number."""
    axes = [axis for axis, extent in formula.axes.items() if extent > 1]
    recovered: set[int] = set()
    for index in formula.target.indices:
        if form := indices.linear_form(index, axes):
            digits = sorted((abs(stride), number) for number, stride in enumerate(form[0]) if stride)
            reach = 0
            for stride, number in digits:
                if stride <= reach:
                    break
                reach += stride * (formula.axes[axes[number]] - 1)
            else:
                recovered.update(number for _, number in digits)
    return len(recovered) == len(axes)
