"""Works out whether several trips of a loop are one trip on longer values, and builds that trip.

They are if each value in the body is of one of three sorts:

- It is the same on every trip, or on each trip of a group, as the scales of quantised weights are.
- It has a *trip axis*: the trips' values, side by side along that axis, are the longer value.
- It is a *total*, which a gemm or a reduction makes by contracting a trip axis. A total may only be combined with
  other totals and with one state, by its own operation, and carried back to that state.

The longer trip covers exactly the elements that the short ones did, so a ragged edge needs no care here.
"""

import math
from dataclasses import dataclass, replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Stmt, Var

from ..common.windows import by_position, window_axes

_KINDS = {tirx.Add: "sum", tirx.Max: "max", tirx.Min: "min"}


class _CannotMerge(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _CannotMerge


@dataclass(frozen=True)
class _Total:
    """`kind` is its reduction, and `state` the one that it includes. A state on its own is a total of no kind."""

    kind: str | None
    state: Buffer | None = None


class TripAxes:
    """`axes` has the trip axis of each value that has one, and `contractions` the ops that contract one.

    Only a number of trips that divides `group` may merge. It is 0 if any number may.
    """

    def __init__(self, loop: Stmt, ops: list[tile.TileOp], analyzer: Analyzer, side: int) -> None:
        self.trip, self.ops, self.analyzer, self.side = loop.loop_var, ops, analyzer, side
        self.axes: dict[Buffer, int] = {}
        self.contractions: list[tile.Gemm | tile.Reduce] = []
        self.group = 0
        self._totals = {op.result: _Total(None, op.result) for op in ops if isinstance(op, tile.Carry)}
        self._kinds: dict[Buffer, str] = {}  # by state

    @staticmethod
    def of(loop: Stmt, ops: list[tile.TileOp], analyzer: Analyzer, side: int) -> "TripAxes | None":
        """For a loop from 0 whose body is `ops`. None if its trips cannot merge."""
        found = TripAxes(loop, ops, analyzer, side)
        try:
            for op in ops:
                found._follow(op)
        except _CannotMerge:
            return None
        return found if found.contractions else None

    def step(self, value: Buffer) -> int:
        return nodes.static_shape(value)[self.axes[value]]

    def longer(self, value: Buffer, count: int) -> Buffer:
        shape = list(nodes.static_shape(value))
        shape[self.axes[value]] *= count
        return tile.new_value(value.name, shape, nodes.dtype_of(value))

    def merged(self, count: int) -> list[tile.TileOp]:
        """The ops of a trip that stands for `count`."""
        longer = {value: self.longer(value, count) for value in self.axes}
        first_trip = {self.trip: self.trip * count}

        def new(value: Buffer) -> Buffer:
            return longer.get(value, value)

        def lengthened(op: tile.TileOp) -> tile.TileOp:
            if isinstance(op, tile.Load):
                extents = nodes.extents_of(op.window)
                if op.result in longer:
                    extents[window_axes(op)[self.axes[op.result]]] = self.step(op.result) * count
                starts = map(Analyzer().simplify, nodes.substitute(nodes.starts_of(op.window), first_trip))
                return replace(op, result=new(op.result), window=nodes.region(op.window.source, starts, extents))
            if isinstance(op, tile.Map):
                expr = nodes.rewrite(op.expr, nodes.Load, lambda load: nodes.load(new(load.source), load.indices))
                return replace(op, result=new(op.result), expr=nodes.substitute(expr, first_trip))
            if isinstance(op, tile.Gemm):
                return replace(op, result=new(op.result), a=new(op.a), b=new(op.b), addend=new(op.addend))
            if isinstance(op, tile.Reduce | tile.Scan):
                return replace(op, result=new(op.result), source=new(op.source))
            return op

        return [lengthened(op) for op in self.ops]

    def _follow(self, op: tile.TileOp) -> None:
        if isinstance(op, tile.Load):
            self._load(op)
        elif isinstance(op, tile.Map) and self._totals.keys().isdisjoint(op.operands):
            self._map(op)
        elif isinstance(op, tile.Map):
            self._totals[op.result] = self._combination(op, op.expr)
        elif isinstance(op, tile.Gemm):
            self._gemm(op)
        elif isinstance(op, tile.Reduce | tile.Scan):
            self._along_axis(op)
        else:
            _require(isinstance(op, tile.Carry) and op.source in self._totals)
            _require(op.result is not None and op.result.same_as(self._totals[op.operands[0]].state))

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

    def _is_same(self, expr: Expr) -> bool:
        sources = {load.source for load in tile.tile_loads(expr)}
        is_fixed = sources.isdisjoint(self.axes) and sources.isdisjoint(self._totals)
        return is_fixed and not nodes.mentions(self._within_group(expr), [self.trip])

    def _load(self, op: tile.Load) -> None:
        starts = [self._within_group(start) for start in nodes.starts_of(op.window)]
        moving = [place for place, start in enumerate(starts) if nodes.mentions(start, [self.trip])]
        if not moving:
            return
        axes = {place: axis for axis, place in window_axes(op).items()}
        _require(len(moving) == 1 and moving[0] in axes)
        self.axes[op.result] = axes[moving[0]]
        form = indices.linear_form(starts[moving[0]], [self.trip])
        # A longer window that started inside a tile would have to be read by scalar code.
        _require(form and form[0] == [self.step(op.result)] and indices.is_multiple(self.analyzer, form[1], self.side))

    def _map(self, op: tile.Map) -> None:
        if self._is_same(op.expr):
            return
        shape, expr = nodes.static_shape(op.result), self._within_group(op.expr)
        fitting = [n for n, axis in enumerate(op.axes) if shape[n] > 1 and self._runs_along(expr, axis, shape[n])]
        _require(fitting)
        self.axes[op.result] = fitting[0]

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
        return not nodes.mentions(expr, [self.trip, axis])

    def _combination(self, op: tile.Map, expr: Expr) -> _Total:
        """There is no cast or scale in it, as a longer total could overflow where each trip's does not."""
        if type(expr) in _KINDS:
            return self._combined(_KINDS[type(expr)], self._combination(op, expr.a), self._combination(op, expr.b))
        _require(isinstance(expr, nodes.Load) and expr.source in self._totals)
        _require(not nodes.mentions(expr, [self.trip]) and not nodes.find(expr.indices, nodes.Load))
        _require(self._totals[expr.source].state is None or op.copies(expr))
        return self._totals[expr.source]

    def _combined(self, kind: str, *totals: _Total) -> _Total:
        states = [total.state for total in totals if total.state is not None]
        _require(len(states) <= 1 and all(total.kind in (None, kind) for total in totals))
        _require(all(self._kinds.setdefault(state, kind) == kind for state in states))
        return _Total(kind, states[0] if states else None)

    def _gemm(self, op: tile.Gemm) -> None:
        _require(op.a not in self._totals and op.b not in self._totals)
        a, b = self._role(op.a, "km" if op.transpose_a else "mk"), self._role(op.b, "nk" if op.transpose_b else "kn")
        if a == b == "k":
            _require(op.addend is None or op.addend in self._totals)
            _require(op.addend is None or nodes.dtype_of(op.addend) == nodes.dtype_of(op.result))
            addends = [] if op.addend is None else [self._totals[op.addend]]
            self._totals[op.result] = self._combined("sum", *addends)
            self.contractions.append(op)
            return
        role = a + b
        _require(role in ("", "m", "n"))
        _require(op.addend is None or (op.addend not in self._totals and self._role(op.addend, "mn") == role))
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
        if op.source in self._totals:
            total = self._totals[op.source]
            _require(isinstance(op, tile.Reduce) and total.state is None)
            _require(nodes.dtype_of(op.source) == nodes.dtype_of(op.result))
            self._totals[op.result] = self._combined(op.kind, total)
        elif self.axes.get(op.source) == op.dim:
            if not isinstance(op, tile.Reduce):
                raise _CannotMerge
            self._totals[op.result] = _Total(op.kind)
            self.contractions.append(op)
        elif op.source in self.axes:
            self.axes[op.result] = self.axes[op.source]
