"""How far ahead of the compute kernel the reader should be."""

from tilelang.ir.nodes import Module
from tilelang.targets.description import query

_MOST_AHEAD = 4
SPARE_BLOCKS = 2  # one that is being computed on, and one that is being asked for


def batches_ahead(tiles: int, mod: Module) -> int:
    """Enough to keep the link busy for DRAM's latency. Asking for a large batch would hold up the one before."""
    latency = int(query(mod, "dram_latency_tiles"))
    return 0 if not 0 < tiles <= 3 * latency else min(-(-latency // tiles), _MOST_AHEAD)


def wished_depth(tiles: int, mod: Module) -> int:
    """For the buffers of a batch of this many tiles."""
    return batches_ahead(tiles, mod) + SPARE_BLOCKS
