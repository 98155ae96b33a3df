"""Gives a launch of few blocks shorter ones, of 16, 8 or 4 rows, whose rows wrap round to fill the tiles.

A block of 32 rows of 128 has four tiles. One of 8 rows has one, so four cores each do a quarter of the work. Unlike
cores that share a row, they have nothing to exchange. `long_axes/wrapping.py` builds such a block.

Needs tile IR whose maps are fused for the last time, since it leaves maps that mix the lanes of a tile.
"""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tilelang.ir import nodes, tile
from tilelang.ir.launch import safe_value
from tilelang.ir.nodes import Module, PrimFunc

from ...ir.calls.pieces import FACE
from ...ir.calls.wrapped_folds import HEIGHTS
from ...ir.formats import WIDE
from ...ir.tensix import Tensix, option
from ...ir.tensors import Placement, placement_of
from ...ir.types import LaunchType, ProgramType
from ..common.estimates import Estimator
from ..common.kinds import launch_pass
from ..common.room import Room
from ..common.weights import compressed_tensors
from ..common.windows import Transfer, value_of, window_axes
from .block import Block, Places
from .long_axes.timeline import WORTHWHILE, Timeline
from .long_axes.wrapping import CannotWrap, Wrapper, across_axis
from .sides import Side, find_sides, resized

_MOST_TILES = 8  # of a wrapped value. Longer rows are better shared among cores


@launch_pass
def wrap_rows(func: PrimFunc, mod: Module) -> PrimFunc:
    if (wrapped := _wrapped(func, mod)) is None:
        return func
    return wrapped.func if wrapped.cycles < Timeline.of(func, mod).cycles else func


def wrapped_cycles(func: PrimFunc, mod: Module) -> float:
    """What another way to use the spare cores must beat. It is infinite if the rows cannot wrap."""
    return math.inf if (wrapped := _wrapped(func, mod)) is None else wrapped.cycles


class _Wrapped(NamedTuple):
    func: PrimFunc
    cycles: float

    @staticmethod
    def of(wrapper: Wrapper, mod: Module) -> "_Wrapped":
        """Each line of a tile is two faces wide, and a data mover has to find each as well as to ask for it."""
        func, tiles = wrapper.to_func(), len(wrapper.maps) * wrapper.tiles
        asking = tiles * wrapper.lines * 2 * 2 * Estimator(mod).piece()
        return _Wrapped(func, (Timeline.of(func, mod).cycles + asking) / WORTHWHILE)


def _wrapped(func: PrimFunc, mod: Module) -> _Wrapped | None:
    ops, tensix = list(tile.ops_in(func.body)), Tensix.of(mod)
    first = next((op for op in ops if isinstance(op, tile.Reduce)), None)
    if first is None or any(isinstance(op, tile.Gemm | tile.Scan) for op in ops) or LaunchType.of(func).parts:
        return None
    if not (option(mod, "resize_blocks") and option(mod, "compiler_dfbs") and tensix.dst_is_32_bit):
        return None
    if Room(func, mod).allowance.share < 1 or (block := Block.of(func)) is None:
        return None
    if any(nodes.as_int(axis.extent) is None for axis in block.axes) or not _may_map(block, mod):
        return None
    width = nodes.static_shape(first.source)[first.dim]
    if (side := _rows_of(block)) is None or (rows := _height(block, side, width, mod)) is None:
        return None
    block = _shortened(block, side, rows)
    with suppress(CannotWrap):
        if (side := _rows_of(block)) is not None and _suits_ttnn(block, side, mod):
            return _Wrapped.of(Wrapper(block, side, width, tensix.tile), mod)
    return None


def _rows_of(block: Block) -> Side | None:
    source = next(op.source for op in block.ops if isinstance(op, tile.Reduce))
    return next((side for side in find_sides(block) if source in side.axes), None)


def _blocks(block: Block, side: Side, rows: int) -> int:
    """Those that store something."""
    stores = [op for op in block.transfers if isinstance(op, tile.Store)]
    places: Places = {op: window_axes(op)[side.axes[op.source]] for op in stores}
    sizes = [op.window.source.shape[place] for op, place in places.items()]
    count = int(side.blocks_at(rows))
    fewer = -(-max(nodes.as_int(size) or count * rows for size in sizes) // rows)
    shorter = replace(side.block_axis, extent=nodes.const(fewer))
    return fewer if fewer < count and block.ends_with_tensors(places, shorter, rows) else count


def _shortened(block: Block, side: Side, rows: int) -> Block:
    new, count = resized(block, {side: rows}), nodes.const(_blocks(block, side, rows))
    axes = [axis if axis in block.axes else replace(axis, extent=count) for axis in new.axes]
    return new.rebuilt(axes, {}, lambda op: op)


def _height(block: Block, side: Side, width: int, mod: Module) -> int | None:
    """That which leaves the fewest tiles, while each block still has a core."""
    estimator = Estimator(mod)
    others = math.prod(int(axis.extent) for axis in block.axes if axis is not side.block_axis)

    def tiles(rows: int) -> int:
        return -(-width * rows // estimator.tile**2)

    heights = (n for n in HEIGHTS if side.allows(n) and others * _blocks(block, side, n) <= estimator.cores)
    best = min(heights, key=tiles, default=None)
    now = estimator.tensix.tiles(width) * estimator.tensix.tiles(side.length)
    return best if best is not None and tiles(best) <= min(now // 2, _MOST_TILES) else None


def _may_map(block: Block, mod: Module) -> bool:
    """No later pass knows that a mapped tensor is another. It has the safe value 0, and single elements."""
    uses, mapped = Counter(op.window.source for op in block.transfers), LaunchType.of(block.func).index_maps

    def is_plain(op: Transfer) -> bool:
        tensor = op.window.source
        if tensor.name in {*mapped, *compressed_tensors(mod)} or placement_of(tensor) is not Placement.DRAM:
            return False
        if isinstance(op, tile.Store):
            return uses[tensor] == 1 and op.combine is None
        return nodes.dtype_of(tensor) not in WIDE and str(safe_value(block.func, tensor).value) in ("0", "0.0")

    return all(map(is_plain, block.transfers))


def _suits_ttnn(block: Block, side: Side, mod: Module) -> bool:
    """A ttnn tensor would be rearranged for a vector that starts within a face's columns."""
    if not ProgramType.of(mod["main"]).is_on_device or side.length % FACE == 0:
        return True
    vectors = (op for op in block.transfers if value_of(op) in side.axes and across_axis(value_of(op), side) is None)
    return all(len(op.window.source.shape) - 1 not in window_axes(op).values() for op in vectors)
