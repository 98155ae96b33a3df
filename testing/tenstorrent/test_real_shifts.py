"""Maxima that the FPU cuts, weights that the packer makes float16, and computed factors, on the real stack."""

import pytest

import tilelang
import tilelang.language as T

from ..compare import SIXTEEN_BIT, TF32, assert_agrees, assert_close
from .simulated import assert_model_is_near, timed_target
from .softmax_kernels import F32, attended, attention, gradient, sink_inputs, whole_inputs

pytestmark = pytest.mark.real_stack


def on_one_core(arch):
    return {"execution_backend": "ttnn", "target": timed_target(arch, (1, 1))}


def test_float16_weights_keep_offset_scores_and_small_terms(arch):
    kernel = tilelang.compile(attention(), [-1], **on_one_core(arch))
    assert "own_pack_dst_format" in kernel.get_kernel_source()
    for inputs in (whole_inputs("float16", 256), whole_inputs("float16", -256), sink_inputs()):
        assert_close(kernel(*inputs), attended(*inputs), TF32)
    assert_model_is_near(kernel, 0.15)


def test_a_cut_maximum_of_masked_scores_is_spread_with_its_bits(arch):
    def causal(score, query, key):
        return T.if_then_else(key <= query + 140, score, -T.infinity(F32))

    func, inputs = attention("bfloat16", mask=causal), whole_inputs("bfloat16", -512)
    assert_model_is_near(assert_agrees(func, SIXTEEN_BIT / 2, inputs, **on_one_core(arch)), 0.15)


def test_guarded_factors_that_are_finished_in_dst(arch):
    assert_model_is_near(assert_agrees(gradient(), 2 * TF32, **on_one_core(arch)), 0.15)
