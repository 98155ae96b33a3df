"""Chooses the room that each run-time size gets, and tells whether a later call fits it."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import sympy

from ..sizes import Sizes, Values, all_hold, evaluator, expression_of

# An axis is a product of sizes, each padded by itself, as that of a (batch * length, features) matrix is.
Axis = tuple[Any, ...]

LEAST_FOR_A_BATCH = 4
LEAST_FOR_ROWS = 32
LEAST_FOR_A_CACHE = 256


class MustBeFixed(Exception):
    """The graph cannot be padded along these `symbols`."""

    def __init__(self, sizes: Iterable[Any]) -> None:
        self.symbols = {symbol for size in sizes for symbol in size.free_symbols}


def axis_of(sizes: Iterable[Any]) -> Axis:
    """In the one form that lets axes be compared: no size is 1, and no two constants are neighbours."""
    axis: list[Any] = []
    for size in sizes:
        if axis and size.is_number and axis[-1].is_number:
            axis[-1] *= size
        elif size != 1:
            axis.append(size)
    return tuple(axis)


def is_padded(axis: Axis) -> bool:
    return not all(size.is_number for size in axis)


class Capacities:
    """For a call with these `values`. A capacity is a power of two, and at least what `least` has for a symbol."""

    def __init__(self, sizes: Sizes, values: Values, fixed: Collection[Any]) -> None:
        self.values, self.least = values, dict[Any, int]()
        self._chosen: dict[Any, int] = {}
        self._conditions: list[Any] = []
        # torch gives each layer's keys a length of their own. As one symbol, they share their masks and positions.
        alike: dict[Any, Any] = {}
        self._replaced: dict[Any, Any] = {}
        for (_, axis), symbol in sizes.symbols.items():
            self._replaced[symbol] = alike.setdefault((axis, values[symbol.name]), symbol)
        for symbol, first in self._replaced.items():
            if first in fixed:
                self._replaced[symbol] = sympy.Integer(values[symbol.name])
            self.require(sympy.Eq(symbol, self._replaced[symbol]))
        self.leading = {symbol for (axis, _), symbol in alike.items() if axis == 0}  # of an input

    def expression(self, value: Any) -> Any:
        return sympy.sympify(expression_of(value).xreplace(self._replaced))

    def value(self, expression: Any) -> Any:
        return evaluator(expression)(self.values)

    def require(self, condition: Any) -> None:
        """Only calls for which it holds will fit."""
        if not self.value(condition):
            raise MustBeFixed([condition])
        if condition is not sympy.true:
            self._conditions.append(condition)

    def of(self, size: Any) -> int:
        if size.is_number:
            return int(size)
        if size not in self._chosen:
            least = max(self.least.get(symbol, LEAST_FOR_ROWS) for symbol in size.free_symbols)
            capacity = self._chosen[size] = max(least, 1 << (self.value(size) - 1).bit_length())
            self.require(size <= capacity)
            if capacity > least:
                self.require(size > capacity // 2)
        return self._chosen[size]

    def shape(self, axes: Iterable[Axis]) -> list[int]:
        return [math.prod(map(self.of, axis)) for axis in axes]

    def test(self) -> Any:
        """A function of a call's values, which says whether it fits."""
        return all_hold(dict.fromkeys(self._conditions))

    @property
    def pads(self) -> bool:
        return bool(self._chosen)
