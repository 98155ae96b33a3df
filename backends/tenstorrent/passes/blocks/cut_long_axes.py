"""Cuts a block's long axes into chunks, which one core takes in turn or several cores share.

A block that is too large for L1 then fits, a core overlaps its loading, computing and storing, and a launch of few
blocks uses every core. `long_axes/` says what can be cut, builds each candidate and estimates it.

Needs tile IR whose maps are fused. If it leaves several parts, the launch's first axis counts them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Module, PrimFunc
from tilelang.transform.fuse_maps import with_maps_fused
from tilelang.transform.remove_dead_ops import without_dead_ops

from ...ir import l1
from ...ir.tensix import option
from ...ir.types import LaunchType
from ..common.kinds import launch_pass
from .long_axes.all_reduce import AllReduce, is_vector
from .long_axes.chunks import Chunker, Cut, Keeps
from .long_axes.sharing import may_share, shared_among
from .long_axes.streams import Streams, start_along
from .long_axes.timeline import WORTHWHILE, Setting, Timeline
from .wrap_rows import wrapped_cycles

_CHUNK_TILES = (16, 8, 4, 64)  # the likeliest first
_LEAST_SHARE = 1 / 8  # of L1, that a cut may count on however short of room the launch has been


@launch_pass
def cut_long_axes(func: PrimFunc, mod: Module) -> PrimFunc:
    if not (option(mod, "resize_blocks") and option(mod, "compiler_dfbs")):
        return func
    search = _Search(func, mod)
    if (cut := search.best()) is None:
        return func
    timeline, all_reduce = search.candidate(cut)
    if not search.must_cut and wrapped_cycles(func, mod) < timeline.cycles:
        return func
    return without_dead_ops(with_maps_fused(shared_among(func, timeline.body, all_reduce)))


class _Search:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.func, self.setting, (self.launch,) = func, Setting.of(func, mod), launches(func)
        self.allowance, self.side = self.setting.room.allowance, self.setting.estimator.tile
        self.whole = Timeline(self.launch.body, 1, self.setting)
        # What is left of L1 by a launch that has failed to fit goes to values that later passes add.
        share = max(self.allowance.share, _LEAST_SHARE)
        self.budget = int(self.setting.budget * share)
        self.must_cut = self.allowance.is_last or self.whole.memory > (
            l1.capacity(mod).bytes if share == 1 else self.budget
        )
        self.streams = Streams(self.launch.body, self.setting.analyzer, self.side, with_gathers=self.allowance.is_last)
        self.candidate = cache(self._candidate)

    def _candidate(self, cut: Cut) -> tuple[Timeline, AllReduce]:
        all_reduce = AllReduce(self.func, cut.parts, self.side)
        body = Chunker(self.streams, cut, all_reduce).body(self.streams.parts, {})
        return Timeline(body, cut.parts, self.setting), all_reduce

    def score(self, cut: Cut) -> tuple[float, float]:
        timeline, _ = self.candidate(cut)
        return max(timeline.memory - self.budget, 0), timeline.cycles

    def best(self) -> Cut | None:
        ops = list(tile.ops_in(self.launch.body))
        # A gemm's neighbours work on its result in DST, which a chunk would have to leave.
        has_gemm = any(isinstance(op, tile.Gemm) for op in ops)
        if not self.streams.sinks or (has_gemm and not self.allowance.is_last):
            return None
        if self.allowance.is_last:
            return Cut(1, 1, Keeps.NOTHING, stages=1)
        if any(isinstance(op, tile.Print) for op in ops) and not self.must_cut:
            return None
        first, *others = sorted(self.parts(), key=self.least_cycles)
        cut = self.likeliest(first)
        for parts in others:
            if (0, self.least_cycles(parts)) < self.score(cut):
                cut = min(cut, self.likeliest(parts), key=self.score)
        cut = min((replace(cut, tiles=tiles) for tiles in _CHUNK_TILES), key=self.score)
        excess, cycles = self.score(cut)
        if self.must_cut and self.candidate(cut)[0].memory < self.whole.memory:
            return cut
        return cut if not excess and cycles < WORTHWHILE * self.whole.cycles else None

    def least_cycles(self, parts: int) -> float:
        """If the cores did nothing but equal shares of the computing."""
        return self.whole.time.computing * self.setting.waves(parts) / parts

    def likeliest(self, parts: int) -> Cut:
        """It keeps as much as fits. If nothing does, its chunks are short."""
        cuts = (Cut(parts, _CHUNK_TILES[0], keeps, l1.DOUBLE_BUFFERED) for keeps in reversed(Keeps))
        short = Cut(parts, min(_CHUNK_TILES), Keeps.NOTHING, l1.DOUBLE_BUFFERED)
        return next((cut for cut in cuts if not self.score(cut)[0]), short)

    def parts(self) -> Iterator[int]:
        yield 1
        sinks, streams = self.streams.sinks, self.streams
        reductions = [op for op in sinks if isinstance(op, tile.Reduce)]
        if LaunchType.of(self.func).parts or not reductions or not all(is_vector(op.result) for op in reductions):
            return
        stores = [op for op in sinks if isinstance(op, tile.Store)]
        if all(map(self.keeps_to_its_part, stores)) and may_share(self.launch.body, self.in_place(stores)):
            yield from self.setting.part_counts(min(streams.tiles_along(op.source) for op in sinks))

    def keeps_to_its_part(self, op: tile.Store) -> bool:
        """Whether windows that a loop stores are the same or apart, so that no element goes to two parts."""
        start, length = start_along(op, self.streams.axes[op.source]), self.streams.length(op.source)
        is_fixed = set(nodes.find(start, nodes.Var)) <= {*self.launch.block_vars, *self.func.params}
        return is_fixed or indices.is_multiple(self.setting.analyzer, start, length)

    def in_place(self, stores: list[tile.Store]) -> set[nodes.Buffer]:
        """The tensors whose every load is streamed, in the run of such a store."""
        tensors = {op.window.source for op in stores}
        for run in self.streams.runs:
            for op in (op for op in run.ops if isinstance(op, tile.Load)):
                if op.result not in self.streams.axes or run.store_to(op.window.source) is None:
                    tensors.discard(op.window.source)
        return tensors
