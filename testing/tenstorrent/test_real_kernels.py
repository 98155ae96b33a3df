"""Tests of other folders, with their kernels on the real stack."""

import pytest

from ..ops import test_exactness

pytestmark = pytest.mark.real_stack


@pytest.fixture
def where(arch):
    return {"target": {"kind": "tenstorrent", "arch": arch, "grid": [2, 2]}, "execution_backend": "ttnn"}


test_nan_of_either_sign_wins = test_exactness.test_nan_of_either_sign_wins
test_keys_that_no_query_sees_may_be_nan = test_exactness.test_keys_that_no_query_sees_may_be_nan
test_an_outer_product_is_exact = test_exactness.test_an_outer_product_is_exact
test_an_exact_product_keeps_float32 = test_exactness.test_an_exact_product_keeps_float32
