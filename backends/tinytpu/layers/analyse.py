"""Reads a formula's expression as a value, operation by operation, or says why it is none."""

from collections.abc import Callable
from dataclasses import replace

import tvm_ffi
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes
from tilelang.ir.nodes import Analyzer, Expr, Span, Var
from tilelang.ir.scalar_ops import as_choice, if_then_else

from ..formulas.formula import Fold, is_index
from . import choices, values
from .folds import Folder, join_dots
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
    """`in_memory` gives a view of any value, and `requantise` of a requantisation, by planning launches."""

    def __init__(
        self,
        extents: dict[Var, int],
        in_memory: Callable[[Value], View],
        requantise: Callable[[Requantisation, Value], View],
        span: Span | None,
    ) -> None:
        self.extents, self.in_memory, self.requantise, self.span = extents, in_memory, requantise, span
        self.known: dict[int, list[tuple[Expr, Value]]] = {}

    def refusal(self, message: str, hint: str) -> CompileError:
        return CompileError(message, self.span, hint)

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
            return View(expr, self.check_width(dtype, self.view_bounds(expr)))
        if requantisation := Requantisation.match(expr):
            if requantisation.scales_each_element:
                self.span = requantisation.span or self.span
                message = "this is a product or a quotient of two tensors, which TinyTPU has no unit for"
                raise self.refusal(message, "requantise by a constant, or by one number for each row or column")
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
        if isinstance(expr, tirx.LShift) and nodes.as_int(expr.b) in range(32):
            return self.total(dtype, (1 << int(expr.b), self.value(expr.a)))
        if isinstance(expr, tirx.Mul):
            return self.total(dtype, *self.product(self.value(expr.a), self.value(expr.b)))
        if isinstance(expr, tirx.Max | tirx.Min):
            return values.extreme(1 if isinstance(expr, tirx.Max) else -1, self.value(expr.a), self.value(expr.b))
        what = _NO_UNIT.get(type(expr), "a comparison of data" if dtype == "bool" else "this operation")
        hint = "it can add, scale by a constant, take max, min and abs, and shift right as a last step"
        raise self.refusal(f"TinyTPU has no unit for {what}", hint)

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
        return limits if isinstance(expr, nodes.Load) else self.view_bounds(expr.value).wrapped(limits)

    def check_width(self, dtype: str, exact: Bounds) -> Bounds:
        """What arithmetic in `dtype` leaves of numbers within `exact`, provided that int32 holds it."""
        if not (bounds := exact.wrapped(Bounds.of(dtype))).within(INT32):
            raise self.refusal(f"TinyTPU computes in int32, which may not hold this {dtype} value", "use int32")
        return bounds

    def total(self, dtype: str, *terms: tuple[int, Value]) -> Value:
        """A sum of multiples, as arithmetic in `dtype` leaves it."""
        self.check_width(dtype, values.exact_bounds(terms))
        limits = Bounds.of(dtype)
        if len(terms) == 1 and terms[0][0] == 1:
            return values.wrap(terms[0][1], limits)
        return values.wrap(join_dots(linear(*((n, _unwrapped(term, limits)) for n, term in terms))), limits)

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
                raise self.refusal(
                    "TinyTPU multiplies only int8 by int8, inside a sum, and this product of two tensors "
                    f"has a factor from {factor.bounds.low} to {factor.bounds.high}",
                    "give T.gemm int8 operands; scale by a constant, or just before a right shift",
                )
        activations, weights = (nodes.cast(self.in_memory(factor).expr, "int8") for factor in (a, b))
        return [(1, Dot(activations, weights, None, 1, a.bounds.times(*b.bounds), self.span))]

    def choice(self, condition: Expr, taken: Expr, skipped: Expr) -> Value:
        a, b = self.value(taken), self.value(skipped)
        if is_index(condition):
            arms = (1, self.masked(condition, a)), (1, self.masked(tirx.Not(condition), b))
            total = linear(*arms)
            return Linear(arms, Bounds.around(*a.bounds, *b.bounds), True) if isinstance(total, Linear) else total
        if order := choices.as_order(condition):
            greater, lesser = map(self.value, order[:2])
            if result := choices.resolve(greater, lesser, order[2], a, b):
                return result
        hint = "only a choice that amounts to a max, a min, a clamp or an abs has a mapping"
        self.span = condition.span or self.span
        raise self.refusal("TinyTPU cannot choose between values by comparing data", hint)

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
        folder = Folder(self.extents, self.in_memory, self.span)
        if fold.kind != "sum":
            return folder.extreme(1 if fold.kind == "max" else -1, axis, term)
        self.check_width(dtype, term.bounds.times(fold.extent))
        return self.total(dtype, (1, join_dots(folder.sum(axis, _unwrapped(term, Bounds.of(dtype))))))


def _unwrapped(value: Value, limits: Bounds) -> Value:
    """Bits that a result of these limits drops need not be dropped from its terms first."""
    return value.source if isinstance(value, Wrap) and value.bounds.bits >= limits.bits else value
