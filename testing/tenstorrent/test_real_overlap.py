"""The pack thread's SFPU work on the real stack."""

import pytest

import tilelang

from ..compare import SIXTEEN_BIT, assert_close
from .overlap_kernels import activated_product, check_causal_attention, check_hidden_tiles, inputs_of, polynomial
from .simulated import assert_model_is_near, timed_target

pytestmark = pytest.mark.real_stack


def test_a_map_takes_turns_with_a_gemm(arch):
    kernel = tilelang.compile(activated_product(96, 128, 64), [-1], "ttnn", timed_target(arch, (1, 1)))
    assert "row_block" in kernel.get_kernel_source()
    x, w = inputs_of(kernel)
    assert_close(kernel(x, w), (polynomial(x.astype(float)) @ w.astype(float)).astype(x.dtype), SIXTEEN_BIT)
    assert_model_is_near(kernel, 0.15)


def test_a_mask_sets_a_slot_that_nothing_has_written(arch):
    check_hidden_tiles(target=timed_target(arch, (1, 1)), execution_backend="ttnn")


@pytest.mark.parametrize("accuracy", ["default", "like TTNN"])
def test_causal_attention(arch, accuracy):
    kernel = check_causal_attention(128, 64, accuracy, target=timed_target(arch, (1, 1)), execution_backend="ttnn")
    assert "pack_thread_chain" in kernel.get_kernel_source()
    assert_model_is_near(kernel, 0.15)
