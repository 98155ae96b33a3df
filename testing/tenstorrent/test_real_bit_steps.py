"""test_bit_steps.py and test_lane_moves.py on the real stack."""

import pytest

from . import test_bit_steps, test_lane_moves, test_real_bits

pytestmark = pytest.mark.real_stack

where = test_real_bits.where

test_rounding_to_a_small_float = test_bit_steps.test_rounding_to_a_small_float
test_the_bits_of_small_floats = test_bit_steps.test_the_bits_of_small_floats
test_the_bits_of_other_floats = test_bit_steps.test_the_bits_of_other_floats
test_integer_steps = test_bit_steps.test_integer_steps
test_moves_keep_every_bit = test_lane_moves.test_moves_keep_every_bit
test_nibbles_with_scales = test_lane_moves.test_nibbles_with_a_scale_for_each_group_are_read_from_tensors
