"""Cuts what a load or a store moves into rectangles that a data mover can copy in pieces.

A value's columns go in *groups*, each of which lies side by side along the tensor's rows, from a multiple of 16. Its
rows go in *runs*, each of which steps evenly along one axis of the tensor. A plain window is one group and one run. A
convolution's patches have a group for each tap, and a run for each row of the image.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, PrimFunc, Var

from ...ir.calls.pieces import FACE
from ...ir.tensors import IndexMap
from ...ir.types import LaunchType

_DIVISIONS = (tirx.FloorDiv, tirx.FloorMod)
_PIECES_OF_RUNS, _PIECES_OF_ROWS = 8, 64  # two for each face, or one for each of its rows
_FAR_OUTSIDE = 2**30  # an offset of 64 bits is brought within this


class Test(NamedTuple):
    """An element is moved only if `excess` is negative. If it `is_seen`, a load that fails it gives the safe value."""

    excess: Expr
    is_seen: bool = True
    is_last_column: bool = False  # past it, a tile has only padding


@dataclass(frozen=True, eq=False)
class Runs:
    """The element `lane` of the row `step` of a run is `tensor[index]`, and is at `block_row` and `block_column`.

    Those two and `index` are in terms of all four loops' variables. `groups` also has the value's batch axes. A run has
    the steps from `first` to `end`, and moves `stride` along the tensor's `axis`. A group has `width` lanes.
    """

    tensor: Buffer
    index: list[Expr]
    tests: list[Test]
    groups: dict[Var, int]
    lane: Var
    width: Expr
    block_column: Expr
    runs: dict[Var, int]
    step: Var
    first: Expr
    end: Expr
    block_row: Expr
    axis: int | None = None
    stride: int = 0

    @staticmethod
    def of(
        op: tile.Load | tile.Store,
        lanes: tuple[int | None, int | None],
        column_axis: int | None,
        mapped: tuple[IndexMap, Buffer] | None = None,
    ) -> "Runs | None":
        """`lanes` are the window's axes along the value's rows and columns. `column_axis` is the layout's.

        A window of a tensor that an index map defines comes with that map, and the tensor behind it.
        """
        whole = _whole(op, lanes, mapped)
        if column_axis is None:
            return None
        grouped = next((each for each in _in_groups(whole) if _has_plain_lanes(each, column_axis)), None)
        if grouped is None:
            return None
        return next(filter(None, (_with_stride(each, column_axis, op) for each in _in_runs(grouped))), None)

    def rewritten(self, values: dict[Var, Expr], variable: Var, extent: int) -> "Runs":
        """With other variables, of which `variable` is below `extent`, and is taken out of divisions."""
        analyzer = Analyzer()
        indices.bind(analyzer, variable, extent)
        parts = nodes.substitute([self.index, [test.excess for test in self.tests]], values)
        index, excesses = (
            [indices.without_carries(analyzer.simplify(each), variable, extent, analyzer) for each in part]
            for part in indices.without_carries(parts, variable, extent, analyzer)
        )
        tests = [test._replace(excess=excess) for test, excess in zip(self.tests, excesses, strict=True)]
        return replace(self, index=index, tests=tests)

    def starts_at_face(self, column_axis: int, analyzer: Analyzer, side: int = FACE) -> bool:
        return indices.is_multiple(analyzer, at_zero(self.index[column_axis], self.lane), side)

    def most_rows(self) -> int:
        """Of one run."""
        return int(nodes.as_int(self.end) or Analyzer().const_int_bound(self.end).max_value)


def mapping_of(func: PrimFunc, tensor: Buffer) -> tuple[IndexMap, Buffer] | None:
    """The index map that defines a tensor, and the one behind it. None if the tensor is in memory."""
    maps = LaunchType.of(func).index_maps
    if (found := maps.get(tensor.name)) is None or found.shape:
        return None
    if gathered := maps.get(found.tensor):
        return found, nodes.buffer(found.tensor, gathered.shape, nodes.dtype_of(tensor))
    return found, next(param for param in func.params if param.name == found.tensor)


def image_width(op: tile.Load | tile.Store, func: PrimFunc) -> int | None:
    """If a load is of overlapping patches, how many of its rows go along one row of their image.

    They overlap if the window's rows and its columns both move along two axes of the tensor.
    """
    long = [axis for axis, extent in enumerate(nodes.extents_of(op.window)) if int(extent) > 1]
    if not isinstance(op, tile.Load) or len(long) != 2 or not (mapped := mapping_of(func, op.window.source)):
        return None
    row, column = (mapped[0].axes[axis] for axis in long)
    both = [index for index in mapped[0].index if nodes.mentions(index, [row]) and nodes.mentions(index, [column])]
    divisors = [nodes.as_int(each.b) or 0 for each in nodes.find(both, _DIVISIONS) if each.a.same_as(row)]
    return min(divisors) if len(both) > 1 and divisors and min(divisors) > 1 else None


def pieces_in_a_tile(op: tile.Load | tile.Store, func: PrimFunc, analyzer: Analyzer) -> int:
    """About how many a transfer takes, whatever its length. 0 if it is whole tiles, or could be at another length."""
    long = [axis for axis, extent in enumerate(nodes.extents_of(op.window)) if int(extent) > 1]
    if len(long) < 2:
        return 0
    if mapped := mapping_of(func, op.window.source):
        runs = Runs.of(op, (long[-2], long[-1]), len(mapped[1].shape) - 1, mapped)
        return _PIECES_OF_RUNS if runs and runs.stride == 1 else _PIECES_OF_ROWS
    rows = op.window.region[long[-2]]
    return 0 if indices.is_multiple(analyzer, rows.min, math.gcd(int(rows.extent), FACE)) else _PIECES_OF_RUNS


def at_zero(root: Any, *variables: Var) -> Any:
    return nodes.substitute(root, dict.fromkeys(variables, 0))


def slope(expr: Expr, variable: Var) -> int | None:
    return None if (form := indices.linear_form(expr, [variable])) is None else form[0][0]


def _narrowed(start: Expr) -> Expr:
    if nodes.dtype_of(start) == "int64":
        start = tirx.max(tirx.min(start, nodes.const(_FAR_OUTSIDE, "int64")), nodes.const(-_FAR_OUTSIDE, "int64"))
    return nodes.cast(start, "int32")


def _whole(
    op: tile.Load | tile.Store, lanes: tuple[int | None, int | None], mapped: tuple[IndexMap, Buffer] | None
) -> Runs:
    """As one group and one run, whether or not that is what they are."""
    extents = [int(extent) for extent in nodes.extents_of(op.window)]
    step, lane = nodes.var("step"), nodes.var("lane")
    batch = {axis: nodes.var("batch") for axis, extent in enumerate(extents) if extent > 1 and axis not in lanes}
    moving: dict[int | None, Var] = {**batch, lanes[0]: step, lanes[1]: lane}  # type: ignore[dict-item]
    index = [_narrowed(start) + moving.get(axis, 0) for axis, start in enumerate(nodes.starts_of(op.window))]
    tensor, ragged, unseen = op.window.source, op.ragged_axes, op.unseen_axes if isinstance(op, tile.Load) else ()
    tests: list[Test] = []
    if mapped:
        (index, excesses), tensor = mapped[0].at(index), mapped[1]
        tests, ragged, unseen = list(map(Test, excesses)), tuple(range(len(index))), ()
    for axis in ragged:
        end = Test(index[axis] - nodes.cast(tensor.shape[axis], "int32"), axis not in unseen, is_last_column=True)
        tests += [Test(-1 - index[axis], axis not in unseen), end]
    rows, columns = (nodes.const(1 if axis is None else extents[axis]) for axis in lanes)
    groups, zero = {variable: extents[axis] for axis, variable in batch.items()}, nodes.const(0)
    return Runs(tensor, index, tests, groups, lane, columns, zero, {}, step, zero, rows, step)


def _divisions(whole: Runs, variable: Var) -> list[Expr]:
    found = nodes.find([whole.index, [test.excess for test in whole.tests]], _DIVISIONS)
    return [each for each in found if nodes.mentions(each.a, [variable]) and (nodes.as_int(each.b) or 0) > 0]


def _in_groups(whole: Runs) -> Iterator[Runs]:
    """The widest groups come first."""
    columns = int(whole.width)
    yield whole.rewritten({}, whole.lane, columns) if _divisions(whole, whole.lane) else whole
    for width in range((columns - 1) // FACE * FACE, 0, -FACE):
        if all(int(each.b) % width == 0 for each in _divisions(whole, whole.lane)[:1]):
            group = nodes.var("group")
            yield replace(
                whole.rewritten({whole.lane: group * width + whole.lane}, whole.lane, width),
                groups={**whole.groups, group: -(-columns // width)},
                width=nodes.const(width) if columns % width == 0 else tirx.min(columns - group * width, width),
                block_column=group * width,
            )


def _has_plain_lanes(grouped: Runs, column_axis: int) -> bool:
    """A test may end a group early. One that would start it late must hold for all of the group, or for none."""
    lane, analyzer = grouped.lane, Analyzer()
    wanted = [int(axis == column_axis and nodes.as_int(grouped.width) != 1) for axis in range(len(grouped.index))]
    if [slope(position, lane) for position in grouped.index] != wanted:
        return False
    for test in grouped.tests:
        if (found := slope(test.excess, lane)) not in (0, 1, -1):
            return False
        if found == -1 and not indices.is_multiple(analyzer, at_zero(test.excess, lane) + 1, FACE):
            return False
    return True


def _in_runs(grouped: Runs) -> Iterator[Runs]:
    """The longest runs come first, and last each row by itself."""
    rows, step = int(grouped.end), grouped.step
    yield grouped.rewritten({}, step, rows) if _divisions(grouped, step) else grouped
    divisions = _divisions(grouped, step)
    base = next((at_zero(each.a, step) for each in divisions if slope(each.a, step) == 1), None)
    for length in sorted({int(each.b) for each in divisions}, reverse=True):
        if base is None:
            break
        # The dividend is `quotient * length + step`, and the quotient is the same throughout a run.
        run, quotient, inside = nodes.var("run"), nodes.var("quotient"), Analyzer().simplify(base % length)
        cut = grouped.rewritten({step: quotient * length + step - base}, step, length)
        parts = nodes.substitute([cut.index, [test.excess for test in cut.tests]], {quotient: base // length + run})
        latest = int(Analyzer().const_int_bound(inside).max_value)
        yield replace(
            cut,
            index=list(parts[0]),
            tests=[test._replace(excess=excess) for test, excess in zip(cut.tests, parts[1], strict=True)],
            runs={run: -(-(latest + rows) // length)},
            first=tirx.max(inside - run * length, 0),
            end=tirx.max(tirx.min(inside + rows - run * length, length), 0),
            block_row=run * length + step - inside,
        )
    run = nodes.var("row")
    yield replace(grouped.rewritten({step: run}, step, 1), runs={run: rows}, end=nodes.const(1), block_row=run + step)


def _with_stride(cut: Runs, column_axis: int, op: tile.Load | tile.Store) -> Runs | None:
    slopes: Sequence[Any] = [slope(position, cut.step) for position in cut.index]
    if None in slopes or any(slope(test.excess, cut.step) is None for test in cut.tests):
        return None
    for test in cut.tests:
        if rate := slope(test.excess, cut.lane):
            # What is past a group's last column, within a face, is set for all of its rows at once.
            is_at_face = indices.is_multiple(Analyzer(), at_zero(test.excess, cut.lane) + int(rate < 0), FACE)
            row_vars = [cut.step, *cut.runs] if isinstance(op, tile.Load) and not is_at_face else [cut.step]
            if nodes.mentions(test.excess, row_vars):
                return None
    if nodes.as_int(cut.end) == 1:
        return cut
    moving = [axis for axis, each in enumerate(slopes) if each]
    if len(moving) != 1 or moving[0] == column_axis or slopes[moving[0]] < 0:
        return None
    return replace(cut, axis=moving[0], stride=slopes[moving[0]])
