"""Dynamic sizes: reading them off one call's shapes and strides, and holding every tensor to them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import ir, tirx

from ..ir import nodes
from ..ir.evaluate import evaluate
from ..ir.nodes import Expr, Var
from ..ir.numbers import integer_range


class Size:
    """An extent or a stride as a kernel declares it. One that `is_halved` counts bytes of two 4-bit elements."""

    def __init__(self, expr: Expr, is_halved: bool = False) -> None:
        self.expr = expr
        self.elements = Size(expr.a) if is_halved and isinstance(expr, tirx.FloorDiv) else None
        self.constant = nodes.as_int(expr)
        self.variables = set(nodes.find(expr, ir.Var))

    def value(self, known: Mapping[Var, Any]) -> int:
        if self.constant is not None:
            return self.constant
        return int(known[self.expr] if isinstance(self.expr, ir.Var) else evaluate(self.expr, known))

    def slope(self, var: Var) -> int | None:
        """How much the size grows with `var`, if that is a constant other than 0."""
        if self.elements:
            return self.elements.slope(var)
        growth = nodes.substitute(self.expr, {var: var + 1}) - self.expr
        return nodes.as_int(nodes.Analyzer().simplify(growth)) or None


@dataclass(frozen=True, eq=False)
class Source:
    """The size, at position `index` of those that a call supplies, from which a variable is read."""

    var: Var
    index: int
    size: Size
    slope: int

    def solve(self, found: int, known: Mapping[Var, Any]) -> int | None:
        """The variable's value, or None if none that is a size gives `found`."""
        size, count = (self.size.elements, found * 2) if self.size.elements else (self.size, found)
        value, remainder = divmod(count - size.value({**known, self.var: 0}), self.slope)
        return value if remainder == 0 and 0 <= value <= integer_range(nodes.dtype_of(self.var))[1] else None


def find_sources(sizes: Sequence[Size], given: Iterable[Var]) -> Iterator[Source]:
    """A source for each variable that can be worked out, in an order in which they can be."""
    known = set(given)
    # A variable that stands alone somewhere is read there, which makes for the plainest errors.
    candidates = sorted(enumerate(sizes), key=lambda pair: not isinstance(pair[1].expr, ir.Var))
    progress = True
    while progress:
        progress = False
        for index, size in candidates:
            unknown = list(size.variables - known)
            if len(unknown) == 1 and (slope := size.slope(unknown[0])):
                yield Source(unknown[0], index, size, slope)
                known.add(unknown[0])
                progress = True
