"""Replaces a launch's own tile scheduler with a plain grid of its tasks.

Persistent loops, stream-K, split-K and swizzled block indices deal work out to a GPU's processors. Here they would
leave cores idle, and hide which blocks are neighbours and which share a load. So the scheduler is run now, and its
tasks become the blocks. The stretches of one sum are joined, unless there are too few tiles of result for the cores.

Needs tile IR. Leaves a launch as it is unless its tasks are all alike, fill a grid, and cannot see one another.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tvm import tirx

from tilelang.ir import accesses, indices, nodes, tile
from tilelang.ir.launch import Launch, launches
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt
from tilelang.targets.description import query, seen_from
from tilelang.transform.remove_dead_ops import without_dead_ops

from ...ir.tensix import Tensix, option
from ..common.block_axes import BlockAxes, BlockAxis, launched_over
from ..common.collisions import separating_block_axes
from ..common.sites import Site, find_sites
from ..common.windows import is_opaque, with_edges_found
from .regrid.grids import Grid, grid_of
from .regrid.overwrites import Overwrites
from .regrid.stretches import Sums, joined
from .regrid.tasks import Irregular, Tasks, list_tasks, may_schedule, require, stores_in
from .regrid.templates import filled_in

_WORTHWHILE = 0.8  # of the tasks that the busiest core has


@nodes.function_pass
def regrid_launches(func: PrimFunc, mod: Module) -> PrimFunc:
    parts = []
    for launch in launches(func):
        try:
            parts += _Regridder(func, launch, mod.with_attr(nodes.TARGET, seen_from(mod, launch))).launches()
        except Irregular:
            parts.append(launch.to_stmt())
    return nodes.with_body(func, nodes.seq(parts))


class _Regridder:
    def __init__(self, func: PrimFunc, launch: Launch, mod: Module) -> None:
        require(option(mod, "resize_blocks") and not is_opaque(launch.body))
        self.func, self.launch = nodes.with_body(func, launch.to_stmt()), launch
        self.cores, self.tensix = math.prod(query(mod, "grid")), Tensix.of(mod)

    def launches(self) -> list[Stmt]:
        sites, block_axes = self.sites(self.launch)
        is_scrambled, body = _is_scrambled(sites, block_axes), self.launch.body
        has_sums = any(store.combine == "sum" for store in stores_in(body))
        has_loops = any(map(may_schedule, nodes.find(body, (tirx.For, tirx.While))))
        require(is_scrambled or has_sums or has_loops or len(block_axes.all) > len(self.launch.grid))
        tasks, most = list_tasks(self.func, self.launch)
        sums, is_mixed = joined(tasks), tasks.is_plain.any()
        # An even split that gives the cores work stays.
        if sums is not None and (
            is_scrambled or (self.most_parts(sums) < 2 and len(sums.tasks.table) < len(tasks.table))
        ):
            grid = grid_of(sums.tasks.table)
            # A plain store that became an addition must have had its window to itself.
            require(not is_mixed or self.is_independent(self.over(grid, tasks), with_atomics=False))
            launch = self.over(cut := _in_parts(grid, sums, self.most_parts(sums)), tasks)
            if is_mixed and cut is grid and (overwrites := Overwrites.of(sums.tasks)):
                return [launch.with_body(overwrites.in_task(launch.body)).to_stmt()]
            return [*([self.clearing()] if is_mixed else []), launch.to_stmt()]
        waves = -(-math.prod(map(int, self.launch.grid)) // self.cores)
        is_uneven = -(-len(tasks.table) // self.cores) < _WORTHWHILE * waves * most
        grid = grid_of(tasks.table)
        is_plainer = is_scrambled or len(grid.extents) < len(block_axes.all)
        require(not is_mixed and (is_plainer or is_uneven or (most > 1 and self.has_short_rows())))
        launch = self.over(grid, tasks)
        require(self.is_independent(launch, with_atomics=True))
        return [launch.to_stmt()]

    def sites(self, launch: Launch) -> tuple[list[Site], BlockAxes]:
        analyzer = indices.analyzer_for(nodes.with_body(self.func, launch.to_stmt()))
        sites, block_axes = find_sites(self.func, launch.block_vars, launch.body, analyzer), BlockAxes(launch, analyzer)
        block_axes.cut_for([start for site in sites if site.traceable for start in site.starts])
        return sites, block_axes

    def has_short_rows(self) -> bool:
        """Whether a store leaves most of a tile empty, so that its trips are better merged as blocks are."""
        shapes = (nodes.extents_of(store.window)[-2:-1] for store in stores_in(self.launch.body))
        return any(int(rows) < self.tensix.tile for shape in shapes for rows in shape)

    def most_parts(self, sums: Sums) -> int:
        """How many cores there are for each tile of the result."""
        (store,) = stores_in(sums.tasks.body)
        elements = len(sums.tasks.table) * math.prod(map(int, nodes.extents_of(store.window)))
        return self.cores * self.tensix.tile**2 // elements

    def over(self, grid: Grid, tasks: Tasks) -> Launch:
        axes = [BlockAxis(nodes.var(f"task_{n}"), nodes.const(extent)) for n, extent in enumerate(grid.extents)]

        def value(column: int, dtype: str) -> Expr:
            steps = zip(axes, grid.steps[:, column].tolist(), strict=True)
            terms = (nodes.cast(axis.var, dtype) * nodes.const(step, dtype) for axis, step in steps if step)
            return sum(terms, nodes.const(grid.origin[column], dtype))

        values = {each.var: value(n, nodes.dtype_of(each.var)) for n, each in enumerate(tasks.parameters)}
        launch = launched_over(self.launch, axes, filled_in(tasks.body, values))
        analyzer = indices.analyzer_for(nodes.with_body(self.func, launch.to_stmt()))
        return launch.with_body(with_edges_found(analyzer, launch.body))

    def is_independent(self, launch: Launch, with_atomics: bool) -> bool:
        """Whether no block sees what another stores. `with_atomics`, any may update a tensor that none reads."""
        (sites, block_axes), by_tensor = self.sites(launch), defaultdict(list)
        for site in sites:
            by_tensor[site.op.window.source].append(site)

        def is_safe(own: Sequence[Site]) -> bool:
            combines = {getattr(site.op, "combine", None) for site in own}
            if with_atomics and None not in combines and len(combines) == 1:
                return True
            return separating_block_axes(own, block_axes) == set(block_axes.all)

        return all(is_safe(by_tensor[store.window.source]) for store in stores_in(launch.body))

    def clearing(self) -> Stmt:
        """The launch that stores zeros wherever this one stores plainly."""

        def cleared(op: tile.TileOp) -> list[tile.TileOp]:
            if not isinstance(op, tile.Store):
                return [op]
            zeros = tile.Map.of(tile.like(op.source), lambda *_: nodes.const(0, nodes.dtype_of(op.source)), op.span)
            return [] if op.combine else [zeros, replace(op, source=zeros.result)]

        launch = self.launch.with_body(tile.rewrite_ops(self.launch.body, cleared))
        return without_dead_ops(nodes.with_body(self.func, launch.to_stmt())).body


def _is_scrambled(sites: Sequence[Site], block_axes: BlockAxes) -> bool:
    """Whether a window moves with the block in any way but by even steps."""
    variables = [block_axis.var for block_axis in block_axes.all]
    starts = [start for site in sites if site.traceable for start in site.starts]
    loads = nodes.find([list(site.starts) for site in sites], nodes.Load)
    has_counter = any(accesses.is_variable(load.source) for load in loads)
    return has_counter or any(indices.linear_form(block_axes.spell(start), variables) is None for start in starts)


def _in_parts(grid: Grid, sums: Sums, most: int) -> Grid:
    """With an axis that cuts each sum into even stretches, if the sums are of one length."""
    trips = int(grid.origin[sums.trips])
    parts = max((n for n in range(1, min(most, trips) + 1) if trips % n == 0), default=1)
    if parts == 1 or grid.steps[:, sums.trips].any():
        return grid
    origin = grid.origin.copy()
    origin[sums.trips] //= parts
    step = [parameter.slope * origin[sums.trips] for parameter in sums.tasks.parameters]
    return Grid([*grid.extents, parts], origin, np.vstack([grid.steps, step]))
