"""Counts the multiply-adds that a kernel's gemms need, from its kernel IR, and without doing them.

All the blocks of a launch go through its control flow side by side, as lanes of NumPy arrays. So do the trips of a
loop that carries nothing from one to the next. The part of a block that hangs over a tensor's edge is not needed. Nor
is a gemm counted if only the kernel's own arithmetic can tell whether it runs, so the count is never too high for that.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from tvm import tirx

from ..ir import accesses, nodes, ops
from ..ir.evaluate import Evaluator, Lanes
from ..ir.nodes import Buffer, Expr, Load, PrimFunc, Region, Stmt
from ..ir.numbers import convert
from ..ir.signature import scalar_vars

_MOST_LANES = 1 << 20


class _UnknownError(Exception):
    """A value that only a run of the kernel would tell."""


def count_multiply_adds(func: PrimFunc, scalars: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> float:
    """A scalar that is None is not known, and nor is a tensor that is not among `arrays`."""
    counter = _Counter(func, scalars, arrays)
    if _has_gemm(func.body):
        with np.errstate(all="ignore"):
            counter.run(func.body, np.True_)
    return counter.total


def _has_gemm(stmt: Stmt) -> bool:
    return any(map(ops.GEMM.match, nodes.find(stmt, tirx.Evaluate)))


def _variables(stmt: Stmt) -> list[Buffer]:
    return [buffer for buffer in accesses.written(stmt) if accesses.is_variable(buffer)]


class _Counter(Evaluator):
    def __init__(self, func: PrimFunc, scalars: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__({var: scalars[var.name] for var in scalar_vars(func) if scalars[var.name] is not None})
        written = {buffer.name for buffer in accesses.written(func.body)}
        self.arrays = {name: array for name, array in arrays.items() if name not in written}
        self.total = 0.0
        self.lanes: tuple[int, ...] = ()  # innermost loop first, so that outer values broadcast as they are
        self.broken: Lanes = np.False_  # the lanes that have left the innermost loop
        self.real: dict[Buffer, list[Lanes]] = {}  # along each axis of a buffer, how much of it came from a tensor

    def value(self, expr: Expr, active: Lanes) -> Lanes:
        if isinstance(expr, nodes.Var) and expr not in self.values:
            raise _UnknownError
        return super().value(expr, active)

    def fail(self, message: str) -> NoReturn:
        """As for a thread's index, or an atomic update's result."""
        raise _UnknownError

    def load(self, load: Load, active: Lanes) -> Lanes:
        if accesses.is_variable(load.source):
            return self.value(load.source, active)
        array = self.arrays.get(load.source.name)
        if nodes.scope_of(load.source) != nodes.GLOBAL or array is None or not array.size:
            raise _UnknownError
        indices = np.broadcast_arrays(*(self.value(index, active) for index in load.indices))
        return array.take(np.ravel_multi_index(indices, array.shape, mode="clip"))

    def run(self, stmt: Stmt | None, active: Lanes) -> Lanes:
        """Returns the lanes that go on to the next statement."""
        for part in nodes.statements(stmt):
            if not active.any():
                break
            try:
                active = self._statement(part, active)
            except _UnknownError:
                self._forget(part)
                if _jumps(part):
                    self.broken, active = self.broken | active, np.False_
        return active

    def _forget(self, stmt: Stmt) -> None:
        """Whatever the statement sets is no longer known."""
        if isinstance(stmt, tirx.Bind):
            self.values.pop(stmt.var, None)
        for buffer in accesses.written(stmt):
            self.values.pop(buffer, None)
            self.real.pop(buffer, None)

    def _statement(self, stmt: Stmt, active: Lanes) -> Lanes:
        match stmt:
            case tirx.Break():
                self.broken = self.broken | active
                return np.False_
            case tirx.Continue():
                return np.False_
            case tirx.IfThenElse():
                taken = self.value(stmt.condition, active)
                return self.run(stmt.then_case, active & taken) | self.run(stmt.else_case, active & ~taken)
            case tirx.AttrStmt():
                return self.run(stmt.body, active)
            case tirx.For() if accesses.is_parallel(stmt):
                self._forget(stmt)
                self._note_loaded(stmt, active)
            case tirx.For() | tirx.While() if _has_gemm(stmt) or _variables(stmt):
                self._loop(stmt, active)
            case tirx.Bind():
                self.values[stmt.var] = self.value(stmt.value, active)
            case tirx.AllocBuffer() if accesses.is_variable(stmt.buffer):
                self.values[stmt.buffer] = convert(0, nodes.dtype_of(stmt.buffer))
            case tirx.BufferStore() if accesses.is_variable(stmt.buffer):
                old = 0 if active.all() else self.value(stmt.buffer, active)
                stored = np.where(active, self.value(stmt.value, active), old)
                self.values[stmt.buffer] = convert(stored, nodes.dtype_of(stmt.buffer))
            case tirx.Evaluate() if gemm := ops.GEMM.match(stmt):
                self._gemm(gemm, active)
            case _:
                self._forget(stmt)
                if copy := ops.COPY.match(stmt):
                    self._note_copied(copy["src"], copy["dst"], active)
        return active

    def _loop(self, loop: Stmt, active: Lanes) -> None:
        outer_lanes, outer_broken, self.broken = self.lanes, self.broken, np.False_
        try:
            if isinstance(loop, tirx.While):
                while (active := active & ~self.broken & self.value(loop.condition, active)).any():
                    self.run(loop.body, active)
                return
            extent = self.value(loop.extent, active)
            trips = int(np.where(active, extent, 0).max())
            own = accesses.allocated(loop.body)
            carries = _jumps(loop.body) or any(variable not in own for variable in _variables(loop.body))
            at_once = 1 if carries else max(_MOST_LANES // math.prod(outer_lanes), 1)
            for first in range(0, trips, at_once):
                positions = np.arange(first, min(first + at_once, trips), dtype=nodes.dtype_of(loop.loop_var))
                if len(positions) > 1:
                    self.lanes, positions = (
                        (len(positions), *outer_lanes),
                        positions.reshape(-1, *[1] * len(outer_lanes)),
                    )
                else:
                    self.lanes, positions = outer_lanes, positions[0]
                self.values[loop.loop_var], within = positions, positions < extent
                self.run(loop.body, (active if within.all() else active & within) & ~self.broken)
            if not carries:
                self._forget(loop)
        finally:
            self.lanes, self.broken = outer_lanes, outer_broken

    # How much of each operand is real

    def _within(self, start: Expr, extent: int, size: Expr, active: Lanes) -> Lanes:
        """How many of `extent` indices from `start` are inside an axis of a tensor."""
        with suppress(_UnknownError):
            first = self.value(start, active).astype(np.int64)
            count = np.clip(np.minimum(first + extent, self.value(size, active)) - np.maximum(first, 0), 0, extent)
            if np.any(count < extent):
                return count
        return extent

    def _note_copied(self, source: Region, target: Region, active: Lanes) -> None:
        extents = [nodes.as_int(extent) for extent in nodes.extents_of(source)]
        shape = [size for size in nodes.static_shape(target.source) if size != 1] if _is_on_chip(target) else None
        if _is_on_chip(source) or [extent for extent in extents if extent != 1] != shape:
            return
        axes = zip(nodes.starts_of(source), extents, source.source.shape, strict=True)
        real = iter([self._within(start, n, size, active) for start, n, size in axes if n and n != 1])
        self.real[target.source] = [1 if size == 1 else next(real) for size in nodes.static_shape(target.source)]

    def _note_loaded(self, nest: Stmt, active: Lanes) -> None:
        """A copy that is written as a parallel loop."""
        loops, store = nodes.parallel_nest(nest)
        if not (isinstance(store, tirx.BufferStore) and isinstance(store.value, nodes.Load)):
            return
        counters = {loop.loop_var: loop.extent for loop in loops}
        if not nodes.equal(list(store.indices), list(counters)):
            return
        starts, extents, order = [], [], []
        for index in store.value.indices:
            moving = [counter for counter in counters if nodes.mentions(index, [counter])]
            start = nodes.substitute(index, dict.fromkeys(moving, 0))
            if moving and not nodes.Analyzer().can_prove_equal(index, start + moving[0]):
                return
            starts.append(start)
            extents.append(counters[moving[0]] if moving else 1)
            order += moving
        if nodes.equal(order, list(counters)):
            self._note_copied(nodes.region(store.value.source, starts, extents), nodes.whole(store.buffer), active)

    def _matrix(self, part: Region, is_transposed: bool) -> list[Lanes]:
        """The real rows and columns of a gemm's operand."""
        extents: list[Lanes] = [int(nodes.Analyzer().simplify(extent)) for extent in nodes.extents_of(part)]
        if tuple(extents) == nodes.static_shape(part.source):
            extents = self.real.get(part.source, extents)
        return [extents[-1], extents[-2]] if is_transposed else extents[-2:]

    def _gemm(self, gemm: Mapping[str, Any], active: Lanes) -> None:
        rows, depth_of_a = self._matrix(gemm["a"], gemm["transpose_a"])
        depth_of_b, columns = self._matrix(gemm["b"], gemm["transpose_b"])
        counts = np.asarray(np.where(active, np.minimum(depth_of_a, depth_of_b), 0) * rows * columns, float)
        # A lane along which nothing differs has not been spread out.
        self.total += float(counts.sum()) * math.prod(self.lanes) / counts.size
        self.real.pop(gemm["c"].source, None)


def _is_on_chip(part: Region) -> bool:
    return nodes.scope_of(part.source) != nodes.GLOBAL


def _jumps(stmt: Stmt) -> bool:
    """Whether it may leave the loop that is round it, or that loop's trip."""
    if isinstance(stmt, tirx.For | tirx.While):
        return False
    inner = nodes.statements(stmt) if isinstance(stmt, tirx.SeqStmt) else nodes.bodies(stmt)
    return isinstance(stmt, tirx.Break | tirx.Continue) or any(map(_jumps, inner))
