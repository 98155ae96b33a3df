"""Integer values in the terms that the machine has: products, sums of multiples, and clamps.

Every value knows the least and the greatest number that it can be. Sums are taken modulo 2**32, as in the
accumulator, so one whose bounds leave int32 may be any int32. Values compare by identity.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Span, Var
from tilelang.ir.numbers import integer_range
from tilelang.ir.scalar_ops import if_then_else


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
    def bits(self) -> int:
        """The bits that tell these numbers apart: two's complement, with no sign if none is negative."""
        return max(self.high, ~self.low, 0).bit_length() + (self.low < 0)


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


def walk(value: Value, leaves: Iterable[Value] = ()) -> Iterator[Value]:
    """`value` and all that it is made of, each once, without looking inside `leaves`."""
    closed, seen, stack = set(leaves), {value}, [value]
    while stack:
        yield (current := stack.pop())
        if current not in closed:
            fresh = [part for part in dict.fromkeys(parts(current)) if part not in seen]
            seen.update(fresh)
            stack += fresh


def free_axes(value: Value) -> set[Var]:
    axes: set[Var] = set()
    for each in walk(value):
        if isinstance(each, View):
            axes |= variables(each.expr)
        elif isinstance(each, Dot):
            axes |= (variables(each.activations) | variables(each.weights)) - {each.axis}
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


def wrap(value: Value, limits: Bounds) -> Value:
    if value.bounds.within(limits):
        return value
    while isinstance(value, Wrap) and value.bounds.bits >= limits.bits:
        value = value.source
    return value if value.bounds.within(limits) else Wrap(value, limits)


def maximum(a: Value, b: Value) -> Value | None:
    """As `b + relu(a - b)`, or None if that difference may overflow."""
    return _extreme(a, b, 1, Bounds(*map(max, a.bounds, b.bounds)))


def minimum(a: Value, b: Value) -> Value | None:
    """As `b - relu(b - a)`, or None if that difference may overflow."""
    return _extreme(a, b, -1, Bounds(*map(min, a.bounds, b.bounds)))


def _extreme(a: Value, b: Value, sign: int, bounds: Bounds) -> Value | None:
    if as_constant(linear((1, a), (1, b))) == 0:
        return linear((sign, _magnitude(a))) if sign > 0 or a.bounds.low > INT32.low else None
    # The array negates a view for nothing, while the accumulator takes 31 rounds to negate anything else.
    if isinstance(a if sign > 0 else b, View):
        a, b = b, a
    difference = (sign, a), (-sign, b)
    if not exact_bounds(difference).within(INT32):
        return None
    return Linear(((sign, clamp(linear(*difference), low=0)), (1, b)), bounds, is_tight=True)


def _magnitude(value: Value) -> Value:
    bounds = Bounds(0, max(map(abs, value.bounds))).wrapped(INT32)
    return Linear(((2, clamp(value, low=0)), (-1, value)), bounds, is_tight=True)


def concatenate(first: Dot, second: Dot) -> Dot:
    """`first + second`, as one longer sum."""
    axis = nodes.var("k")

    def joined(a: Expr, b: Expr) -> Expr:
        a, b = nodes.substitute(a, {first.axis: axis}), nodes.substitute(b, {second.axis: axis - first.depth})
        return if_then_else(axis < first.depth, a, b)

    return Dot(
        joined(first.activations, second.activations),
        joined(first.weights, second.weights),
        axis,
        first.depth + second.depth,
        first.bounds.plus(second.bounds).wrapped(INT32),
        first.span,
    )
