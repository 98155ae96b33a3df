"""The one driver of `s_tir.Schedule`: it splits an op into subblocks of tiles, and places its accumulator.

A backend gives the op and the split factors. The loops, the accumulator's shape and each tile's slot in it are what
TVM makes of those.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import tvm_ffi
from tvm import s_tir

from ..ir import nodes
from ..ir.nodes import PrimFunc
from ..ir.scheduled import ACCUMULATOR
from .read_schedule import ScheduledOp, lowered
from .tiled_op import BLOCK, TiledOp, block_function


def schedule(op: TiledOp, subblock: Mapping[str, int]) -> ScheduledOp:
    """`subblock` has a subblock's tiles along the axes that it names. Along any other, it has one."""
    func = block_function(op)
    factors = tuple((axis.name, subblock.get(axis.name, 1)) for axis in op.axes)
    return ScheduledOp(op, _shared_loops(_Request(op, func, factors)))


def apply_schedule(sch: s_tir.Schedule, op: TiledOp, subblock: Mapping[str, int]) -> None:
    """Subblocks go outermost, then the reduction, and then a subblock's tiles."""
    block = sch.get_sblock(BLOCK)
    subblocks, reductions = split_into_subblocks(sch, op, subblock)
    if not op.is_in_accumulator:
        accumulate_in(sch, subblocks[-1])
    if op.reduces:
        sch.decompose_reduction(block, reductions[0])


def split_into_subblocks(sch: s_tir.Schedule, op: TiledOp, subblock: Mapping[str, int]) -> tuple[list[Any], list[Any]]:
    """Gives the loops over subblocks, and those of the reduction."""
    subblocks: list[Any] = []
    reductions: list[Any] = []
    tiles = []
    for loop, axis in zip(sch.get_loops(sch.get_sblock(BLOCK)), op.axes, strict=True):
        outer, inner = sch.split(loop, [None, subblock.get(axis.name, 1)])
        (reductions if axis.is_reduction else subblocks).append(outer)
        tiles.append(inner)
    sch.reorder(*subblocks, *reductions, *tiles)
    return subblocks, reductions


def accumulate_in(sch: s_tir.Schedule, loop: Any) -> Any:
    """Each trip of `loop` computes into an accumulator of its own. Gives the block that drains that."""
    drain = sch.cache_write(sch.get_sblock(BLOCK), 0, ACCUMULATOR)
    sch.reverse_compute_at(drain, loop, preserve_unit_loops=True)
    return drain


@dataclass(frozen=True)
class _Request:
    """Equal for ops whose blocks differ only in the names of their buffers, so that they share a schedule."""

    op: TiledOp
    func: PrimFunc
    factors: tuple[tuple[str, int], ...]

    def __hash__(self) -> int:
        return hash((tvm_ffi.structural_hash(self.func), self.factors))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Request) and self.factors == other.factors and nodes.equal(self.func, other.func)


@lru_cache(maxsize=1024)
def _shared_loops(request: _Request) -> PrimFunc:
    sch = s_tir.Schedule(request.func)
    apply_schedule(sch, request.op, dict(request.factors))
    return lowered(sch, request.op)


def largest_subblocks(rows: int, columns: int, capacity: int) -> list[tuple[int, int]]:
    """The shapes with the most tiles, within `capacity`, that divide a grid of them. The widest comes first."""
    fits = [
        (r, c)
        for r in range(1, capacity + 1)
        for c in range(1, capacity // r + 1)
        if rows % r == 0 and columns % c == 0
    ]
    most = max(r * c for r, c in fits)
    return [(r, c) for r, c in fits if r * c == most]
