"""Finds the loops whose trips can be summed apart, as those of an online softmax can.

One state of such a loop is its *peak*, a running maximum for each row. Each other state is a *sum*: times
`2 ** (rate * peak)`, it only has terms added to it, which depend on no state. So two runs of trips are merged by
bringing their sums to the greater of their peaks, and adding. The body is run on formulas to prove that.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Stmt

from ..launches import algebra
from ..launches.algebra import Atom, Number, Term, Unprovable
from .sides import free_axes

_ALONG = algebra.index("along a row")
_BASES = {"tirx.exp2": Fraction(1), "tirx.exp": Fraction(math.log2(math.e))}
_ARITHMETIC: dict[type, Callable[..., Number]] = {
    tirx.Add: algebra.add,
    tirx.Sub: algebra.subtract,
    tirx.Mul: algebra.multiply,
    tirx.Max: algebra.maximum,
}
_ROUNDINGS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True, eq=False)
class OnlineSums:
    """`rows` has each state's axis of rows, if there are several. The body multiplies a peak by `scale` at most."""

    peak: Buffer
    rates: dict[Buffer, float]
    rows: dict[Buffer, int]
    scale: float

    @staticmethod
    def of(loop: Stmt, after: Sequence[Stmt]) -> "OnlineSums | None":
        try:
            return _Trip(loop, after).sums()
        except Unprovable:
            return None


def _require(condition: object) -> None:
    if not condition:
        raise Unprovable


def _atom(number: Number) -> Atom | None:
    return next(algebra.atoms_of(number), None)


def _carried(body: Stmt, after: Sequence[Stmt]) -> list[Buffer]:
    """The states that the body writes, and whose contents a later trip or `after` can see."""
    fresh: set[Buffer] = set()
    seen = {value for op in tile.ops_in(nodes.seq(after)) for value in op.operands}
    for stmt in nodes.statements(body):
        seen |= {value for op in tile.ops_in(stmt) for value in op.operands} - fresh
        if isinstance(op := tile.parse(stmt), tile.Carry):
            fresh.add(op.result)
    written = dict.fromkeys(op.result for op in tile.ops_in(body) if isinstance(op, tile.Carry))
    return [state for state in written if state in seen]


