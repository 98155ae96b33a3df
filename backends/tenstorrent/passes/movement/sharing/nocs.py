"""Chooses whether a launch's transfers to and from DRAM use both NoCs, and which one each tile takes.

Reads suit NoC 0 and writes NoC 1, as their data then leaves or reaches a bank along its row. But some rows have two
banks, and one link cannot keep up with both. On the other NoC the data shares the two columns that have all the banks,
and those carry about a third as much. Together the two fill the banks, if every fourth tile takes the other.
"""

from collections.abc import Iterable

from tvm import tirx

from tilelang.ir.nodes import Expr

from .plan import Limits, Plan

READS_NOC, WRITES_NOC = 0, 1
_IN_TURN = 4
_BUSY = 0.75  # one NoC is in the way once DRAM is this busy
_MOST_SHARED = 1 / 8  # of DRAM's traffic. Senders are few, and the pipes are laid out for one NoC each
_MOST_SHARED_IN_ONE_WAVE = 1 / 4  # there the writers, which have nothing to store yet, are free to send
_SLOWER_READS, _MUCH = 3, 0.25  # on the writer's NoC; and the share of a block's time from which that matters
_SLOWER_WRITES = 2  # than DRAM could take them, on one NoC
_LEAST_TRIPS = 4  # to DRAM and back, in a launch that is long enough to pay for dearer calls


def needs_both_nocs(plan: Plan, work: float, written: int, limits: Limits, in_flight: int) -> bool:
    """A block computes for `work` and moves `written` bytes of the tensors that the launch writes.

    `in_flight` is the bytes that one link carries while DRAM answers. A reader on both NoCs does not read ahead, so the
    cores' batches together must cover that.
    """
    cores = plan.subgrids.cores
    own = [choice for choice in plan.choices if not choice.pipe]
    traffic = cores * (written + sum(choice.traffic for choice in own)) / limits.links
    shared = sum(choice.traffic * cores / choice.pipe.cores for choice in plan.choices if choice.pipe) / limits.links
    batch = max((choice.operand.size for choice in own), default=2 * in_flight)
    return (
        cores >= 2 * limits.links
        and traffic >= _BUSY * work
        and shared <= (_MOST_SHARED_IN_ONE_WAVE if plan.subgrids.waves == 1 else _MOST_SHARED) * traffic
        and cores * batch >= 2 * limits.links * in_flight
        and traffic * plan.subgrids.waves >= _LEAST_TRIPS * in_flight
    )


def is_slowed_by_reading_back(plan: Plan, read_back: int, limits: Limits) -> bool:
    """The writer loads `read_back` bytes of a block, on the NoC that is the slow one for reads."""
    cores = plan.subgrids.cores
    time = cores * read_back * _SLOWER_READS / limits.links
    return cores >= 2 * limits.links and time >= _MUCH * plan.block_cost


def is_slowed_by_last_writes(plan: Plan, written: int, limits: Limits) -> bool:
    """A launch with pipes has one block on each core, so that no later work hides its `written` bytes."""
    cores = plan.subgrids.cores
    is_busy = cores >= 2 * limits.links and cores * written * _SLOWER_WRITES / limits.links >= _MUCH * plan.block_cost
    return is_busy and plan.subgrids.waves == 1 and any(choice.pipe for choice in plan.choices)


def noc_of_read(position: Iterable[Expr], core: Expr) -> Expr:
    """For the tile at this `position` in its block. The turns run along diagonals, so that every bank has its share."""
    return tirx.Select(tirx.EQ(tirx.truncmod(sum(position, core), _IN_TURN), 0), WRITES_NOC, READS_NOC)


def noc_of_write(page: Expr) -> Expr:
    """A page always goes the same way, so that two writes of it arrive in order.

    Pages go round the banks, so each turn starts one page later than the last.
    """
    turn = tirx.truncmod(page + tirx.truncdiv(page, _IN_TURN), _IN_TURN)
    return tirx.Select(tirx.EQ(turn, 0), READS_NOC, WRITES_NOC)
