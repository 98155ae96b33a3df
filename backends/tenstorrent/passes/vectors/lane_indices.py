"""Computes integer work on a map's own indices, for every element of a tile.

It is done in floats, where the range of the indices shows that to be exact. What is the same for a whole tile
stays a scalar, for the RISC-V core to work out. A method gives None where neither will do, and the SFPU's
slower integer calls are then used.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tvm import tirx

from tilelang.ir import indices, nodes
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Var
from tilelang.transform.check_overflow import STEPS, overflows

from ...ir.calls import fpu
from ...ir.tensix import Tensix
from . import integers
from .arithmetic import as_vector, binary, function, integer, integer_binary, is_number, number
from .expr import constant_vector

_OPERATORS = {tirx.Add: "add", tirx.Sub: "sub", tirx.Mul: "mul", tirx.Max: "max", tirx.Min: "min"}
_SCALAR_DTYPES = ("bool", "int32", "int64")
# An offset that is made from a dynamic size has a bound a little over 2**31. A product that wraps has far more.
_LARGEST_OFFSET = 2**33


def _is_shifts_and_masks(expr: Expr) -> bool:
    steps = nodes.find(expr, (tirx.FloorDiv, tirx.FloorMod, tirx.Mul))
    if nodes.dtype_of(expr) != "int32" or nodes.find(expr, tirx.Cast) or not steps:
        return False
    return all((nodes.as_int(step.b) or 0) > 0 and int(step.b).bit_count() == 1 for step in steps)


@dataclass(frozen=True, eq=False)
class LaneIndices:
    """`axes` are the map's row and column."""

    axes: Sequence[Var]
    lane_numbers: Buffer
    analyzer: Analyzer
    tensix: Tensix

    def is_index_work(self, expr: Expr) -> bool:
        """Whether `expr` reads no data, and is plain arithmetic that does not count on wrapping."""
        numbers = [expr, *nodes.find(expr, (Var, tirx.FloatImm, tirx.Cast))]
        if any(nodes.is_buffer(n) or nodes.dtype_of(n) not in _SCALAR_DTYPES for n in numbers):
            return False
        return not any(nodes.dtype_of(step) == "int32" and self.may_wrap(step) for step in nodes.find(expr, STEPS))

    def may_wrap(self, step: Expr) -> bool:
        if not overflows(self.analyzer, step):
            return False
        is_static = all(indices.upper_bound(self.analyzer, variable) is not None for variable in nodes.find(step, Var))
        return is_static or (isinstance(step, tirx.Mul | tirx.LShift) and self.magnitude(step) >= _LARGEST_OFFSET)

    def varies(self, expr: Expr) -> bool:
        return nodes.mentions(expr, self.axes)

    def scalar(self, index: Expr) -> Expr:
        index = self.analyzer.simplify(index)
        return number(index.value) if isinstance(index, tirx.IntImm) else tirx.Cast("float32", index)

    def linear(self, expr: Expr) -> tuple[Expr, Expr] | None:
        """An index as a vector of multiples of lane numbers, plus an integer that is one for the whole tile."""
        side = self.tensix.tile

        def within_tile(step: Expr) -> Expr:
            """Something that changes as `step` does from one lane of a tile to the next."""
            if step.a not in set(self.axes) or max(nodes.as_int(step.b) or 1, 1) % side:
                return step
            return step.a if isinstance(step, tirx.FloorMod) else nodes.var("tile")

        form = indices.linear_form(nodes.rewrite(expr, (tirx.FloorDiv, tirx.FloorMod), within_tile), self.axes)
        if form is None or not any(form[0]) or not self.is_exact(sum(map(abs, form[0])) * (side - 1)):
            return None
        terms = []
        for coefficient, call in zip(form[0], (fpu.SPREAD_COLUMN, fpu.SPREAD_ROW), strict=True):
            lanes = constant_vector(call, self.lane_numbers)
            if coefficient:
                terms.append(lanes if coefficient == 1 else binary("mul", lanes, number(coefficient)))
        corner = nodes.substitute(expr, {axis: axis // side * side for axis in self.axes})
        return reduce(lambda a, b: binary("add", a, b), terms), corner

    def as_integer(self, expr: Expr) -> Expr | None:
        """`expr` as an integer operand. None also where a shift or a mask of its own operands is the cheaper way."""
        if parts := self.linear(expr):
            lanes = integers.from_whole(parts[0], self.magnitude(self.analyzer.simplify(expr - parts[1])))
            corner = self.analyzer.simplify(nodes.cast(parts[1], "int32"))
            return lanes if nodes.as_int(corner) == 0 else integer_binary("add", lanes, integer(corner), "int32")
        if _is_shifts_and_masks(expr):
            return self.low_bits(expr)
        exact = self.exactly(expr)
        return None if exact is None else integers.from_whole(as_vector(exact), self.magnitude(expr))

    def low_bits(self, expr: Expr) -> Expr | None:
        """A remainder that is the same in every tile, such as `j % 2`."""
        if not isinstance(expr, tirx.FloorMod) or (parts := self.linear(expr.a)) is None:
            return None
        if not indices.is_multiple(self.analyzer, parts[1], int(expr.b)):
            return None
        lanes = integers.from_whole(parts[0], self.magnitude(self.analyzer.simplify(expr.a - parts[1])))
        return integers.masked(lanes, int(expr.b) - 1)

    def compare(self, operator: str, a: Expr, b: Expr) -> Expr | None:
        # Comparing lane numbers with a scalar stays exact however large the indices are.
        if parts := self.linear(self.analyzer.simplify(a - b)):
            return binary(operator, parts[0], self.scalar(0 - parts[1]))
        return self.combined(operator, a, b)

    def combined(self, operator: str, a: Expr, b: Expr) -> Expr | None:
        left, right = self.exactly(a), self.exactly(b)
        return None if left is None or right is None else binary(operator, left, right)

    def exactly(self, expr: Expr) -> Expr | None:
        """`expr` as a float operand."""
        if not self.is_exact(self.magnitude(expr)):
            return None
        if not self.varies(expr):
            return self.scalar(expr)
        if parts := self.linear(expr):
            corner = self.scalar(parts[1])
            return parts[0] if is_number(corner, 0) else binary("add", parts[0], corner)
        if isinstance(expr, tirx.Cast):
            return self.exactly(expr.value) if nodes.dtype_of(expr) != "bool" else None
        if type(expr) in _OPERATORS:
            return self.combined(_OPERATORS[type(expr)], expr.a, expr.b)
        return self.division(expr) if isinstance(expr, tirx.FloorDiv | tirx.FloorMod) else None

    def division(self, expr: Expr) -> Expr | None:
        divisor, dividend = nodes.as_int(expr.b) or 0, self.exactly(expr.a)
        if divisor <= 0 or dividend is None:
            return None
        shifted = dividend
        if divisor.bit_count() > 1:
            if not self.is_exact(8 * self.magnitude(expr.a)):
                return None
            # Half a unit keeps a multiple of the divisor clear of the rounding in its reciprocal.
            shifted = binary("add", dividend, number(0.5))
        quotient = function("floor", binary("mul", shifted, number(1 / divisor)))
        if isinstance(expr, tirx.FloorDiv):
            return quotient
        return binary("sub", dividend, binary("mul", quotient, number(divisor)))

    def magnitude(self, expr: Expr) -> int:
        bounds = self.analyzer.const_int_bound(expr)
        return int(max(abs(bounds.min_value), abs(bounds.max_value)))

    def is_exact(self, magnitude: int) -> bool:
        return magnitude <= (2**24 if self.tensix.dst_is_32_bit else 2**8)
