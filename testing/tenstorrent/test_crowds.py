"""Where many cores would crowd the same links at the same time: the senders of rows, and the last stores."""

import numpy as np
import pytest

import tilelang
from tilelang_backends.tenstorrent.emit.description import describe
from tilelang_backends.tenstorrent.timing.model import Timing, assemble

from .. import kernels


def check_gemm(rows, columns, target, execution_backend=None, run=lambda kernel, *inputs: kernel(*inputs), **options):
    """Each block's result is two subblocks."""
    func, random = kernels.gemm(rows, columns, 64, (64, 128, 32)), np.random.default_rng(0)
    kernel = tilelang.compile(func, [-1], execution_backend, target, options={"resize_blocks": False, **options})
    a, b = (random.integers(-2, 3, shape).astype("bfloat16") for shape in ((rows, 64), (64, columns)))
    np.testing.assert_array_equal(run(kernel, a, b).astype("f"), a.astype("f") @ b.astype("f"))
    return kernel


def senders(kernel):
    """For each pipe, the places in the grid of the cores that multicast."""
    program = kernel._executable._fast.program
    (launch,) = Timing(assemble(program), describe(program, {}), program.machine).launches
    sites = [n for n, site in enumerate(launch.code.sites) if site and site.name == "noc_async_write_multicast"]
    return [np.flatnonzero(launch.visits[:, site]).tolist() for site in sites]


@pytest.mark.parametrize(("columns", "of_rows"), [(3 * 128, [0, 4, 8]), (5 * 128, [0, 3, 6])])
def test_the_senders_of_rows_are_staggered_unless_one_could_have_no_block(monkeypatch, columns, of_rows):
    monkeypatch.setenv("TILELANG_SCHEDULE_SEED", "3")
    kernel = check_gemm(3 * 64, columns, {"kind": "wormhole", "grid": [3, 3]})
    assert sorted(senders(kernel)) == [[0, 1, 2], of_rows]


@pytest.mark.parametrize(("grid", "is_streamed"), [([3, 3], True), ([2, 2], False)])
def test_many_cores_store_tiles_as_they_come(monkeypatch, grid, is_streamed):
    monkeypatch.setenv("TILELANG_SCHEDULE_SEED", "4")
    kernel = check_gemm(3 * 64 - 40, 3 * 128 - 70, {"kind": "wormhole", "grid": grid})
    compute = kernel._executable._fast.sources["compute.cpp"]
    assert ("cb_push_back(cb_C, 4)" in compute) == is_streamed != ("cb_push_back(cb_C, 8)" in compute)
