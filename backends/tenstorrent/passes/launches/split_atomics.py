"""Turns tile atomics into a combine between cores, in a fixed order. Needs tile IR, and leaves it without any.

Blocks that can meet in a tensor differ only in their *colliding* block axes. Those are cut into *parts*, which run at
the same time on as many cores, each going through its share in a loop. A tree then brings the parts' results together
in L1, and the first part alone reads, combines and writes the tensor.

Where the parts would not all update the same tiles at the same step, there is one part, and so no tree.
If there are several, the launch's first axis counts them.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.indices import analyzer_for
from tilelang.ir.launch import Launch, launches
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt
from tilelang.ir.ops.reduce import partial_dtype
from tilelang.targets.description import query

from ...ir.types import LaunchType
from ..common.block_axes import BlockAxes, BlockAxis, count, estimate, indices_of, launched_over
from ..common.collisions import separating_block_axes
from ..common.kinds import launch_pass
from ..common.mailboxes import Tree
from ..common.sites import Site, find_sites
from ..common.totals import combined, started, updated

# How an update can be shared among parts.
_RUNNING = "running"  # it is always of the same tiles, so each part keeps a running result and combines it once
_IN_STEP = "in step"  # all parts update the same tiles on the same trip, and combine each time
_ALONE = "alone"

_LEVELS_TO_A_BLOCK = 4  # a level of the tree is taken to cost this much less than a block
_FEW_BLOCKS = 4  # what a run-time number of separate results is taken to be, so that few do not leave cores idle


@launch_pass
def split_atomics(func: PrimFunc, mod: Module) -> PrimFunc:
    if not any(map(_is_atomic, tile.ops_in(func.body))):
        return func
    (launch,) = launches(func)
    splitter = _Splitter(func, launch, math.prod(query(mod, "grid")))
    body = nodes.seq(splitter.launch().to_stmt() if Launch.match(s) else s for s in nodes.statements(func.body))
    return LaunchType.update(nodes.with_body(func, body), parts=splitter.parts)


def _is_atomic(op: tile.TileOp | None) -> TypeGuard[tile.Store]:
    return isinstance(op, tile.Store) and op.combine is not None


def _carried_dtype(store: tile.Store) -> str:
    return partial_dtype(str(store.combine), nodes.dtype_of(store.source))


def _best_parts(colliding: int, separate: int, cores: int, must_divide: bool) -> int:
    def cost(parts: int) -> float:
        return -(-separate // (cores // parts)) * (-(-colliding // parts) + math.log2(parts) / _LEVELS_TO_A_BLOCK)

    allowed = (n for n in range(1, min(colliding, cores) + 1) if not (must_divide and colliding % n))
    return min(allowed, key=cost, default=1)


class _Splitter:
    def __init__(self, func: PrimFunc, launch: Launch, cores: int) -> None:
        analyzer = analyzer_for(func)
        self.original, self.block_axes = launch, BlockAxes(launch, analyzer)
        self.names, self.part = {param.name for param in func.params}, nodes.var("part")
        by_tensor: dict[Buffer, list[Site]] = defaultdict(list)
        for site in find_sites(func, launch.block_vars, launch.body, analyzer):
            by_tensor[site.op.window.source].append(site)
        targets = [sites for sites in by_tensor.values() if any(_is_atomic(site.op) for site in sites)]
        self.block_axes.cut_for(
            [start for sites in targets for site in sites if site.traceable for start in site.starts]
        )
        # Scalar code may touch any element.
        scalar_code = [op.to_stmt() for op in tile.ops_in(launch.body) if isinstance(op, tile.ScalarCode)]
        is_opaque = nodes.mentions(scalar_code, [sites[0].op.window.source for sites in targets])
        separating = frozenset.intersection(*(separating_block_axes(sites, self.block_axes) for sites in targets))
        self.separating = frozenset() if is_opaque else separating
        self.separate = [block_axis for block_axis in self.block_axes.all if block_axis in self.separating]
        self.colliding = [block_axis for block_axis in self.block_axes.all if block_axis not in self.separating]
        self.count, self.parts = analyzer.simplify(count(self.colliding)), 1
        ways = {site: _ALONE if is_opaque else self._way(site, sites) for sites in targets for site in sites}
        in_step = _IN_STEP in ways.values()
        if _ALONE not in ways.values() and not (in_step and nodes.as_int(self.count) is None):
            separate = max(estimate(analyzer.simplify(count(self.separate)), _FEW_BLOCKS), 1)
            self.parts = _best_parts(estimate(self.count, cores), separate, cores, in_step)
        self.has_turns = nodes.as_int(self.count) != self.parts
        self.running = [site for site, way in ways.items() if way == _RUNNING and (self.has_turns or site.steering)]

    def _way(self, site: Site, of_tensor: Sequence[Site]) -> str:
        is_only_updated = all(_is_atomic(other.op) for other in of_tensor)
        if not (is_only_updated and site.traceable and self.block_axes.of(site.starts) <= self.separating):
            return _ALONE
        if not nodes.mentions(list(site.starts), [loop.var for loop in site.loops]):
            return _RUNNING
        return _IN_STEP if self.block_axes.of(site.steering) <= self.separating else _ALONE

    def launch(self) -> Launch:
        states = {site.stmt: self._state(site.op) for site in self.running}
        body = self._in_turns(self._rewritten(self.original.body, states))
        before, after = [], []
        for site in self.running:
            store, state = site.op, states[site.stmt]
            before += started(state, None, store.combine, store.span)
            window = nodes.region(
                store.window.source, map(self.block_axes.spell, site.starts), nodes.extents_of(store.window)
            )
            after += self._combined(replace(store, window=window), state)
        axes = [BlockAxis(self.part, nodes.const(self.parts)), *self.separate] if self.parts > 1 else self.separate
        return launched_over(self.original, axes, nodes.seq([*before, body, *after]))

    def _in_turns(self, body: Stmt) -> Stmt:
        """The loop over this part's share of the colliding blocks."""
        body, span = nodes.substitute(body, self.block_axes.values), self.original.span
        if self.parts == 1:
            for block_axis in self.colliding:
                body = nodes.loop(block_axis.var, block_axis.extent, body, span=span)
            return body
        turn = nodes.var("turn")
        number = turn * self.parts + self.part if self.has_turns else self.part
        is_whole = len(self.colliding) == 1 and (nodes.as_int(self.count) or 1) % self.parts == 0
        body = nodes.substitute(
            body, {self.colliding[0].var: number} if is_whole else indices_of(number, self.colliding)
        )
        if (nodes.as_int(self.count) or 1) % self.parts:
            body = tirx.IfThenElse(number < self.count, body, None, span)
        return nodes.loop(turn, tirx.ceildiv(self.count, self.parts), body, span=span) if self.has_turns else body

    def _rewritten(self, body: Stmt, states: dict[Stmt, Buffer]) -> Stmt:
        parts = []
        for stmt in nodes.statements(body):
            if not _is_atomic(store := tile.parse(stmt)):
                parts.append(tile.map_bodies(stmt, lambda inner: self._rewritten(inner, states)))
            elif (state := states.get(stmt)) is not None:
                parts += updated(state, store.source, str(store.combine), store.span)
            else:
                parts += self._combined(store, store.source)
        return nodes.seq(parts)

    def _state(self, store: tile.Store) -> Buffer:
        name, shape = f"{store.window.source.name}_part", nodes.static_shape(store.source)
        return tile.new_value(name, shape, _carried_dtype(store), tile.STATE)

    def _combined(self, store: tile.Store, total: Buffer) -> list[Stmt]:
        """Brings every part's `total` into the tensor."""
        kind, span = str(store.combine), store.span
        if self.parts == 1:
            return _into_tensor(store, total)
        parts = []
        if total.same_as(store.source):
            own, total = total, self._state(store)
            parts = started(total, own, kind, span)

        def merge(arrived: list[Buffer], _sender: nodes.Expr) -> list[Stmt]:
            return updated(total, arrived[0], kind, span)

        tree = Tree(self.part, self.parts, self.names)
        return [*parts, *tree.of({store.window.source.name: total}, merge, _into_tensor(store, total), span)]


def _into_tensor(store: tile.Store, total: Buffer) -> list[Stmt]:
    name = store.window.source.name
    old = tile.Load(tile.like(store.source, name=f"{name}_before"), store.window, store.ragged_axes, store.span)
    new = combined(tile.like(store.source, name=name), [old.result, total], str(store.combine), store.span)
    return [*tile.emit(old), *tile.emit(new), replace(store, source=new.result, combine=None).to_stmt()]
