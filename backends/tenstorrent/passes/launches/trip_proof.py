"""Proves that two trips of a loop leave its states as one trip on both their elements does.

The body is run on formulas, once as two trips and once as one. An index along the trip axis is a *segment*, which
stands for any element of one trip. Nothing depends on a segment's length, so any number of trips can then merge.

A body *rescales* if a value with a trip axis depends on a state or on a contraction, as an online softmax's weights
depend on the running maximum. Its *scores* are the values whose maximum it takes, and its *peaks* the states that hold
one. Both may be minus infinity, so each such case is run too. No exponential may have an argument that merging could
make larger than any constant. Roundings of single elements may move, but no sum changes its dtype or gets a fixed
scale: a longer one could overflow where each trip's does not.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from functools import cached_property
from itertools import product

from tvm import tirx

from tilelang.ir import evaluate, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Var
from tilelang.ir.numbers import numpy_dtype, widens
from tilelang.ir.scalar_ops import scalar_op

from . import algebra
from .algebra import Atom, Number, Term, Unprovable

_Index = tuple[Atom, ...]
_States = Callable[[Buffer, _Index], Number]
_X, _Y, _ZERO = algebra.index("first trip"), algebra.index("second trip"), algebra.function(0)
_PEAK = "peak"
_LOG2_E = algebra.constant(Fraction(math.log2(math.e)))
_LINEAR = {tirx.Add: algebra.add, tirx.Sub: algebra.subtract, tirx.Mul: algebra.multiply, tirx.Div: algebra.divide}
_ORDERS = {tirx.EQ: {0}, tirx.NE: {-1, 1}, tirx.LT: {-1}, tirx.LE: {-1, 0}, tirx.GT: {1}, tirx.GE: {0, 1}}


@dataclass(frozen=True)
class _Case:
    """The segments whose scores are minus infinity, and whether the peaks are before the first trip."""

    masked: tuple[Atom, ...] = ()
    is_start: bool = False


_CASES = [_Case(*each) for each in product([(), (_X,), (_Y,), (_X, _Y)], [False, True])]


class Spoiler(Enum):
    """A trip that makes a row NaN as written if all its scores are minus infinity, and would not once merged."""

    FIRST_TRIP = auto()  # and only if the peak starts at minus infinity
    ANY_TRIP = auto()


class TripProof:
    """`after` has the ops that follow the loop, if only they see its states. `axes` has each value's trip axis."""

    def __init__(
        self,
        ops: Sequence[tile.TileOp],
        axes: Mapping[Buffer, int],
        contractions: Collection[tile.Gemm | tile.Reduce],
        after: Sequence[tile.TileOp] | None,
    ) -> None:
        self.axes, self.contractions, self.after = axes, contractions, after
        self.carried = {op.result: op.source for op in ops if isinstance(op, tile.Carry)}
        self.makers = {op.result: op for op in (*ops, *(after or ())) if not isinstance(op, tile.Carry)}
        self.running = _downstream(ops, {*self.carried, *(op.result for op in contractions)})
        self.rescales = not self.running.isdisjoint(axes)
        self.scores = set(self._scores(ops)) if self.rescales else set()
        self.followed = _downstream([*ops, *(after or ())], self.running | self.scores)
        # Unlike the other states, a peak comes of no sum.
        sums = {op.result for op in contractions if isinstance(op, tile.Gemm) or op.kind == "sum"}
        summed = _downstream(ops, sums)
        self.peaks = {state for state in self.carried if self.scores and state not in summed}
        self.exponents: list[Number] = []
        self.spoilers: set[Spoiler] = set()  # which `holds` finds
        self._names: dict[Expr, int] = {}

    def _scores(self, ops: Sequence[tile.TileOp]) -> Iterator[Buffer]:
        reads = Counter(operand for op in ops for operand in op.operands)
        for op in self.contractions:
            if isinstance(op, tile.Reduce) and op.kind == "max" and (value := op.source) not in self.running:
                # What is made only for the maximum, as `score * scale` may be, stands for its operand.
                while reads[value] == 1 and isinstance(maker := self.makers[value], tile.Map):
                    if len(sources := self.axes.keys() & maker.operands) != 1:
                        break
                    (value,) = sources
                yield value

    def name(self, node: Expr) -> int:
        return self._names.setdefault(node, len(self._names))

    def holds(self) -> bool:
        try:
            if any(isinstance(each, float) for each in self._results(_Case(), [_X])):
                return False
            if not all(map(algebra.is_bounded_above, self.exponents)):
                return False
            return all(map(self._merges, _CASES if self.scores else _CASES[:1]))
        except Unprovable:
            return False

    @cached_property
    def ignores_masked(self) -> bool:
        """Whether scores of minus infinity change nothing, at the end of a trip or as a trip after the first."""
        try:
            return bool(self.scores) and all(
                _agree(self._results(case, [_X]), self._results(case, *trips))
                for case in _CASES
                if _Y in case.masked
                for trips in ([[_X, _Y]], [[_X], [_Y]])
            )
        except Unprovable:
            return False

    def _merges(self, case: _Case) -> bool:
        authors, merged = self._results(case, [_X], [_Y]), self._results(case, [_X, _Y])
        if _agree(authors, merged):
            if any(algebra.is_nan(a) and not algebra.is_nan(b) for a, b in zip(authors, merged, strict=True)):
                self.spoilers.add(Spoiler.FIRST_TRIP if case == _Case((_X,), True) else Spoiler.ANY_TRIP)
            return True
        return all(isinstance(each, Term) for each in (*authors, *merged)) and self._peaks_are_unseen

    @cached_property
    def _peaks_are_unseen(self) -> bool:
        """Whether the kernel's results are the same whatever numbers the peaks hold.

        A guard that carries 0 in place of minus infinity needs this: merged trips need the guard less often.
        """
        if self.after is None or not self.scores:
            return False
        for case in _CASES:
            authors = self._results(case, [_X], [_Y], peaks=["earlier", "later"])
            if not all(map(algebra.equal, authors, self._results(case, [_X, _Y], peaks=["later"]))):
                return False
        one, other = (_Trip(self, [], self._run(_Case(), [[_X]], [name]), ()) for name in ("one", "other"))
        seen = (value for op in self.after if not isinstance(op, tile.Map) for value in op.operands)
        return all(algebra.equal(one.at(value, _any(value)), other.at(value, _any(value))) for value in seen)

    def leaf(self, value: Buffer, index: _Index) -> Number:
        return algebra.unknown(self.name(value), *index)

    def _run(self, case: _Case, trips: Sequence[Sequence[Atom]], peaks: Sequence[str] = ()) -> _States:
        def first(state: Buffer, index: _Index) -> Number:
            return -math.inf if case.is_start and state in self.peaks else self.leaf(state, index)

        states: _States = first
        for number, segments in enumerate(trips):
            states = _Trip(self, segments, states, case.masked, peaks[number] if peaks else None).carried
        return states

    def _results(self, case: _Case, *trips: Sequence[Atom], peaks: Sequence[str] = ()) -> list[Number]:
        states = self._run(case, trips, peaks)
        return [states(state, _any(state)) for state in self.carried]


