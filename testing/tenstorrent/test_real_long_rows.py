"""Passes along a row, and gathers between cores, on the real stack."""

import numpy as np
import pytest

import tilelang

from ..compare import FLOAT32, SIXTEEN_BIT, assert_close
from .resident import download, upload
from .row_kernels import (
    centre_in_place,
    check_centring,
    check_greatest,
    check_weighted_squares,
    checked_layer_norm,
    cores_to_a_block,
    index_of_greatest,
    normal,
    softmax,
    softmax_of,
    weighted_squares,
)
from .simulated import assert_model_is_near, timed_target

pytestmark = pytest.mark.real_stack


def compiled(func, arch, grid, **facts):
    return tilelang.compile(func, [-1], "ttnn", timed_target(arch, grid) | facts)


def test_four_cores_share_each_of_two_ragged_blocks(arch):
    x = normal((40, 520), "bfloat16")
    kernel = compiled(softmax(*x.shape, 32, "bfloat16"), arch, [2, 2], l1_bytes=100_000)
    assert_close(kernel(x), softmax_of(x), SIXTEEN_BIT)
    assert cores_to_a_block(kernel) == 4
    assert_model_is_near(kernel, 0.15)


def test_one_core_goes_along_rows_in_passes(arch):
    x = normal((8, 256))
    kernel = compiled(softmax(*x.shape), arch, [1, 1], l1_bytes=60_000)
    assert_close(kernel(x), softmax_of(x), FLOAT32)
    assert_model_is_near(kernel, 0.15)


def test_two_reductions_of_integers_travel_together(arch):
    kernel = compiled(centre_in_place(32, 512), arch, [2, 2])
    check_centring(kernel, 32, 512)
    assert cores_to_a_block(kernel) == 4
    assert_model_is_near(kernel, 0.15)


def test_indices_go_through_the_fpu(arch):
    check_greatest(compiled(index_of_greatest(0), arch, [1, 1]), 0)


def test_nan_in_one_cores_stretch_of_a_ttnn_tensor_reaches_the_whole_row(device, arch):
    x = normal((32, 384), "bfloat16")
    x[3, 300] = np.nan
    kernel = compiled(softmax(*x.shape, 32, "bfloat16"), arch, [2, 2])
    assert_close(download(kernel(upload(device, x))), softmax_of(x), SIXTEEN_BIT)
    assert cores_to_a_block(kernel) == 4


def test_terms_that_stay_in_dst(arch):
    kernel = compiled(weighted_squares(32, 96), arch, [1, 1])
    check_weighted_squares(kernel, 32, 96)
    assert_model_is_near(kernel, 0.15)


def test_four_cores_share_a_layer_norm(arch):
    kernel = checked_layer_norm(1152, target=timed_target(arch), execution_backend="ttnn")
    assert cores_to_a_block(kernel) == 4
    assert_model_is_near(kernel, 0.15)
