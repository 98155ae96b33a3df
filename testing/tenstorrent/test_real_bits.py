"""test_bits.py on the real stack."""

import pytest

from . import test_bits

pytestmark = pytest.mark.real_stack


@pytest.fixture
def where(arch):
    return {"target": {"kind": "tenstorrent", "arch": arch, "grid": [1, 1]}, "execution_backend": "ttnn"}


test_bfloat16_moves = test_bits.test_bfloat16_moves
test_other_moves = test_bits.test_other_moves
test_an_element_that_is_not_stored_keeps_its_bits = test_bits.test_an_element_that_is_not_stored_keeps_its_bits
test_what_is_computed_beside_a_move_is_rounded = test_bits.test_what_is_computed_beside_a_move_is_rounded
test_a_wider_state_carries_bits_round_a_loop = test_bits.test_a_wider_state_carries_bits_round_a_loop
test_scalar_code_gathers_bits = test_bits.test_scalar_code_gathers_bits