def _downstream(ops: Sequence[tile.TileOp], values: set[Buffer]) -> set[Buffer]:
    for op in ops:
        if op.result is not None and not values.isdisjoint(op.operands):
            values = values | {op.result}
    return values


def _any(value: Buffer) -> _Index:
    return _within(value, [algebra.index(axis) for axis in range(len(value.shape))])


def _within(value: Buffer, index: Sequence[Atom]) -> _Index:
    """The last of `index`. A gemm's operands may have more leading axes of extent 1 than one another."""
    shape = nodes.static_shape(value)
    index = [*[_ZERO] * len(shape), *index]
    return tuple(each if extent > 1 else _ZERO for each, extent in zip(index[-len(shape) :], shape, strict=True))


def _agree(authors: Sequence[Number], merged: Sequence[Number]) -> bool:
    """But for a NaN that comes of a wholly masked trip as written."""
    return all(algebra.is_nan(a) or algebra.equal(a, b) for a, b in zip(authors, merged, strict=True))


def _has_sum(number: Number) -> bool:
    return any(atom.kind == algebra.SUM_OVER for atom in algebra.atoms_of(number))


def _extreme(kind: str, greatest: Callable[..., Number], *numbers: Number) -> Number:
    return greatest(*numbers) if kind == "max" else algebra.negate(greatest(*map(algebra.negate, numbers)))


