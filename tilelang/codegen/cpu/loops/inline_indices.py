"""Writes named integer arithmetic out where it is used, so that an index shows how it moves with each loop.

Needs loops over elements.
"""

from tvm import ir, tirx

from ....ir import nodes
from ....ir.nodes import Expr, Module, PrimFunc, Stmt, Var
from ..analysis.ranges import constant_divisor, constant_factor
from ..exprs import children, is_integer, with_children

_MOST_LEAVES = 24  # without a limit, a chain of names that each use the last one twice would double at every step


@nodes.function_pass
def inline_indices(func: PrimFunc, _mod: Module) -> PrimFunc:
    values: dict[Var, Expr] = {}

    def inline(bind: Stmt) -> Stmt:
        if not _is_arithmetic(bind.value):
            return bind
        kept: list[Stmt] = []

        def on_names(expr: Expr) -> Expr:
            if _is_arithmetic(expr):
                return with_children(expr, [on_names(part) for part in children(expr)])
            kept.append(tirx.Bind(nodes.var(bind.var.name, nodes.dtype_of(expr)), expr, bind.span))
            return kept[-1].var

        value = nodes.substitute(on_names(bind.value), values)
        if len(nodes.find(value, (Var, tirx.IntImm))) > _MOST_LEAVES:
            return bind
        values[bind.var] = value
        return nodes.seq(kept)

    return nodes.with_body(func, nodes.substitute(nodes.rewrite(func.body, tirx.Bind, inline), values))


def _is_arithmetic(expr: Expr) -> bool:
    """Whether its outermost operation is on integers, cheap, and cannot fail."""
    if not is_integer(nodes.dtype_of(expr)):
        return False
    if isinstance(expr, tirx.Cast):
        return is_integer(nodes.dtype_of(expr.value))
    is_plain = isinstance(expr, ir.Var | tirx.IntImm | tirx.Add | tirx.Sub | tirx.Mul)
    return is_plain or bool(constant_divisor(expr) or constant_factor(expr))
