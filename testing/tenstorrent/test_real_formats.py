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
test_bytes_are_read_every_way_and_written_back = test_formats.test_bytes_are_read_every_way_and_written_back
test_float8_results_are_rounded_to_even = test_formats.test_float8_results_are_rounded_to_even
test_weights_of_one_byte_with_ragged_edges = test_formats.test_weights_of_one_byte_with_ragged_edges
test_bytes_that_are_not_stored_to_stay = test_formats.test_bytes_that_are_not_stored_to_stay
test_block_floats_are_any_operand = test_formats.test_block_floats_are_any_operand
test_bfloat4_keeps_three_bits = test_formats.test_bfloat4_keeps_three_bits
test_an_integer_gemm_takes_the_digits_that_its_factors_have = (
    test_formats.test_an_integer_gemm_takes_the_digits_that_its_factors_have
)
