"""Votes among the threads of a warp or a block, each traced as a reduction."""

from typing import Any

from tvm import tirx

from ..ir.threads import WARP_SIZE
from . import arithmetic
from .allocate import alloc_shared, alloc_var
from .atomic_op import atomic_add
from .fill_op import clear
from .loops import each_index
from .math_op import Not
from .reduce_op import warp_reduce_bitor
from .scalar import DType, Scalar
from .statements.builder import current
from .thread_op import ALL_LANES, get_lane_idx, shfl_sync


def ballot_sync(predicate: Any, mask: Any = ALL_LANES) -> Scalar:
    """A uint64 with a bit for each lane of `mask` in this warp whose `predicate` holds."""
    vote = Scalar(arithmetic.condition(predicate)).astype("uint32") << get_lane_idx().astype("uint32")
    return (warp_reduce_bitor(vote) & DType("uint32")(mask)).astype("uint64")


def ballot(predicate: Any) -> Scalar:
    return ballot_sync(predicate)


def activemask() -> Scalar:
    """The lanes of this warp that have come here."""
    return ballot_sync(True)


def any_sync(predicate: Any, mask: Any = ALL_LANES) -> Scalar:
    """1 if `predicate` holds in some lane of `mask`, and else 0."""
    return (ballot_sync(predicate, mask).astype("uint32") != 0).astype("int32")


def all_sync(predicate: Any, mask: Any = ALL_LANES) -> Scalar:
    """1 if `predicate` holds in every lane of `mask`, and else 0."""
    return any_sync(Not(predicate), mask) ^ 1


def match_any_sync(value: Any, mask: Any = ALL_LANES) -> Scalar:
    """A uint32 with a bit for each lane of `mask` whose `value` equals this thread's."""
    own, found = Scalar(current("a vote").snapshot("value", arithmetic.expression(value))), alloc_var("uint32", init=0)
    found.buffer.name = "matches"
    with each_index(tirx.ForKind.SERIAL, [WARP_SIZE]) as (lane,):
        found.store(found | (shfl_sync(own, lane) == own).astype("uint32") << lane.astype("uint32"))
    return found & ballot_sync(True, mask).astype("uint32")


def match_all_sync(value: Any, mask: Any = ALL_LANES) -> Scalar:
    """`mask` if all its lanes have one `value`, and else 0."""
    agrees = match_any_sync(value, mask) == ballot_sync(True, mask).astype("uint32")
    return agrees.astype("uint32") * DType("uint32")(mask)


def syncthreads_count(predicate: Any) -> Scalar:
    """A barrier that gives the number of the block's threads whose `predicate` holds."""
    count = alloc_shared(1, "int32")
    count.name = "votes"
    clear(count)
    atomic_add(count[0], arithmetic.condition(predicate))
    return Scalar(count.load([arithmetic.expression(0)]))


def syncthreads_or(predicate: Any) -> Scalar:
    return (syncthreads_count(predicate) != 0).astype("int32")


def syncthreads_and(predicate: Any) -> Scalar:
    return syncthreads_or(Not(predicate)) ^ 1
