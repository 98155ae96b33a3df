"""A nest of loops and conditions, and what can be proved of the indices within it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tvm
from tvm import ir, tirx

from . import indices, nodes
from .evaluate import Evaluator
from .nodes import Expr, Stmt, Var


@dataclass(frozen=True)
class Nest:
    """`levels` are loops that count from 0, and branches of one arm, outermost first. Their own bodies are ignored."""

    levels: tuple[Stmt, ...] = ()

    @property
    def loops(self) -> list[Stmt]:
        return [level for level in self.levels if isinstance(level, tirx.For)]

    @property
    def conditions(self) -> list[Expr]:
        return [level.condition for level in self.levels if isinstance(level, tirx.IfThenElse)]

    @property
    def trips(self) -> int | None:
        """How often the body runs, if that is the product of constant extents."""
        if self.conditions or any(nodes.as_int(loop.extent) is None for loop in self.loops):
            return None
        return math.prod(int(loop.extent) for loop in self.loops)

    def without(self, loop: Stmt) -> "Nest":
        return Nest(tuple(level for level in self.levels if not level.same_as(loop)))

    def is_steered_by(self, loop: Stmt) -> bool:
        """Whether an extent or a condition depends on one of the loops."""
        return nodes.mentions([*self.conditions, *(other.extent for other in self.loops)], [loop.loop_var])

    def around(self, body: Stmt) -> Stmt:
        for level in reversed(self.levels):
            body = with_body(level, body)
        return body

    def never_repeats(self, position: Sequence[Expr]) -> bool:
        """Whether no two trips can have the same `position`. False where that is not proved."""
        if not self.loops:
            return True
        ranges = {loop.loop_var: ir.Range.from_min_extent(loop.min, loop.extent) for loop in self.loops}
        return bool(tvm.sym.detect_iter_map(list(position), ranges, check_level="bijective").indices)

    def is_always_zero(self, index: Expr) -> bool:
        analyzer = nodes.Analyzer()
        for loop in self.loops:
            indices.bind(analyzer, loop.loop_var, loop.extent)
        return nodes.as_int(analyzer.simplify(index)) == 0

    def values_of(self, index: Expr) -> list[int]:
        """What `index` is on each trip, in order. It and the levels may use no variable but the loops'."""
        points: dict[Var, np.ndarray] = {}
        count = 1
        for level in self.levels:
            # A condition is a loop of one trip or none.
            extent = level.extent if isinstance(level, tirx.For) else level.condition
            repeats = _at_each(extent, points, count)
            points = {variable: np.repeat(values, repeats) for variable, values in points.items()}
            count = int(repeats.sum())
            if isinstance(level, tirx.For):
                starts = np.repeat(np.cumsum(repeats) - repeats, repeats)
                points[level.loop_var] = np.arange(count) - starts
        return [int(value) for value in _at_each(index, points, count)]


def _at_each(expr: Expr, points: dict[Var, np.ndarray], count: int) -> np.ndarray:
    return np.broadcast_to(Evaluator(points).value(expr, np.True_), count).astype(np.int64)


def is_level(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For | tirx.IfThenElse)


def body_of(level: Stmt) -> Stmt:
    return nodes.bodies(level)[0]


def with_body(level: Stmt, body: Stmt) -> Stmt:
    """One level round another body. Round an empty body, it is left out."""
    return nodes.with_bodies(level, [body, nodes.seq([])]) if nodes.statements(body) else body


def outer_nest(body: Stmt) -> tuple[Nest, list[Stmt]]:
    """The levels that are round all of `body`, and the statements within them."""
    levels, inner = [], nodes.statements(body)
    while len(inner) == 1 and is_level(inner[0]):
        levels.append(inner[0])
        inner = nodes.statements(body_of(inner[0]))
    return Nest(tuple(levels)), inner


def leaves(body: Stmt, levels: tuple[Stmt, ...] = ()) -> Iterator[tuple[Nest, Stmt]]:
    """Each statement that is no level, with those round it."""
    for stmt in nodes.statements(body):
        if is_level(stmt):
            yield from leaves(body_of(stmt), (*levels, stmt))
        else:
            yield Nest(levels), stmt


def with_only(body: Stmt, is_kept: Callable[[Stmt], bool]) -> Stmt:
    """`body` with some of its leaves, and the levels round those."""
    parts = []
    for stmt in nodes.statements(body):
        if is_level(stmt):
            parts.append(with_body(stmt, with_only(body_of(stmt), is_kept)))
        elif is_kept(stmt):
            parts.append(stmt)
    return nodes.seq(parts)
