"""The sizes that a graph leaves to each call, and the conditions under which the graph is right."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

import sympy
import torch
from torch.export.dynamic_shapes import Dim, ShapesCollection, _IntWrapper
from torch.utils._sympy.printers import PythonPrinter

Place = tuple[int, int | None]  # a position among a call's leaves, and an axis of that tensor, or None for an int
Values = Mapping[str, int]  # by each symbol's name
SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


def size_at(leaves: Sequence[Any], place: Place) -> int:
    position, axis = place
    return int(leaves[position] if axis is None else leaves[position].shape[axis])


def run_time_places(leaves: Sequence[Any], places: Collection[Place]) -> list[Place]:
    """torch gives sizes of 0 and 1 graphs of their own, as they broadcast."""
    return [place for place in places if size_at(leaves, place) > 1]


def every_axis(leaves: Sequence[Any]) -> list[Place]:
    return [(at, axis) for at, x in enumerate(leaves) if isinstance(x, torch.Tensor) for axis in range(x.dim())]


def mark_dynamic(examples: list[Any], places: Collection[Place]) -> ShapesCollection | None:
    """What tells `torch.export` of `places`. It needs the ints among `examples` to be wrapped, so this does that."""
    shapes = ShapesCollection()
    for position in {position for position, _ in places}:
        if isinstance(examples[position], torch.Tensor):
            shapes[examples[position]] = {axis: Dim.AUTO for at, axis in places if at == position}
        else:
            examples[position] = _IntWrapper(examples[position])
            shapes[examples[position]] = Dim.AUTO
    return shapes if places else None


def expression_of(value: Any) -> Any:
    return value.node.expr if isinstance(value, SYMBOLIC) else sympy.sympify(value)


@cache
def evaluator(expression: Any) -> Callable[[Values], Any]:
    """SymPy's own substitution is too slow for each token."""
    return _compiled(PythonPrinter().doprint(expression))


def all_hold(conditions: Collection[Any]) -> Callable[[Values], Any]:
    return _compiled(" and ".join(f"({PythonPrinter().doprint(each)})" for each in conditions) or "True")


def _compiled(source: str) -> Callable[[Values], Any]:
    code, scope = compile(source, "<sizes>", "eval"), {"math": math, "torch": torch}
    return lambda values: eval(code, scope, values)


class Sizes:
    """`symbols` has the symbol at each place. `examples` has the graph's stand-in for each of the call's leaves.

    They `are_known` if a call's sizes give a value to every symbol of `graph`. Others depend on a tensor's contents.
    """

    def __init__(self, graph: torch.fx.Graph, examples: Sequence[Any], places: Collection[Place]) -> None:
        self.symbols = {place: sympy.Symbol(f"at_{number}") for number, place in enumerate(places)}
        self.conditions: list[Any] = []
        environment = None
        for position, axis in places:
            size = examples[position] if axis is None else examples[position].shape[axis]
            if isinstance(size, torch.SymInt):
                environment, own = size.node.shape_env, size.node._expr
                if own.is_Symbol and own not in self.symbols.values():
                    self.symbols[position, axis] = own
            # torch may have found that it is a constant, or that it follows from another.
            self.conditions.append(sympy.Eq(self.symbols[position, axis], expression_of(size)))
        known = set(self.symbols.values())
        if environment:
            self.conditions += [guard.expr for guard in environment.guards]
            self.conditions += [each.expr for some in environment.deferred_runtime_asserts.values() for each in some]
            for symbol in known & environment.var_to_range.keys():
                bounds = environment.var_to_range[symbol]
                self.conditions += [symbol >= bounds.lower] if isinstance(bounds.lower, sympy.Integer) else []
                self.conditions += [symbol <= bounds.upper] if isinstance(bounds.upper, sympy.Integer) else []
        self.conditions = [each for each in dict.fromkeys(self.conditions) if each is not sympy.true]
        used = [*self.conditions, *(each for node in graph.nodes for each in expressions_in(node.meta.get("val")))]
        self.are_known = all(each.free_symbols <= known for each in used)
        self._hold = all_hold(self.conditions)

    def values(self, leaves: Sequence[Any]) -> dict[str, int]:
        return {symbol.name: size_at(leaves, place) for place, symbol in self.symbols.items()}

    def hold(self, leaves: Sequence[Any]) -> bool:
        return bool(self._hold(self.values(leaves)))


def expressions_in(value: Any) -> list[Any]:
    """The symbolic numbers and sizes in a node's value."""
    if isinstance(value, torch.Tensor):
        return [] if value.is_nested else expressions_in(tuple(value.shape))
    if isinstance(value, tuple | list):
        return [each for item in value for each in expressions_in(item)]
    return [expression_of(value)] if isinstance(value, SYMBOLIC) else []
