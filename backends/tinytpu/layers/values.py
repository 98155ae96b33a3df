"""Integer values in the terms that the machine has: products, sums of multiples, and clamps.

Every value knows the least and the greatest number that it can be. Sums are taken modulo 2**32, as in the
accumulator, so one whose bounds leave int32 may be any int32. Values compare by identity.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Span, Var
from tilelang.ir.numbers import integer_range


class Bounds(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of(dtype: str) -> "Bounds":
        return Bounds(*integer_range(dtype))

    @staticmethod
    def around(*numbers: int) -> "Bounds":
        return Bounds(min(numbers), max(numbers))

    def within(self, other: "Bounds") -> bool:
        return other.low <= self.low and self.high <= other.high

    def plus(self, other: "Bounds") -> "Bounds":
        return Bounds(self.low + other.low, self.high + other.high)

    def times(self, *factors: int) -> "Bounds":
        return Bounds.around(*(end * factor for end in self for factor in factors))

    def wrapped(self, limits: "Bounds") -> "Bounds":
        return self if self.within(limits) else limits

    @property
    def is_byte_wide(self) -> bool:
        return self.high - self.low < 256

    @property
    def bits(self) -> int:
        """The bits that tell these numbers apart: two's complement, with no sign if none is negative."""
        sign_bits = 1 if self.low < 0 else 0
        return max(self.high, ~self.low, 0).bit_length() + sign_bits


INT8, INT32 = Bounds.of("int8"), Bounds.of("int32")


@dataclass(frozen=True, eq=False)
class View:
    """Data that the host has: `expr` only picks, pads and converts elements of tensors, or is a constant."""

    expr: Expr
    bounds: Bounds


@dataclass(frozen=True, eq=False)
class Dot:
    """The sum over `axis` of one int8 view times another. Without an axis it is not yet inside any sum."""

    activations: Expr
    weights: Expr
    axis: Var | None
    depth: int
    bounds: Bounds
    span: Span | None


@dataclass(frozen=True, eq=False)
class Linear:
    """A sum of multiples. If `is_tight`, the bounds say more than the terms do, and so it is kept whole."""

    terms: tuple[tuple[int, "Value"], ...]
    bounds: Bounds
    is_tight: bool = False


@dataclass(frozen=True, eq=False)
class Clamp:
    """`source`, limited to `bounds`."""

    source: "Value"
    bounds: Bounds


@dataclass(frozen=True, eq=False)
class Wrap:
    """The low bits of `source`, as a cast to a type with these `bounds` leaves them."""

    source: "Value"
    bounds: Bounds


Value: TypeAlias = View | Dot | Linear | Clamp | Wrap


def constant(number: int) -> View:
    number = (number - INT32.low) % 2**32 + INT32.low
    return View(nodes.const(number), Bounds(number, number))


def as_constant(value: Value) -> int | None:
    return value.bounds.low if value.bounds.low == value.bounds.high else None


def parts(value: Value) -> list[Value]:
    if isinstance(value, Linear):
        return [term for _, term in value.terms]
    return [value.source] if isinstance(value, Clamp | Wrap) else []


def free_axes(value: Value) -> set[Var]:
    axes: set[Var] = set()
    seen, stack = {value}, [value]
    while stack:
        current = stack.pop()
        stack += set(parts(current)) - seen
        seen.update(parts(current))
        if isinstance(current, View):
            axes |= variables(current.expr)
        elif isinstance(current, Dot):
            axes |= (variables(current.activations) | variables(current.weights)) - {current.axis}
    return axes


def variables(expr: Expr) -> set[Var]:
    return {variable for variable in nodes.find(expr, Var) if not nodes.is_buffer(variable)}


def exact_bounds(terms: Iterable[tuple[int, Value]]) -> Bounds:
    total = Bounds(0, 0)
    for factor, term in terms:
        total = total.plus(term.bounds.times(factor))
    return total


def linear(*terms: tuple[int, Value]) -> Value:
    factors: dict[Value, int] = {}
    offset = 0
    for factor, term in terms:
        for inner, part in term.terms if isinstance(term, Linear) and not term.is_tight else [(1, term)]:
            if (number := as_constant(part)) is not None:
                offset += factor * inner * number
            else:
                factors[part] = constant(factors.get(part, 0) + factor * inner).bounds.low
    kept = [(factor, term) for term, factor in factors.items() if factor]
    if offset % 2**32 or not kept:
        kept.append((1, constant(offset)))
    if len(kept) == 1 and kept[0][0] == 1:
        return kept[0][1]
    return Linear(tuple(kept), exact_bounds(kept).wrapped(INT32))


