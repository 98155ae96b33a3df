"""Random legal schedules in place of the driver's own, and kernels with enough tiles for them to differ."""

import math
import random
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

import tilelang
import tilelang.language as T
from tilelang.ir.scheduled import ACCUMULATOR
from tilelang.transform import schedule
from tilelang.transform.tiled_op import BLOCK

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, assert_close, random_inputs
from . import optimiser_kernels


@contextmanager
def scheduling_with(apply_schedule):
    """Within it, each op gets a schedule of its own from `apply_schedule`."""
    unshared = schedule._shared_loops.__wrapped__
    with mock.patch.multiple(schedule, apply_schedule=apply_schedule, _shared_loops=unshared):
        yield


class RandomSchedule:
    """Its subblocks have no more tiles than the backend's, and so fit DST. `moves` names what it has done."""

    def __init__(self, rng):
        self.rng, self.moves = rng, set()

    def __call__(self, sch, op, subblock):
        self.sch, block = sch, sch.get_sblock(BLOCK)
        room = math.prod(subblock.values())
        is_whole = math.prod(axis.tiles for axis in op.spatial) <= room
        outer, tiles, reductions = [], [], []
        for axis, loop in self.shuffled(zip(op.axes, sch.get_loops(block), strict=True)):
            if axis.is_reduction:
                reductions += self.split_further(loop, "reduction")
                continue
            factor = self.factor(axis.tiles, room)
            room //= factor
            subblocks, within = sch.split(loop, [None, factor])
            outer += self.split_further(subblocks, "subblock")
            tiles += self.split_further(within, "tile")
        if is_whole and self.rng.random() < 0.5:
            outer, tiles = [], outer + tiles
        outer, inner = self.shuffled(outer), self.shuffled(tiles + reductions)
        sch.reorder(*outer, *inner)
        if len(outer) > 1 and self.rng.random() < 0.2:
            outer[:2] = [sch.fuse(*outer[:2])]
            self.moves.add("fuse")
        if not op.is_in_accumulator:
            drain = schedule.accumulate_in(sch, outer[-1]) if outer else sch.cache_write(block, 0, ACCUMULATOR)
            self.shuffle_loops(drain, len(outer))
        if op.reduces:
            first = min(map(inner.index, reductions))
            if any(self.extent(loop) > 1 for loop in inner[:first]) and any(self.extent(r) > 1 for r in reductions):
                self.moves.add("reduce within a tile loop")
            place = self.rng.randint(0, first)
            self.shuffle_loops(sch.decompose_reduction(block, inner[place]), len(outer) + place)

    def extent(self, loop):
        return int(self.sch.get(loop).extent)

    def shuffled(self, items):
        items = list(items)
        return self.rng.sample(items, len(items))

    def factor(self, tiles, room):
        """Large ones are the likelier, as a subblock of one tile has no order to get wrong."""
        factors = range(1, min(tiles, room) + 1)
        if self.rng.random() < 0.6:
            factors = [factor for factor in factors if tiles % factor == 0]
        factor = self.rng.choices(factors, weights=factors)[0]
        if tiles % factor:
            self.moves.add("uneven split")
        return factor

    def split_further(self, loop, kind):
        """Only a tile loop needs a factor that divides it, or subblocks would overlap."""
        extent = self.extent(loop)
        factors = [factor for factor in range(2, extent) if kind != "tile" or extent % factor == 0]
        if not factors or self.rng.random() < 0.4:
            return [loop]
        self.moves.add(f"split a {kind} loop")
        return list(self.sch.split(loop, [None, self.rng.choice(factors)]))

    def shuffle_loops(self, block, shared):
        """Of those that are round `block` alone."""
        own = self.sch.get_loops(block)[shared:]
        if len(own) > 1:
            self.sch.reorder(*self.shuffled(own))


def random_options(rng):
    return {
        "subblock_sync": rng.random() < 0.5,
        "combine_pack_tiles": rng.random() < 0.7,
        "block_matmul": rng.random() < 0.7,
        "accumulation_strategy": rng.choice(["auto", "dst", "l1-pack"]),
        "dst_full_sync_en": rng.random() < 0.5,
        "merge_trips": rng.random() < 0.3,
    }


@dataclass
class Subject:
    """`expected` takes the inputs in float64."""

    build: Callable
    expected: Callable
    tolerance: float = SIXTEEN_BIT
    options: dict = field(default_factory=dict)

    def check(self, apply_schedule, options, arch="wormhole", **keywords):
        """Gives the generated source."""
        target = {"kind": "tenstorrent", "arch": arch, "grid": [1, 1]}
        with scheduling_with(apply_schedule):
            kernel = tilelang.compile(self.build(), [-1], target=target, options=options | self.options, **keywords)
        inputs = random_inputs(kernel)
        expected = self.expected(*(x.astype(np.float64) for x in inputs))
        assert_close(kernel(*inputs).astype(np.float64), expected, self.tolerance)
        return kernel.get_kernel_source()

    def check_at_random(self, seed, **keywords):
        """Gives what the schedules did, and the generated source."""
        rng = random.Random(seed)
        options, apply_schedule = random_options(rng), RandomSchedule(rng)
        return apply_schedule.moves, self.check(apply_schedule, options, **keywords)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(q, k, v):
    """Causal, over (batch, length, heads, dim)."""
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])
    weights = softmax(np.where(np.tri(q.shape[1], dtype=bool), scores, -np.inf))
    return np.einsum("bhqk,bkhd->bqhd", weights, v)


def centred_batches(shape=(4, 64, 64)):
    """Reduces along a batch axis, and reads one operand transposed."""

    @T.prim_func
    def centre(X: T.Tensor(shape, "float32"), W: T.Tensor(shape[1:], "float32"), Y: T.Tensor(shape, "float32")):
        with T.Kernel(1):
            x, peak = T.alloc_fragment(shape, "float32"), T.alloc_fragment(shape[1:], "float32")
            w = T.alloc_fragment(shape[1:], "float32")
            T.copy(X, x)
            T.copy(W, w)
            T.reduce_max(x, peak, dim=0)
            for b, i, j in T.Parallel(*shape):
                Y[b, i, j] = x[b, i, j] - peak[i, j] * w[j, i]

    return centre


SUBJECTS = {
    "gemm": Subject(lambda: kernels.gemm(128, 192, 256, (128, 192, 128)), np.matmul),
    "gemm_that_fits_dst": Subject(lambda: kernels.gemm(64, 64, 256, (64, 64, 128)), np.matmul),
    "gemm_transposed": Subject(
        lambda: kernels.gemm(120, 90, 128, (128, 96, 64), trans_a=True, trans_b=True), lambda a, b: a.T @ b.T
    ),
    "gemm_with_epilogue": Subject(
        lambda: optimiser_kernels.linear(128, 128, 64, (128, 128, 64)), lambda a, b, r: np.maximum(a @ b + r, 0)
    ),
    "softmax": Subject(lambda: kernels.softmax(128, 120, rows=128), softmax),
    "softmax_on_the_sfpu": Subject(lambda: kernels.softmax(128, 120, rows=128, dtype="float32"), softmax, FLOAT32),
    "attention": Subject(lambda: kernels.flash_attention(1, 1, 250, 64, (128, 128), True, "bfloat16"), attention),
    "sums_of_squares": Subject(
        lambda: optimiser_kernels.sums_of_squares(64, 192, 64, rows=64), lambda x: (x * x).sum(1, keepdims=True)
    ),
    "batches": Subject(centred_batches, lambda x, w: x - x.max(0) * w.T, FLOAT32),
}
