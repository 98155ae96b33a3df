"""Asks for the tile that a loop's next step will read from a tensor, while this step computes.

The processor foresees long runs, but not a tile's many short rows. The requests are spread over the subblocks of the
step's gemms, where memory would be idle. In a step without one, each row asks for its successor.

Needs scheduled gemms, and changes no result.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import tirx

from ....ir import nodes
from ....ir.launch import Launch
from ....ir.nodes import Expr, Load, Module, PrimFunc, Stmt, Var
from ....ir.numbers import numpy_dtype
from ....ir.scheduled import is_accumulator_allocation
from ..analysis.dependence import Footprint, can_run_in_lanes
from ..analysis.ranges import Atom, Ranges
from ..calls import PREFETCH, THREADED, marked_as_threaded
from ..exprs import as_index, plus
from ..machine import CACHE_LINE

_LONGEST_ROW = 2048  # bytes
_LARGEST_TILE = 128 << 10  # a larger one would push what this step needs out of the cache


@nodes.function_pass
def prefetch_tiles(func: PrimFunc, _mod: Module) -> PrimFunc:
    ranges = Ranges(func)

    def prefetch(loop: Stmt) -> Stmt:
        if loop.kind == tirx.ForKind.SERIAL:
            return nodes.with_bodies(loop, [_prefetching(loop.body, loop.loop_var, ranges)])
        if THREADED not in loop.annotations or (launch := Launch.match(loop)) is None:
            return loop
        # A thread mostly goes on to the next block along the first axis.
        return marked_as_threaded(launch.with_body(_prefetching(launch.body, loop.loop_var, ranges)))

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.For, prefetch))


@dataclass(frozen=True, eq=False)
class _Tile:
    """What `load` reads in the loop over `rows` and the loop `along` each."""

    load: Load
    rows: Stmt
    along: Stmt

    @property
    def item_bytes(self) -> int:
        return numpy_dtype(nodes.dtype_of(self.load)).itemsize

    def requests(self, step: Var, row: Expr) -> list[Stmt]:
        """For one row of the next step's tile. The last element is named too, as a row may start inside a line."""
        width = int(self.along.extent)
        columns = dict.fromkeys([*range(0, width, CACHE_LINE // self.item_bytes), width - 1])
        place = {step: plus(step, 1), self.rows.loop_var: nodes.cast(row, nodes.dtype_of(self.rows.loop_var))}
        *leading, first = nodes.substitute(self.load.indices, {**place, self.along.loop_var: self.along.min})
        return [nodes.call_stmt(PREFETCH, [self.load.source, *leading, plus(as_index(first), n)]) for n in columns]


def _prefetching(body: Stmt, step: Var, ranges: Ranges) -> Stmt:
    if not (tiles := list(_tiles(body, body, step, ranges))):
        return body
    if not (subblocks := _subblocks(body)):

        def ahead_of_row(loop: Stmt) -> Stmt:
            own = (tile for tile in tiles if tile.along.loop_var.same_as(loop.loop_var))
            return nodes.seq([*(stmt for tile in own for stmt in tile.requests(step, tile.rows.loop_var)), loop])

        return nodes.rewrite(body, tirx.For, ahead_of_row)

    count = nodes.buffer("subblocks", (1,), "int32", nodes.VARIABLE)

    def ahead_of_subblock(allocation: Stmt) -> Stmt:
        if not is_accumulator_allocation(allocation):
            return allocation
        parts = []
        for tile in tiles:
            height, n = int(tile.rows.extent), nodes.var("row")
            share = -(-height // subblocks)
            row = count[0] * share + n
            parts.append(nodes.loop(n, share, tirx.IfThenElse(row < height, nodes.seq(tile.requests(step, row)), None)))
        return nodes.seq([*parts, nodes.store(count, [0], count[0] + 1), allocation])

    start = [tirx.AllocBuffer(count), nodes.store(count, [0], nodes.const(0))]
    return nodes.seq([*start, nodes.rewrite(body, tirx.AllocBuffer, ahead_of_subblock)])


def _subblocks(body: Stmt) -> int:
    """How many it computes, where each loop of unknown length runs once."""
    return sum(
        is_accumulator_allocation(stmt)
        + sum(map(_subblocks, nodes.bodies(stmt)))
        * (max(nodes.as_int(stmt.extent) or 1, 1) if isinstance(stmt, tirx.For) else 1)
        for stmt in nodes.statements(body)
    )


def _tiles(part: Stmt, body: Stmt, step: Var, ranges: Ranges) -> Iterator[_Tile]:
    """Those in a part of a step's body whose place depends on the step, and on nothing else that the body computes."""
    for rows in nodes.statements(part):
        if isinstance(rows, tirx.IfThenElse):
            yield from _tiles(rows.then_case, body, step, ranges)
        for along in filter(_is_counted, nodes.statements(rows.body)) if _is_counted(rows) else ():
            for load in nodes.find(along.body, Load):
                if nodes.scope_of(load.source) == nodes.GLOBAL and _is_foreseeable(
                    tile := _Tile(load, rows, along), body, step, ranges
                ):
                    yield tile


def _is_counted(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For) and bool(nodes.as_int(stmt.extent))


def _is_foreseeable(tile: _Tile, body: Stmt, step: Var, ranges: Ranges) -> bool:
    indices, row, column = list(tile.load.indices), tile.rows.loop_var, tile.along.loop_var
    row_bytes = int(tile.along.extent) * tile.item_bytes
    if row_bytes > _LONGEST_ROW or row_bytes * int(tile.rows.extent) > _LARGEST_TILE:
        return False
    if not (nodes.mentions(indices, [step]) and nodes.mentions(indices, [row])) or nodes.mentions(
        indices[:-1], [column]
    ):
        return False
    if (
        ranges.linear(indices[-1]).terms.get(Atom(column)) != 1
        or nodes.find(indices, Load)
        or any(map(ranges.can_fail, indices))
    ):
        return False
    return not nodes.mentions(indices, Footprint(body).changed - {row, column}) and can_run_in_lanes(tile.along, ranges)
