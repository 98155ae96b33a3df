"""Random numbers and reductions across threads on the real stack."""

import numpy as np
import pytest

import tilelang

from ..language import test_random
from ..reductions import test_allreduce
from . import test_real_bits
from .simulated import assert_model_is_near, timed_target

pytestmark = pytest.mark.real_stack

where = test_real_bits.where

test_known_answers = test_random.test_known_answers
test_draws_in_scalar_code = test_random.test_draws_steer_and_scatter


def test_dropout(arch):
    x = np.random.default_rng(0).uniform(1, 2, (128, 128)).astype("float32")
    kernel = tilelang.compile(test_random.dropout(*x.shape, (32, 64)), -1, "ttnn", timed_target(arch))
    np.testing.assert_array_equal(kernel(x, -3), np.where(test_random.kept(x.shape, (32, 64), 128, -3), x * 2, 0))
    assert_model_is_near(kernel, 0.15, x, -3)


def test_a_gemv(where):
    test_allreduce.test_a_gemv(where, (2, 32, 8, 1))
