"""Orders blocks of unequal length, as causal attention has, so that all cores end together.

The longest go first, and every other wave is dealt backwards. The short ones at the end then even out what is left.
"""

from collections.abc import Sequence

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr

from ...common.block_axes import BlockAxes, BlockAxis, estimate
from ...common.sites import Site
from .subgrids import Spread


def growths(block_axes: BlockAxes, sites: Sequence[Site]) -> dict[BlockAxis, int]:
    """For each axis that a trip count depends on, how many more trips its last block can make than its first."""
    extents = [block_axes.spell(loop.extent) for loop in {loop for site in sites for loop in site.loops}]

    def trips(block_axis: BlockAxis, index: int) -> int:
        own = (nodes.substitute(extent, {block_axis.var: index}) for extent in extents)
        return sum(int(block_axes.analyzer.const_int_bound(extent).max_value) for extent in own)

    found = {axis: trips(axis, estimate(axis.extent) - 1) - trips(axis, 0) for axis in block_axes.of(extents)}
    return {axis: growth for axis, growth in found.items() if growth}


def to_and_fro(first: Expr, start: Expr, size: Expr, spread: Spread) -> Expr:
    """What a subgrid takes in place of `first`. Its own first is `start`, and the group has `size` values."""
    wave_start = first - start
    wave_end = tirx.min(wave_start + spread.step, tirx.ceildiv(size, spread.cores) * spread.cores)
    return tirx.Select(first // spread.step % 2 == 0, first, wave_end - spread.cores - start)
