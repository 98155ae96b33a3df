"""How an integer differs between the lanes of a vector, where that is known at compile time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tvm import ir, tirx

from ....ir import nodes
from ....ir.nodes import Expr, Var
from ..exprs import is_integer, like, plus
from .ranges import Ranges, constant_divisor, constant_factor, fits


@dataclass(frozen=True, eq=False)
class Pattern:
    """Lane `n` holds `base + offsets[n]`, which wraps as the type of `base` does."""

    base: Expr
    offsets: tuple[int, ...]

    @property
    def is_uniform(self) -> bool:
        return not any(self.offsets)


@dataclass(frozen=True, eq=False)
class Patterns:
    """Finds patterns where lane `n` runs the iteration `first + n` of a loop."""

    loop_var: Var
    first: Expr
    lanes: int
    varies: Callable[[Expr], bool]
    ranges: Ranges

    def of(self, expr: Expr) -> Pattern | None:
        if not self.varies(expr):
            return Pattern(expr, (0,) * self.lanes)
        if not is_integer(dtype := nodes.dtype_of(expr)):
            return None
        found = self._of_varying(expr)
        # Offsets become constants of the type.
        return found if found and fits((0, max(map(abs, found.offsets))), dtype) else None

    def does_not_wrap(self, pattern: Pattern) -> bool:
        least, greatest = self.ranges.of(pattern.base)
        return fits((least + min(pattern.offsets), greatest + max(pattern.offsets)), nodes.dtype_of(pattern.base))

    def _of_varying(self, expr: Expr) -> Pattern | None:
        if isinstance(expr, ir.Var):
            return Pattern(self.first, tuple(range(self.lanes))) if expr.same_as(self.loop_var) else None
        if isinstance(expr, tirx.Add | tirx.Sub) and (a := self.of(expr.a)) and (b := self.of(expr.b)):
            sign = 1 if isinstance(expr, tirx.Add) else -1
            offsets = tuple(x + sign * y for x, y in zip(a.offsets, b.offsets, strict=True))
            return Pattern(type(expr)(a.base, b.base), offsets)
        if (scaled := constant_factor(expr)) and (a := self.of(scaled[0])):
            base = tirx.Mul(a.base, like(a.base, scaled[1])) if isinstance(expr, tirx.Mul) else a.base << expr.b
            return Pattern(base, tuple(offset * scaled[1] for offset in a.offsets))
        if isinstance(expr, tirx.Cast) and (a := self.of(expr.value)) and self.does_not_wrap(a):
            return Pattern(tirx.Cast(nodes.dtype_of(expr), a.base), a.offsets)
        if (divisor := constant_divisor(expr)) and (a := self.of(expr.a)):
            return self._divided(a, divisor, is_quotient=isinstance(expr, tirx.FloorDiv | tirx.RShift))
        if isinstance(expr, tirx.Mul) and (a := self.of(expr.a)) and (b := self.of(expr.b)):
            return Pattern(tirx.Mul(a.base, b.base), a.offsets) if a.is_uniform and b.is_uniform else None
        return None

    def _divided(self, pattern: Pattern, divisor: int, is_quotient: bool) -> Pattern | None:
        by, node = like(pattern.base, divisor), tirx.FloorDiv if is_quotient else tirx.FloorMod
        if pattern.is_uniform:
            return Pattern(node(pattern.base, by), pattern.offsets)
        form = self.ranges.linear(pattern.base)
        if not (self.does_not_wrap(pattern) and fits(self.ranges.of_linear(form), nodes.dtype_of(by))):
            return None
        # The base is made a multiple of `step`, so that the offsets alone say where a lane crosses a multiple.
        step = math.gcd(form.step, divisor)
        spare = form.constant % step
        base, offsets = plus(pattern.base, -spare), [offset + spare for offset in pattern.offsets]
        if step == divisor:
            if is_quotient:
                return Pattern(node(base, by), tuple(offset // divisor for offset in offsets))
            return Pattern(like(base, 0), tuple(offset % divisor for offset in offsets))
        if all(0 <= offset < step for offset in offsets):
            return Pattern(node(base, by), (0,) * self.lanes if is_quotient else tuple(offsets))
        return None
