"""A block's threads as the indices of a `T.Parallel` nest."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import tvm
from tvm import tirx

from ..ir import indices, nodes
from ..ir.evaluate import Evaluator
from ..ir.nodes import Analyzer, Buffer, Expr, Stmt, Var
from ..ir.threads import WARP_SIZE

_FEW_TRIPS = 4
_MOVES_IN_AN_OP = 8  # roughly how many elements scalar code moves in the time that one tile op takes


class ThreadGrid:
    """`count` threads in row-major order on a grid of `shape`, whose last places may have none."""

    def __init__(self, shape: Sequence[int], count: int, analyzer: Analyzer, may_gather: bool) -> None:
        self.shape, self.analyzer, self.may_gather = tuple(shape), analyzer, may_gather
        names = ["warp", "lane"] if len(shape) == 2 else [f"thread{axis}" for axis in range(len(shape))]
        self.axes = [nodes.var(name) for name in names]
        self.thread = nodes.const(0)
        for axis, extent in zip(self.axes, shape, strict=True):
            indices.bind(analyzer, axis, extent)
            self.thread = self.thread * extent + axis
        self.exists = [] if count == math.prod(shape) else [self.thread < count]
        self.cost = 0  # in tile ops, of what `spread` could not make one rectangle: the less, the better the grid suits

    def fragment(self, name: str, dtype: str, each: Sequence[int] = ()) -> Buffer:
        """A buffer with elements of the shape `each` for every thread."""
        return nodes.buffer(name, (*each, *self.shape), dtype, nodes.FRAGMENT)

    def is_static(self, condition: Expr) -> bool:
        """Whether the thread's index is all that a condition depends on."""
        return set(nodes.find(condition, Var)) <= set(self.axes)

    def reaching(self, conditions: Sequence[Expr]) -> np.ndarray:
        """The threads that meet those of the conditions that are static."""
        evaluator = Evaluator(dict(zip(self.axes, np.indices(self.shape), strict=True)))
        reached = np.ones(self.shape, bool)
        with np.errstate(all="ignore"):
            for condition in filter(self.is_static, (*self.exists, *conditions)):
                reached = reached & evaluator.value(condition, reached)
        return reached

    def spread(self, stmt: Stmt, conditions: Sequence[Expr]) -> Stmt:
        """Loops that run `stmt` for the threads that meet the conditions.

        An axis on which only one position does so gets no loop. Outer axes are serial where that is what lets
        each access sweep a rectangle, unless the target may gather and that would take many small steps.
        """
        reached = self.reaching(conditions)
        if not reached.any():
            return nodes.seq([])
        hull = [slice(at[0] if at[0] == at[-1] else 0, at[-1] + 1) for at in map(np.unique, np.nonzero(reached))]
        is_box = reached[tuple(hull)].all()
        guards = [c for c in (*self.exists, *conditions) if not (is_box and self.is_static(c))]
        stmt = indices.with_simple_indices(self.analyzer, stmt)
        stored_at = list(stmt.indices) if isinstance(stmt, tirx.BufferStore) else self.axes

        positions, extents = {}, {}
        for axis, part in zip(self.axes, hull, strict=True):
            # Of threads that store to one element, the last one's value stays.
            if part.stop - part.start == 1 or not nodes.mentions([stored_at, guards], [axis]):
                positions[axis] = nodes.const(part.stop - 1)
            else:
                positions[axis] = nodes.var(axis.name)
                extents[positions[axis]] = int(part.stop)
                indices.bind(self.analyzer, positions[axis], int(part.stop))
        span, guard = stmt.span, indices.all_of(guards)
        stmt = stmt if guard is None else tirx.IfThenElse(guard, stmt, None, span)
        stmt = indices.with_simple_indices(self.analyzer, nodes.substitute(stmt, positions))

        serial, parallel = [], list(extents)
        while not _is_rectangular(stmt, nodes.substitute(stored_at, positions), parallel):
            serial.append(parallel.pop(0))
        trips = math.prod(extents[axis] for axis in serial)
        is_piecemeal = trips > _FEW_TRIPS and math.prod(extents[axis] for axis in parallel) < WARP_SIZE
        if self.may_gather and is_piecemeal and not _updates_in_common(stmt, extents):
            serial, parallel, trips = [], list(extents), max(math.prod(extents.values()) // _MOVES_IN_AN_OP, _FEW_TRIPS)
            if all(indices.keeps_apart(position, parallel) for position in nodes.indices_in(stmt)):
                trips //= 2  # it may yet be tile code
        stmt = nodes.parallel([(axis, extents[axis]) for axis in parallel], stmt, span)
        for axis in reversed(serial):
            stmt = nodes.loop(axis, extents[axis], stmt, span=span)
        self.cost += trips - 1
        return stmt


def is_below(trip: Var, count: Expr) -> Expr:
    """`trip < count`, without the division that a loop with a step has in its count."""
    if isinstance(count, tirx.FloorDiv) and (nodes.as_int(count.b) or 0) > 0:
        return (trip + 1) * count.b <= count.a
    return trip < count


def greatest(count: Expr, extents: Mapping[Var, int]) -> Expr | None:
    """The most that `count` is for any of these indices, if that can be told."""
    ranges = {axis: tvm.sym.IntervalSet(nodes.const(0), nodes.const(size - 1)) for axis, size in extents.items()}
    most = Analyzer().int_set(count, ranges).max_value
    return most if set(nodes.find(most, Var)) <= set(nodes.find(count, Var)) - set(ranges) else None


def _updates_in_common(stmt: Stmt, axes: Iterable[Var]) -> bool:
    """Whether threads read and write one element, which the iterations of `T.Parallel` may not."""
    return any(
        nodes.mentions(store.value, [store.buffer]) and not nodes.mentions(store.indices, [axis])
        for store in nodes.find(stmt, tirx.BufferStore)
        for axis in axes
    )


def _is_rectangular(stmt: Stmt, stored_at: Sequence[Expr], axes: Sequence[Var]) -> bool:
    """No order of loops helps an index that depends on data, so those do not count."""
    computed = [at for at in nodes.indices_in(stmt) if not nodes.find(at, nodes.Load)]
    has_own_element = all(nodes.mentions(list(stored_at), [axis]) for axis in axes)
    return has_own_element and all(indices.sweeps_rectangle(at, axes) for at in computed)
