"""Reads a formula's expression as a value, operation by operation, or says why it is none."""

from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

import tvm_ffi
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes
from tilelang.ir.nodes import Analyzer, Expr, Load, Span, Var
from tilelang.ir.scalar_ops import as_choice, if_then_else

from ..formulas.formula import Fold, is_index
from . import choices, digits, values
from .requantise import Requantisation, is_view
from .values import INT8, INT32, Bounds, Clamp, Dot, Linear, Value, View, Wrap, linear

_NO_UNIT = {
    tirx.BitwiseAnd: "a bitwise and",
    tirx.BitwiseOr: "a bitwise or",
    tirx.BitwiseXor: "a bitwise xor",
    tirx.LShift: "a shift by a tensor",
    tirx.FloorMod: "a remainder",
    tirx.Mod: "a remainder",
}


class Analysis:
    """`in_memory` gives a view of any value, and `requantise` of a requantisation: each plans launches for it."""

    def __init__(
        self,
        extents: dict[Var, int],
        in_memory: Callable[[Value], View],
        requantise: Callable[[Requantisation, Value], View],
        span: Span | None,
    ) -> None:
        self.extents, self.in_memory, self.requantise, self.span = extents, in_memory, requantise, span
        self.known: dict[int, list[tuple[Expr, Value]]] = {}

    def refuse(self, message: str, hint: str) -> NoReturn:
        raise CompileError(message, self.span, hint)

    def value(self, expr: Expr) -> Value:
        """Equal expressions give the very same value, which is how `max(x, -x)` is seen to be one of `x`."""
        alike = self.known.setdefault(tvm_ffi.structural_hash(expr), [])
        for earlier, value in alike:
            if nodes.equal(earlier, expr):
                return value
        outer, self.span = self.span, (None if is_view(expr) else expr.span) or self.span
        value = self.read(expr)
        self.span = outer
        alike.append((expr, value))
        return value

    def read(self, expr: Expr) -> Value:
        dtype = nodes.dtype_of(expr)
        if is_view(expr):
            return self.view(expr)
        if requantisation := Requantisation.match(expr):
            return self.requantise(requantisation, self.value(requantisation.source))
        if fold := Fold.match(expr):
            return self.fold(fold, dtype)
        if choice := as_choice(expr):
            return self.choice(*choice)
        if isinstance(expr, tirx.Cast) and dtype != "bool":
            return self.total(dtype, (1, self.value(expr.value)))
        if isinstance(expr, tirx.Add | tirx.Sub):
            sign = 1 if isinstance(expr, tirx.Add) else -1
            return self.total(dtype, (1, self.value(expr.a)), (sign, self.value(expr.b)))
        if isinstance(expr, tirx.BitwiseNot):
            return self.total(dtype, (-1, self.value(expr.a)), (-1, values.constant(1)))
        if isinstance(expr, tirx.LShift) and (shift := nodes.as_int(expr.b)) in range(32):
            return self.total(dtype, (1 << shift, self.value(expr.a)))
        if isinstance(expr, tirx.Mul):
            return self.total(dtype, *self.product(self.value(expr.a), self.value(expr.b)))
        if isinstance(expr, tirx.Max | tirx.Min):
            return self.extreme(isinstance(expr, tirx.Max), self.value(expr.a), self.value(expr.b))
        what = _NO_UNIT.get(type(expr), "a comparison of data" if dtype == "bool" else "this operation")
        hint = "it can add, scale by a constant, take max, min and abs, and shift right as a last step"
        self.refuse(f"TinyTPU has no unit for {what}", hint)

    def view(self, expr: Expr) -> View:
        bounds = self.view_bounds(expr)
        if not bounds.within(INT32):
            self.too_wide(nodes.dtype_of(expr))
        return View(expr, bounds)

    def view_bounds(self, expr: Expr) -> Bounds:
        limits = Bounds.of(nodes.dtype_of(expr))
        if is_index(expr):
            analyzer = Analyzer()
            for axis in values.variables(expr):
                indices.bind(analyzer, axis, self.extents[axis])
            found = analyzer.const_int_bound(expr)
            return Bounds(found.min_value, found.max_value).wrapped(limits)
        if choice := as_choice(expr):
            return Bounds.around(*self.view_bounds(choice[1]), *self.view_bounds(choice[2]))
        return limits if isinstance(expr, Load) else self.view_bounds(expr.value).wrapped(limits)

    def too_wide(self, dtype: str) -> NoReturn:
        self.refuse(f"TinyTPU computes in int32, which may not hold this {dtype} value", "use int32")

    def total(self, dtype: str, *terms: tuple[int, Value]) -> Value:
        """A sum of multiples, as arithmetic in `dtype` leaves it."""
        limits = Bounds.of(dtype)
        if not limits.within(INT32) and not values.exact_bounds(terms).wrapped(limits).within(INT32):
            self.too_wide(dtype)
        if len(terms) == 1 and terms[0][0] == 1:
            return values.wrap(terms[0][1], limits)
        # Bits that the result drops need not be dropped from a term first.
        whole = [
            (n, v.source if isinstance(v, Wrap) and v.bounds.bits >= limits.bits else v) for n, v in terms
        ]
        return values.wrap(_join_dots(linear(*whole)), limits)

    def product(self, a: Value, b: Value) -> list[tuple[int, Value]]:
        for scaled, factor in (a, b), (b, a):
            if (number := values.as_constant(factor)) is not None:
                return [(number, scaled)]
        if isinstance(a, Linear) and not a.bounds.within(INT8) and a.bounds != INT32:
            return [(n * m, part) for n, term in a.terms for m, part in self.product(term, b)]
        if isinstance(b, Linear) and not b.bounds.within(INT8) and b.bounds != INT32:
            return [(n * m, part) for n, term in b.terms for m, part in self.product(a, term)]
        for factor in a, b:
            if not factor.bounds.within(INT8):
                self.refuse(
                    "TinyTPU multiplies only int8 by int8, inside a sum, "
                    f"and this product of two tensors has a factor from {factor.bounds.low} to {factor.bounds.high}",
                    "give T.gemm int8 operands; scale by a constant, or by a tensor just before a right shift",
                )
        activations, weights = (nodes.cast(self.in_memory(factor).expr, "int8") for factor in (a, b))
        return [(1, Dot(activations, weights, None, 1, a.bounds.times(*b.bounds), self.span))]

    def extreme(self, is_max: bool, a: Value, b: Value) -> Value:
        for limited, limit in (a, b), (b, a):
            if (number := values.as_constant(limit)) is not None:
                return values.clamp(limited, low=number) if is_max else values.clamp(limited, high=number)
        # In int8, the negation inside abs wraps at -128, and so does abs itself.
        for plain, negated in (a, b), (b, a):
            if (
                is_max
                and isinstance(negated, Wrap)
                and plain.bounds.within(negated.bounds)
                and negated.bounds.low
            ):
                if values.as_constant(linear((1, plain), (1, negated.source))) == 0:
                    return values.wrap(self.extreme(True, plain, negated.source), negated.bounds)
        if result := values.maximum(a, b) if is_max else values.minimum(a, b):
            return result
        self.refuse(
            f"TinyTPU takes a {'max' if is_max else 'min'} by subtracting, and this difference may overflow int32",
            "clamp both sides first, or declare them with a narrower dtype",
        )

    def choice(self, condition: Expr, taken: Expr, skipped: Expr) -> Value:
        a, b = self.value(taken), self.value(skipped)
        if is_index(condition):
            arms = (1, self.masked(condition, a)), (1, self.masked(tirx.Not(condition), b))
            total = linear(*arms)
            return (
                Linear(arms, Bounds.around(*a.bounds, *b.bounds), True)
                if isinstance(total, Linear)
                else total
            )
        if order := choices.as_order(condition):
            greater, lesser = map(self.value, order[:2])
            if result := choices.resolve(greater, lesser, order[2], a, b, self.extreme):
                return result
        hint = "only a choice that amounts to a max, a min, a clamp or an abs has a mapping"
        self.span = condition.span or self.span
        self.refuse("TinyTPU cannot choose between values by comparing data", hint)

    def masked(self, condition: Expr, value: Value) -> Value:
        """`value` where an index condition holds, and 0 elsewhere."""

        def mask(expr: Expr) -> Expr:
            return if_then_else(condition, expr, nodes.const(0, nodes.dtype_of(expr)))

        bounds = Bounds.around(0, *value.bounds)
        if isinstance(value, Dot):
            if values.variables(condition) <= values.variables(value.weights):
                return replace(value, weights=mask(value.weights), bounds=bounds)
            return replace(value, activations=mask(value.activations), bounds=bounds)
        if isinstance(value, Linear):
            terms = tuple((factor, self.masked(condition, term)) for factor, term in value.terms)
            return Linear(terms, bounds, value.is_tight)
        if isinstance(value, Clamp | Wrap) and bounds == value.bounds:
            return replace(value, source=self.masked(condition, value.source))
        return View(mask(self.in_memory(value).expr), bounds)

    def fold(self, fold: Fold, dtype: str) -> Value:
        # Unrolled trips share an axis, and their extents may differ.
        axis = nodes.var(fold.axis.name, nodes.dtype_of(fold.axis))
        self.extents[axis] = fold.extent
        term = self.value(nodes.substitute(fold.term, {fold.axis: axis}))
        if fold.kind != "sum":
            return self.extreme_over(fold.kind == "max", axis, term)
        if isinstance(term, Wrap) and term.bounds.bits >= Bounds.of(dtype).bits:
            term = term.source
        if Bounds.of(dtype).bits >= 32 and dtype != "int32":
            if not term.bounds.times(fold.extent).wrapped(Bounds.of(dtype)).within(INT32):
                self.too_wide(dtype)
        return self.total(dtype, (1, _join_dots(self.sum_over(axis, term))))

    def sum_over(self, axis: Var, term: Value) -> Value:
        extent = self.extents[axis]
        if isinstance(term, Dot):
            k = nodes.var("k")
            position = {axis: nodes.cast(k // term.depth, nodes.dtype_of(axis))}
            position |= {} if term.axis is None else {term.axis: k % term.depth}
            a, b = nodes.substitute([term.activations, term.weights], position)
            return Dot(a, b, k, extent * term.depth, term.bounds.times(extent).wrapped(INT32), term.span)
        if isinstance(term, Linear):
            total = linear(*((factor, self.sum_over(axis, part)) for factor, part in term.terms))
            bounds = term.bounds.times(extent).wrapped(INT32)
            return Linear(((1, total),), bounds, True) if term.is_tight else total
        if axis not in values.free_axes(term):
            return linear((extent, term))
        view, sums = self.in_memory(term), []
        for factor, half in digits.split(view):
            place = nodes.var("place")
            sides = [half.digit(place), digits.weight(place, 1)]
            # Data that runs across the sum, rather than along it, stands in for the weights.
            across = any(
                not nodes.mentions(load.indices[-1:], [axis]) for load in nodes.find(view.expr, Load)
            )
            each = Dot(*sides[:: -1 if across else 1], place, half.places, view.bounds, self.span)
            sums.append(
                (factor, self.sum_over(axis, each if factor == 1 and half.places == 1 else _loose(each)))
            )
        total = linear(*sums)
        return (
            total
            if total.bounds != INT32
            else Linear(((1, total),), view.bounds.times(extent).wrapped(INT32), True)
        )

    def extreme_over(self, is_max: bool, axis: Var, term: Value) -> Value:
        """Folds the axis in half until one position is left. Where its length is odd, the halves overlap."""
        view, extent = self.in_memory(term), self.extents[axis]
        while True:
            half = nodes.var(axis.name, nodes.dtype_of(axis))
            self.extents[half] = -(-extent // 2)
            start = half if extent > 2 else nodes.const(0, nodes.dtype_of(axis))
            low, high = (nodes.substitute(view.expr, {axis: start + skip}) for skip in (0, extent // 2))
            if extent == 1:
                return View(low, view.bounds)
            pair = self.extreme(is_max, View(low, view.bounds), View(high, view.bounds))
            if extent == 2:
                return pair
            view, axis, extent = self.in_memory(pair), half, self.extents[half]


def _loose(dot: Dot) -> Dot:
    return replace(dot, bounds=INT32)


def _join_dots(value: Value) -> Value:
    """Makes one sum of those that have one factor and run over the same rows and columns."""
    if not isinstance(value, Linear) or value.is_tight:
        return value
    terms: dict[object, tuple[int, Value]] = {}
    for factor, term in value.terms:
        key: object = term
        if isinstance(term, Dot) and term.axis is not None:
            key = (
                factor,
                *(frozenset(values.variables(x) - {term.axis}) for x in (term.activations, term.weights)),
            )
            if key in terms and isinstance(earlier := terms[key][1], Dot):
                term = values.concatenate(earlier, term)
        terms[key] = factor, term
    return linear(*terms.values())
