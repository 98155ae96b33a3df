"""Merged, split and regridded blocks on the real stack."""

import numpy as np
import pytest

import tilelang

from ..compare import SIXTEEN_BIT, assert_agrees
from . import block_kernels as kernels
from .simulated import assert_model_is_near, timed_target
from .window_kernels import convolution, convolved, small_integers

pytestmark = pytest.mark.real_stack

KERNELS = {
    "merged": kernels.gemm(120, 128, 64, 16, 16),
    "split": kernels.gemm(128, 128, 64, 128, 128),
    "stacked": kernels.centred_rows(100, 64),
    "persistent": kernels.swizzled_gemm(128, 64, 64, 3),
    "stream-K": kernels.stream_k(64, 96, 128, 4),
}


@pytest.mark.parametrize("name", KERNELS)
def test_it_is_right_and_the_model_is_near(name, arch):
    kernel = assert_agrees(KERNELS[name], SIXTEEN_BIT, out_idx=(), target=timed_target(arch), execution_backend="ttnn")
    assert_model_is_near(kernel, 0.15)


def test_a_pipe_of_a_fetched_offset(arch):
    a, b = (np.random.default_rng(0).uniform(-1, 1, shape).astype("bfloat16") for shape in [(64, 64), (64, 128)])
    inputs = [a, b, np.array([1, 0], "int32"), np.array([2, 1], "int32")]
    how = {"target": timed_target(arch, (2, 1)), "execution_backend": "ttnn", "options": {"resize_blocks": False}}
    kernel = assert_agrees(kernels.gathered_gemm(2, 128, 64), SIXTEEN_BIT, inputs, **how)
    assert "noc_async_write_multicast" in kernel.get_kernel_source()


def test_segments_of_equal_keys(arch):
    inputs, expected = kernels.routed_inputs([0, 0, 0, 1, 1, 1, 1, 0, 0], 32, 2048)
    target = timed_target(arch, (1, 2)) | {"dram_links": 1}  # so that two cores are many
    how = {"target": target, "execution_backend": "ttnn", "options": {"resize_blocks": False}}
    kernel = tilelang.compile(kernels.routed_gemm(9, 32, 2048), [-1], **how)
    assert "semaphore_column_go" in kernel.get_kernel_source()
    np.testing.assert_array_equal(kernel(*inputs), expected)
    assert_model_is_near(kernel, 0.15, *inputs)


def test_a_load_that_slides(arch):
    image, filters = small_integers((2, 6, 32, 32)), small_integers((3, 3, 32, 32))
    how = {"target": timed_target(arch, (2, 1)), "options": {"resize_blocks": False, "merge_trips": False}}
    kernel = tilelang.compile(convolution(image.shape, 32, block=(32, 32, 32)), [-1], "ttnn", **how)
    assert "link == 0" in kernel.get_kernel_source()
    np.testing.assert_array_equal(kernel(image, filters).astype("f"), convolved(image, filters))
    assert_model_is_near(kernel, 0.15)
