"""Finds the sharding under which a launch's cores hold the tiles that they write."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from tilelang.math import cdiv
from tilelang.targets.device import OnChip

from ..runtime.tensors import TILE, tile_counts

Core = tuple[int, int]


def as_written(first_pages: Mapping[Core, int], written: Sequence[int], shape: Sequence[int]) -> OnChip | None:
    """`first_pages` has the lowest page that each core writes of a tensor of the shape `written`.

    The tensor to be sharded has `shape`, which differs at most in its columns. Those are shared evenly among the cores
    that write the same rows. Shards go round the cores in turn, as the later waves of blocks do.
    """
    own, tiles = tile_counts((1, *written)), tile_counts((1, *shape))
    cores = sorted(first_pages, key=first_pages.__getitem__)
    if len(cores) < 2 or len(shape) < 2 or len(own) != len(tiles):
        return None
    corners = np.unravel_index([first_pages[core] for core in cores], own)
    shard: list[int] = []
    is_cut = False
    for axis, along in enumerate(corners):
        starts = np.unique(along).tolist()
        step = min((b - a for a, b in pairwise(starts)), default=tiles[axis] if is_cut else 1)
        is_regular = own[axis] == tiles[axis] and (not is_cut or cdiv(tiles[axis], step) == len(starts))
        shard.append(step if is_regular else cdiv(tiles[axis], len(starts)))
        is_cut |= len(starts) > 1
    shards = math.prod(map(cdiv, tiles, shard))
    return OnChip((*shard[1:-2], shard[-2] * TILE, shard[-1] * TILE), tuple(cores[:shards]))