def clamp(value: Value, low: int = INT32.low, high: int = INT32.high) -> Value:
    bounds = Bounds(*(min(max(end, low), high) for end in value.bounds))
    if bounds.low == bounds.high:
        return constant(bounds.low)
    if bounds == value.bounds:
        return value
    return Clamp(value.source if isinstance(value, Clamp) else value, bounds)


def shifted(value: Value, offset: int) -> Value:
    """`value + offset`, with its bounds kept. A clamp stays outermost, where a store can do it."""
    by = Bounds(offset, offset)
    if isinstance(value, Clamp) and value.source.bounds.plus(by).within(INT32):
        return Clamp(shifted(value.source, offset), value.bounds.plus(by))
    if isinstance(value, Clamp) and offset < 0 <= value.bounds.low and value.bounds.high < INT32.high:
        # The source's negative numbers, which could overflow, are all below the clamp.
        return Clamp(linear((1, clamp(value.source, low=0)), (1, constant(offset))), value.bounds.plus(by))
    return Linear(((1, value), (1, constant(offset))), value.bounds.plus(by), is_tight=True)


def wrap(value: Value, limits: Bounds) -> Value:
    if value.bounds.within(limits):
        return value
    while isinstance(value, Wrap) and value.bounds.bits >= limits.bits:
        value = value.source
    return value if value.bounds.within(limits) else Wrap(value, limits)


def extreme(sign: int, a: Value, b: Value) -> Value:
    """The greater of two values if `sign` is 1, and the lesser if it is -1."""
    for value, other in (a, b), (b, a):
        if (limit := as_constant(other)) is not None:
            return clamp(value, low=limit) if sign > 0 else clamp(value, high=limit)
        # In a narrow type, the negation inside abs wraps at the least number, and so does abs itself.
        is_narrow = isinstance(other, Wrap) and other.bounds.low < 0 and value.bounds.within(other.bounds)
        if sign > 0 and is_narrow and are_opposite(value, parts(other)[0]):
            return wrap(_magnitude(value), other.bounds)
    if are_opposite(a, b) and (sign > 0 or min(a.bounds.low, b.bounds.low) > INT32.low):
        return linear((sign, _magnitude(a)))
    if _can_subtract(a, b):
        return _by_difference(sign, a, b)
    # These three clamps of a number add up to one less than it, each keeps order, and none spans 2**31.
    ranges = (0, INT32.high), (-1, 0), (INT32.low, -1)
    pieces = tuple((1, _by_difference(sign, clamp(a, *ends), clamp(b, *ends))) for ends in ranges)
    return Linear((*pieces, (1, constant(1))), _extreme_bounds(sign, a, b), is_tight=True)


def are_opposite(a: Value, b: Value) -> bool:
    return as_constant(linear((1, a), (1, b))) == 0


def clamp_by_relus(value: Clamp) -> Value:
    """A clamp with one of its limits turned into a ReLU of a difference."""
    source, (low, high) = value.source, value.bounds
    sign, inner, limit = (1, source, low) if high >= source.bounds.high else (-1, clamp(source, low), high)
    if limit == 0:
        return Linear(((1, inner), (-1, clamp(inner, low=0))), value.bounds, is_tight=True)
    if _can_subtract(inner, constant(limit)):
        return _by_difference(sign, inner, constant(limit))
    # The limit then acts on the half of the range that it lies in, where the difference cannot overflow.
    near, far = clamp(inner, low=0), clamp(inner, high=0)
    near, far = (near, far) if limit > 0 else (far, near)
    limited = (1, _by_difference(sign, near, constant(limit)))
    return Linear((limited,) if sign * limit > 0 else (limited, (1, far)), value.bounds, is_tight=True)


def _can_subtract(a: Value, b: Value) -> bool:
    return exact_bounds([(1, a), (-1, b)]).within(Bounds(-INT32.high, INT32.high))


def _extreme_bounds(sign: int, a: Value, b: Value) -> Bounds:
    return Bounds(*map(max if sign > 0 else min, a.bounds, b.bounds))


def _by_difference(sign: int, a: Value, b: Value) -> Value:
    """The max as `b + relu(a - b)`, or the min as `b - relu(b - a)`."""
    # The array negates a view at no cost, while the accumulator takes 31 rounds to negate anything else.
    if isinstance(a if sign > 0 else b, View):
        a, b = b, a
    excess = clamp(linear((sign, a), (-sign, b)), low=0)
    return Linear(((sign, excess), (1, b)), _extreme_bounds(sign, a, b), is_tight=True)


def _magnitude(value: Value) -> Value:
    bounds = Bounds(0, max(map(abs, value.bounds))).wrapped(INT32)
    return Linear(((2, clamp(value, low=0)), (-1, value)), bounds, is_tight=True)
