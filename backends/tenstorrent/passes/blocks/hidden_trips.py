"""Finds whether a row of an online softmax may have a trip whose scores are all minus infinity, and also see a key.

Without a guard, such a trip makes the row NaN. A longer trip would hide that, so these loops keep their trips.
A gemm's products count as finite, since any other number there sends the call to the exact form, which merges no trips.
"""

import math
from collections.abc import Sequence

from tvm import tirx

from tilelang.ir import evaluate, indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Stmt
from tilelang.ir.scalar_ops import as_choice, scalar_op
from tilelang.transform.wrap_integers import unwrapped

from ..common.fills import constant_after
from ..launches.trip_axes import TripAxes
from ..launches.trip_proof import Spoiler


def would_lose_nan(axes: TripAxes, analyzer: Analyzer, before: Sequence[Stmt]) -> bool:
    """`before` has the statements that lead up to the loop."""
    spoilers, starts = axes.proof.spoilers, (constant_after(before, peak) for peak in axes.proof.peaks)
    if all(start is not None and math.isfinite(start) for start in starts):
        spoilers = spoilers - {Spoiler.FIRST_TRIP}
    masks = _Masks(axes, analyzer, is_any_trip=Spoiler.ANY_TRIP in spoilers)
    return bool(spoilers) and not all(map(masks.spare_first_key, axes.proof.scores))


class _Masks:
    """The *first key* is the loop's, or with `is_any_trip` that of any one trip."""

    def __init__(self, axes: TripAxes, analyzer: Analyzer, is_any_trip: bool) -> None:
        self.axes, self.analyzer, self.is_any_trip = axes, analyzer, is_any_trip
        self.key = nodes.var("key")

    def spare_first_key(self, scores: Buffer) -> bool:
        """Whether a row's score for it is minus infinity only if all the row's scores are."""
        index = [self.key if n == self.axes.axes[scores] else nodes.var("row") for n in range(len(scores.shape))]
        for variable, extent in zip(index, scores.shape, strict=True):
            indices.bind(self.analyzer, variable, extent)
        return self._spares(unwrapped(self._written_out(nodes.load(scores, index))))

    def _written_out(self, expr: Expr) -> Expr:
        def element(load: nodes.Load) -> Expr:
            maker = self.axes.proof.makers.get(load.source) if load.source in self.axes.axes else None
            if isinstance(maker, tile.Map):
                return self._written_out(maker.at(load.indices))
            if not isinstance(maker, tile.Gemm):
                return load
            products = nodes.var("products", nodes.dtype_of(load))
            if maker.addend is None:
                return products
            index = [*[0] * len(maker.addend.shape), *load.indices][-len(maker.addend.shape) :]
            return products + self._written_out(nodes.load(maker.addend, index))

        return nodes.rewrite(expr, nodes.Load, element)

    def _spares(self, expr: Expr) -> bool:
        if _is_finite(expr) or not self._varies(expr):
            return True
        if choice := as_choice(expr):
            condition, first, second = choice
            return all(
                self._spares(side) and (_is_finite(side) or _hides(other) or self._lasts(condition, holds))
                for holds, side, other in ((True, first, second), (False, second, first))
            )
        is_source = isinstance(expr, nodes.Load) or _is_logarithm(expr)
        return not is_source and all(map(self._spares, evaluate.operands(expr)))

    def _lasts(self, condition: Expr, holds: bool) -> bool:
        """Whether a condition is that way for every key if it is for the first."""
        if not self._varies(condition):
            return True
        if isinstance(condition, tirx.Not):
            return self._lasts(condition.a, not holds)
        if self._never_first(condition, holds):
            return True
        if isinstance(condition, tirx.And | tirx.Or):
            return self._lasts(condition.a, holds) and self._lasts(condition.b, holds)
        excess = None if nodes.find(condition, nodes.Load) else indices.excess_of(condition)
        if excess is None or self.is_any_trip or nodes.mentions(excess, self.axes.words):
            return False
        form = indices.linear_form(excess, [self.key, self.axes.trip])
        return form is not None and all(step <= 0 if holds else step >= 0 for step in form[0])

    def _never_first(self, condition: Expr, holds: bool) -> bool:
        if isinstance(condition, tirx.And if holds else tirx.Or):
            return self._never_first(condition.a, holds) or self._never_first(condition.b, holds)
        if nodes.find(condition, nodes.Load) or (excess := indices.excess_of(condition)) is None:
            return False
        first = nodes.substitute(excess, {self.key: 0} if self.is_any_trip else {self.key: 0, self.axes.trip: 0})
        return bool(self.analyzer.can_prove(first >= 0 if holds else first < 0))

    def _varies(self, expr: Expr) -> bool:
        return nodes.mentions(expr, [self.key, self.axes.trip, *self.axes.words])


def _hides(expr: Expr) -> bool:
    return isinstance(expr, tirx.FloatImm) and expr.value == -math.inf


def _is_logarithm(expr: Expr) -> bool:
    function = scalar_op(expr)
    return function is not None and function.name.startswith("log")


def _is_finite(expr: Expr) -> bool:
    if not nodes.is_float(nodes.dtype_of(expr)):
        return True
    if isinstance(expr, tirx.FloatImm):
        return math.isfinite(expr.value)
    return not (isinstance(expr, nodes.Load) or _is_logarithm(expr)) and all(map(_is_finite, evaluate.operands(expr)))
