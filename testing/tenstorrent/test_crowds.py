"""Many cores come to their last stores at the same time."""

import numpy as np
import pytest

import tilelang

from .. import kernels


def check_gemm(rows, columns, target, execution_backend=None, run=lambda kernel, *inputs: kernel(*inputs), **options):
    """Each block's result is two subblocks."""
    func, random = kernels.gemm(rows, columns, 64, (64, 128, 32)), np.random.default_rng(0)
    kernel = tilelang.compile(func, [-1], execution_backend, target, options={"resize_blocks": False, **options})
    a, b = (random.integers(-2, 3, shape).astype("bfloat16") for shape in ((rows, 64), (64, columns)))
    np.testing.assert_array_equal(run(kernel, a, b).astype("f"), a.astype("f") @ b.astype("f"))
    return kernel


@pytest.mark.parametrize(("grid", "is_streamed"), [([3, 3], True), ([2, 2], False)])
def test_many_cores_store_tiles_as_they_come(monkeypatch, grid, is_streamed):
    monkeypatch.setenv("TILELANG_SCHEDULE_SEED", "4")
    kernel = check_gemm(3 * 64 - 40, 3 * 128 - 70, {"kind": "wormhole", "grid": grid})
    compute = kernel._executable._fast.sources["compute.cpp"]
    assert ("cb_push_back(cb_C, 4)" in compute) == is_streamed != ("cb_push_back(cb_C, 8)" in compute)
