"""Inputs from public bug reports against TileLang, TT-Lang and TT-Metal."""

import numpy as np
import pytest

import tilelang.language as T

from ..language.helpers import refused
from . import tile_kernels as tiles
from .support import check, run


def counting(count, dtype="int8"):
    return np.arange(1, count + 1).astype(dtype)


@pytest.mark.parametrize("allocate", [T.alloc_shared, T.alloc_fragment])
def test_the_old_value_counts_once(target, allocate):
    @T.prim_func
    def main(a: T.Tensor(3, "int8"), out: T.Tensor(1, "int32")):
        with T.Kernel(1):
            tile, total = T.alloc_shared(3, "int8"), allocate(1, "int32")
            T.copy(a, tile)
            T.fill(total, 10)
            T.reduce_sum(tile, total, clear=False)
            T.copy(total, out)

    check(target, "sum", main, [counting(3)], [16])


def test_a_width_that_is_no_power_of_two(target):
    @T.prim_func
    def main(a: T.Tensor(48, "int8"), out: T.Tensor(1, "int32")):
        with T.Kernel(1, threads=48):
            tile, total = T.alloc_fragment(48, "int8"), T.alloc_fragment(1, "int32")
            T.copy(a, tile)
            T.reduce_sum(tile, total)
            T.copy(total, out)

    check(target, "sum", main, [counting(48)], [1176])


def test_nan_beats_the_old_value(target):
    a = np.array([[1, np.nan, 2]], "float16")
    main, _, _ = tiles.reduction(a, "max", 1, False, annotations={"nan_propagate": True})
    check(target, "nan_propagate", main, [a, np.array([-1], "float16")], [np.nan])


@pytest.mark.parametrize(("kind", "expected"), [("absmax", 4), ("abssum", 10)])
def test_unsigned_absolute_values(target, kind, expected):
    main, inputs, _ = tiles.reduction(counting(4, "uint32"), kind, 0)
    check(target, kind, main, inputs, [expected])


@pytest.mark.parametrize(("updates", "expected"), [(True, 36), (False, 0)])
def test_a_reducer_counts_each_update_once(target, updates, expected):
    @T.prim_func
    def main(a: T.Tensor(8, "int8"), out: T.Tensor(1, "int32")):
        with T.Kernel(1, threads=128):
            partial, total = T.alloc_reducer(1, "int32"), T.alloc_fragment(1, "int32")
            T.reducer_init(partial)
            if updates:
                for i in T.Parallel(8):
                    T.reducer_update(partial[0], a[i])
            T.finalize_reducer(partial, total)
            T.copy(total, out)

    check(target, "reducers", main, [counting(8)], [expected])


@pytest.mark.parametrize(("safe", "kind"), [(-99, "min"), (0, "max")])
def test_what_a_copy_brings_from_outside_takes_part(target, safe, kind):
    @T.prim_func
    def main(a: T.Tensor((6, 6), "int8"), out: T.Tensor(8, "int8")):
        with T.Kernel(1):
            T.annotate_safe_value({a: safe})
            tile, best = T.alloc_shared((8, 8), "int8"), T.alloc_fragment(8, "int8")
            T.copy(a[0, 0], tile)
            T.reduce(tile, best, kind, 1, True)
            T.copy(best, out)

    check(target, kind, main, [np.full((6, 6), -5, "int8")], [safe] * 8)


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
def test_the_safe_value_fills_the_border(target):
    @T.prim_func
    def main(a: T.Tensor((60, 60), "int32"), out: T.Tensor((64, 64), "int32")):
        with T.Kernel(1):
            T.annotate_safe_value({a: -99})
            tile = T.alloc_shared((64, 64), "int32")
            T.copy(a[0, 0], tile)
            T.copy(tile, out)

    a = np.arange(3600, dtype="int32").reshape(60, 60)
    np.testing.assert_array_equal(run(main, target, a)[0], np.pad(a, (0, 4), constant_values=-99))


def test_tile_padding_takes_no_part(target):
    @T.prim_func
    def main(a: T.Tensor(10, "float32"), out: T.Tensor(1, "float32")):
        with T.Kernel(1):
            tile, total = T.alloc_fragment(10, "float32"), T.alloc_fragment(1, "float32")
            for i in T.Parallel(10):
                tile[i] = T.exp(a[i])
            T.reduce_sum(tile, total)
            T.copy(total, out)

    check(target, "sum", main, [np.zeros(10, "float32")], [10])


@pytest.mark.parametrize("first", [0, 1])
def test_a_scalar_result_reaches_every_lane(target, first):
    @T.prim_func
    def main(a: T.Tensor((40, 40), "bfloat16"), out: T.Tensor((40, 40), "bfloat16")):
        with T.Kernel(1):
            tile = T.alloc_fragment((40, 40), "bfloat16")
            line, top = T.alloc_fragment(40, "bfloat16"), T.alloc_fragment(1, "bfloat16")
            T.copy(a, tile)
            T.reduce_max(tile, line, dim=first)
            T.reduce_max(line, top)
            for i, j in T.Parallel(40, 40):
                out[i, j] = top[0]

    a = tiles.sample((40, 40), "bfloat16")
    a[37, 5] = 9
    check(target, "max", main, [a], np.full((40, 40), 9))


def test_an_overrun_on_chip_is_refused():
    with refused("outside axis 0 of `tile`"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                tile = T.alloc_shared(8, "int32")
                T.fill(tile[6:12], 1)  # here
