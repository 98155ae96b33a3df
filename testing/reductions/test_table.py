"""Every cell of the table in docs/reductions.md, dtype by dtype."""

import itertools
from functools import partial

import numpy as np
import pytest

from . import reducer_kernels as reducers
from . import thread_kernels as threads
from . import tile_kernels as tiles
from .support import ACCEPTS, DTYPES, FEATURES, FLOATS, INTEGERS, TARGETS, accepts, check, sample


def with_ties(shape, dtype):
    """Few distinct values, so that the best is seldom alone."""
    return np.random.default_rng(0).choice(sample(9, dtype), shape)


def plain(kind, shape=(4, 2), dim=1, **keywords):
    return lambda dtype: tiles.reduction(sample(shape, dtype), kind, dim, **keywords)


def arg(kind, shape, dim):
    return lambda dtype: tiles.first_best(with_ties(shape, dtype), kind, dim)


def scan(kind, shape, dim, reverse):
    return lambda dtype: tiles.scan(sample(shape, dtype), kind, dim, reverse)


# For each row of the table, the kernels that stand for it. The first is the quickest to compile.
CASES = {
    **{kind: [plain(kind)] for kind in tiles.KINDS},
    "nan_propagate": [partial(tiles.nan_propagation, kind=kind) for kind in ("max", "min", "absmax")],
    "any axis of three or more": [
        plain("sum", (3, 5, 33), 0),
        plain("max", (3, 5, 33), -2, keeps_dim=True),
        plain("min", (2, 3, 4, 5), 1, clear=False),
        plain("sum", (3, 5, 33), 2),
    ],
    "slices": [tiles.slices],
    "reshaped views": [tiles.group_sums],
    "argmax": [arg("argmax", (20, 44), 1), arg("argmax", (300,), 0)],
    "argmin": [arg("argmin", (33, 65), 0)],
    "cumsum": [scan("cumsum", (3, 44), 1, False), scan("cumsum", (65, 5), 0, True)],
    "cummax": [scan("cummax", (2, 4), 0, False), scan("cummax", (4, 44), -1, True)],
    "reducers": [
        *(partial(reducers.pipelined, op=op) for op in ("sum", "max", "min")),
        reducers.v1_columns,
        reducers.v1_scalar,
    ],
    "bitwise reducers": [partial(reducers.pipelined, op=op) for op in ("bitand", "bitor", "bitxor")],
    "conditional updates": [reducers.epoch_in_a_loop],
    "computed targets": [reducers.groups],
    "targets that depend on data": [reducers.histogram],
    "warp reductions": [
        *(partial(threads.warp_totals, op=op) for op in ("sum", "max", "min")),
        threads.every_lane_receives,
    ],
    "bitwise warp reductions": [partial(threads.warp_totals, op=op) for op in ("bitand", "bitor")],
    "partial warps": [partial(threads.warp_totals, op=op, threads=48) for op in ("sum", "max")],
    "shuffles": [threads.shuffles],
    "local buffers": [threads.local_buffers],
    "threads that share memory": [threads.two_axes, threads.block_sum],
}


def meaningful(feature):
    """Other dtypes are refused while the kernel is traced, whatever the target."""
    return INTEGERS if feature.startswith("bit") else FLOATS if feature == "nan_propagate" else DTYPES


def cells():
    """The reference runs all. Elsewhere each dtype meets a kernel, and each kernel an accepted dtype."""
    for (feature, makers), target in itertools.product(CASES.items(), TARGETS):
        pairs = {(dtype, 0) for dtype in meaningful(feature)}
        taken = [dtype for dtype in meaningful(feature) if accepts(target, feature, dtype)]
        for n in range(1, len(makers)) if taken else ():
            # The first dtype that TinyTPU accepts is its own, and it builds wider ones from digits slowly.
            chosen = {"reference": taken, "tinytpu": taken[:1]}.get(target, [taken[2 * n % len(taken)]])
            pairs |= {(dtype, n) for dtype in chosen}
        for dtype, n in sorted(pairs):
            yield pytest.param(target, feature, dtype, makers[n], id=f"{target}-{feature}-{dtype}-{n}")


@pytest.mark.parametrize(("target", "feature", "dtype", "make"), list(cells()))
def test_cell(target, feature, dtype, make):
    check(target, feature, *make(dtype))


def test_the_table_lists_what_is_tested():
    assert sorted(CASES) == FEATURES
    for (feature, _), dtypes in ACCEPTS.items():
        assert dtypes <= set(meaningful(feature))
