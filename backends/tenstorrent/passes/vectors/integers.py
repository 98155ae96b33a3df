"""Picks the device calls for an operation on integers, which is cheaper where their bounds are known.

An integer operand is a vector expression of 32 bits, to which narrower integers are extended.
"""

import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Analyzer, Expr
from tilelang.ir.numbers import convert, integer_range
from tilelang.ir.scalar_ops import REINTERPRET, as_choice

from ...ir.calls import sfpu, sfpu_steps
from ...ir.formats import kind_of
from .arithmetic import binary, integer, integer_binary, number
from .expr import call_of, vector

_EXACT_IN_FLOAT32 = 2**24
_MONOTONIC: dict[type, Callable[[int, int], int]] = {
    tirx.Add: operator.add, tirx.Sub: operator.sub, tirx.Mul: operator.mul, tirx.Max: max, tirx.Min: min,
}  # fmt: skip


class Bounds(NamedTuple):
    least: int
    greatest: int

    @staticmethod
    def of_dtype(dtype: str) -> "Bounds":
        return Bounds(*integer_range(dtype))

    @property
    def magnitude(self) -> int:
        return max(-self.least, self.greatest)

    @property
    def is_short_shift(self) -> bool:
        return self.is_within(Bounds(0, 31))

    @property
    def is_exact_in_float32(self) -> bool:
        return self.magnitude <= _EXACT_IN_FLOAT32 // 2

    def is_within(self, other: "Bounds") -> bool:
        return other.least <= self.least and self.greatest <= other.greatest

    def combined(self, function: Callable[[int, int], int], other: "Bounds") -> "Bounds":
        corners = list(itertools.starmap(function, itertools.product(self, other)))
        return Bounds(min(corners), max(corners))


ANY = Bounds(-(2**64), 2**64)


def converted(expr: Expr) -> Expr | None:
    """The operand of a cast or a `reinterpret`."""
    if isinstance(expr, tirx.Cast):
        return expr.value
    return expr.args[0] if nodes.op_name(expr) == REINTERPRET else None


class BoundsFinder:
    """TVM's own bounds take it that nothing wraps."""

    def __init__(self, analyzer: Analyzer) -> None:
        self.analyzer = analyzer
        self.known: dict[Expr, Bounds] = {}

    def of(self, expr: Expr) -> Bounds:
        found, possible = self.before_wrapping(expr), Bounds.of_dtype(nodes.dtype_of(expr))
        return found if found.is_within(possible) else possible

    def before_wrapping(self, expr: Expr) -> Bounds:
        if expr not in self.known:
            self.known[expr] = self._found(expr)
        return self.known[expr]

    def _found(self, expr: Expr) -> Bounds:
        if nodes.dtype_of(expr) == "bool":
            return Bounds(0, 1)
        if isinstance(expr, tirx.IntImm | nodes.Var):
            found = self.analyzer.const_int_bound(expr)
            return Bounds(int(found.min_value), int(found.max_value))
        if (source := converted(expr)) is not None and not nodes.is_float(nodes.dtype_of(source)):
            return self.of(source)
        if source is not None and not isinstance(expr, tirx.Cast):
            return Bounds.of_dtype(sfpu_steps.unsigned_dtype(nodes.dtype_of(source)))
        if choice := as_choice(expr):
            ends = [*self.of(choice[1]), *self.of(choice[2])]
            return Bounds(min(ends), max(ends))
        return self._of_operator(expr) if hasattr(expr, "b") else ANY

    def _of_operator(self, expr: Expr) -> Bounds:
        a, b = self.of(expr.a), self.of(expr.b)
        if type(expr) in _MONOTONIC:
            return a.combined(_MONOTONIC[type(expr)], b)
        if isinstance(expr, tirx.LShift) and b.is_short_shift:
            return a.combined(operator.lshift, b)
        if isinstance(expr, tirx.RShift):
            return a.combined(operator.rshift, b if b.is_short_shift else Bounds(0, 64))
        if isinstance(expr, tirx.FloorDiv | tirx.FloorMod) and b.least > 0:
            return a.combined(operator.floordiv, b) if isinstance(expr, tirx.FloorDiv) else Bounds(0, b.greatest - 1)
        naturals = [side.greatest for side in (a, b) if side.least >= 0]
        if isinstance(expr, tirx.BitwiseAnd) and naturals:
            return Bounds(0, min(naturals))
        if isinstance(expr, tirx.BitwiseOr | tirx.BitwiseXor) and len(naturals) == 2:
            return Bounds(0, 2 ** max(naturals).bit_length() - 1)
        return ANY


