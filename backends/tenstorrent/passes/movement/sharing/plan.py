"""Chooses the subgrids, and for each load who reads it, who is sent it and how long it stays.

Arrangements are weighed in bytes over one core's link to the NoC. Computing counts as what could move meanwhile.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilelang.ir.nodes import Buffer, Var

from ...common.block_axes import BlockAxis, estimate
from ...common.keys import share_read
from ...common.sites import Loop, Site
from ..routes import COLUMN, ROW
from .subgrids import Spread, Subgrids, arrangements

_FEW_CORES, _CROWD = 16, 32
_LEAST_SHARE = 4  # a load that is made once, and is under this part of a core's traffic, is not worth a handshake
_ROW_READS = 1.01  # DRAM feeds a row of senders more easily than a column of them, which settles ties
_ROW_SEGMENTS = 1.5  # the reader sends to segments, and on its NoC the senders of rows share the most links
_LONGEST_OVER_MEAN = 1.5  # of blocks whose trip counts differ
_LONGEST_SEGMENTED = 31  # a word has a bit for each core of the line
_STORES_IN_A_BLOCK = 32  # the writer loads between stores only if a block takes this many times as long as they do


@dataclass(frozen=True)
class Limits:
    """`room` is the L1 that operands may stay in, and `links` how many cores' links DRAM can fill.

    A `fetch` takes as long as so many bytes do.
    """

    grid: Sequence[int]
    pipes: int
    room: int
    links: int
    fetch: float


@dataclass(frozen=True, eq=False)
class Operand:
    """A load of a tensor that the launch does not write. It takes `size` bytes in each of its `depth` blocks.

    The `keyed` block axes move it only through its `keys`, which take so many `fetches` and choose among so many
    `places`. To ask for its pieces takes as long as to move it `asking` times. If it slides, its outermost
    loop is over a chain, and each link has `kept` blocks from the last.
    """

    site: Site
    size: int
    depth: int
    depends_on: frozenset[BlockAxis]
    loop_vars: frozenset[Var]
    may_stay: bool
    precedes_stores: bool
    is_factor: bool
    asking: float
    keyed: frozenset[BlockAxis]
    keys: tuple[Var, ...]
    fetches: int
    places: int
    kept: int = 0

    @property
    def value(self) -> Buffer:
        return self.site.op.result

    @cached_property
    def traffic(self) -> int:
        return self.size * self.site.visits


@dataclass(frozen=True)
class Stay:
    """An operand is read on the first trip of each of the `loops`, and `blocks` of it are kept for the other trips.

    One that slides has so many `new` blocks after those on each trip.
    """

    loops: tuple[Spread | Loop, ...] = ()
    blocks: int = 0
    new: int = 0

    @property
    def uses(self) -> float:
        trips = math.prod(loop.waves if isinstance(loop, Spread) else loop.likely_trips for loop in self.loops)
        return trips * (self.blocks + self.new) / (self.blocks + trips * self.new) if self.new else trips


@dataclass(frozen=True)
class Choice:
    """`traffic` is what a core takes in for one block, on average. `pipe` is the cores that take it together."""

    operand: Operand
    stay: Stay
    traffic: float
    pipe: Spread | None = None
    kernel: str = "reader"

    @property
    def along(self) -> str:
        return self.pipe.along if self.pipe else ""

    @property
    def is_segmented(self) -> bool:
        return self.pipe is not None and _varies(self.operand, self.pipe)

    @property
    def is_hoisted(self) -> bool:
        return self.stay.blocks == 1


@dataclass(frozen=True)
class Plan:
    subgrids: Subgrids
    choices: list[Choice]
    block_cost: float
    dram_traffic: float

    def cost(self, links: int) -> int:
        """It is rounded, so that of equals the first and plainest wins."""
        return round(self.subgrids.waves * self.block_cost + self.dram_traffic / links)


@dataclass(frozen=True)
class Planner:
    """`work` is what a block computes and `other_traffic` what it moves besides the `operands`.

    Its trip counts differ along the `uneven` block axes.
    """

    operands: Sequence[Operand]
    work: float
    other_traffic: int
    limits: Limits
    uneven: Collection[BlockAxis] = ()

    def best(self, block_axes: Sequence[BlockAxis], parts: int, by_columns: BlockAxis | None = None) -> Plan:
        """If there are several `parts`, the first block axis counts them, and is always dealt."""
        free = frozenset(block_axes[1:] if parts > 1 else block_axes)
        sharers = [free - operand.depends_on for operand in self.operands]
        sharers += [(free - operand.depends_on) | (free & operand.keyed) for operand in self.operands if operand.keyed]
        ways = arrangements(block_axes, sharers, self.limits.grid, self.limits.pipes > 0, parts, by_columns)
        plans = map(self._plan, ways)
        return self._with_writer(min(plans, key=lambda plan: plan.cost(self.limits.links)), by_columns)

    def _plan(self, subgrids: Subgrids) -> Plan:
        choices, room, pipes = [], self.limits.room, self.limits.pipes
        for operand in self._largest_first:
            stay = _stay(operand, subgrids) if operand.may_stay else Stay()
            if (extra := max(stay.blocks - operand.depth, 0) * operand.size) <= room:
                room -= extra
            else:
                stay = Stay()
            choices.append(Choice(operand, stay, operand.traffic / stay.uses))
        traffic = sum(choice.traffic for choice in choices) + self.other_traffic
        fetches: dict[Spread, int] = {}  # of each line that has segments
        # Where a crowd of cores would ask the same few banks, such loads count together.
        common = [
            each for each in choices if any(_may_share(each.operand, x) for x in (subgrids.across, subgrids.down))
        ]
        crowded = sum(each.traffic for each in common) if subgrids.cores >= _CROWD else 0
        for place, choice in enumerate(choices):
            operand = choice.operand
            lines = [line for line in (subgrids.across, subgrids.down) if _may_share(operand, line)]
            is_much = max(choice.traffic, crowded) * _LEAST_SHARE >= traffic
            if lines and (operand.site.loops or operand.is_factor or is_much):
                line = min(lines, key=lambda line: (_varies(operand, line), -line.cores))
                # The cores of a line with segments meet before each block, which takes a pipe's semaphores.
                wanted = 2 if _varies(operand, line) and line not in fetches else 1
                if pipes >= wanted:
                    choices[place], pipes = replace(choice, pipe=line), pipes - wanted
                    fetches |= {line: max(fetches.get(line, 0), operand.fetches)} if _varies(operand, line) else {}
        blocks = math.prod(spread.group.size for spread in subgrids.spreads)
        read = sum(choice.traffic * _share_read(choice) for choice in choices)
        fetching = sum(line.cores * count + 1 for line, count in fetches.items()) * self.limits.fetch
        # The cores of a line wait for their longest block, and a single wave leaves some cores only long ones.
        waits = any(
            (line.cores > 1 or (line.subgrids > 1 and line.waves < 2)) and axis in self.uneven
            for line in (subgrids.across, subgrids.down)
            for axis in line.group.block_axes
        )
        work = self.work * (_LONGEST_OVER_MEAN if waits and subgrids.waves > 1 else 1)
        return Plan(subgrids, choices, max(work, traffic) + fetching, blocks * read)

    @cached_property
    def _largest_first(self) -> list[Operand]:
        return sorted(self.operands, key=lambda operand: -operand.traffic)

    def _with_writer(self, plan: Plan, by_columns: BlockAxis | None) -> Plan:
        """The writer has a NoC of its own, and so takes a share of the loads where that does not hold up the stores."""
        looping = [spread for spread in plan.subgrids.spreads if not spread.is_one_wave]
        cores = plan.subgrids.cores
        # Between stores it helps only a reader that would fall behind. A sender moves each tile twice, and on the
        # reader's NoC the senders of a subgrid's rows all read through one column of links.
        alone = sum(choice.traffic * (choice.operand.asking + bool(choice.pipe)) for choice in plan.choices)
        in_a_column = sum(choice.traffic for choice in plan.choices if choice.along == ROW) * min(
            cores // plan.subgrids.across.cores, self.limits.grid[1]
        )
        is_long = self.other_traffic * _STORES_IN_A_BLOCK <= plan.block_cost
        is_needed = max(alone, in_a_column) > self.work
        loads, choices = {"reader": 0.0, "writer": 0.0}, []
        # A reply's last stretch is along a column on the reader's NoC, and along a row on the writer's. So each sender
        # has that stretch to itself if the columns' senders read on the first, and the rows' senders on the second.
        # A few senders in one wave crowd nothing, and the other way round is then the quicker on the simulator.
        readers_line = COLUMN if looping or cores > _FEW_CORES else ROW
        for choice in sorted(plan.choices, key=lambda choice: (choice.along != readers_line, -choice.traffic)):
            is_once = not looping or (choice.is_hoisted and looping[0] in choice.stay.loops)
            # DRAM is slow to answer many cores on the writer's NoC.
            readers = cores // (choice.pipe.cores if choice.pipe else 1)
            is_free = (
                choice.operand.precedes_stores and (is_once or (is_long and is_needed)) and readers <= self.limits.links
            )
            # Where columns share nothing and hold their own tensors, each has both NoCs to itself.
            is_own = by_columns is not None and all(by_columns in each.depends_on for each in self.operands)
            is_free |= is_own and choice.operand.precedes_stores
            is_welcome = loads["writer"] < loads["reader"] and (choice.along != readers_line or is_own)
            is_welcome &= not choice.is_segmented  # the reader has the keys
            kernel = "writer" if is_free and is_welcome else "reader"
            loads[kernel] += choice.traffic
            choices.append(replace(choice, kernel=kernel))
        return replace(plan, choices=choices)


def _may_share(operand: Operand, line: Spread) -> bool:
    moving = operand.depends_on.intersection(line.group.block_axes)
    return line.cores > 1 and (not moving or (moving <= operand.keyed and line.cores <= _LONGEST_SEGMENTED))


def _share_read(choice: Choice) -> float:
    """The part of the blocks that read an operand from DRAM."""
    if (pipe := choice.pipe) is None:
        return 1
    share = pipe.group.pieces(pipe.cores) / pipe.group.size
    if choice.is_segmented:
        blocks = math.prod(estimate(block_axis.extent) for block_axis in choice.operand.keyed)
        return share_read(1 / share, choice.operand.places, blocks) * (_ROW_SEGMENTS if pipe.along == ROW else 1)
    return share * (_ROW_READS if pipe.along == ROW else 1)


def _varies(operand: Operand, loop: Spread | Loop) -> bool:
    if isinstance(loop, Loop):
        return loop.var in operand.loop_vars
    return not operand.depends_on.isdisjoint(loop.group.block_axes)


def _outwards(operand: Operand, subgrids: Subgrids) -> Iterator[Spread | Loop]:
    """The loops round a load, from the innermost, as far as the first branch."""
    site = operand.site
    yield from reversed(site.loops[len(site.loops) - site.unconditional :])
    if not site.has_branch:
        yield from (spread for spread in reversed(subgrids.spreads) if not spread.is_one_wave)


def _stay(operand: Operand, subgrids: Subgrids) -> Stay:
    """Over the innermost loops that repeat a load, given that each of their trips loads the same number of blocks."""
    if operand.kept:
        chain, *inner = operand.site.loops
        return Stay((chain,), operand.kept, math.prod(loop.likely_trips for loop in inner) - operand.kept)
    blocks, repeating = 1, []
    for loop in _outwards(operand, subgrids):
        if not _varies(operand, loop):
            repeating.append(loop)
        elif repeating:
            break
        elif trips := (loop.trips if isinstance(loop, Loop) else loop.is_even and int(loop.waves)):
            blocks *= trips
        else:
            return Stay()
    return Stay(tuple(reversed(repeating)), blocks) if repeating else Stay()
