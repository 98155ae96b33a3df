"""Kernels with much code run, and the estimate is above real builds. test_real_stack.py checks it for every case."""

import json

import numpy as np
import pytest

import tilelang
from tilelang_backends.tenstorrent.emit.description import describe

from .. import kernels
from ..compare import SIXTEEN_BIT, assert_agrees
from .builds import assert_estimate_holds, without_running
from .long_kernels import ragged_loads, recurrence
from .resident import one_core

pytestmark = pytest.mark.real_stack


def test_26_unrolled_ragged_loads(arch):
    kernel = tilelang.compile(ragged_loads(26), [-1], "ttnn", one_core(arch))
    x = np.random.default_rng(0).integers(-2, 3, (26, 20, 40)).astype("f")
    blocks = [np.einsum("nik,njk->ij", part, part) for part in (x[..., :32], x[..., 32:])]
    expected = np.hstack([blocks[0], np.zeros((20, 12)), blocks[1][:, :8]])
    np.testing.assert_array_equal(kernel(x.astype("bfloat16")), expected)
    assert_estimate_holds(kernel)


def test_64_unrolled_steps(arch):
    kernel = tilelang.compile(recurrence(64), [-1], "ttnn", one_core(arch))
    # Each step moves the columns on by one, and takes the sizes to where x = tanh(2x).
    h, w = np.random.default_rng(0).choice([-1.0, 1.0], (32, 32)), 2 * np.roll(np.eye(32), 1, axis=1)
    w[:, 0] *= -1
    found = kernel(h.astype("bfloat16"), w.astype("bfloat16"))
    for _ in range(64):
        h = np.tanh(h @ w)
    np.testing.assert_allclose(found.astype("f"), h, rtol=0.01)
    assert_estimate_holds(kernel)


def test_data_movers_that_change_places(arch):
    func, target = kernels.flash_attention(1, 1, 40, 32, dtype="bfloat16"), {"kind": arch, "grid": [2, 1]}
    sizes = tilelang.compile(func, target=target)._executable._fast.program.launches[0].code_bytes
    assert sizes["writer"] < sizes["reader"]
    target["code"] = {"ncrisc_bytes": sizes["writer"]}
    kernel = assert_agrees(func, SIXTEEN_BIT, target=target, execution_backend="ttnn")
    assert describe(kernel._executable._fast.program, {})["launches"][0]["reader_on_brisc"]


def test_the_estimate_of_shrunk_kernels(arch):
    names = ["recurrence", "ragged_loads", "gathers", "attention_causal_2x2", "int32_folds"]
    output = without_running("testing.tenstorrent.build_shrunk", arch, *names)
    found = [json.loads(line.removeprefix("sizes")) for line in output.splitlines() if line.startswith("sizes")]
    assert [name for name, *_ in found] == names
    for name, estimate, built in found:
        assert all(built[thread] <= size for thread, size in estimate.items()), (name, estimate, built)
        assert sum(estimate.values()) < 2 * sum(built.values()), (name, estimate, built)
