"""Random kernels whose loads depend on some of the block's indices, on random grids of cores."""

import math
import os
import random

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.simulator.launch import SEED

from .test_pipes import cores

TILES = 7
SWITCHES = ("pipe_computed_addresses", "pipe_capacity_sync", "dynamic_noc", "specialize_cores")


def random_kernel(chance):
    """Each block adds up tiles of X: before its loops, in the outer one, and in the inner one."""
    grid = [chance.choice([1, 2, 3, 4, 5, 6]) for _ in range(2)] + [chance.choice([1, 1, 2])]
    weights = [[chance.choice([0, 0, 1, 2]) for _ in range(6)] for _ in range(4)]
    trips, stages = [chance.choice([1, 2, 3]) for _ in range(2)], chance.choice([0, 1, 2, 3])
    grows, skips, is_atomic = chance.random() < 0.25, chance.random() < 0.25, chance.random() < 0.35
    kept = [not is_atomic or chance.random() < 0.5 for _ in grid]

    def number(load, bx, by, bz, m=0, k=0):
        indices = (bx // 2, bx % 2, by, bz, m, k)
        return sum(weight * index for weight, index in zip(weights[load], indices, strict=True) if weight) % TILES

    @T.prim_func
    def sums(X: T.Tensor((TILES, 32, 32), "float32"), Y: T.Tensor((*grid, 32, 32), "float32")):
        with T.Kernel(*grid) as (bx, by, bz):
            total = T.alloc_fragment((32, 32), "float32")
            T.copy(X[number(0, bx, by, bz), :, :], total)
            for m in T.serial(trips[0]):
                for i, j in T.Parallel(32, 32):
                    total[i, j] += X[number(1, bx, by, bz, m), i, j]
                for k in T.Pipelined(by + 1 if grows else trips[1], num_stages=stages):
                    if not skips or k != bz:
                        for i, j in T.Parallel(32, 32):
                            total[i, j] += (
                                X[number(2, bx, by, bz, m, k), i, j] - X[number(3, bx, by, bz, m, k), i, j] * 2
                            )
            place = tuple(index if keeps else 0 for index, keeps in zip((bx, by, bz), kept, strict=True))
            if is_atomic:
                T.atomic_add(Y[(*place, 0, 0)], total)
            else:
                T.copy(total, Y[(*place, 0, 0)])

    return sums, grid


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_KERNELS", 8))))
def test_a_random_kernel_agrees(seed, monkeypatch):
    chance = random.Random(seed)
    func, grid = random_kernel(chance)
    target = cores(chance.randint(1, 4), chance.randint(1, 4), l1_bytes=chance.choice([90_000, 160_000, 1_000_000]))
    options = {name: chance.random() < 0.5 for name in SWITCHES if chance.random() < 0.5}
    x = np.random.default_rng(seed).integers(-9, 10, (TILES, 32, 32)).astype("f")
    found, expected = np.ones((2, math.prod(grid) * 1024), "f").reshape(2, *grid, 32, 32)
    monkeypatch.setenv(SEED, str(seed) * (seed % 2))
    tilelang.compile(func, target=target, options=options)(x, found)
    tilelang.compile(func, target="reference")(x, expected)
    np.testing.assert_array_equal(found, expected)
