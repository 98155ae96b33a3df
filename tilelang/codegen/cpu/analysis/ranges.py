"""The values that integer expressions can take. Unlike TVM's analyzer, this knows that they wrap."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import tvm_ffi
from tvm import ir, tirx

from ....ir import nodes
from ....ir.evaluate import DIVISIONS, choice
from ....ir.nodes import Buffer, Expr, PrimFunc, Var
from ....ir.numbers import integer_range
from ....ir.signature import tensor_params
from ..exprs import children, is_integer, is_vector_access, unbroadcast

Interval: TypeAlias = tuple[int, int]  # the least and the greatest value


class Atom:
    """An expression that is not taken apart further. Two that are spelled alike are equal."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr
        self._hash = tvm_ffi.structural_hash(expr)

    def __hash__(self) -> int:
        return hash(self._hash)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and nodes.equal(self.expr, other.expr)


@dataclass(frozen=True)
class Linear:
    """A sum of multiples of atoms. It equals the expression that it came from, modulo the size of that one's type."""

    terms: dict[Atom, int]
    constant: int = 0

    def plus(self, other: "Linear") -> "Linear":
        terms = {atom: self.terms.get(atom, 0) + other.terms.get(atom, 0) for atom in self.terms | other.terms}
        return Linear({atom: factor for atom, factor in terms.items() if factor}, self.constant + other.constant)

    def times(self, factor: int) -> "Linear":
        return Linear({atom: own * factor for atom, own in self.terms.items() if factor}, self.constant * factor)

    @property
    def step(self) -> int:
        """All its values are `constant` plus a multiple of this."""
        return math.gcd(*self.terms.values())


def fits(interval: Interval, dtype: str) -> bool:
    least, greatest = integer_range(dtype)
    return least <= interval[0] and interval[1] <= greatest


def constant_divisor(expr: Expr) -> int | None:
    """The positive constant by which `expr` floor-divides, or takes a remainder, in any spelling."""
    if not isinstance(expr, tirx.FloorDiv | tirx.FloorMod | tirx.RShift | tirx.BitwiseAnd):
        return None
    if (operand := nodes.as_int(expr.b)) is None or operand < 0:
        return None
    if isinstance(expr, tirx.RShift):
        divisor = 1 << min(operand, 64)
    else:
        divisor = (0 if operand & (operand + 1) else operand + 1) if isinstance(expr, tirx.BitwiseAnd) else operand
    return divisor if 0 < divisor <= integer_range(nodes.dtype_of(expr))[1] else None


def constant_factor(expr: Expr) -> tuple[Expr, int] | None:
    """`expr` as something times a constant."""
    if isinstance(expr, tirx.Mul):
        for value, other in ((expr.a, expr.b), (expr.b, expr.a)):
            if (factor := nodes.as_int(other)) is not None:
                return value, factor
    if isinstance(expr, tirx.LShift) and (count := nodes.as_int(expr.b)) is not None and 0 <= count < 64:
        return expr.a, 1 << count
    return None


