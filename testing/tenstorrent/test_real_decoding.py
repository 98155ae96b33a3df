"""Attention with few queries on the real stack."""

import numpy as np
import pytest

import tilelang
from tilelang import ops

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


def test_a_group_of_heads_with_a_length(arch):
    (q, k, v), lengths = kernels.caches(1, 3, 3, 2048), np.int32([600])
    found = ops.flash_attention(q, k, v, key_lengths=lengths, target=timed_target(arch), execution_backend="ttnn")
    assert_close(found.astype("f"), kernels.attended(q, k, v, lengths), SIXTEEN_BIT)
