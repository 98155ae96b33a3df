"""Finds the values that hold only bfloat16 numbers, whatever their dtype: a float32 maximum of such terms, say.

It reads maps before they are vectorised, and `fitting.py` reads them afterwards.
"""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from tilelang.ir import evaluate, nodes, tile
from tilelang.ir.nodes import Buffer, Expr
from tilelang.ir.numbers import convert
from tilelang.ir.scalar_ops import SCALAR_OPS, as_choice, scalar_op

HOLD_BFLOAT16 = ("bfloat16", "float32")  # the dtypes to which a cast changes no bfloat16 number
_TESTS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE, tirx.And, tirx.Or, tirx.Not)


def short_values(ops: Sequence[tile.TileOp], is_given: Callable[[tile.TileOp], bool]) -> set[Buffer]:
    """`is_given` picks the ops whose results are short whatever they read."""
    derived = [op for op in ops if op.result is not None and not is_given(op)]
    short = {op.result for op in ops if op.result is not None}

    def keeps_short(op: tile.TileOp) -> bool:
        if isinstance(op, tile.Map):
            return is_short(op.expr, short)
        return picks_elements(op) and short.issuperset(op.operands)

    while longer := {op.result for op in derived if op.result in short and not keeps_short(op)}:
        short -= longer
    return short


def picks_elements(op: tile.TileOp) -> bool:
    """Whether each element of the result is one of the operand's."""
    return isinstance(op, tile.Carry) or (isinstance(op, tile.Reduce) and op.kind in ("max", "min"))


def is_short(expr: Expr, short: set[Buffer]) -> bool:
    """Whether `expr`, and every part of it, is a bfloat16 number. A test gives 0 or 1."""
    if isinstance(expr, nodes.Load):
        return expr.source in short
    if isinstance(expr, tirx.FloatImm):
        return _is_short_number(expr)
    if isinstance(expr, nodes.Var):
        return nodes.dtype_of(expr) in ("bfloat16", "bool")
    if isinstance(expr, _TESTS) and nodes.dtype_of(expr.a) == "int32":
        return not nodes.find(expr, nodes.Load)  # a mask, which is worked out from lane numbers
    is_exact = isinstance(expr, _TESTS) or bool(passed_through(expr))
    return is_exact and all(is_short(operand, short) for operand in evaluate.operands(expr))


def passed_through(expr: Expr) -> list[Expr]:
    """The operands that `expr` picks from, or whose sign or exponent it changes. Empty if it does anything else.

    Such a step gives the same whether these are rounded to bfloat16 before it, or its result is after it.
    """
    if choice := as_choice(expr):
        return list(choice[1:])
    if isinstance(expr, tirx.Cast):
        return [expr.value] if nodes.dtype_of(expr) in HOLD_BFLOAT16 else []
    if isinstance(expr, tirx.Max | tirx.Min) or scalar_op(expr) is SCALAR_OPS["abs"]:
        return list(evaluate.operands(expr))
    if isinstance(expr, tirx.Mul | tirx.Div) and _is_power_of_two(expr.b):
        return [expr.a]
    return [expr.b] if isinstance(expr, tirx.Mul) and _is_power_of_two(expr.a) else []


def _is_power_of_two(expr: Expr) -> bool:
    """Of either sign. Beyond this range a division stays one, which the SFPU does not do exactly."""
    is_normal = isinstance(expr, tirx.FloatImm) and 2**-100 < abs(expr.value) < 2**100
    return is_normal and abs(math.frexp(expr.value)[0]) == 0.5


def _is_short_number(expr: Expr) -> bool:
    if not isinstance(expr, tirx.FloatImm):
        return False
    number = convert(expr.value, nodes.dtype_of(expr)).item()
    return bool(convert(number, "bfloat16").item() == number)
