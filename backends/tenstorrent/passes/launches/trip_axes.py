"""Works out whether several trips of a loop are one trip on longer values, and builds that trip.

A value has a *trip axis* if the trips' values, side by side along that axis, are the longer value. A gemm or a
reduction that runs along a trip axis is a *contraction*. Every other value comes of states and contractions, or is the
same on every trip, or on each trip of a group, as the scales of quantised weights are. `trip_proof.py` decides whether
the longer trip then leaves the same states.

The trips' windows need not be neighbours: a table may say where each is. The longer load is then scattered, and a map
finds each element's own trip by dividing its index.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Stmt, Var

from ..common.scattered import joined, may_be_slice
from ..common.windows import by_position, starting_at, window_axes
from .trip_proof import TripProof


class _CannotMerge(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _CannotMerge


class TripAxes:
    """`axes` has the trip axis of each value that has one, and `contractions` the ops that contract one.

    Only a number of trips that divides `group` may merge. It is 0 if any number may. `fetches` are those of each trip,
    and None if no value may be `scattered`.
    """

    def __init__(
        self,
        loop: Stmt,
        ops: list[tile.TileOp],
        analyzer: Analyzer,
        side: int,
        after: Sequence[tile.TileOp] | None,
        fetches: Sequence[Stmt] | None,
    ) -> None:
        self.fetches, self.words = fetches, [each.var for each in fetches or ()]
        self.scattered: set[Buffer] = set()
        self.trip, self.ops, self.analyzer, self.side = loop.loop_var, ops, analyzer, side
        self.axes: dict[Buffer, int] = {}
        self.contractions: list[tile.Gemm | tile.Reduce] = []
        self.group = 0
        self._carried: set[Buffer] = set()
        for op in ops:
            self._follow(op)
        self.proof = TripProof(ops, self.axes, self.contractions, after)
        # The proof takes an index that mentions no axis to be the same on each trip.
        _require(self.scattered.isdisjoint(self.proof.followed - self.proof.scores))

    @staticmethod
    def of(
        loop: Stmt,
        ops: list[tile.TileOp],
        analyzer: Analyzer,
        side: int,
        after: Sequence[tile.TileOp] | None = None,
        fetches: Sequence[Stmt] | None = None,
    ) -> "TripAxes | None":
        """For a loop from 0 whose body is `ops`. None if its trips cannot merge. `after` is as `TripProof` has it."""
        try:
            found = TripAxes(loop, ops, analyzer, side, after, fetches)
        except _CannotMerge:
            return None
        return found if found.contractions and found.proof.holds() else None

    def step(self, value: Buffer) -> int:
        return nodes.static_shape(value)[self.axes[value]]

    def longer(self, value: Buffer, count: int) -> Buffer:
        shape = list(nodes.static_shape(value))
        shape[self.axes[value]] *= count
        return tile.new_value(value.name, shape, nodes.dtype_of(value))

    def merged(self, count: int, trips: Sequence[Mapping[Var, Expr]] = ()) -> list[tile.TileOp]:
        """The ops of a trip that stands for `count`. Scattered values need the index and the words of those `trips`."""
        longer = {value: self.longer(value, count) for value in self.axes}
        first_trip = {self.trip: self.trip * count}

        def new(value: Buffer) -> Buffer:
            return longer.get(value, value)

        def lengthened(op: tile.TileOp) -> tile.TileOp:
            if isinstance(op, tile.Load) and op.result in self.scattered:
                slices = [starting_at(op, nodes.substitute(nodes.starts_of(op.window), trip)) for trip in trips]
                return replace(op, result=new(op.result), window=joined(slices, self.side))
            if isinstance(op, tile.Load):
                extents = nodes.extents_of(op.window)
                if op.result in longer:
                    extents[window_axes(op)[self.axes[op.result]]] = self.step(op.result) * count
                starts = map(Analyzer().simplify, nodes.substitute(nodes.starts_of(op.window), first_trip))
                return replace(op, result=new(op.result), window=nodes.region(op.window.source, starts, extents))
            if isinstance(op, tile.Map):
                expr = nodes.rewrite(op.expr, nodes.Load, lambda load: nodes.load(new(load.source), load.indices))
                if op.result in self.scattered:
                    return replace(op, result=new(op.result), expr=self._by_slice(op, expr, trips))
                return replace(op, result=new(op.result), expr=nodes.substitute(expr, first_trip))
            if isinstance(op, tile.Gemm):
                return replace(op, result=new(op.result), a=new(op.a), b=new(op.b), addend=new(op.addend))
            if isinstance(op, tile.Reduce | tile.Scan):
                return replace(op, result=new(op.result), source=new(op.source))
            return op

        return [lengthened(op) for op in self.ops]

    def _by_slice(self, op: tile.Map, expr: Expr, trips: Sequence[Mapping[Var, Expr]]) -> Expr:
        axis, step, inside = op.axes[self.axes[op.result]], self.step(op.result), nodes.var("inside")
        values = {axis: axis % step, self.trip: self.trip * len(trips) + axis // step}
        for word in self.words:
            values[word] = trips[0][word]
            for number, trip in enumerate(trips[1:], 1):
                values[word] = tirx.Select(axis // step < number, values[word], trip[word])
        expr = nodes.rewrite(expr, nodes.Load, lambda load: nodes.substitute(load, {axis: inside}))
        return nodes.substitute(nodes.substitute(expr, values), {inside: axis})

    def _follow(self, op: tile.TileOp) -> None:
        _require(self._carried.isdisjoint([op.result, *op.operands]))
        if isinstance(op, tile.Load):
            self._load(op)
        elif isinstance(op, tile.Map):
            self._map(op)
        elif isinstance(op, tile.Gemm):
            self._gemm(op)
        elif isinstance(op, tile.Reduce | tile.Scan):
            self._along_axis(op)
        else:
            _require(isinstance(op, tile.Carry) and op.source not in self.axes)
            self._carried.add(op.result)

    def _within_group(self, expr: Expr) -> Expr:
        """`expr` with a name for each number of a group of trips, such as `trip // 4`, which merging leaves alone.

        Within a group, `trip % 4` steps as the trip does.
        """

        def named(division: Expr) -> Expr:
            form, divisor = indices.linear_form(division.a, [self.trip]), nodes.as_int(division.b) or 0
            if not form or not 0 < form[0][0] < divisor or divisor % form[0][0]:
                return division
            if not indices.is_multiple(self.analyzer, form[1], divisor):
                return division
            self.group = math.gcd(self.group, divisor // form[0][0])
            group = (nodes.var("group", nodes.dtype_of(division)) + form[1]) // divisor
            return group if isinstance(division, tirx.FloorDiv) else division.a - group * divisor

        return nodes.rewrite(expr, (tirx.FloorDiv, tirx.FloorMod), named)

    def _has_no_axis(self, expr: Expr) -> bool:
        sources = {load.source for load in tile.tile_loads(expr)}
        return sources.isdisjoint(self.axes) and not nodes.mentions(self._within_group(expr), [self.trip, *self.words])

    def _load(self, op: tile.Load) -> None:
        starts = [self._within_group(start) for start in nodes.starts_of(op.window)]
        moving = [place for place, start in enumerate(starts) if nodes.mentions(start, [self.trip])]
        if not moving and not nodes.mentions(starts, self.words):
            return
        axes = {place: axis for axis, place in window_axes(op).items()}
        is_along_one = len(moving) == 1 and moving[0] in axes and not nodes.mentions(starts, self.words)
        form = indices.linear_form(starts[moving[0]], [self.trip]) if is_along_one else None
        if not form or form[0] != [int(op.window.region[moving[0]].extent)]:
            _require(self.fetches is not None and may_be_slice(op, self.analyzer, self.side))
            self.axes[op.result] = min(axes.values())
            self.scattered.add(op.result)
            return
        self.axes[op.result] = axes[moving[0]]
        step = self.step(op.result)
        # Short windows may each lie in one tile. A longer one that started inside it would be read by scalar code.
        _require(step % self.side == 0 or indices.is_multiple(self.analyzer, form[1], self.side))

    def _map(self, op: tile.Map) -> None:
        if self._has_no_axis(op.expr):
            return
        shape, expr = nodes.static_shape(op.result), self._within_group(op.expr)
        fitting = [n for n, axis in enumerate(op.axes) if shape[n] > 1 and self._runs_along(expr, axis, shape[n])]
        if not fitting and self.fetches is not None:
            fitting = [n for n in reversed(range(len(shape))) if self._has_slices(op, n)]
            self.scattered.add(op.result)
        _require(fitting)
        self.axes[op.result] = fitting[0]

    def _has_slices(self, op: tile.Map, axis: int) -> bool:
        """Whether just the operands that have a trip axis are read along this axis, in step with it."""
        step, own = nodes.static_shape(op.result)[axis], op.axes[axis]
        for load in tile.tile_loads(op.expr):
            index = list(load.indices)
            if load.source in self.axes:
                is_in_step = index.pop(self.axes[load.source]).same_as(own) and self.step(load.source) == step
                if not is_in_step:
                    return False
            if nodes.mentions(index, [own, self.trip, *self.words]):
                return False
        return step % self.side == 0

    def _runs_along(self, expr: Expr, axis: Var, step: int) -> bool:
        """Whether `expr` depends on the trip and on `axis` only through the position `trip * step + axis`."""

        def read(load: nodes.Load) -> Expr:
            if load.source not in self.axes:
                return load
            index, place = list(load.indices), self.axes[load.source]
            is_in_step = index[place].same_as(axis) and self.step(load.source) == step
            index[place] = nodes.var("inside") if is_in_step else self.trip
            return nodes.load(load.source, index)

        expr = by_position(nodes.rewrite(expr, nodes.Load, read), self.trip, axis, step)
        return not nodes.mentions(expr, [self.trip, axis, *self.words])

    def _gemm(self, op: tile.Gemm) -> None:
        a, b = self._role(op.a, "km" if op.transpose_a else "mk"), self._role(op.b, "nk" if op.transpose_b else "kn")
        if a == b == "k":
            _require(op.addend not in self.axes)
            self.contractions.append(op)
            return
        role = a + b
        _require(role in ("", "m", "n"))
        _require(op.addend is None or self._role(op.addend, "mn") == role)
        if role:
            self.axes[op.result] = len(op.result.shape) - 2 + "mn".index(role)

    def _role(self, matrix: Buffer, roles: str) -> str:
        """Which of the `roles` of its last two axes the trip axis has. Empty if there is none."""
        if matrix not in self.axes:
            return ""
        place = self.axes[matrix] - (len(matrix.shape) - 2)
        _require(place >= 0)
        return roles[place]

    def _along_axis(self, op: tile.Reduce | tile.Scan) -> None:
        if self.axes.get(op.source) == op.dim:
            if not isinstance(op, tile.Reduce):
                raise _CannotMerge
            self.contractions.append(op)
        elif op.source in self.axes:
            self.axes[op.result] = self.axes[op.source]
