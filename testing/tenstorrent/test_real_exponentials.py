"""test_exponentials.py on the real stack."""

import numpy as np
import pytest

import tilelang

from . import test_exponentials, test_real_functions
from .simulated import assert_model_is_near, timed_target

pytestmark = pytest.mark.real_stack

where = test_real_functions.where

test_nan_and_overflow_show = test_exponentials.test_nan_and_overflow_show
test_a_short_exponential_has_13_bits = test_exponentials.test_a_short_exponential_has_13_bits
test_an_approximate_exponential = test_exponentials.test_an_approximate_exponential
test_powers_of_two_are_exact = test_exponentials.test_powers_of_two_are_exact


def test_weights_of_scores_agree_with_our_simulator_and_our_model(arch):
    func, (x, top) = test_exponentials.weights(64, 256, "bfloat16"), test_exponentials.scores(64, 256)
    ours, real = (
        tilelang.compile(func, [-1], backend, timed_target(arch, (1, 1)), options={"assume_finite": True})
        for backend in ("sim", "ttnn")
    )
    np.testing.assert_array_equal(real(x, top).view(np.uint16), ours(x, top).view(np.uint16))
    assert_model_is_near(real, 0.15)


def test_a_short_sigmoid(where):
    test_exponentials.test_a_short_sigmoid_is_within_its_last_place(where, "bfloat16")
