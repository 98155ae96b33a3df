"""Gives a launch's blocks the size that suits the chip: it merges neighbours, or splits a block among several cores.

An author's size suits a GPU's shared memory and its hundred or so processors. Here a block should fill whole tiles,
give every core work, and be as large as L1 allows where that saves reading a factor again. `sides.py` says which sides
may change. Needs tile IR, and leaves other blocks that store the same.
"""

import math

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc

from ...ir.tensix import Tensix, option
from ..common.kinds import launch_pass
from ..common.room import Room
from .block import Block
from .block_costs import BlockCosts, Lengths
from .rescaling import RescalingLoop, rescaling_loops
from .sides import Side, find_sides, resized

_MOST_TILES = 16  # along a side, unless its author gave it more
_WORTHWHILE = 0.9  # the estimate is rough, so the author's size stays unless another is this much quicker
_WORTHWHILE_WITH_RESCALING = 0.98  # there, most of the estimate is the same for any size


@launch_pass
def resize_blocks(func: PrimFunc, mod: Module) -> PrimFunc:
    block = Block.of(func) if option(mod, "resize_blocks") else None
    if block is None or not (sides := _sides(block, loops := rescaling_loops(block, mod), mod)):
        return func
    lengths = _Search(block, sides, loops, Room(func, mod).allowance.share, mod).best()
    changed = {side: length for side, length in lengths.items() if length != side.length}
    return resized(block, changed).to_func() if changed else func


def best_cycles(func: PrimFunc, mod: Module) -> float:
    """The estimate for a launch once its blocks have the best size. It is infinite where there is none."""
    if (block := Block.of(func)) is None:
        return math.inf
    loops = rescaling_loops(block, mod)
    search = _Search(block, _sides(block, loops, mod), loops, 1, mod)
    return search.costs.cycles(search.best() if search.authors else {})


def _sides(block: Block, loops: list[RescalingLoop], mod: Module) -> list[Side]:
    # The exact form merges no trips. It keeps the author's partial sums too, in case longer ones have overflowed.
    return find_sides(block, loops, may_sum=bool(option(mod, "merge_trips")))


class _Search:
    def __init__(self, block: Block, sides: list[Side], loops: list[RescalingLoop], share: float, mod: Module) -> None:
        self.costs, self.tile = BlockCosts(block, sides, loops, share, mod), Tensix.of(mod).tile
        self.worthwhile = _WORTHWHILE_WITH_RESCALING if loops else _WORTHWHILE
        self.authors = {side: side.length for side in sides}
        self.is_static = all(nodes.as_int(axis.extent) is not None for axis in block.axes)

    def lengths(self, side: Side) -> list[int]:
        """With a run-time number of blocks, there may be too few to merge. So they grow only to fill a tile."""
        most = max(side.length, _MOST_TILES * self.tile if self.is_static else self.tile)
        if (blocks := nodes.as_int(side.blocks)) is not None:
            most = min(most, blocks * side.length + self.tile - 1)
        tiles = [*range(1, _MOST_TILES + 1), *(2**n for n in range(_MOST_TILES.bit_length(), most.bit_length()))]
        if self.costs.loops:  # their many ops all lose by a ragged last subblock
            tiles = [count for count in tiles if count & (count - 1) == 0]
        whole = (count * self.tile for count in tiles if count * self.tile <= most)
        if blocks is not None:
            whole = (min(length, blocks * side.length) for length in whole)
        widths = {width for own, width in self.costs.images.values() if own is side and self.is_static}
        rows = (n for width in widths for n in range(self.tile // 2, min(width, most) + 1) if width % n == 0)
        return [side.length, *(length for length in (*whole, *rows) if length > 0 and side.allows(length))]

    def score(self, lengths: Lengths) -> tuple[float, float]:
        counts = self.costs.counts(lengths)
        cycles = self.costs.cycles(lengths, counts) * (self.worthwhile if lengths == self.authors else 1)
        return max(self.costs.memory(lengths, counts) - self.costs.most_memory, 0), cycles

    def best(self) -> Lengths:
        """Two sides change at a time, since one may have to shrink for the other to grow."""
        best, sides = self.authors, list(self.authors)
        for pair in zip(sides, [*sides[1:], sides[0]] if len(sides) != 2 else sides[1:], strict=False):
            choices = (
                {**best, pair[0]: first, pair[1]: second}
                for first in (self.lengths(pair[0]) if len(sides) > 1 else [0])
                for second in self.lengths(pair[1])
            )
            best = min([best, *choices], key=self.score)
        return best
