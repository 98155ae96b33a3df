"""Reductions along an axis: a sum goes through the array, and a max or a min is a tree of pairs."""

from collections.abc import Callable
from typing import NamedTuple

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Load, Span, Var
from tilelang.ir.scalar_ops import if_then_else

from . import digits, values
from .values import INT8, INT32, Dot, Linear, Value, View, linear, variables


class Folder(NamedTuple):
    extents: dict[Var, int]
    in_memory: Callable[[Value], View]
    span: Span | None

    def sum(self, axis: Var, term: Value) -> Value:
        extent = self.extents[axis]
        bounds = term.bounds.times(extent).wrapped(INT32)
        if isinstance(term, Dot):
            k = nodes.var("k")
            position = {axis: nodes.cast(k // term.depth, nodes.dtype_of(axis))}
            position |= {} if term.axis is None else {term.axis: k % term.depth}
            a, b = nodes.substitute([term.activations, term.weights], position)
            return Dot(a, b, k, extent * term.depth, bounds, term.span)
        if isinstance(term, Linear) and _is_linear_in_data(term):
            return linear(*((factor, self.sum(axis, part)) for factor, part in term.terms))
        if axis not in values.free_axes(term):
            return linear((extent, term))
        view = self.in_memory(term)
        # Data that runs across the sum, rather than along it, takes the place of the weights.
        is_across = any(not nodes.mentions(load.indices[-1:], [axis]) for load in nodes.find(view.expr, Load))
        sums = []
        for factor, half in digits.split(view):
            place = nodes.var("place")
            data, weight = half.digit(place), digits.weight(place, 1)
            a, b = (weight, data) if is_across else (data, weight)
            each = Dot(a, b, place, half.places, view.bounds if view.bounds.within(INT8) else INT32, self.span)
            sums.append((factor, self.sum(axis, each)))
        total = linear(*sums)
        return total if total.bounds == bounds else Linear(((1, total),), bounds, is_tight=True)

    def extreme(self, sign: int, axis: Var, term: Value) -> Value:
        """Folds the axis in half until one position is left. Where its length is odd, the halves overlap."""
        extent, dtype = self.extents[axis], nodes.dtype_of(axis)
        view, half = self.in_memory(term), nodes.var(axis.name, dtype)
        self.extents[half] = -(-extent // 2)
        start = half if extent > 2 else nodes.const(0, dtype)
        low, high = (View(nodes.substitute(view.expr, {axis: start + n}), view.bounds) for n in (0, extent // 2))
        if extent == 1:
            return low
        pair = values.extreme(sign, low, high)
        return pair if extent == 2 else self.extreme(sign, half, pair)


def _is_linear_in_data(value: Value) -> bool:
    if isinstance(value, Linear):
        return all(map(_is_linear_in_data, values.parts(value)))
    return isinstance(value, View | Dot)


def join_dots(value: Value) -> Value:
    """Makes one sum of those that have one factor and run over the same rows and columns."""
    if not isinstance(value, Linear) or value.is_tight:
        return value
    terms: dict[object, tuple[int, Value]] = {}
    for factor, term in value.terms:
        key: object = term
        if isinstance(term, Dot) and term.axis is not None:
            key = factor, *(frozenset(variables(x) - {term.axis}) for x in (term.activations, term.weights))
            if key in terms and isinstance(earlier := terms[key][1], Dot):
                term = _concatenate(earlier, term)
        terms[key] = factor, term
    return linear(*terms.values())


def _concatenate(first: Dot, second: Dot) -> Dot:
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