def _constant(operand: Expr) -> int | None:
    return nodes.as_int(operand.args[0]) if call_of(operand) is sfpu.FILL_INTEGER else None


def plus(operand: Expr, amount: int) -> Expr:
    """Constants that are added in turn become one."""
    if call_of(operand) is sfpu.ON_INTEGERS["add", "int32"] and (earlier := _constant(operand.args[1])) is not None:
        operand, amount = operand.args[0], amount + earlier
    return integer_binary("add", operand, integer(amount), "int32") if amount % 2**32 else operand


def masked(operand: Expr, mask: int) -> Expr:
    return vector(sfpu.MASK_BITS, operand, convert(mask, "int32").item())


def wrapped(operand: Expr, dtype: str, bounds: Bounds = ANY) -> Expr:
    """32 bits cut to the width of `dtype`, and extended again."""
    least, greatest = possible = Bounds.of_dtype(dtype)
    if (mask := greatest - least).bit_length() >= 32 or bounds.is_within(possible):
        return operand
    operand = operand if bounds.is_within(Bounds(0, mask)) else masked(operand, mask)
    return plus(integer_binary("xor", operand, integer(-least), dtype), least) if least else operand


def to_float(operand: Expr, bounds: Bounds, dtype: str) -> Expr:
    """The SFPU converts a sign and a magnitude, so a number that may be negative is raised first."""
    least = min(bounds.least, 0)
    if not (bounds.is_exact_in_float32 or bounds.is_within(Bounds(0, 2**31 - 1))):
        return vector(sfpu.TO_FLOAT[dtype], operand)
    natural = vector(sfpu_steps.NATURAL_TO_FLOAT, plus(operand, -least), bounds.greatest - least)
    return binary("add", natural, number(least)) if least else natural


def from_whole(operand: Expr, magnitude: int) -> Expr:
    """Of a float operand that has no fraction."""
    is_small = magnitude <= sfpu_steps.GREATEST_WHOLE
    return vector(sfpu_steps.WHOLE_TO_INTEGER if is_small else sfpu.TO_INTEGER["int32"], operand)


def product(a: Expr, a_bounds: Bounds, b: Expr, b_bounds: Bounds, dtype: str) -> Expr:
    """The SFPU has no integer multiplier, and shifting and adding takes as long as forty other calls."""
    for operand, factor in ((a, _constant(b)), (b, _constant(a))):
        if factor is not None and factor > 0 and factor.bit_count() == 1:
            return integer_binary("shl", operand, integer(factor.bit_length() - 1), dtype)
    if (magnitude := a_bounds.magnitude * b_bounds.magnitude) > _EXACT_IN_FLOAT32:
        return integer_binary("mul", a, b, dtype)
    factors = (
        to_float(operand, bounds, kind_of(dtype)) if (factor := _constant(operand)) is None else number(factor)
        for operand, bounds in ((a, a_bounds), (b, b_bounds))
    )
    return from_whole(binary("mul", *factors), magnitude)


def shifted_left(operand: Expr, count: Expr, counts: Bounds) -> Expr:
    return _zero_if_long(integer_binary("shl", operand, count, "int32"), count, counts)


def shifted_in_zeros(operand: Expr, count: Expr) -> Expr:
    """To the right, by less than 32."""
    return operand if _constant(count) == 0 else integer_binary("shr", operand, count, "uint32")


def shifted_right(operand: Expr, bounds: Bounds, count: Expr, counts: Bounds) -> Expr:
    if bounds.least >= 0:
        return _zero_if_long(shifted_in_zeros(operand, count), count, counts)
    if counts.is_short_shift and counts.least == counts.greatest:
        # Raised by a multiple of the divisor, it has no sign to keep.
        quotient = bounds.least >> counts.least
        natural = plus(operand, -quotient << counts.least)
        return plus(shifted_in_zeros(natural, count), quotient)
    count = count if counts.is_short_shift else vector(sfpu_steps.SHORTENED_SHIFT, count)
    return integer_binary("shr", operand, count, "int32")


def _zero_if_long(shifted: Expr, count: Expr, counts: Bounds) -> Expr:
    return shifted if counts.is_short_shift else vector(sfpu_steps.ZERO_IF_LONG_SHIFT, shifted, count)
