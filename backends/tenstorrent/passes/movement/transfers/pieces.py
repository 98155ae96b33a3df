"""The calls for a load or a store that is not whole tiles of its tensor."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Stmt, Var

from ....ir.calls import pieces
from ....ir.calls.pieces import FACE, Rectangle
from ....ir.tensix import Tensix
from ....ir.tensors import IndexMap, TensorType
from ....ir.values import row_major, tile_counts
from ...common.runs import Runs, Test, at_zero, slope
from ...common.windows import value_of
from .transfer import Transfer


class Pieces(Transfer):
    """`staging` gives the L1 through which the data mover may pass what DRAM cannot send to its place."""

    def __init__(
        self,
        op: tile.Load | tile.Store,
        view: TensorType,
        handle: Var,
        analyzer: Analyzer,
        tensix: Tensix,
        mapped: tuple[IndexMap, Buffer] | None,
        staging: Callable[[], Buffer],
    ) -> None:
        super().__init__(op, view, handle, analyzer, tensix.tile)
        self.line, self.staging = tensix.dram_line, staging
        *self.batch, self.down, self.across = tile_counts(self.value)
        self.row_axis, column_axis = view.layout.axes
        self.lanes = lane_axes(op, None if mapped else column_axis)
        self.shape = [1 if axis is None else int(op.window.region[axis].extent) for axis in self.lanes]
        runs = Runs.of(op, self.lanes, column_axis, mapped)
        assert runs is not None and column_axis is not None, "choose_tensor_layouts has seen to that"
        self.runs, self.column_axis = runs, column_axis
        for variable, count in (runs.groups | runs.runs).items():
            indices.bind(analyzer, variable, count)
        indices.bind(analyzer, runs.step, runs.most_rows())
        indices.bind(analyzer, runs.lane, int(analyzer.const_int_bound(runs.width).max_value))
        tests = [test for test in runs.tests if not analyzer.can_prove(test.excess < 0)]
        by_lane = [test for test in tests if slope(test.excess, runs.lane)]
        self.lane_tests = [test for test in by_lane if not nodes.mentions(test.excess, runs.runs)]
        self.run_tests = [test for test in by_lane if nodes.mentions(test.excess, runs.runs)]  # of each run's own lanes
        self.row_tests = [test for test in tests if not slope(test.excess, runs.lane)]

    def reads(self, noc: Expr | None = None) -> Stmt:
        """The faces' rows that are not read, and are seen, get the safe value meanwhile."""
        assert isinstance(self.op, tile.Load)
        runs, parts, (rows, columns) = self.runs, [self._each_run(partial(self._read, noc))], self.shape
        if self._seen_lanes():
            start, end = self._lanes(self.lane_tests)
            outside = [(0, start), (_rounded_up(end), _rounded_up(runs.width))]
            fills = [self._fill(0, rows, *(runs.block_column + lane for lane in lanes)) for lanes in outside]
            parts.append(self._loops(runs.groups, nodes.seq(fills)))
        if self.op.fills_padding:
            height, width = self.down * self.side, self.across * self.side
            fills = [self._fill(0, rows, _rounded_up(columns), width), self._fill(rows, height, 0, width)]
            parts.append(self._loops(self._batch_loops(), nodes.seq(fills)))
        return nodes.seq(parts)

    def writes(self, noc: Expr | None = None) -> Stmt:
        assert noc is None
        return self._each_run(lambda moved, *_: [pieces.WRITE.stmt(self.handle, *moved, span=self.op.span)])

    def edges(self) -> list[Stmt]:
        """Gives the safe value to the columns that have been read only to make up a face."""
        assert isinstance(self.op, tile.Load)
        runs, parts = self.runs, []
        if self._seen_lanes():
            end = self._lanes(self.lane_tests)[1]
            fill = self._fill_edge(runs.block_column + end)
            parts.append(
                self._loops(runs.groups, fill if self.op.fills_padding else self._provided(end < runs.width, fill))
            )
        if self.op.fills_padding and not (parts and self._ends_with_tensor()):
            parts.append(self._loops(self._batch_loops(), self._fill_edge(self.shape[1])))
        return [part for part in parts if nodes.statements(part)]

    def position(self) -> list[Expr]:
        """A whole run takes one NoC, so the turns go by where it starts."""
        corner = at_zero(self.runs.index[: self.column_axis], self.runs.step, self.runs.lane)
        return [sum(corner, nodes.const(0)) % FACE]

    def _seen_lanes(self) -> bool:
        return any(test.is_seen for test in self.lane_tests)

    def _batch_loops(self) -> dict[Var, int]:
        return dict(list(self.runs.groups.items())[: len(self.batch)])

    def _read(self, noc: Expr | None, moved: Rectangle, first: Expr, end: Expr) -> list[Stmt]:
        runs, span = self.runs, self.op.span
        if not self._is_aligned():
            read = pieces.READ_STAGED.stmt(self.handle, *moved, self.staging(), span=span)
        elif noc is None:
            read = pieces.READ.stmt(self.handle, *moved, span=span)
        else:
            read = pieces.READ_ON.stmt(self.handle, *moved, noc, span=span)
        outside = [(runs.first, first), (end, runs.end)] if any(test.is_seen for test in self.row_tests) else []
        columns = moved.block_column, moved.block_column + _rounded_up(moved.columns)
        fills = [self._fill(self._block_row(top), self._block_row(end), *columns) for top, end in outside]
        if any(test.is_seen for test in self.run_tests):
            (start, stop), rows = self._lanes(self.run_tests), (self._block_row(runs.first), self._block_row(runs.end))
            for lanes in ((0, start), (_rounded_up(stop), _rounded_up(runs.width))):
                fills.append(self._fill(*rows, *(runs.block_column + lane for lane in lanes)))
        return [*fills, read]

    def _is_aligned(self) -> bool:
        """Whether each piece is at the same place in a line of DRAM on both sides."""
        rows, runs = max(self.line // (FACE * self.size), 1), self.runs
        if rows == 1 or self.row_axis is None:
            return rows == 1 or (not self.view.layout.is_row_major and self.lanes[0] is None)
        return indices.is_multiple(self.analyzer, runs.index[self.row_axis] - runs.block_row, rows)

    def _each_run(self, calls: Callable[[Rectangle, Expr, Expr], list[Stmt]]) -> Stmt:
        runs, bindings = self.runs, []

        def named(name: str, value: Expr) -> Expr:
            if isinstance(value := self.analyzer.simplify(value), Var | tirx.IntImm):
                return value
            bindings.append(tirx.Bind(variable := nodes.var(name), value, self.op.span))
            self.analyzer.update(variable, self.analyzer.const_int_bound(value))
            return variable

        firsts, ends, conditions = _limits(self.row_tests, runs.step)
        first = named("first_row", tirx.min(reduce(tirx.max, firsts, runs.first), runs.end) if firsts else runs.first)
        end = tirx.max(reduce(tirx.min, ends, runs.end), first) if ends or runs.runs else runs.end
        end = named(
            "end_row", end if (inside := indices.all_of(conditions)) is None else tirx.Select(inside, end, first)
        )
        parts = calls(self._rectangle(first, end), first, end)
        return self._loops(runs.groups | runs.runs, nodes.seq([*bindings, *parts]))

    def _rectangle(self, first: Expr, end: Expr) -> Rectangle:
        runs, layout, side = self.runs, self.view.layout, self.side
        may_overrun = not layout.is_row_major and self._ends_with_tensor()
        start, stop = self._lanes(self._rounded_tests(), _rounded_up(runs.width) if may_overrun else runs.width)
        if isinstance(self.op, tile.Load) and not layout.is_row_major:
            stop = _rounded_up(stop)
        index = nodes.substitute(runs.index, {runs.step: first, runs.lane: start})
        sizes = [nodes.cast(size, "int32") for size in runs.tensor.shape]
        across = 1 if layout.is_row_major else tirx.ceildiv(sizes[self.column_axis], side)
        pages = across * (1 if self.row_axis is None else tirx.ceildiv(sizes[self.row_axis], side))
        stacked = [axis for axis in range(len(sizes)) if axis not in layout.axes]
        is_down_tiles = runs.axis in (None, self.row_axis)
        later = [] if runs.axis is None else [sizes[axis] for axis in stacked if axis > runs.axis]
        column, block_column = index[self.column_axis], runs.block_column + start
        is_paired = all(indices.is_multiple(self.analyzer, each, side) for each in (column, block_column))
        numbers = Rectangle(
            page=row_major([(index[axis], sizes[axis]) for axis in stacked]) * pages,
            across=across,
            row=0 if self.row_axis is None else index[self.row_axis],
            column=column,
            row_step=runs.stride if is_down_tiles else 0,
            page_step=0 if is_down_tiles else runs.stride * math.prod(later) * pages,
            is_row_major=int(layout.is_row_major),
            address=0,
            block_across=self.across,
            block_row=self._block_row(first),
            block_column=block_column,
            rows=end - first,
            columns=stop - start,
            widest=side if is_paired else FACE,
            size=self.size,
        )
        return Rectangle(*map(self._simplified, numbers))._replace(address=self._address())

    def _rounded_tests(self) -> list[Test]:
        """Pieces of several rows must be a whole face wide. So a store goes on into the tensor's padding."""
        size = nodes.cast(self.runs.tensor.shape[self.column_axis], "int32")
        padding = 0 if self.view.layout.is_row_major else _rounded_up(size) - size
        return [
            t._replace(excess=t.excess - padding) if t.is_last_column else t
            for t in (*self.lane_tests, *self.run_tests)
        ]

    def _ends_with_tensor(self) -> bool:
        """Whether the tensor has no column after the group's."""
        runs = self.runs
        end = at_zero(runs.index[self.column_axis], runs.lane) + runs.width
        return bool(self.analyzer.can_prove(end >= nodes.cast(runs.tensor.shape[self.column_axis], "int32")))

    def _lanes(self, tests: list[Test], width: Expr | None = None) -> tuple[Expr, Expr]:
        """The first lane that passes these tests, and the one after the last."""
        firsts, ends, _ = _limits(tests, self.runs.lane)
        width = self.runs.width if width is None else width
        start = tirx.min(reduce(tirx.max, firsts, nodes.const(0)), _rounded_up(width)) if firsts else nodes.const(0)
        return start, tirx.max(reduce(tirx.min, ends, width), start) if tests else width

    def _block_row(self, step: Expr) -> Expr:
        return nodes.substitute(self.runs.block_row, {self.runs.step: step})

    def _address(self) -> Expr:
        matrix = row_major(self._batch_loops().items())
        return self.pointer + self._simplified(matrix * (self.down * self.across * self.page_bytes))

    def _fill(self, top: Any, bottom: Any, left: Any, right: Any) -> Stmt:
        top, left, rows, columns = map(self._simplified, (top, left, bottom - top, right - left))
        given = self._address(), self.across, top, left, rows, columns, self.size, self.safe_value()
        return self._provided(tirx.And(rows > 0, columns > 0), pieces.FILL.stmt(*given, span=self.op.span))

    def _fill_edge(self, column: Expr | int) -> Stmt:
        column = self._simplified(column)
        given = self._address(), self.across, column, self.shape[0], self.size, self.safe_value()
        return self._provided(tirx.NE(column % FACE, 0), pieces.FILL_EDGE.stmt(*given, span=self.op.span))

    def _provided(self, condition: Expr, stmt: Stmt) -> Stmt:
        known = nodes.as_int(condition := self.analyzer.simplify(condition))
        if known is not None or not nodes.statements(stmt):
            return stmt if known else nodes.seq([])
        return tirx.IfThenElse(condition, stmt, None, self.op.span)

    def _simplified(self, number: Expr | int) -> Expr:
        return self.analyzer.simplify(nodes.index(number))

    def _loops(self, loops: Mapping[Var, int], body: Stmt) -> Stmt:
        for variable, count in reversed(list(loops.items()) if nodes.statements(body) else []):
            own = nodes.var(variable.name) if count > 1 else nodes.const(0)
            body = nodes.substitute(body, {variable: own})
            body = nodes.loop(own, count, body, span=self.op.span) if count > 1 else body
        return body


def lane_axes(op: tile.Load | tile.Store, column_axis: int | None) -> tuple[int | None, int | None]:
    """The window's axes along a scheduled value's rows and columns. Without `column_axis`, a vector is a row."""
    batch_axes = len(tile_counts(value_of(op))) - 2
    long = [axis for axis, extent in enumerate(nodes.extents_of(op.window)) if int(extent) > 1][batch_axes:]
    column = long.pop() if long and (len(long) == 2 or column_axis in (None, long[-1])) else None
    return (long.pop() if long else None), column


def _rounded_up(columns: Any) -> Any:
    return (columns + (FACE - 1)) // FACE * FACE


def _limits(tests: list[Test], variable: Var) -> tuple[list[Expr], list[Expr], list[Expr]]:
    """The values that `variable` must reach, those that it must stay below, and the tests that do not mention it."""
    firsts, ends, conditions = [], [], []
    for test in tests:
        rate, rest = slope(test.excess, variable) or 0, at_zero(test.excess, variable)
        if rate > 0:
            ends.append((rate - 1 - rest) // rate)
        elif rate < 0:
            firsts.append(rest // -rate + 1)
        else:
            conditions.append(rest < 0)
    return firsts, ends, conditions
