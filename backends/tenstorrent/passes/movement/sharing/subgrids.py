"""How a launch's blocks are laid over the cores.

The cores form *subgrids*: rectangles, all of one size. The block axes of the block index are put in three groups.
`across` counts along a subgrid's rows, so that a row can share what does not depend on it, and `down` along its
columns. The rest are `dealt` to whole subgrids. Subgrids that are left over take further stretches of `across` or
`down`. Each group is gone through in *waves*, if it has more values than there are cores for it.

With subgrids of one core and all block axes dealt, the blocks simply go to the cores in turn.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

from tilelang.ir import nodes

from ...common.block_axes import BlockAxis, estimate
from ..routes import COLUMN, ROW


@dataclass(frozen=True, eq=False)
class Group:
    block_axes: tuple[BlockAxis, ...]

    @cached_property
    def size(self) -> int:
        return math.prod(estimate(block_axis.extent) for block_axis in self.block_axes)

    @cached_property
    def is_static(self) -> bool:
        return all(nodes.as_int(block_axis.extent) is not None for block_axis in self.block_axes)

    def pieces(self, length: int) -> float:
        """A run-time size is as likely to divide by one length as by another."""
        return -(-self.size // length) if self.is_static else max(self.size / length, 1)


@dataclass(frozen=True)
class Spread:
    """A group over `cores` neighbours in each of so many `subgrids`. They lie `along` a row or a column."""

    group: Group
    cores: int
    subgrids: int
    along: str = ""

    @property
    def step(self) -> int:
        return self.cores * self.subgrids

    @property
    def waves(self) -> float:
        return self.group.pieces(self.step)

    @property
    def is_one_wave(self) -> bool:
        return self.group.is_static and self.waves == 1

    @property
    def is_even(self) -> bool:
        """Whether every core has a block in every wave."""
        return self.group.is_static and self.group.size % self.step == 0


@dataclass(frozen=True)
class Subgrids:
    dealt: Spread
    down: Spread
    across: Spread

    @property
    def spreads(self) -> tuple[Spread, Spread, Spread]:
        """In the order of their loops, the outermost first."""
        return self.dealt, self.down, self.across

    @property
    def shape(self) -> tuple[int, int]:
        return self.across.cores, self.down.cores

    @property
    def cores(self) -> int:
        return math.prod(spread.step for spread in self.spreads)

    @property
    def waves(self) -> float:
        return math.prod(spread.waves for spread in self.spreads)


def arrangements(
    block_axes: Sequence[BlockAxis],
    sharers: Sequence[frozenset[BlockAxis]],
    grid: Sequence[int],
    multicast: bool,
    parts: int,
    by_columns: BlockAxis | None = None,
) -> Iterator[Subgrids]:
    """The ways worth weighing, the plainest first.

    `sharers` has, for each load, the block axes that it does not depend on. Each `parts` dealt blocks in a row must run
    at the same time. An axis that goes `by_columns` is alone in running along the whole width of the grid.
    """
    nothing: frozenset[BlockAxis] = frozenset()
    choices = list(dict.fromkeys([nothing, *sharers]))
    firsts = choices if by_columns is None else [frozenset([by_columns])]
    for across, down in dict.fromkeys((first, second - first) for first in firsts for second in choices):
        members = (set(block_axes) - across - down, down, across)
        groups = [Group(tuple(block_axis for block_axis in block_axes if block_axis in member)) for member in members]
        heights, widths = (
            range(min(side, group.size) if multicast else 1, 0, -1)
            for side, group in zip(reversed(grid), groups[1:], strict=True)
        )
        for height, width in product(heights, widths if by_columns is None else [min(grid[0], groups[2].size)]):
            available = (grid[0] // width) * (grid[1] // height)
            wanted = [-(-group.size // cores) for group, cores in zip(groups, (1, height, width), strict=True)]
            # Of a run-time extent, any number of subgrids may be needed.
            wanted = [n if group.is_static else max(n, available) for n, group in zip(wanted, groups, strict=True)]
            for dealt, tall, wide in _shares(available // parts, [-(-wanted[0] // parts), *wanted[1:]]):
                yield Subgrids(
                    Spread(groups[0], 1, dealt * parts),
                    Spread(groups[1], height, tall, COLUMN),
                    Spread(groups[2], width, wide, ROW),
                )


def _shares(available: int, wanted: Sequence[int]) -> list[tuple[int, ...]]:
    """The subgrids that each group gets, for each order in which the groups may help themselves."""
    shares = []
    for order in permutations(range(len(wanted))) if available else ():
        taken, left = [1] * len(wanted), available
        for place in order:
            taken[place] = max(min(wanted[place], left), 1)
            left //= taken[place]
        shares.append(tuple(taken))
    return list(dict.fromkeys(shares))
