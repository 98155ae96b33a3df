"""Computes integer work on a map's own indices, for every element of a tile.

It is done in floats, where the range of the indices shows that to be exact. What is the same for a whole tile
stays a scalar, for the RISC-V core to work out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NoReturn

from tvm import tirx

from tilelang.ir import indices, nodes
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Var

from ...calls import table
from ..tensix import Tensix
from .arithmetic import binary, function, is_number, number
from .expr import constant_vector

_OPERATORS = {tirx.Add: "add", tirx.Sub: "sub", tirx.Mul: "mul", tirx.Max: "max", tirx.Min: "min"}


def is_index_work(expr: Expr) -> bool:
    numbers = nodes.find(expr, (Var, tirx.FloatImm, tirx.Cast))
    return not any(nodes.is_buffer(n) or nodes.is_float(nodes.dtype_of(n)) for n in numbers)


@dataclass(frozen=True, eq=False)
class LaneIndices:
    """`axes` are the map's row and column. `value` translates an operand, whatever kind of expression it is."""

    axes: Sequence[Var]
    lane_numbers: Buffer
    analyzer: Analyzer
    tensix: Tensix
    value: Callable[[Expr], Expr]
    refuse: Callable[[str, str], NoReturn]

    def varies(self, expr: Expr) -> bool:
        return nodes.mentions(expr, self.axes)

    def scalar(self, index: Expr) -> Expr:
        index = self.analyzer.simplify(index)
        return number(index.value) if isinstance(index, tirx.IntImm) else tirx.Cast("float32", index)

    def linear(self, expr: Expr) -> tuple[Expr, Expr] | None:
        """An index as a vector of multiples of lane numbers, plus an integer that is one for the whole tile."""
        form = indices.linear_form(expr, self.axes)
        if form is None or not any(form[0]):
            return None
        side = self.tensix.tile
        self.require_exact(sum(map(abs, form[0])) * (side - 1), expr)
        terms = []
        for coefficient, call in zip(form[0], (table.SPREAD_COLUMN, table.SPREAD_ROW), strict=True):
            lanes = constant_vector(call, self.lane_numbers)
            if coefficient:
                terms.append(lanes if coefficient == 1 else binary("mul", lanes, number(coefficient)))
        corner = nodes.substitute(expr, {axis: axis // side * side for axis in self.axes})
        return reduce(lambda a, b: binary("add", a, b), terms), corner

    def compare(self, operator: str, a: Expr, b: Expr) -> Expr:
        # Comparing lane numbers with a scalar stays exact however large the indices are.
        if parts := self.linear(self.analyzer.simplify(a - b)):
            return binary(operator, parts[0], self.scalar(0 - parts[1]))
        return binary(operator, self.exactly(a), self.exactly(b))

    def exactly(self, expr: Expr) -> Expr:
        self.require_exact(self.magnitude(expr), expr)
        return self.value(expr)

    def translate(self, expr: Expr) -> Expr:
        if parts := self.linear(expr):
            corner = self.scalar(parts[1])
            return parts[0] if is_number(corner, 0) else binary("add", parts[0], corner)
        if isinstance(expr, tirx.Cast):
            return self.value(expr.value)
        if type(expr) in _OPERATORS:
            return binary(_OPERATORS[type(expr)], self.exactly(expr.a), self.exactly(expr.b))
        divisor = int(expr.b)
        # Half a unit keeps a multiple of the divisor clear of the rounding in its reciprocal.
        self.require_exact(8 * self.magnitude(expr.a), expr)
        dividend = self.value(expr.a)
        quotient = function("floor", binary("mul", binary("add", dividend, number(0.5)), number(1 / divisor)))
        if isinstance(expr, tirx.FloorDiv):
            return quotient
        return binary("sub", dividend, binary("mul", quotient, number(divisor)))

    def can_translate(self, expr: Expr) -> bool:
        """Whether `translate` knows this operation. The others need the SFPU's integer calls."""
        if nodes.dtype_of(expr) not in ("int32", "int64") or not is_index_work(expr):
            return False
        if isinstance(expr, Var | tirx.Cast) or type(expr) in _OPERATORS:
            return True
        return isinstance(expr, tirx.FloorDiv | tirx.FloorMod) and (nodes.as_int(expr.b) or 0) > 0

    def magnitude(self, expr: Expr) -> int:
        bounds = self.analyzer.const_int_bound(expr)
        return int(max(abs(bounds.min_value), abs(bounds.max_value)))

    def require_exact(self, magnitude: int, expr: Expr) -> None:
        is_wide = self.tensix.dst_is_32_bit
        if magnitude > (2**24 if is_wide else 2**8):
            hint = "keep it to indices within the block" if is_wide else "leave fp32_dest_acc_en on"
            self.refuse(f"the index `{expr}` exactly: DST holds it as a float, and it may be too large", hint)
