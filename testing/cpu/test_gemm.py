import numpy as np
import pytest

import tilelang.language as T

from .. import kernels
from .support import assert_as_reference, whole_numbers


@pytest.mark.parametrize(
    ("block", "dtype", "accum", "trans_a", "trans_b"),
    [
        ((64, 64, 32), "float32", "float32", False, False),
        ((13, 43, 19), "float32", "float32", False, True),
        ((1, 24, 16), "float64", "float64", True, True),
        ((32, 1, 16), "bfloat16", "float32", True, False),
        ((16, 16, 16), "float16", "float16", False, True),
        ((16, 16, 32), "float8_e5m2", "float32", False, False),
        ((16, 32, 32), "int8", "int32", False, True),
        ((8, 16, 8), "int32", "int32", False, False),
    ],
)
def test_blocks_and_dtypes(block, dtype, accum, trans_a, trans_b):
    m, n, k = 70, 50, 45
    a, b = whole_numbers((k, m) if trans_a else (m, k), dtype), whole_numbers((n, k) if trans_b else (k, n), dtype, 1)
    assert_as_reference(
        kernels.gemm(m, n, k, block, dtype, trans_a, trans_b, accum=accum), a, b, whole_numbers((m, n), dtype)
    )


@pytest.mark.parametrize(("dtype", "value", "depth"), [("int8", 127, 1024), ("int8", 127, 1100), ("uint8", 255, 261)])
def test_integer_sums_are_exact_where_float32_would_not_be(dtype, value, depth):
    @T.prim_func
    def deep(a: T.Tensor((8, depth), dtype), c: T.Tensor((8, 8), "int32")):
        with T.Kernel(1):
            tile, total = T.alloc_shared((8, depth), dtype), T.alloc_fragment((8, 8), "int32")
            T.copy(a, tile)
            T.copy(c, total)
            T.gemm(tile, tile, total, transpose_B=True)
            T.copy(total, c)

    assert_as_reference(deep, np.full((8, depth), value, dtype), np.full((8, 8), 2**31 - 2, "int32"))


@pytest.mark.parametrize(("row", "clear"), [(0, 1), (8, 0), (9, 0)])
def test_slices_of_one_tile_at_run_time_places(row, clear):
    """The last place overruns the tile."""

    @T.prim_func
    def sliced(x: T.Tensor((16, 16), "float32"), first: T.int32, fresh: T.int32):
        with T.Kernel(1):
            tile = T.alloc_fragment((16, 16), "float32")
            T.copy(x, tile)
            T.gemm(tile[0:8, :], tile, tile[first : first + 8, :], clear_accum=fresh != 0)
            T.copy(tile, x)

    assert_as_reference(sliced, whole_numbers((16, 16)), row, clear)
