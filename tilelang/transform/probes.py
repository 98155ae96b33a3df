"""Makes a value inside a kernel visible, by copying it to an extra tensor: a probe.

A probe has an axis for each loop round the place, so it holds the value of every block and every trip. The kernel
with a probe is an ordinary kernel, which any target can compile.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tvm import tirx

from ..ir import indices, nodes, ops
from ..ir.nodes import Buffer, Expr, PrimFunc, Region, Stmt
from ..ir.signature import callers_params, scalar_vars

_MOST_TRIPS = 256  # of a loop whose count depends on data


@dataclass(frozen=True, eq=False)
class Place:
    """A statement, and the way to it: for each statement round it, outermost first, which body and which position."""

    stmt: Stmt
    around: tuple[Stmt, ...]
    path: tuple[tuple[int, int], ...]

    @property
    def loops(self) -> list[Stmt]:
        return [stmt for stmt in self.around if isinstance(stmt, tirx.For)]


def places(func: PrimFunc) -> Iterator[Place]:
    """Every statement, in program order, each before those inside it."""

    def visit(bodies: Sequence[Stmt], around: tuple[Stmt, ...], path: tuple[tuple[int, int], ...]) -> Iterator[Place]:
        for arm, body in enumerate(bodies):
            for position, stmt in enumerate(nodes.statements(body)):
                here = (*path, (arm, position))
                yield Place(stmt, around, here)
                yield from visit(nodes.bodies(stmt), (*around, stmt), here)

    return visit([func.body], (), ())


def replaced(func: PrimFunc, changes: Mapping[tuple[tuple[int, int], ...], Stmt], probes: Sequence[Buffer]) -> PrimFunc:
    """`func` with other statements at some paths, and with `probes` as its last parameters before any workspaces."""

    def rewrite(body: Stmt, arm: int, path: tuple[tuple[int, int], ...]) -> Stmt:
        parts = []
        for position, stmt in enumerate(nodes.statements(body)):
            here = (*path, (arm, position))
            inner = [rewrite(part, number, here) for number, part in enumerate(nodes.bodies(stmt))]
            parts.append(changes[here] if here in changes else nodes.with_bodies(stmt, inner))
        return nodes.seq(parts)

    own = callers_params(func)
    return tirx.PrimFunc(
        [*own, *probes, *list(func.params)[len(own) :]], rewrite(func.body, 0, ()), attrs=func.attrs, span=func.span
    )


def without_prints(func: PrimFunc) -> PrimFunc:
    changes = {place.path: nodes.seq([]) for place in places(func) if ops.Print.match(place.stmt)}
    return replaced(func, changes, []) if changes else func


def most_trips(func: PrimFunc, loops: Sequence[Stmt], scalars: Mapping[str, float]) -> list[int]:
    """A bound on the trips of each of some nested loops, in a call with these scalars and sizes."""
    analyzer, counts = nodes.Analyzer(), []
    for scalar in scalar_vars(func):
        if nodes.dtype_of(scalar).startswith(("int", "uint")) and scalar.name in scalars:
            analyzer.bind(scalar, nodes.const(scalars[scalar.name], nodes.dtype_of(scalar)))
    bound = {bind.var: bind.value for bind in nodes.find(func.body, tirx.Bind)}
    for loop in loops:
        extent = loop.extent
        while nodes.mentions(extent, bound):
            extent = nodes.substitute(extent, bound)
        most = analyzer.const_int_bound(extent).max_value
        counts.append(max(min(most, _MOST_TRIPS) if nodes.find(extent, nodes.Load) or most >= 2**30 else most, 1))
        indices.bind(analyzer, loop.loop_var, nodes.const(counts[-1], nodes.dtype_of(loop.loop_var)))
    return counts


@dataclass(frozen=True, eq=False)
class Probe:
    """`tensor` is indexed by the variables of `loops`, and then as the value is."""

    tensor: Buffer
    loops: Sequence[Stmt]

    @staticmethod
    def of(name: str, loops: Sequence[Stmt], trips: Sequence[int], shape: Sequence[int], dtype: str) -> "Probe":
        return Probe(nodes.buffer(name, [*trips, *shape] or [1], dtype), loops)

    @property
    def size(self) -> int:
        return math.prod(nodes.static_shape(self.tensor))

    @property
    def slot(self) -> Region:
        """Where the present block and trip have their value."""
        shape = nodes.static_shape(self.tensor)[len(self.loops) :]
        starts = [*(loop.loop_var for loop in self.loops), *[0] * len(shape)]
        return nodes.region(self.tensor, starts, [*[1] * len(self.loops), *shape])

    def record(self, value: Region | Expr, span: nodes.Span | None) -> Stmt:
        if isinstance(value, nodes.Region):
            return ops.COPY.make(span, src=value, dst=self.slot)
        return nodes.store(
            self.tensor, nodes.starts_of(self.slot), nodes.cast(value, nodes.dtype_of(self.tensor)), span
        )
