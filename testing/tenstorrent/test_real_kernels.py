"""Tests of other folders, with their kernels on the real stack."""

import pytest

from .. import test_faults
from ..compare import SIXTEEN_BIT, TF32
from ..language import test_atomics, test_layouts, test_negative_indices
from ..ops import test_exactness
from .random_schedules import SUBJECTS

pytestmark = pytest.mark.real_stack


@pytest.fixture
def where(arch):
    return {"target": {"kind": "tenstorrent", "arch": arch, "grid": [2, 2]}, "execution_backend": "ttnn"}


test_nan_of_either_sign_wins = test_exactness.test_nan_of_either_sign_wins
test_an_outer_product_is_exact = test_exactness.test_an_outer_product_is_exact
test_an_exact_product_keeps_float32 = test_exactness.test_an_exact_product_keeps_float32
test_a_tile_from_a_threads_buffer_counts_once = test_atomics.test_a_tile_from_a_threads_buffer_counts_once
test_a_written_tensor_is_permuted = test_layouts.test_a_written_tensor_is_permuted_for_the_caller_alone


def test_a_filter_with_a_halo(where):
    test_negative_indices.test_a_filter_with_a_halo(where, 32, "blocks")


def test_an_overrun_by_a_scalar(where):
    test_faults.test_an_overrun_by_a_scalar(where, "copy")


@pytest.mark.parametrize("access", ["tile", "scatter"])
def test_an_overrun_by_data(where, access):
    test_faults.test_an_overrun_by_data(where, access)


def test_padding_is_not_divided_by(where):
    test_faults.test_padding_is_not_divided_by(where, "branch", "floordiv")


@pytest.mark.parametrize("case", [("lengths", "float32", 2 * TF32), ("causality", "bfloat16", SIXTEEN_BIT)])
def test_keys_that_no_query_sees_may_be_nan(where, case):
    test_exactness.test_keys_that_no_query_sees_may_be_nan(where, *case)


@pytest.mark.parametrize(("name", "seed"), [("gemm", 3), ("gemm_that_fits_dst", 7), ("softmax", 3)])
def test_a_random_schedule(arch, name, seed):
    moves, _ = SUBJECTS[name].check_at_random(seed, arch=arch, execution_backend="ttnn")
    assert moves
