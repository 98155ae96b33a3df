"""Maxima that the FPU cuts and subtracts, on the real stack."""

import pytest

import tilelang

from ..compare import SIXTEEN_BIT, TF32, assert_close
from .simulated import assert_model_is_near, timed_target
from .softmax_kernels import attended, attention, whole_inputs

pytestmark = pytest.mark.real_stack


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", TF32), ("bfloat16", SIXTEEN_BIT)])
def test_offset_scores_keep_their_bits(arch, dtype, tolerance):
    kernel = tilelang.compile(attention(dtype), [-1], "ttnn", timed_target(arch, (1, 1)))
    for offset in (512, -512):
        inputs = whole_inputs(dtype, offset)
        assert_close(kernel(*inputs), attended(*inputs), tolerance)
    assert_model_is_near(kernel, 0.15)
