"""Merged, split and regridded blocks on the real stack."""

import pytest

from ..compare import SIXTEEN_BIT, assert_agrees
from . import block_kernels as kernels
from .simulated import assert_model_is_near, timed_target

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
