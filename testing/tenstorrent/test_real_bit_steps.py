"""Bit steps, lane moves and precomputed factors on the real stack."""

import numpy as np
import pytest

import tilelang

from . import test_bit_steps, test_lane_moves, test_packed_factors, test_precomputed_factors, test_real_bits

pytestmark = pytest.mark.real_stack

where = test_real_bits.where

test_the_bits_of_small_floats = test_bit_steps.test_the_bits_of_small_floats
test_a_quotient_by_rows = test_bit_steps.test_a_quotient_by_a_number_for_each_row_keeps_its_last_bit
test_a_quotient_by_a_constant = test_bit_steps.test_a_quotient_by_a_constant_is_exact_for_its_multiples
test_moves_keep_every_bit = test_lane_moves.test_moves_keep_every_bit


def test_rounding_to_a_small_float(where):
    test_bit_steps.test_rounding_to_a_small_float(where, "float8_e4m3fn")


def test_integer_steps(where):
    test_bit_steps.test_integer_steps(where, "int8")


def test_weights_are_decoded_once_on_ttnn_tensors(ttnn, device, arch):
    target = {"kind": "tenstorrent", "arch": arch, "grid": [2, 2]}
    kernel = tilelang.compile(test_precomputed_factors.quantised(96, 60, 128), [-1], "ttnn", target)
    a, b, weights = test_precomputed_factors.operands(96, 128)
    hosts = ttnn.Tensor(a.astype("float32"), ttnn.bfloat16), ttnn.Tensor(b.astype("int32"), ttnn.int32)
    found = kernel(*(ttnn.to_device(host.to(ttnn.TILE_LAYOUT), device) for host in hosts))
    assert "w_precomputed" in test_precomputed_factors.tensors_of(kernel)
    np.testing.assert_array_equal(found.cpu().to(ttnn.ROW_MAJOR_LAYOUT).to_numpy(), a.astype("d") @ weights.T)


def test_phases_of_packed_weights(where):
    test_packed_factors.test_each_phase_has_a_gemm(where, "bfloat16", 4, False, with_infinity=False)
