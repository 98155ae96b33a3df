"""Block sizes, from the shape and the machine: enough blocks for the cores, each of which fits a core's memory."""

import math
from dataclasses import dataclass
from itertools import product

from ..math import cdiv
from ..targets.resolve import Target
from .operands import TILE

_TILE_ELEMENTS = TILE * TILE
# In units of one product of two tiles: moving a tile, reloading a sum's, and a round trip to DRAM.
_MOVE_COST, _RELOAD_COST, _TRIP_COST = 2, 4, 12
_HELD_TILES = 4  # a sum of no more need not be reloaded
_TILES_A_STEP = 4  # each pass over a block has an overhead, so more passes want larger blocks


@dataclass(frozen=True)
class Machine:
    """`memory` is the bytes that one block may use."""

    cores: int
    memory: int

    @staticmethod
    def of(target: Target) -> "Machine":
        facts = target.description
        if "grid" in facts and "l1" in facts:
            return Machine(math.prod(facts["grid"]), facts["l1"]["bytes"])
        return Machine(cores=4, memory=1 << 20)

    def waves(self, blocks: int) -> int:
        return cdiv(blocks, self.cores)


def held_bytes(dtype: str) -> int:
    """The most that a device spends on an element."""
    return {"bfloat16": 2, "float64": 8, "int64": 8}.get(dtype, 4)


def _tiles(size: int) -> int:
    return max(cdiv(size, TILE), 1)


def _extent(tiles: int, size: int) -> int:
    """A block that covers an axis is cut to it, so that nothing is masked."""
    return max(min(tiles * TILE, size), 1)


def _even(tiles: int, most: int) -> int:
    """The size, up to `most`, that cuts `tiles` into the fewest and most equal parts."""
    return cdiv(tiles, cdiv(tiles, max(most, 1)))


def pointwise(batch: int, rows: int, columns: int, bytes_each: int, machine: Machine) -> tuple[int, int]:
    """Small blocks, so that a core's reading, computing and writing overlap."""
    down, across = _tiles(rows), _tiles(columns)
    for_a_core = machine.waves(batch * down * across)
    most = min(4 if for_a_core < 64 else 8, for_a_core, machine.memory // (2 * bytes_each * _TILE_ELEMENTS))
    width = _even(across, most)
    return _extent(_even(down, most // width), rows), _extent(width, columns)


def along_rows(batch: int, rows: int, length: int, bytes_each: int, steps: int, machine: Machine) -> tuple[int, int]:
    """Whole rows if they fit, and else the part of them that one trip of a loop takes. The work has `steps` passes."""
    down, across = _tiles(rows), _tiles(length)
    room = machine.memory // (bytes_each * _TILE_ELEMENTS)
    if across > room:
        return _extent(1, rows), _extent(_even(across, min(room, 16)), length)
    return _extent(
        _even(down, min(min(room, steps * _TILES_A_STEP) // across, machine.waves(batch * down))), rows
    ), max(length, 1)


def matmul(
    batch: int, m: int, n: int, k: int, operand_bytes: int, result_bytes: int, machine: Machine
) -> tuple[int, ...]:
    """The rows, columns and depth that a rough model of the busiest core finds fastest."""
    down, across, deep = _tiles(m), _tiles(n), _tiles(k)

    def memory(bm: int, bn: int, bk: int) -> int:
        return (2 * (bm + bn) * bk * operand_bytes + bm * bn * (8 + 2 * result_bytes)) * _TILE_ELEMENTS

    def cost(bm: int, bn: int, bk: int) -> int:
        blocks, trips = machine.waves(batch * cdiv(down, bm) * cdiv(across, bn)), cdiv(deep, bk)
        # A factor that all blocks share is read by the first alone.
        first, later = (
            (rows + columns) * bk * _MOVE_COST + _TRIP_COST
            for rows, columns in ((bm, bn), (bm * (bm < down), bn * (bn < across)))
        )
        computing, writing = bm * bn * bk, bm * bn * _MOVE_COST
        ending = bm * bn * _RELOAD_COST + _TRIP_COST if trips > 1 and bm * bn > _HELD_TILES else 0
        each = [max(trips * reading, trips * computing + ending) for reading in (first, later)]
        # Only the first read, its multicast and the last write overlap with nothing.
        return first * (machine.cores > 1) + min(first, computing) + each[0] + (blocks - 1) * each[1] + writing

    sizes = [sorted({_even(tiles, most) for most in (1, 2, 4, 8, 16)}) for tiles in (down, across, deep)]
    fitting = [size for size in product(*sizes) if memory(*size) <= machine.memory] or [(1, 1, 1)]
    return tuple(map(_extent, min(fitting, key=lambda size: cost(*size)), (m, n, k)))


def attention(heads: int, queries: int, keys: int, depth: int, bytes_each: int, machine: Machine) -> tuple[int, int]:
    """The queries of a block, and the keys of one trip."""
    down, across, deep = _tiles(queries), _tiles(keys), _tiles(depth)

    def memory(bm: int, bn: int) -> int:
        return (4 * (bm + bn) * deep * bytes_each + 16 * bm * (deep + bn) + 40 * bm) * _TILE_ELEMENTS

    def cost(bm: int, bn: int) -> int:
        # The running maximum, sum and output are updated once a trip, however many keys it takes.
        trip = bm * (bn * (2 * deep + 12) + 6 * deep + 24) + 2 * bn * deep * _MOVE_COST + _TRIP_COST
        return machine.waves(heads * cdiv(down, bm)) * cdiv(across, bn) * trip

    sizes = [sorted({_even(tiles, most) for most in (1, 2, 4, 8)}) for tiles in (down, across)]
    fitting = [size for size in product(*sizes) if memory(*size) <= machine.memory] or [(1, 1)]
    bm, bn = min(fitting, key=lambda size: cost(*size))
    return _extent(bm, queries), _extent(bn, keys)
