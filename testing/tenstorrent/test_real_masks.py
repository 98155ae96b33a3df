"""Masks of indices on the real stack."""

import numpy as np
import pytest

import tilelang

from .mask_kernels import check_masked_product, masked_product
from .simulated import assert_model_is_near, timed_target

pytestmark = pytest.mark.real_stack

IN_16_BITS = {"dtype": "bfloat16", "accumulator": "bfloat16"}


@pytest.mark.parametrize(
    ("name", "is_seed", "hidden", "dtypes"),
    [("window", False, -np.inf, {}), ("ragged", True, -64.0, {}), ("corner", True, -np.inf, IN_16_BITS)],
)
def test_a_mask_hides_what_it_says(arch, name, is_seed, hidden, dtypes):
    function, options = masked_product(name, is_seed, hidden, **dtypes), {"fp32_dest_acc_en": not dtypes}
    kernel = tilelang.compile(function, [-1], target=timed_target(arch), options=options, execution_backend="ttnn")
    inputs = check_masked_product(kernel, name, is_seed, hidden, [70])
    assert_model_is_near(kernel, 0.15, *inputs)
