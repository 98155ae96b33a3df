"""The calls that hide the part of a DST tile which lies beyond some straight edges, such as a causal mask's diagonal.

An element is *seen* if `row * edge.row + column * edge.column <= limit` for each edge. The others are set to a value,
or have it added. A tile that no edge cuts needs no call. With no edges, a call hides the whole tile.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir.nodes import Expr

from .row import DeviceCall
from .sfpu_meanings import as_computed
from .sfpu_rows import API, CUSTOM_INIT, IN_DST
from .table import add_row

MOST_EDGES = 4  # each takes a register of the SFPU
_SIDE = _VECTORS = 32
_TEXT = re.compile(rf"(set|add)( (-1|0|1),(-1|0|1)){{0,{MOST_EDGES}}}")
_FILL = "fill"


class Edge(NamedTuple):
    """Each step is -1, 0 or 1."""

    row: int
    column: int

    @property
    def farthest(self) -> int:
        """The least limit that lets a whole tile be seen."""
        return (_SIDE - 1) * (max(self.row, 0) + max(self.column, 0))

    @property
    def nearest(self) -> int:
        """The least limit that lets any of a tile be seen."""
        return (_SIDE - 1) * (min(self.row, 0) + min(self.column, 0))


def masking(edges: Sequence[Edge], adds: bool = False) -> DeviceCall:
    """The call takes a slot, a limit for each edge, and the value."""
    return _variant(" ".join(["add" if adds else "set", *(f"{edge.row},{edge.column}" for edge in edges)]))


def filling() -> DeviceCall:
    """The mask that sets all of a slot which has not been computed. Unlike `fill_tile`, the pack thread can make it."""
    return _variant(_FILL)


def is_mask(row: DeviceCall | None) -> bool:
    return row is not None and row.name == MASK_TILE.name


def adds_value(row: DeviceCall) -> bool:
    return row.variant.startswith("add")


def edges_of(row: DeviceCall) -> list[Edge]:
    return [Edge(*map(int, pair.split(","))) for pair in row.variant.split()[1:]]


def is_needed(row: DeviceCall, limits: Sequence[Expr]) -> Expr:
    """Whether any element of the tile is hidden."""
    return reduce(tirx.Or, (limit < edge.farthest for edge, limit in zip(edges_of(row), limits, strict=True)))


def hides_all(row: DeviceCall, limits: Sequence[Expr]) -> Expr:
    return reduce(tirx.Or, (limit < edge.nearest for edge, limit in zip(edges_of(row), limits, strict=True)))


@cache
def _variant(text: str) -> DeviceCall:
    if text != _FILL and not _TEXT.fullmatch(text):
        raise CompileError(f"malformed device program: {text!r} is no mask")
    row = replace(MASK_TILE, variant=text)
    edges, adds = edges_of(row), adds_value(row)
    limits = [f"limit_{n}" for n in range(len(edges))]

    def meaning(given: np.ndarray, *scalars: Any) -> np.ndarray:
        rows, columns = np.indices(given.shape)
        seen = [rows * edge.row + columns * edge.column <= limit for edge, limit in zip(edges, scalars, strict=False)]
        hidden = as_computed(np.add)(given, scalars[-1]) if adds else scalars[-1]
        return np.where(np.all(seen, axis=0) if edges else False, given, hidden)

    given = "".join(f", Edge<{e.row}, {e.column}>({{{limit}}})" for e, limit in zip(edges, limits, strict=True))
    # With stalls. It is fitted to two masks that were timed on wolfpine.
    instructions = _VECTORS * ((4 + 3 * len(edges) if edges else 3) + 6 * adds)
    reads = text != _FILL
    slot = "dst" if reads else "dst_out"
    return replace(
        row,
        params=(slot, *limits, "value"),
        cpp=f"mask_tile<{str(adds).lower()}>({{{slot}}}, {{value}}{given})",
        meaning=meaning if reads else lambda value: value,
        instructions=instructions,
        code_bytes=3 * instructions + 256,
    )


MASK_TILE: DeviceCall = add_row(
    "mask_tile", "", f"compute/{API}", IN_DST, init=CUSTOM_INIT, helpers=("custom_sfpu", "mask_tile"), variants=_variant
)
