"""Finds a load that *slides*: a block's first trips load what the last trips of an earlier block have.

A convolution's patches do, as the next row of results needs all but one of the same rows of the image. If a core takes
a *chain* of such blocks, one after another, it need not read those tiles again. Each comes a fixed number of pushes
after its twin, so in a buffer of that many blocks it is already in its place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilelang.ir import nodes
from tilelang.ir.evaluate import Evaluator
from tilelang.ir.launch import Launch
from tilelang.ir.nodes import Expr, PrimFunc, Var

from ....ir import l1
from ...common.block_axes import BlockAxes, BlockAxis, launched_over
from ...common.runs import Runs, at_zero, mapping_of
from ...common.sites import Site
from ...common.windows import starting_at
from ..transfers.pieces import lane_axes

_FURTHEST = 16  # blocks, from one of a chain to the next
_MOST_POSITIONS = 1 << 21  # that are worked out for one load


@dataclass(frozen=True, eq=False)
class Slide:
    """The block that is `distance` further along `axis` has `kept` of its trips' tiles from this one.

    Chains may be as long as `longest`, or as any factor of that.
    """

    site: Site
    axis: BlockAxis
    distance: int
    kept: int
    longest: int

    def length(self, blocks: int, cores: int, work: float, loading: float) -> int:
        """Of the quickest chains, if a block has this much `work`, and so much `loading` for all its trips."""

        def cost(length: int) -> float:
            saved = (length - 1) * loading * self.kept / self.site.visits
            return math.ceil(blocks / length / cores) * (length * (work + loading) - saved)

        return min((n for n in range(1, min(self.longest, blocks) + 1) if self.longest % n == 0), key=cost)

    def chained(self, launch: Launch, block_axes: BlockAxes, link: Var, length: int) -> Launch:
        """The launch whose blocks are chains, in which a loop over `link` goes through the blocks of `launch`."""
        step, name = self.distance, self.axis.var.name
        chain = BlockAxis(nodes.var(f"{name}_chain"), nodes.const(int(self.axis.extent) // length))
        index = (chain.var // step * length + link) * step + chain.var % step
        body = nodes.substitute(nodes.substitute(launch.body, block_axes.values), {self.axis.var: index})
        axes = [chain if each is self.axis else each for each in block_axes.all]
        return launched_over(launch, axes, nodes.loop(link, length, body, span=launch.span))


def find_slides(site: Site, block_axes: BlockAxes, func: PrimFunc) -> Iterator[Slide]:
    """`site` is a load of a tensor that the launch does not write."""
    is_regular = site.traceable and not site.has_branch and all(loop.trips for loop in site.loops)
    if not is_regular or site.visits <= l1.DOUBLE_BUFFERED or any(nodes.as_int(loop.start) != 0 for loop in site.loops):
        return
    starts, loop_vars = [block_axes.spell(start) for start in site.starts], [loop.var for loop in site.loops]
    # A plain window slides only along an axis that both a block index and a loop move.
    mapped = mapping_of(func, site.op.window.source)
    moving = block_axes.of(start for start in starts if mapped or nodes.mentions(start, loop_vars))
    if not moving:
        return
    place, counts = _place(site, starts, func)
    counts = {loop.var: loop.trips or 0 for loop in site.loops} | counts
    for axis in (each for each in block_axes.all if each in moving):
        others = {each.var: nodes.as_int(each.extent) or 0 for each in block_axes.of(place) if each is not axis}
        sizes = {axis.var: nodes.as_int(axis.extent) or 0, **counts, **others}
        if 0 < math.prod(sizes.values()) <= _MOST_POSITIONS and sizes.keys() >= set(nodes.find(place, Var)):
            yield from _slides_of(site, axis, [_table(each, sizes, site.visits) for each in place])


def _place(site: Site, starts: list[Expr], func: PrimFunc) -> tuple[list[Expr], dict[Var, int]]:
    """Numbers that say which elements a load moves, and the extents of the variables that count its runs."""
    if (mapped := mapping_of(func, site.op.window.source)) is None:
        return starts, {}
    op = starting_at(site.op, starts)
    runs = Runs.of(op, lane_axes(op, None), len(mapped[1].shape) - 1, mapped)
    assert runs is not None, "map_indices has seen to that"
    numbers = [*runs.index, *(test.excess for test in runs.tests), runs.first, runs.end, runs.block_row]
    return list(at_zero(numbers, runs.step, runs.lane)), runs.groups | runs.runs


def _table(expr: Expr, sizes: dict[Var, int], trips: int) -> np.ndarray:
    """By block, by trip, and by all else. `sizes` has the variables in that order."""
    shape = list(sizes.values())
    grids = (
        grid.astype(nodes.dtype_of(name)) for name, grid in zip(sizes, np.indices(shape, sparse=True), strict=True)
    )
    with np.errstate(all="ignore"):
        values = Evaluator(dict(zip(sizes, grids, strict=True))).value(expr, np.True_)
    return np.broadcast_to(values, shape).reshape(shape[0], trips, -1)


def _slides_of(site: Site, axis: BlockAxis, tables: Sequence[np.ndarray]) -> Iterator[Slide]:
    """For each distance, the one that keeps most."""
    blocks, trips, _ = tables[0].shape

    def agree(distance: int, kept: int, count: int) -> np.ndarray:
        """For each of the first blocks, whether the one that far on starts as it ends."""
        pairs = ((table[:count, trips - kept :], table[distance : count + distance, :kept]) for table in tables)
        return np.logical_and.reduce([(ends == starts).all((1, 2)) for ends, starts in pairs])

    for distance in (n for n in range(1, min(_FURTHEST, blocks // 2) + 1) if blocks % n == 0):
        twins = np.logical_and.reduce([(table[0] == table[distance, 0]).all(1) for table in tables])
        options = (trips - int(trip) for trip in np.flatnonzero(twins) if trip)
        if (kept := next((n for n in options if agree(distance, n, 1).all()), 0)) >= l1.DOUBLE_BUFFERED:
            breaks = np.flatnonzero(~agree(distance, kept, blocks - distance)) // distance + 1
            if (longest := math.gcd(blocks // distance, *breaks.tolist())) > 1:
                yield Slide(site, axis, distance, kept, longest)
