"""Numbers wider than int8, as int8 digits that the array adds up again.

A *half* is `d0 - 128 * (d1 + d2 + d3)`, which one `mm` makes from the four lanes of a word. Any int32 is one
half plus 65536 times another, modulo 2**32.
"""

from dataclasses import dataclass

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr
from tilelang.ir.scalar_ops import if_then_else

from .values import INT8, INT32, Bounds, View

_RADIX = INT8.low
_HALF = 1 << 16
_MOST_DIGITS = 4


@dataclass(frozen=True, eq=False)
class Half:
    """An int32 expression that `places` digits can hold."""

    expr: Expr
    places: int

    def digit(self, place: Expr) -> Expr:
        """The int8 digit at a place from 0 to `places`."""
        if self.places == 1:
            return nodes.cast(self.expr, "int8")
        others = self.places - 1
        carry = tirx.max(tirx.min(-(self.expr // -_RADIX), INT8.high * others), INT8.low * others)
        # These quotients add up to `carry`, and differ by at most one.
        share = (carry + place - 1) // others
        return nodes.cast(if_then_else(tirx.EQ(place, nodes.const(0)), self.expr - _RADIX * carry, share), "int8")


def weight(place: Expr, factor: int) -> Expr:
    """What multiplies the digit at `place`. Only a lone digit may have a `factor` other than 1."""
    return if_then_else(tirx.EQ(place, nodes.const(0)), nodes.const(factor, "int8"), nodes.const(_RADIX, "int8"))


def _count(bounds: Bounds) -> int | None:
    reach = INT8
    for count in range(1, _MOST_DIGITS + 1):
        if bounds.within(reach):
            return count
        reach = reach.plus(INT8.times(_RADIX))
    return None


def split(view: View, sign: int = 1) -> list[tuple[int, Half]]:
    """Multiples of halves that add up to `sign` times the view."""
    expr, bounds = nodes.cast(view.expr, "int32"), view.bounds.times(sign).wrapped(INT32)
    if sign < 0:
        expr = tirx.Sub(nodes.const(0), expr)
    if count := _count(bounds):
        return [(1, Half(expr, count))]
    low = nodes.cast(nodes.cast(expr, "int16"), "int32")
    high = expr // _HALF + nodes.cast(low < 0, "int32")
    high_bounds = Bounds(bounds.low // _HALF, bounds.high // _HALF + 1)
    return [(1, Half(low, _MOST_DIGITS)), (_HALF, Half(high, _count(high_bounds) or _MOST_DIGITS))]