class Ranges:
    """Knows the loop variables, named values and dynamic sizes of one function. It ignores branch conditions."""

    def __init__(self, func: PrimFunc) -> None:
        self._known: dict[Expr, Interval] = {}
        self._definitions: dict[Var, list[nodes.Stmt]] = defaultdict(list)
        for stmt in nodes.find(func.body, (tirx.For, tirx.Bind)):
            self.define(stmt)
        for tensor in tensor_params(func):
            for size in tensor.shape:
                if isinstance(size, ir.Var):
                    self._known[size] = 0, integer_range(nodes.dtype_of(size))[1]
        # Taken in order, a long chain of names needs no deep recursion.
        for var in self._definitions:
            if is_integer(nodes.dtype_of(var)):
                self.of(var)

    def define(self, stmt: nodes.Stmt) -> None:
        """Learns of a loop or a binding."""
        self._definitions[stmt.loop_var if isinstance(stmt, tirx.For) else stmt.var].append(stmt)

    def of(self, expr: Expr) -> Interval:
        if isinstance(expr, tirx.IntImm):
            return expr.value, expr.value
        if (known := self._known.get(expr)) is None:
            dtype, found = nodes.dtype_of(expr), self._unwrapped(expr)
            known = self._known[expr] = found if found and fits(found, dtype) else integer_range(dtype)
        return known

    def cannot_wrap(self, expr: Expr) -> bool:
        """Whether the outermost operation of a scalar expression stays within its type."""
        dtype = nodes.dtype_of(expr)
        return is_integer(dtype) and (found := self._unwrapped(expr)) is not None and fits(found, dtype)

    def is_below(self, index: Expr, size: Expr, extent: int = 1) -> bool:
        """Whether `extent` places from `index` on certainly lie between 0 and `size`."""
        least, greatest = self.of(index)
        return least >= 0 and greatest + extent <= self.of(size)[0]

    def unproved_axes(self, buffer: Buffer, indices: Sequence[Expr]) -> list[int]:
        """The axes along which an access may lie outside its buffer."""
        if is_vector_access(indices):
            return []
        axes = enumerate(zip(indices, buffer.shape, strict=True))
        return [axis for axis, (index, size) in axes if not self.is_below(index, size)]

    def may_be_zero(self, expr: Expr) -> bool:
        least, greatest = self.of(unbroadcast(expr))
        return least <= 0 <= greatest

    def can_fail(self, expr: Expr) -> bool:
        """Whether evaluating it may overrun an on-chip buffer, or divide an integer by zero."""
        if isinstance(expr, nodes.Load):
            if nodes.scope_of(expr.source) != nodes.GLOBAL and self.unproved_axes(expr.source, expr.indices):
                return True
        elif type(expr) in DIVISIONS and not nodes.is_float(nodes.dtype_of(expr)) and self.may_be_zero(expr.b):
            return True
        return any(map(self.can_fail, children(expr)))

    def linear(self, expr: Expr) -> Linear:
        if isinstance(expr, tirx.IntImm):
            return Linear({}, expr.value)
        if isinstance(expr, tirx.Add | tirx.Sub) and is_integer(nodes.dtype_of(expr)):
            return self.linear(expr.a).plus(self.linear(expr.b).times(1 if isinstance(expr, tirx.Add) else -1))
        if scaled := constant_factor(expr):
            return self.linear(scaled[0]).times(scaled[1])
        if isinstance(expr, tirx.Cast) and is_integer(source := nodes.dtype_of(expr.value)):
            inner = self.linear(expr.value)
            if fits(self.of_linear(inner), source):
                return inner
        return Linear({Atom(expr): 1})

    def of_linear(self, form: Linear) -> Interval:
        ends = [sorted(end * factor for end in self.of(atom.expr)) for atom, factor in form.terms.items()]
        return form.constant + sum(end[0] for end in ends), form.constant + sum(end[1] for end in ends)

    def _unwrapped(self, expr: Expr) -> Interval | None:
        """The range that `expr` would have in a type without limits."""
        if isinstance(expr, ir.Var):
            return _union([self._defined_by(stmt) for stmt in self._definitions.get(expr, ())])
        if not is_integer(nodes.dtype_of(expr)):
            return None
        if isinstance(expr, tirx.Cast):
            return None if nodes.is_float(nodes.dtype_of(expr.value)) else self.of(expr.value)
        if parts := choice(expr):
            return _union([self.of(parts[1]), self.of(parts[2])])
        if rule := _RULES.get(type(expr)):
            return rule(self.of(expr.a), self.of(expr.b))
        return None

    def _defined_by(self, stmt: nodes.Stmt) -> Interval:
        return (0, max(self.of(stmt.extent)[1] - 1, 0)) if isinstance(stmt, tirx.For) else self.of(stmt.value)


def _union(intervals: Sequence[Interval]) -> Interval | None:
    return (min(low for low, _ in intervals), max(high for _, high in intervals)) if intervals else None


def _at_corners(operation: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    corners = [operation(x, y) for x in a for y in b]
    return min(corners), max(corners)


def _quotient(a: Interval, b: Interval) -> Interval | None:
    # A division by zero ends the run, and so has no result.
    return _at_corners(lambda x, y: x // y, a, (max(b[0], 1), b[1])) if b[0] >= 0 and b[1] > 0 else None


def _remainder(a: Interval, b: Interval) -> Interval | None:
    return (0, min(b[1] - 1, a[1]) if a[0] >= 0 else b[1] - 1) if b[0] >= 0 and b[1] > 0 else None


def _masked(a: Interval, b: Interval) -> Interval | None:
    limits = [high for low, high in (a, b) if low >= 0]
    return (0, min(limits)) if limits else None


def _merged(a: Interval, b: Interval) -> Interval | None:
    return (0, (1 << max(a[1], b[1]).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None


def _shifted(operation: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval | None]:
    return lambda a, b: _at_corners(operation, a, b) if b[0] >= 0 and b[1] < 64 else None


_RULES: dict[type, Callable[[Interval, Interval], Interval | None]] = {
    tirx.Add: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    tirx.Sub: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    tirx.Mul: lambda a, b: _at_corners(lambda x, y: x * y, a, b),
    tirx.Min: lambda a, b: _at_corners(min, a, b),
    tirx.Max: lambda a, b: _at_corners(max, a, b),
    tirx.FloorDiv: _quotient,
    tirx.FloorMod: _remainder,
    tirx.Div: lambda a, b: _quotient(a, b) if a[0] >= 0 else None,
    tirx.Mod: lambda a, b: _remainder(a, b) if a[0] >= 0 else None,
    tirx.BitwiseAnd: _masked,
    tirx.BitwiseOr: _merged,
    tirx.BitwiseXor: _merged,
    tirx.LShift: _shifted(lambda x, y: x << y),
    tirx.RShift: _shifted(lambda x, y: x >> y),
}
