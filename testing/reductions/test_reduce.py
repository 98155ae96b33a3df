"""kind x axis x clear x dtype x shape x values, against NumPy."""

import itertools
import random

import numpy as np
import pytest

import tilelang.language as T

from . import tile_kernels as tiles
from .support import DTYPES, FLOATS, INTEGERS, TARGETS, accepts, assert_right, check, run, sample

SHAPES = [(1, 1), (1, 44), (20, 1), (20, 44), (33, 65), (96, 128)]


def negative(shape, dtype):
    a = sample(shape, dtype)
    return (-1 - np.abs(a)).astype(a.dtype) if dtype in FLOATS else a | a.dtype.type(-128)


def extremes(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).choice(np.array([limits.min, limits.max, limits.min + 1], dtype), shape)


def with_infinities(shape, dtype):
    a = sample(shape, dtype)
    a[0, 0], a[-1, -1] = np.inf, -np.inf
    return a


def with_nans(shape, dtype):
    """One alone, a whole row and a whole column."""
    a = sample(shape, dtype)
    a[shape[0] // 2, shape[1] // 2] = np.nan
    if min(shape) > 1:
        a[1], a[:, 2] = np.nan, np.nan
    return a


VALUES = {
    sample: DTYPES,
    negative: (*FLOATS, "int8", "int32"),
    extremes: INTEGERS,
    with_infinities: FLOATS,
    with_nans: FLOATS,
}


def covering_pairs(cases):
    """Few of the cases, among which any two factors still meet in every way that they can."""
    remaining = [(case, set(itertools.combinations(enumerate(case), 2))) for case in cases]
    random.Random(0).shuffle(remaining)
    missing = set().union(*(pairs for _, pairs in remaining))
    while missing:
        case, pairs = max(remaining, key=lambda each: len(each[1] & missing))
        missing -= pairs
        yield case


def cases():
    for target in TARGETS:
        # TinyTPU takes many seconds to compile a large or an int32 maximum.
        is_slow = target == "tinytpu"
        shapes, dtypes = ([*SHAPES[:4], (33, 9)], ["int8"]) if is_slow else (SHAPES, DTYPES)
        product = itertools.product(tiles.KINDS, (0, 1), (True, False), dtypes, shapes, VALUES)
        accepted = [case for case in product if accepts(target, case[0], case[3]) and case[3] in VALUES[case[5]]]
        for *factors, values in covering_pairs(accepted):
            name = "-".join(map(str, [target, *factors, values.__name__]))
            yield pytest.param(target, *factors, values, id=name)


@pytest.mark.parametrize(("target", "kind", "dim", "clear", "dtype", "shape", "values"), list(cases()))
def test_reduce(target, kind, dim, clear, dtype, shape, values):
    with np.errstate(invalid="ignore"):
        case = tiles.reduction(values(shape, dtype), kind, dim, clear, keeps_dim=shape[0] == 33)
    check(target, kind, *case)


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "dim", "reverse"),
    [
        ("cumsum", "bfloat16", (33, 65), 0, False),
        ("cumsum", "int32", (33, 65), 1, True),
        ("cumsum", "float32", (3, 5, 7), 0, True),
        ("cummax", "int32", (65, 33), 0, True),
        ("cummax", "uint32", (100,), 0, False),
        ("cummax", "float32", (1, 1), 1, False),
    ],
)
def test_scans_across_tiles(target, kind, dtype, shape, dim, reverse):
    check(target, kind, *tiles.scan(sample(shape, dtype), kind, dim, reverse))


@pytest.mark.parametrize("batch", [2, 3, 64])
def test_batch_changes_nothing(target, batch):
    dtype = "int8" if target == "tinytpu" else "float32"
    check(target, "sum", *tiles.reduction(sample((70, 8), dtype), "sum", 1, batch=batch))


@pytest.mark.parametrize("kind", tiles.KINDS)
def test_bools(host, kind):
    a = np.array([[0, 0, 0], [0, 1, 0], [1, 1, 0], [1, 1, 1]], bool)

    @T.prim_func
    def main(a: T.Tensor((4, 3), "bool"), result: T.Tensor(4, "bool")):
        with T.Kernel(1):
            tile, total = T.alloc_fragment((4, 3), "bool"), T.alloc_fragment(4, "bool")
            T.copy(a, tile)
            getattr(T, f"reduce_{kind}")(tile, total)
            T.copy(total, result)

    expected = {"min": [0, 0, 0, 1], "bitand": [0, 0, 0, 1], "bitxor": [0, 1, 0, 1]}.get(kind, [0, 1, 1, 1])
    assert_right(run(main, host, a)[0], expected, host)


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
def test_arg_reductions_and_cummax_skip_nan(target):
    a = np.array([[np.nan, 1, 3, 3], [np.nan] * 4, [np.nan, -np.inf, -np.inf, np.nan]], "float32")
    assert run(tiles.first_best(a, "argmax", 1)[0], target, a)[0].tolist() == [2, 0, 1]
    assert run(tiles.first_best(a, "argmin", 1)[0], target, a)[0].tolist() == [1, 0, 1]
    expected = [[-np.inf, 1, 3, 3], [-np.inf] * 4, [-np.inf] * 4]
    assert run(tiles.scan(a, "cummax", 1)[0], target, a)[0].tolist() == expected
