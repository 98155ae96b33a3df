"""Translates the expression of one map into device calls on whole tiles.

DST holds every number as a float, and a condition as 0.0 or 1.0. Integer work on indices is done in floats
too, where their range shows that to be exact. What is the same for a whole tile stays a scalar, for the
RISC-V core to work out.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NoReturn

import numpy as np
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr
from tilelang.ir.numbers import convert, widens
from tilelang.ir.scalar_ops import as_choice, scalar_op

from ..calls import table
from .tensix import Tensix
from .vector_expr import constant_vector, is_vector, vector

_OPERATORS = {
    tirx.Add: "add", tirx.Sub: "sub", tirx.Mul: "mul", tirx.Div: "div", tirx.Max: "max", tirx.Min: "min",
    tirx.And: "mul", tirx.Or: "max",
}  # fmt: skip
_COMPARISONS = {tirx.EQ: "eq", tirx.NE: "ne", tirx.LT: "lt", tirx.LE: "le", tirx.GT: "gt", tirx.GE: "ge"}
_BOOLEAN_BITS = {tirx.BitwiseAnd: "mul", tirx.BitwiseOr: "max", tirx.BitwiseXor: "ne"}
_SWAPPED = {"sub": "rsub", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "div": "rdiv"}
_FLOAT16_DROPS = 13  # of float32's mantissa bits


def _number(value: float) -> Expr:
    return nodes.const(value, "float32")


def _is(operand: Expr, value: float) -> bool:
    return isinstance(operand, tirx.FloatImm) and operand.value == value


def as_vector(operand: Expr) -> Expr:
    return operand if is_vector(operand) else vector(table.FILL, operand)


def _function(name: str, *operands: Expr) -> Expr:
    return vector(table.FUNCTIONS[name], *map(as_vector, operands))


def _where(condition: Expr, taken: Expr, skipped: Expr) -> Expr:
    return vector(table.WHERE, *map(as_vector, (condition, taken, skipped)))


class Vectorizer:
    """Each method that returns an expression returns a vector expression, or else a float32 scalar."""

    def __init__(
        self, op: tile.Map, analyzer: Analyzer, tensix: Tensix, exact: bool, lane_numbers: Buffer
    ) -> None:
        self.op, self.analyzer, self.tensix, self.exact, self.lane_numbers = (
            op,
            analyzer,
            tensix,
            exact,
            lane_numbers,
        )
        self.lane_axes = op.axes[-2:]

    def refuse(self, what: str, hint: str) -> NoReturn:
        raise CompileError(f"Tenstorrent cannot compute {what}", self.op.span, hint)

    def value(self, expr: Expr) -> Expr:
        dtype = nodes.dtype_of(expr)
        if isinstance(expr, tirx.FloatImm | tirx.IntImm):
            return _number(convert(expr.value, dtype).item())
        if isinstance(expr, nodes.Load):
            return self.load(expr)
        if (
            not nodes.is_float(dtype)
            and self.is_index_work(expr)
            and not nodes.mentions(expr, self.lane_axes)
        ):
            return self.scalar(expr)
        if dtype not in ("bool", "int32", "int64", "bfloat16", "float16", "float32"):
            self.refuse(f"in {dtype}", "use bfloat16, float16 or float32")
        if choice := as_choice(expr):
            return _where(*map(self.value, choice))
        if dtype == "bool":
            return self.condition(expr)
        return self.real(expr) if nodes.is_float(dtype) else self.integer(expr)

    def load(self, load: nodes.Load) -> Expr:
        *_, rows, columns = nodes.static_shape(self.op.result)
        steps = []
        for index in list(load.indices)[-2:]:
            step, offset = indices.stepped_by(index, self.lane_axes) or (None, index)
            if not indices.is_multiple(self.analyzer, offset, self.tensix.tile):
                raise CompileError(
                    f"Tenstorrent cannot shift {load.source.name} by `{self.analyzer.simplify(offset)}` within a tile",
                    self.op.span,
                    f"slice on-chip buffers at multiples of {self.tensix.tile}, or copy each part from its tensor",
                )
            steps.append(step)
        row, column = self.lane_axes
        if column.same_as(steps[0]) or row.same_as(steps[1]):
            return vector(table.TRANSPOSE, load)
        spreads = (steps[0] is None and rows > 1, steps[1] is None and columns > 1)
        calls = {
            (True, True): table.SPREAD_SCALAR,
            (True, False): table.SPREAD_ROW,
            (False, True): table.SPREAD_COLUMN,
        }
        return vector(calls.get(spreads, table.COPY), load)

    def binary(self, operator: str, a: Expr, b: Expr) -> Expr:
        if operator == "div" and _is(a, 1):
            return vector(table.RECIPROCAL, as_vector(b))
        if operator == "div" and isinstance(b, tirx.FloatImm) and 2**-100 < abs(b.value) < 2**100:
            if not self.exact or abs(math.frexp(b.value)[0]) == 0.5:
                return self.binary("mul", a, _number(1 / b.value))
        if is_vector(b) and not is_vector(a) and _SWAPPED.get(operator, operator) in table.ON_SCALAR:
            operator, a, b = _SWAPPED.get(operator, operator), b, a
        a = as_vector(a)
        if operator == "max" and _is(b, 0):
            return vector(table.RELU, a)
        if operator == "mul" and nodes.equal(a, b):
            return vector(table.SQUARE, a)
        if not is_vector(b) and operator in table.ON_SCALAR:
            return vector(table.ON_SCALAR[operator], a, b)
        return vector(table.ON_TILES[operator], a, as_vector(b))

    # Floats

    def real(self, expr: Expr) -> Expr:
        if isinstance(expr, nodes.Var):
            return nodes.cast(expr, "float32")
        if isinstance(expr, tirx.Cast):
            return self.rounded(self.value(expr.value), nodes.dtype_of(expr.value), nodes.dtype_of(expr))
        if type(expr) in _OPERATORS:
            return self.binary(_OPERATORS[type(expr)], self.value(expr.a), self.value(expr.b))
        if isinstance(expr, tirx.Mod):
            return _function("fmod", self.value(expr.a), self.value(expr.b))
        if isinstance(expr, tirx.FloorDiv | tirx.FloorMod):
            a, b = self.value(expr.a), self.value(expr.b)
            quotient = _function("floor", vector(table.ON_TILES["div"], as_vector(a), as_vector(b)))
            return (
                quotient
                if isinstance(expr, tirx.FloorDiv)
                else self.binary("sub", a, self.binary("mul", quotient, b))
            )
        return self.function(expr)

    def rounded(self, operand: Expr, source: str, target: str) -> Expr:
        if isinstance(operand, tirx.FloatImm):
            return _number(convert(operand.value, target).item())
        if target == "float32" or source == "bool" or widens(source, target) or not self.tensix.dst_is_32_bit:
            return operand
        if target == "bfloat16":
            return vector(table.ROUND_TO_BFLOAT16, as_vector(operand))
        half_up = vector(table.ADD_TO_BITS, as_vector(operand), 1 << (_FLOAT16_DROPS - 1))
        return vector(table.MASK_BITS, half_up, -1 << _FLOAT16_DROPS)

    def function(self, expr: Expr) -> Expr:
        op = scalar_op(expr)
        if op is None or (op.name not in table.FUNCTIONS and op.name not in _EXPANSIONS):
            self.refuse(
                f"`{op.name if op else nodes.op_name(expr) or type(expr).__name__}`", "compute it on the host"
            )
        operands = [self.value(operand) for operand in expr.args]
        if op.name == "pow" and _is(operands[1], 2):
            return vector(table.SQUARE, as_vector(operands[0]))
        return (
            _EXPANSIONS[op.name](self.binary, *operands)
            if op.name in _EXPANSIONS
            else _function(op.name, *operands)
        )

    # Conditions

    def condition(self, expr: Expr) -> Expr:
        if isinstance(expr, tirx.Not | tirx.BitwiseNot):
            return self.binary("eq", self.value(expr.a), _number(0))
        if isinstance(expr, tirx.Cast):
            return self.binary("ne", self.value(expr.value), _number(0))
        operator = (_COMPARISONS | _OPERATORS | _BOOLEAN_BITS).get(type(expr))
        if operator is None:
            return self.function(expr)
        if (
            type(expr) in _COMPARISONS
            and nodes.dtype_of(expr.a) in ("int32", "int64")
            and self.is_index_work(expr)
        ):
            # Comparing lane numbers with a scalar stays exact however large the indices are.
            if parts := self.linear(self.analyzer.simplify(expr.a - expr.b)):
                return self.binary(operator, parts[0], self.scalar(0 - parts[1]))
        return self.binary(operator, self.value(expr.a), self.value(expr.b))

    # Indices

    def is_index_work(self, expr: Expr) -> bool:
        numbers = nodes.find(expr, (nodes.Var, tirx.FloatImm, tirx.Cast))
        return not any(nodes.is_buffer(n) or nodes.is_float(nodes.dtype_of(n)) for n in numbers)

    def scalar(self, index: Expr) -> Expr:
        index = self.analyzer.simplify(index)
        return _number(index.value) if isinstance(index, tirx.IntImm) else tirx.Cast("float32", index)

    def linear(self, expr: Expr) -> tuple[Expr, Expr] | None:
        """An index as a vector of multiples of lane numbers, plus an integer that is one for the whole tile."""
        form = indices.linear_form(expr, self.lane_axes) if self.is_index_work(expr) else None
        if form is None or not any(form[0]):
            return None
        side = self.tensix.tile
        self.require_exact(sum(map(abs, form[0])) * (side - 1), expr)
        terms = []
        for coefficient, call in zip(form[0], (table.SPREAD_COLUMN, table.SPREAD_ROW), strict=True):
            lanes = constant_vector(call, self.lane_numbers)
            if coefficient:
                terms.append(lanes if coefficient == 1 else self.binary("mul", lanes, _number(coefficient)))
        corner = nodes.substitute(expr, {axis: axis // side * side for axis in self.lane_axes})
        return reduce(lambda a, b: self.binary("add", a, b), terms), corner

    def integer(self, expr: Expr) -> Expr:
        if self.is_index_work(expr):
            expr = self.analyzer.simplify(expr)
            if not nodes.mentions(expr, self.lane_axes) or as_choice(expr):
                return self.value(expr)
        if parts := self.linear(expr):
            corner = self.scalar(parts[1])
            return parts[0] if _is(corner, 0) else self.binary("add", parts[0], corner)
        if isinstance(expr, tirx.Cast):
            operand = self.value(expr.value)
            return _function("trunc", operand) if nodes.is_float(nodes.dtype_of(expr.value)) else operand
        if type(expr) in _OPERATORS and not isinstance(expr, tirx.Div):
            self.require_exact(self.magnitude(expr), expr)
            return self.binary(_OPERATORS[type(expr)], self.value(expr.a), self.value(expr.b))
        return self.division(expr)

    def division(self, expr: Expr) -> Expr:
        divisor = nodes.as_int(getattr(expr, "b", None)) or 0
        if isinstance(expr, tirx.RShift) and divisor > 0:
            return self.value(tirx.floordiv(expr.a, 1 << divisor))
        if isinstance(expr, tirx.LShift) and divisor > 0:
            return self.value(expr.a * (1 << divisor))
        if isinstance(expr, tirx.BitwiseAnd) and divisor > 0 and divisor & (divisor + 1) == 0:
            return self.value(tirx.floormod(expr.a, divisor + 1))
        if not isinstance(expr, tirx.FloorDiv | tirx.FloorMod) or divisor <= 0:
            self.refuse(
                f"the integer expression `{expr}` for each element", "use +, -, *, and // or % by a constant"
            )
        # Half a unit keeps a multiple of the divisor clear of the rounding in its reciprocal.
        self.require_exact(8 * self.magnitude(expr.a), expr)
        dividend = self.value(expr.a)
        scaled = self.binary("mul", self.binary("add", dividend, _number(0.5)), _number(1 / divisor))
        quotient = _function("floor", scaled)
        if isinstance(expr, tirx.FloorDiv):
            return quotient
        return self.binary("sub", dividend, self.binary("mul", quotient, _number(divisor)))

    def magnitude(self, expr: Expr) -> int:
        bounds = self.analyzer.const_int_bound(expr)
        return max(abs(bounds.min_value), abs(bounds.max_value))

    def require_exact(self, magnitude: int, expr: Expr) -> None:
        if magnitude > (2**24 if self.tensix.dst_is_32_bit else 2**8):
            hint = (
                "keep it to indices within the block"
                if self.tensix.dst_is_32_bit
                else "leave fp32_dest_acc_en on"
            )
            self.refuse(
                f"the integer `{expr}` exactly: DST holds it as a float, and it may be too large", hint
            )


def _with_sign_of(binary: Callable[..., Expr], magnitude: Expr, sign: Expr) -> Expr:
    return binary(
        "mul",
        _function("abs", magnitude),
        binary("sub", _number(1), binary("mul", binary("lt", sign, _number(0)), _number(2))),
    )


_JUST_UNDER_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))

# The functions that have no call of their own. Each takes `Vectorizer.binary` and the operands.
_EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "exp10": lambda binary, x: _function("exp2", binary("mul", x, _number(math.log2(10)))),
    "log2": lambda binary, x: binary("div", _function("log", x), _number(math.log(2))),
    "log10": lambda binary, x: binary("div", _function("log", x), _number(math.log(10))),
    "hypot": lambda binary, x, y: _function("sqrt", binary("add", binary("mul", x, x), binary("mul", y, y))),
    "copysign": _with_sign_of,
    "round_away": lambda binary, x: _function(
        "trunc", binary("add", x, _with_sign_of(binary, _number(_JUST_UNDER_HALF), x))
    ),
}
