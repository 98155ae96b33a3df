"""Turns a value into work for the accumulator: chains of products, and vector ops on their registers.

The accumulator can only add and take a ReLU. It scales by doubling and adding, and so negates by scaling with
2**32 - 1. A view is cheaper: it enters through the array, which can scale it on the way.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from ..mapper.task import Run, VectorOp
from . import digits
from .values import INT8, Clamp, Dot, Linear, Value, View, as_constant, constant


class Addend(NamedTuple):
    """A number of the host's that joins a chain, times a small factor."""

    half: digits.Half
    factor: int


class Accumulator:
    """Registers are numbered in the order that they are made, and each is written once until `finish`.

    `settle` gives what to use for a multiple of a value: a view of it, or one with no clamp but ReLU.
    """

    def __init__(self, settle: Callable[[Value, int], Value]) -> None:
        self._settle = settle
        self.chains: dict[frozenset[Dot | Addend], tuple[int, list[Dot | Addend]]] = {}
        self._ops: dict[tuple[str, tuple[int, ...]], int] = {}
        self._halves: dict[tuple[View, int], list[tuple[int, digits.Half]]] = {}

    def _new_register(self) -> int:
        return len(self.chains) + len(self._ops)

    def _op(self, name: str, *sources: int) -> int:
        return self._ops.setdefault((name, sources), self._new_register())

    def _add(self, first: int, second: int) -> int:
        return self._op("vadd", first, second)

    def scale(self, register: int, factor: int) -> int:
        result = register
        for bit in bin(factor % 2**32)[3:]:
            result = self._add(result, result)
            if bit == "1":
                result = self._add(result, register)
        return result

    def compute(self, value: Value, factor: int = 1) -> int:
        return self.scale(reduce(self._add, self._summands(value)), factor)

    def _relu(self, value: Value) -> int:
        *others, last = self._summands(value)
        return self._op("vaddrelu", reduce(self._add, others), last) if others else self._op("vrelu", last)

    def _terms(self, value: Value, factor: int) -> Iterator[tuple[int, Value]]:
        value = self._settle(value, factor)
        if isinstance(value, Linear):
            for inner, term in value.terms:
                yield from self._terms(term, factor * inner)
        else:
            yield factor, value

    def _summands(self, value: Value) -> list[int]:
        """Registers that add up to `value`."""
        factors: dict[Value, int] = defaultdict(int)
        offset = 0
        for factor, term in self._terms(value, 1):
            if (number := as_constant(term)) is None:
                factors[term] = constant(factors[term] + factor).bounds.low
            else:
                offset += factor * number
        terms = [(factor, term) for term, factor in factors.items() if factor]
        if offset % 2**32 or not terms:
            terms.append((1, constant(offset)))
        products: dict[int, list[Dot | Addend]] = defaultdict(list)
        registers: dict[int, list[int]] = defaultdict(list)
        for factor, term in terms:
            if isinstance(term, Dot):
                products[factor].append(term)
            elif isinstance(term, Clamp):
                registers[factor].append(self._relu(term.source))
        scaled = set(products)
        for factor, term in terms:
            if isinstance(term, View):
                for scale, addend in self._addends(term, factor, scaled):
                    if scale % 2**32:
                        products[scale].append(addend)
        for factor, chain in products.items():
            registers[factor].append(self.chains.setdefault(frozenset(chain), (self._new_register(), chain))[0])
        totals = {factor: reduce(self._add, each) for factor, each in registers.items() if factor != 1}
        result = registers[1] + [self.scale(total, factor) for factor, total in totals.items() if factor > 0]
        if negative := [self.scale(total, -factor) for factor, total in totals.items() if factor < 0]:
            result.append(self.scale(reduce(self._add, negative), -1))
        return result

    def _addends(self, view: View, factor: int, scaled: set[int]) -> Iterator[tuple[int, Addend]]:
        """A view's halves, each with the factor that is left for the accumulator to apply."""
        if factor not in scaled and view.bounds.within(INT8) and INT8.low <= factor <= INT8.high:
            yield 1, Addend(self._split(view, 1)[0][1], factor)
            return
        sign = 1 if factor in scaled or factor > 0 else -1
        for scale, half in self._split(view, sign):
            yield scale * factor * sign, Addend(half, 1)

    def _split(self, view: View, sign: int) -> list[tuple[int, digits.Half]]:
        if (view, sign) not in self._halves:
            self._halves[view, sign] = digits.split(view, sign)
        return self._halves[view, sign]

    def finish(self, result: int) -> tuple[dict[int, int], tuple[Run, ...]]:
        """Gives out real registers, reusing each after its last read. Returns which is which, and the ops."""
        real = {register: number for number, (register, _) in enumerate(self.chains.values())}
        last_reads = {source: target for (_, sources), target in self._ops.items() for source in sources}
        free: list[int] = []
        ops = []
        for (name, sources), target in self._ops.items():
            done = (source for source in reversed(sources) if last_reads[source] == target and source != result)
            free += dict.fromkeys(real[source] for source in done)
            real[target] = free.pop() if free else 1 + max(real.values())
            ops.append(VectorOp(name, real[target], tuple(real[source] for source in sources)))
        return real, tuple(_runs(ops))


def _runs(ops: Sequence[VectorOp]) -> Iterable[Run]:
    """Finds the repeats of one op, or of a pair, that scaling leaves."""
    position = 0
    while position < len(ops):
        best = Run(1, (ops[position],))
        for period in (1, 2):
            pattern, times = tuple(ops[position : position + period]), 1
            while tuple(ops[position + times * period : position + (times + 1) * period]) == pattern:
                times += 1
            if times > 1 and times * period > best.times * len(best.ops):
                best = Run(times, pattern)
        yield best
        position += best.times * len(best.ops)
