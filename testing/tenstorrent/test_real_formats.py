"""test_formats.py on the real stack."""

import pytest

from . import test_formats

pytestmark = pytest.mark.real_stack


@pytest.fixture
def where(arch):
    return {"target": {"kind": "tenstorrent", "arch": arch, "grid": [1, 1]}, "execution_backend": "ttnn"}


test_float16_is_decoded_exactly = test_formats.test_float16_is_decoded_exactly
test_float16_results_are_rounded_to_even = test_formats.test_float16_results_are_rounded_to_even
test_the_fpu_reads_float16_factors_as_they_are = test_formats.test_the_fpu_reads_float16_factors_as_they_are