class _Trip:
    """The body on some segments. With a `peak`, the peaks' new contents are unknowns of that name."""

    def __init__(
        self,
        proof: TripProof,
        segments: Sequence[Atom],
        before: _States,
        masked: Collection[Atom],
        peak: str | None = None,
    ) -> None:
        self.proof, self.segments, self.before, self.masked, self.peak = proof, segments, before, masked, peak
        self.known: dict[tuple[int, _Index], Number] = {}

    def carried(self, state: Buffer, index: _Index) -> Number:
        source = self.proof.carried[state]
        if nodes.static_shape(source) != nodes.static_shape(state):
            raise Unprovable
        return self.at(source, index)

    def at(self, value: Buffer, index: _Index) -> Number:
        if (key := (self.proof.name(value), index)) not in self.known:
            self.known[key] = self._element(value, index)
        return self.known[key]

    def _element(self, value: Buffer, index: _Index) -> Number:
        proof = self.proof
        if value in proof.carried:
            return self.before(value, index)
        if value in proof.scores:
            return -math.inf if index[proof.axes[value]] in self.masked else proof.leaf(value, index)
        if self.peak and value in {proof.carried[state] for state in proof.peaks}:
            return algebra.unknown(_PEAK, self.peak, proof.name(value), *index)
        if value not in proof.followed:
            return proof.leaf(value, index)
        op = proof.makers.get(value)
        if isinstance(op, tile.Map):
            return self._expr(op.expr, dict(zip(op.axes, index, strict=True)))
        if isinstance(op, tile.Gemm):
            return self._gemm(op, index)
        if isinstance(op, tile.Reduce) and op.kind in ("sum", "max", "min"):
            return self._reduce(op, index)
        raise Unprovable

    def _bound(self, op: tile.Gemm | tile.Reduce, index: _Index) -> Sequence[Atom]:
        own = algebra.index(("inside", self.proof.name(op.result)))
        if any(own.free & each.free for each in index):
            raise Unprovable
        return self.segments if op in self.proof.contractions else [own]

    def _gemm(self, op: tile.Gemm, index: _Index) -> Number:
        def factor(value: Buffer, row: Atom, column: Atom, is_transposed: bool) -> Number:
            return self.at(value, _within(value, [*index[:-2], *((column, row) if is_transposed else (row, column))]))

        def products(k: Atom) -> Number:
            a, b = factor(op.a, index[-2], k, op.transpose_a), factor(op.b, k, index[-1], op.transpose_b)
            return algebra.sum_over(k, algebra.multiply(a, b))

        total = algebra.total(map(products, self._bound(op, index)))
        if op.addend is None:
            return total
        addend = self.at(op.addend, _within(op.addend, index))
        return algebra.add(total, self._cast(addend, op.addend, op.result))

    def _reduce(self, op: tile.Reduce, index: _Index) -> Number:
        def over(k: Atom) -> Number:
            term = self.at(op.source, (*index[: op.dim], k, *index[op.dim + 1 :]))
            term = term if op.source in self.proof.axes else self._cast(term, op.source, op.result)
            if op.kind == "sum":
                return algebra.sum_over(k, term)
            return _extreme(op.kind, lambda each: algebra.max_over(k, each), term)

        parts = list(map(over, self._bound(op, index)))
        return algebra.total(parts) if op.kind == "sum" else _extreme(op.kind, algebra.maximum, *parts)

    def _cast(self, number: Number, operand: Expr, result: Expr) -> Number:
        source, target = nodes.dtype_of(operand), nodes.dtype_of(result)
        is_element = isinstance(number, float) or any(algebra.depends_on(number, each) for each in (_X, _Y))
        is_moved = is_element or not self.segments or number == algebra.constant(0)
        is_rounding = nodes.is_float(source) and nodes.is_float(target) and numpy_dtype(target).itemsize > 1
        if source == target or (is_moved and is_rounding) or (widens(source, target) and not _has_sum(number)):
            return number
        return algebra.unknown(target, number)

    def _opaque(self, expr: Expr, index: Mapping[Var, Atom]) -> Atom:
        used = set(nodes.find(expr, Var))
        return algebra.function(self.proof.name(expr), *(each for axis, each in index.items() if axis in used))

    def _position(self, expr: Expr, index: Mapping[Var, Atom]) -> Atom:
        if nodes.find(expr, nodes.Load):
            raise Unprovable
        known = nodes.as_int(expr)
        return algebra.function(known) if known is not None else index.get(expr) or self._opaque(expr, index)

    def _expr(self, expr: Expr, index: Mapping[Var, Atom]) -> Number:
        def of(part: Expr) -> Number:
            return self._expr(part, index)

        if isinstance(expr, tirx.FloatImm | tirx.IntImm):
            return algebra.constant(expr.value)
        if not nodes.mentions(expr, self.proof.followed) and not isinstance(expr, nodes.Load | tirx.Cast | tirx.Mul):
            return algebra.unknown("fixed", self._opaque(expr, index))
        if isinstance(expr, nodes.Load):
            return self.at(expr.source, _within(expr.source, [self._position(each, index) for each in expr.indices]))
        if isinstance(expr, tirx.Cast):
            return self._cast(of(expr.value), expr.value, expr)
        if isinstance(expr, tirx.Max | tirx.Min):
            return _extreme("max" if isinstance(expr, tirx.Max) else "min", algebra.maximum, of(expr.a), of(expr.b))
        if type(expr) in _LINEAR and self._is_real(expr, a := of(expr.a), b := of(expr.b)):
            return _LINEAR[type(expr)](a, b)
        if choice := evaluate.choice(expr):
            return self._choice(*choice, of)
        if type(expr) in evaluate.BINARY_OPS:
            return algebra.unknown(type(expr).__name__, of(expr.a), of(expr.b))
        if function := scalar_op(expr):
            return self._call(function.name, nodes.dtype_of(expr), [of(each) for each in expr.args])
        raise Unprovable

    def _is_real(self, expr: Expr, a: Number, b: Number) -> bool:
        """Whether an operation may be taken for that of real numbers."""
        if isinstance(expr, tirx.Add):
            return True
        if not nodes.is_float(nodes.dtype_of(expr)):
            return False
        is_wide, running = nodes.dtype_of(expr) == "float32", self.proof.running
        is_rescaling = is_wide and all(nodes.mentions(side, running) for side in (expr.a, expr.b))
        is_inverse = is_wide and isinstance(expr, tirx.Div) and not _has_sum(a)
        return is_rescaling or is_inverse or not self.segments or not (_has_sum(a) or _has_sum(b))

    def _call(self, name: str, dtype: str, arguments: list[Number]) -> Number:
        if name in ("exp", "exp2"):
            exponent = arguments[0] if name == "exp2" else algebra.multiply(arguments[0], _LOG2_E)
            self.proof.exponents.append(exponent)
            return algebra.exp2(exponent)
        if name in ("log", "log2") and not self.segments:
            logarithm = algebra.log2(arguments[0])
            return logarithm if name == "log2" else algebra.divide(logarithm, _LOG2_E)
        return algebra.unknown((name, dtype), *arguments)

    def _choice(self, condition: Expr, taken: Expr, skipped: Expr, of: Callable[[Expr], Number]) -> Number:
        if (holds := self._decided(condition, of)) is not None:
            return of(taken if holds else skipped)
        test, a, b = of(condition), of(taken), of(skipped)
        if any(isinstance(each, float) and not algebra.is_nan(each) for each in (a, b)):
            raise Unprovable
        return algebra.add(algebra.multiply(test, a), algebra.multiply(algebra.subtract(algebra.constant(1), test), b))

    def _decided(self, condition: Expr, of: Callable[[Expr], Number]) -> bool | None:
        """For a test of whether a score or a maximum is minus infinity."""
        if isinstance(condition, tirx.Not):
            return None if (inner := self._decided(condition.a, of)) is None else not inner
        if not self.proof.scores or not nodes.mentions(condition, self.proof.followed):
            return None
        if (orders := _ORDERS.get(type(condition))) is None:
            return None
        if (function := scalar_op(condition.a)) and function.name == "abs":  # as `T.isinf` is traced
            sides = [algebra.negate(of(condition.b)), of(condition.a.args[0])]
        else:
            sides = [of(condition.a), of(condition.b)]
        if -math.inf not in sides or not all(side == -math.inf or self._is_covered(side) for side in sides):
            return None
        return (sides[0] != -math.inf) - (sides[1] != -math.inf) in orders

    def _is_covered(self, number: Number) -> bool:
        """Whether one of the cases has it at minus infinity."""
        proof = self.proof
        kinds = {algebra.MAX, algebra.MAX_OVER, _PEAK, *map(proof.name, proof.scores | proof.peaks)}
        return isinstance(number, Term) and all(atom.kind in kinds for atom in algebra.atoms_of(number))
