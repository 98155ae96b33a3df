"""Attention with few queries on the real stack."""

import pytest

import tilelang

from ..compare import SIXTEEN_BIT, assert_close
from . import decode_kernels as kernels
from .simulated import assert_model_is_near, timed_target

pytestmark = pytest.mark.real_stack


def test_padded_heads_over_a_shared_cache(arch):
    q, k, v = kernels.caches(1, 4, 4, 768, dtype="float16")
    func = kernels.padded_heads(4, 4, 768, seen=500)
    kernel = tilelang.compile(func, [-1], target=timed_target(arch), execution_backend="ttnn")
    assert kernel.report().tables["Cores"][0]["cores to a block"] == 4
    assert_close(kernel(q[0, :, 0], k[0], v[0]).astype("f"), kernels.attended(q, k, v, [500])[0, :, 0], SIXTEEN_BIT)
    assert_model_is_near(kernel, 0.15)


def test_pages_that_merge_and_are_shared(arch):
    inputs, expected = kernels.paged_case(300)
    kernel = tilelang.compile(kernels.paged(4, 12), [-1], target=timed_target(arch, (2, 1)), execution_backend="ttnn")
    assert_close(kernel(*inputs).astype("f"), expected, SIXTEEN_BIT)
