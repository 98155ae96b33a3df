"""Turns each gemm into loops of vector multiply-adds on a block of the result that stays in registers.

The loops come from the shared scheduling driver: a tile is one vector, and a subblock is what the registers hold.

Needs gemms as `expand_tile_ops` leaves them.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tvm import tirx

from ....ir import nodes, ops
from ....ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Span, Stmt
from ....transform.read_schedule import Step
from ....transform.schedule import schedule
from ....transform.tiled_op import Axis, TiledOp, tiles_along
from ..calls import multiply_add
from ..exprs import as_index, assign, broadcast, cast, choose, like, shuffle, vector_at
from ..machine import Vectors

_MOST_ROWS = 6  # two vectors across and six rows fill sixteen registers, with those for the factors
_MOST_TRANSPOSED = 8  # the side of a square that is transposed in registers


@nodes.function_pass
def schedule_gemms(func: PrimFunc, mod: Module) -> PrimFunc:
    vectors = Vectors.of(mod)

    def scheduled(stmt: Stmt) -> Stmt:
        return _gemm(vectors, stmt.span, **gemm) if (gemm := ops.GEMM.match(stmt)) else stmt

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.Evaluate, scheduled))


class _Matrix:
    def __init__(self, part: Region) -> None:
        self.buffer, self.starts = part.source, nodes.starts_of(part)
        self.rows, self.columns = map(int, nodes.extents_of(part)[-2:])

    def at(self, row: Expr, column: Expr, lanes: int = 1) -> Expr:
        place = [as_index(start) + as_index(step) for start, step in zip(self.starts[-2:], (row, column), strict=True)]
        return vector_at(self.buffer, [*self.starts[:-2], *place], lanes)


@dataclass(frozen=True)
class _Band:
    """A stretch of rows or columns from `first` on that is cut into equal subblocks."""

    first: int
    axis: Axis
    lanes: int  # of a tile
    subblock: int

    def position(self, tile: Expr) -> Expr:
        return tile * self.lanes + self.first


def _bands(name: str, first: int, tiles: int, lanes: int, most: int) -> Iterator[_Band]:
    """The fewest subblocks, as even as can be: a small one would wait for its own additions."""
    count = -(-tiles // most)
    size, larger = divmod(tiles, count) if count else (0, 0)
    for subblock, many in ((size + 1, larger), (size, count - larger)):
        if many:
            yield _Band(first, Axis(nodes.var(name), many * subblock), lanes, subblock)
            first += many * subblock * lanes


def _gemm(
    vectors: Vectors, span: Span | None,
    a: Region, b: Region, c: Region, clear_accum: Expr, transpose_a: bool, transpose_b: bool,
) -> Stmt:  # fmt: skip
    left, right, result, dtype = _Matrix(a), _Matrix(b), _Matrix(c), nodes.dtype_of(a)
    lanes, parts = vectors.lanes(dtype), []
    if transpose_b:
        copy = nodes.buffer("gemm.b", (right.columns, right.rows), dtype, nodes.FRAGMENT)
        parts += [tirx.AllocBuffer(copy), *_transposed(right, copy, min(lanes, _MOST_TRANSPOSED), span)]
        right = _Matrix(nodes.whole(copy))
    whole, rest = divmod(result.columns, lanes)
    most_totals = vectors.registers * 3 // 4
    across = most_totals // max(min(result.rows, _MOST_ROWS), 3)
    columns = [*_bands("n", 0, whole, lanes, across), *_bands("n", whole * lanes, bool(rest), rest, 1)]
    rows = _bands("m", 0, result.rows, 1, _MOST_ROWS)
    depth = Axis(nodes.var("k"), right.rows, is_reduction=True)

    def product(down: _Band, along: _Band) -> Stmt:
        width = along.lanes

        def emit(step: Step) -> Stmt:
            i, j = down.position(step.position[0]), along.position(step.position[1])
            total = vector_at(step.slot.source, nodes.starts_of(step.slot), width)
            if step.kind == "start":
                return assign(total, like(total, 0), span)
            if step.kind == "update":
                k = nodes.starts_of(step.reads[0])[1]
                factor = broadcast(left.at(k, i) if transpose_a else left.at(i, k), width)
                return assign(total, multiply_add(factor, right.at(k, j, width), total), span)
            old = result.at(i, j, width)
            return assign(old, _accumulated(old, total, clear_accum, nodes.dtype_of(c), width), span)

        # A band may start at any element, so each is a buffer of tiles to itself.
        factors = [
            tiles_along("a", [down.axis, depth], dtype, [1]),
            tiles_along("b", [depth, along.axis], dtype, [width]),
        ]
        sums = tiles_along("c", [down.axis, along.axis], dtype, [width]).source
        op = TiledOp([down.axis, along.axis, depth], sums, factors)
        return schedule(op, {"m": down.subblock, "n": along.subblock}).lower("gemm.total", emit, span)

    return nodes.seq([*parts, *itertools.starmap(product, itertools.product(rows, columns))])


def _accumulated(old: Expr, total: Expr, clear: Expr, dtype: str, lanes: int) -> Expr:
    if nodes.is_float(nodes.dtype_of(total)) and not nodes.is_float(dtype):
        total = cast(cast(total, "int32"), dtype)
    added = nodes.cast(old, nodes.dtype_of(total))
    if nodes.as_int(clear) is None:
        added = choose(broadcast(clear, lanes), like(total, 0), added)
    return cast(total if nodes.as_int(clear) else tirx.Add(total, added), dtype)


def _transposed(source: _Matrix, target: Buffer, side: int, span: Span | None) -> Iterator[Stmt]:
    """Squares of `side` elements go through registers, and what is left at the edges one element at a time."""
    copy = _Matrix(nodes.whole(target))

    def sweep(rows: range, columns: range) -> Iterator[Stmt]:
        i, j, size = nodes.var("i"), nodes.var("j"), rows.step
        row, column = i * size + rows.start, j * size + columns.start
        body: list[Stmt] = []
        turned = _turn([source.at(row + n, column, size) for n in range(size)], body)
        body += [assign(copy.at(column + n, row, size), line, span) for n, line in enumerate(turned)]
        if rows and columns:
            yield nodes.loop(i, len(rows), nodes.loop(j, len(columns), nodes.seq(body), span=span), span=span)

    height, width = source.rows - source.rows % side, source.columns - source.columns % side
    yield from sweep(range(0, height, side), range(0, width, side))
    yield from sweep(range(height), range(width, source.columns))
    yield from sweep(range(height, source.rows), range(source.columns))


def _turn(lines: list[Expr], out: list[Stmt]) -> list[Expr]:
    """Transposes a square of vectors. Each round trades blocks of half the last one's size between pairs of them."""
    side = len(lines)
    for half in (side >> n for n in range(1, side.bit_length())):
        named = [tirx.Bind(nodes.var("line", nodes.dtype_of(line)), line) for line in lines]
        out += named
        lines = [
            shuffle(
                [named[n & ~half].var, named[n | half].var],
                [(lane & ~half | n & half) + (side if lane & half else 0) for lane in range(side)],
            )
            for n in range(side)
        ]
    return lines
