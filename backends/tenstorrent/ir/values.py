"""Where the tiles of a value lie in its circular buffer: in row-major order, one to a page."""

import math
from collections.abc import Iterable

from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Expr, Region


def tile_counts(value: Buffer) -> tuple[int, ...]:
    return nodes.static_shape(value)[:-2]


def tile_count(value: Buffer) -> int:
    return math.prod(tile_counts(value))


def row_major(position: Iterable[tuple[Expr | int, Expr | int]]) -> Expr:
    """The offset of a position that is given as (index, extent) for each axis."""
    offset = nodes.const(0)
    for index, extent in position:
        offset = offset * extent + index
    return offset


def tile_number(part: Region) -> Expr:
    return row_major(zip(nodes.starts_of(part), tile_counts(part.source), strict=False))
