"""A load's *keys* are the fetched words that say where its window is, as an expert's number does for its weights.

Blocks that fetch equal keys load the same tiles. The compiler cannot know which do. But where there are more blocks
than places for the window, many must, and tables are usually sorted so that those are neighbours.
"""

import math
from collections.abc import Collection, Sequence

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Expr, Var

from .block_axes import estimate


def places_for(load: tile.Load, starts: Sequence[Expr], keys: Collection[Var]) -> int:
    """How many windows the keys can choose from, if those do not overlap."""
    axes = zip(starts, load.window.source.shape, nodes.extents_of(load.window), strict=True)
    return math.prod(-(-estimate(size) // int(extent)) for start, size, extent in axes if nodes.mentions(start, keys))


def share_read(cores: float, places: int, blocks: int) -> float:
    """The part of so many blocks that reads for itself: the first of a line of `cores`, and each with new keys."""
    return min(1 / cores + places / max(blocks, 1), 1)
