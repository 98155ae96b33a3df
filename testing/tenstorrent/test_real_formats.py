"""test_formats.py on the real stack."""

import numpy as np
import pytest

import tilelang

from .. import kernels
from ..compare import SIXTEEN_BIT, assert_close, random_inputs
from . import test_formats
from .resident import download, upload
from .test_real_dram import assert_timed_alike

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
test_a_sum_is_encoded_and_stored_in_strips = test_formats.test_a_sum_is_encoded_and_stored_in_strips

TIMED = {
    "float16_gemm": (lambda: kernels.gemm(96, 64, 64, (96, 64, 32), "float16"), {"merge_trips": False}),
    "int8_weights": (lambda: test_formats.quantised_gemv(32, 32, 384, "int8"), {}),
    "float8_weights": (lambda: test_formats.quantised_gemv(32, 32, 384, "float8_e4m3fn"), {}),
    "bfloat4_weights": (lambda: kernels.gemm(32, 64, 256), {"bfloat4_weights": "B"}),
    "to_float8": (lambda: test_formats.cast("float32", "float8_e4m3fn", (64, 128)), {}),
}


@pytest.mark.parametrize("name", TIMED)
def test_the_model_follows_the_simulator(arch, name):
    (build, options), target = TIMED[name], {"kind": arch, "grid": [1, 1], "cost_model": "wolfpine"}
    ours, theirs = (tilelang.compile(build(), [-1], each, target, options=options) for each in ("sim", "ttnn"))
    inputs = random_inputs(ours, 0, -8, 8)
    assert_close(assert_timed_alike(theirs, *inputs), ours(*inputs), SIXTEEN_BIT)


def test_ttnn_bytes_serve_both_forms(device, where):
    """The infinity sounds the alarm."""
    func = test_formats.quantised_gemv(8, 20, 40, "int8")
    kernel, reference = tilelang.compile(func, [3], **where), tilelang.compile(func, [3], target="reference")
    inputs = random_inputs(reference, 0, -128, 127)
    for first in (1, np.inf):
        inputs[0][0, 0] = first
        tensors = [upload(device, array) for array in inputs]
        assert_close(download(kernel(*tensors)), reference(*inputs), SIXTEEN_BIT)
    assert kernel.report(*tensors).counts["rearranged_tensors"] == 0
