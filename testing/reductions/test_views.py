"""`T.reshape` and `T.view`."""

import numpy as np
import pytest

import tilelang.language as T

from ..language.helpers import fails, gives
from . import tile_kernels as tiles
from .support import check, run, sample


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
def test_a_store_through_a_view_reaches_the_buffer(target):
    @T.prim_func
    def main(a: T.Tensor((8, 64), "float32"), out: T.Tensor((8, 64), "float32")):
        with T.Kernel(1):
            tile, top = T.alloc_fragment((8, 64), "float32"), T.alloc_fragment((8, 2), "float32")
            groups = T.reshape(tile, (8, 2, 32))
            T.copy(a, tile)
            T.reduce_absmax(groups, top, dim=2)
            for i, g, j in T.Parallel(8, 2, 32):
                groups[i, g, j] /= top[i, g]
            T.copy(tile, out)

    a = sample((8, 2, 32), "float32")
    check(target, "reshaped views", main, [a.reshape(8, 64)], a / np.abs(a).max(axis=2, keepdims=True))


def test_groups_of_any_length(host):
    check(host, "reshaped views", *tiles.group_sums("int32", group=5))


def test_tile_operations_write_through_views():
    @gives([0, 1, 3, 7, 7, 7], range(6))
    def _(a, out):
        tile = T.alloc_shared(6, "int32")
        rows = T.view(T.reshape(tile, (3, 2)), (2, 3))
        T.copy(T.reshape(a, (2, 3)), rows)
        T.cumsum(rows, dim=1)
        T.fill(rows[1, :], 7)
        T.copy(tile, out)


def test_a_view_of_a_tensor_has_its_own_edges(host):
    size = T.dynamic("size")

    @T.prim_func
    def main(a: T.Tensor((size, 6), "int32"), out: T.Tensor((3, 4), "int32")):
        with T.Kernel(1):
            tile = T.alloc_fragment((3, 4), "int32")
            T.copy(T.reshape(a, (size * 2, 3))[0, 0], tile)
            T.copy(tile, out)

    found = run(main, host, np.arange(1, 7, dtype="int32").reshape(1, 6))[0]
    assert found.tolist() == [[1, 2, 3, 0], [4, 5, 6, 0], [0, 0, 0, 0]]


def test_views_that_are_refused():
    @fails("the sizes differ")
    def _(a, out):
        T.reshape(a, (3, 3))  # here

    @fails("only a whole buffer")
    def _(a, out):
        T.reshape(a[0:4], (2, 2))  # here
