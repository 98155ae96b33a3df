"""Wrapped rows, and the choices of a chain, on the real stack."""

import pytest

import tilelang

from .simulated import assert_model_is_near, timed_target
from .wrapped_kernels import (
    check_choices,
    check_greatest_few,
    check_integer_totals,
    choices,
    greatest_few,
    integer_totals,
    is_wrapped,
)

pytestmark = pytest.mark.real_stack


def test_a_top_k_on_four_cores(arch):
    kernel = tilelang.compile(greatest_few(30, 128, 6), [1, 2], "ttnn", timed_target(arch))
    assert is_wrapped(kernel)
    check_greatest_few(kernel, 30, 128, 6)
    assert_model_is_near(kernel, 0.15)


def test_integers_in_blocks_of_four_rows(arch):
    kernel = tilelang.compile(integer_totals(16, 240), [-1], "ttnn", timed_target(arch))
    assert is_wrapped(kernel)
    check_integer_totals(kernel, 16, 240)
    assert_model_is_near(kernel, 0.15)


def test_choices(arch):
    kernel = tilelang.compile(choices(), [-1], "ttnn", timed_target(arch, (1, 1)))
    check_choices(kernel)
    assert_model_is_near(kernel, 0.15)