class _Trip:
    """A formula for an element of each value. No op mixes rows, so it is enough to follow one."""

    def __init__(self, loop: Stmt, after: Sequence[Stmt]) -> None:
        self.ops, self.states = list(tile.ops_in(loop.body)), _carried(loop.body, after)
        _require(len(self.states) > 1 and all(nodes.dtype_of(state) == "float32" for state in self.states))
        self.before = {state: algebra.unknown("state", algebra.index(n)) for n, state in enumerate(self.states)}
        self.numbers: dict[Buffer, Number] = dict(self.before)
        self.running, self.unknowns, self.scale = set(self.states), 0, 1.0
        for stmt in nodes.statements(loop.body):
            for op in tile.ops_in(stmt):
                self._follow(op, is_always_run=tile.parse(stmt) is not None)

    def sums(self) -> OnlineSums:
        peaks = [state for state in self.states if self._is_peak(state)]
        _require(len(peaks) == 1)
        rates = {state: self._rate(state, peaks[0]) for state in self.states if state not in peaks}
        return OnlineSums(peaks[0], rates, self._rows(peaks[0]), self.scale)

    def _rows(self, peak: Buffer) -> dict[Buffer, int]:
        long_axes = sum(extent > 1 for extent in nodes.static_shape(peak))
        rows = next((axes for axes in free_axes(self.ops) if peak in axes), {})
        _require(long_axes == 0 or (long_axes == 1 and self.running <= rows.keys()))
        return rows

    def _states_in(self, number: Number) -> set[Hashable]:
        return set(algebra.function("of", number).free - _ALONG.free)

    def _is_peak(self, state: Buffer) -> bool:
        found, old = _atom(new := self.numbers[state]), self.before[state]
        if found is None or found.kind != algebra.MAX:
            return False
        others = [member for member in found.parts if member != old]
        return not any(map(self._states_in, others)) and algebra.equal(new, algebra.maximum(old, *others))

    def _rate(self, state: Buffer, peak: Buffer) -> float:
        new, own, old_peak = self.numbers[state], _atom(self.before[state]), self.before[peak]
        products = (product for product, _ in new.top) if isinstance(new, Term) else ()
        exponent = next((product.exponent for product in products if (own, 1) in product.powers), frozenset())
        rate = next((factor for product, factor in exponent if (product, 1) in old_peak.top), 0)
        _require(rate > 0)

        def unscaled(total: Number, by: Number) -> Number:
            return algebra.multiply(total, algebra.exp2(algebra.multiply(algebra.constant(rate), by)))

        added = algebra.subtract(unscaled(new, self.numbers[peak]), unscaled(self.before[state], old_peak))
        _require(isinstance(added, Term) and not self._states_in(added))
        return float(rate)

    def _unknown(self) -> Term:
        self.unknowns += 1
        return algebra.unknown(self.unknowns, _ALONG)

    def _follow(self, op: tile.TileOp, is_always_run: bool) -> None:
        _require(op.result is not None)
        if not self.running.isdisjoint([op.result, *op.operands]):
            _require(is_always_run)
            self.running.add(op.result)
            self.numbers[op.result] = self._result(op)
            return
        try:
            _require(is_always_run)
            self.numbers[op.result] = self._result(op)
        except Unprovable:
            self.numbers[op.result] = self._unknown()

    def _of(self, value: Buffer) -> Number:
        if value not in self.numbers:
            self.numbers[value] = self._unknown()
        return self.numbers[value]

    def _result(self, op: tile.TileOp) -> Number:
        if isinstance(op, tile.Map):
            return self._expr(op.expr, op)
        if isinstance(op, tile.Carry):
            return self._of(op.source)
        if isinstance(op, tile.Reduce) and op.kind == "max" and op.result not in self.running:
            return algebra.max_over(_ALONG, self._of(op.source))
        _require(op.result in self.running and nodes.dtype_of(op.result) == "float32")
        if isinstance(op, tile.Gemm):
            addend = algebra.constant(0) if op.addend is None else self._of(op.addend)
            return algebra.add(self._summed(algebra.multiply(self._of(op.a), self._of(op.b))), addend)
        _require(isinstance(op, tile.Reduce) and op.kind == "sum")
        return self._summed(self._of(op.operands[0]))

    def _summed(self, term: Number) -> Number:
        """A state is no factor of it, since a sum may differ along a row."""
        _require(set(algebra.atoms_of(term)).isdisjoint(map(_atom, self.before.values())))
        return algebra.sum_over(_ALONG, algebra.multiply(term, self._unknown()))

    def _expr(self, expr: Expr, op: tile.Map) -> Number:
        is_running = nodes.mentions(expr, self.running)
        try:
            return self._known(expr, op, is_running)
        except Unprovable:
            _require(not is_running)
            return self._unknown()

    def _known(self, expr: Expr, op: tile.Map, is_running: bool) -> Number:
        if isinstance(expr, tirx.FloatImm):
            return algebra.constant(expr.value)
        _require(nodes.dtype_of(expr) in _ROUNDINGS)
        if isinstance(expr, nodes.Load):
            _require(all(index in set(op.axes) or nodes.as_int(index) == 0 for index in expr.indices))
            long_axes = sum(extent > 1 for extent in nodes.static_shape(expr.source))
            _require(sum(nodes.as_int(index) is None for index in expr.indices) == long_axes)
            return self._of(expr.source)
        if isinstance(expr, tirx.Cast):
            # Only a weight may be rounded, since it is at most 1 whatever the peak.
            number = self._expr(expr.value, op)
            _require(nodes.dtype_of(expr) == "float32" or not any(algebra.atoms_of(number)))
            return number
        if type(expr) in _ARITHMETIC:
            a, b = self._expr(expr.a, op), self._expr(expr.b, op)
            for factor, other in ((expr.a, b), (expr.b, a)) if isinstance(expr, tirx.Mul) and is_running else ():
                if isinstance(factor, tirx.FloatImm) and isinstance(other, Term) and len(other.top) == 1:
                    self.scale = max(self.scale, abs(factor.value * next(iter(other.top))[1]))
            return _ARITHMETIC[type(expr)](a, b)
        if isinstance(expr, tirx.Div) and isinstance(expr.b, tirx.FloatImm) and abs(expr.b.value) >= 1:
            return algebra.divide(self._expr(expr.a, op), algebra.constant(expr.b.value))
        _require(is_running and nodes.op_name(expr) in _BASES)
        exponent = algebra.multiply(self._expr(expr.args[0], op), algebra.constant(_BASES[str(nodes.op_name(expr))]))
        _require(algebra.is_bounded_above(exponent))  # or a part's lesser peak could make it overflow
        return algebra.exp2(exponent)
