"""Scalar functions over their whole range. test_real_functions.py runs some of this on the real stack."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.ir.calls import chain, sfpu

from . import sweep
from .call_kernels import unary

ANGLES = np.array([6.7e8, -1e15, 7.729179e28], np.float32)  # no float32 is nearer a multiple of pi / 2 than the last


@pytest.fixture
def where():
    return {"target": {"kind": "tenstorrent", "grid": [1, 1]}, "execution_backend": "sim"}


def assert_within_bounds(names, form, dtype, count, where):
    worst = sweep.sweep(names, form, dtype, count, **where)
    assert worst.keys() == set(names)
    assert sweep.beyond_bounds(worst, dtype) == {}


def test_every_function_on_whole_tiles(where):
    assert_within_bounds(sweep.FUNCTIONS, sweep.on_tiles, "float32", sweep.TILE, where)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_functions_that_differ_in_16_bits(where, dtype):
    names = ["exp", "exp2", "exp10", "tanh", "sin", "cos", "tan", "to float16", "x % y", "x * y", "max"]
    assert_within_bounds(names, sweep.on_tiles, dtype, sweep.TILE, where)


def errors_without_guards(names, dtype, where, **options):
    """With `assume_finite`: for each function, which arguments are NaN, and each result's error."""
    options = {"assume_finite": True, **options}
    for name, given, found, wanted in sweep.results(names, sweep.on_tiles, dtype, sweep.TILE, **where, options=options):
        yield name, np.isnan(given).any(axis=0), sweep.least_errors(found, wanted)


def test_the_cheaper_calls_are_wrong_for_nan_alone(where):
    for name, is_nan, errors in errors_without_guards(sweep.CHEAPER, "float32", where):
        assert errors[~is_nan].max() <= sweep.bound(name, "float32"), name
        assert errors[is_nan].any() == (name != "tanh"), name  # only its fit loses NaN


def test_functions_of_statistics(where):
    assert_within_bounds(sweep.OF_STATISTICS, sweep.on_statistics, "float32", 128, where)


def test_the_sine_of_a_large_angle(where):
    angles = np.resize(ANGLES, (32, 32))
    (found,) = tilelang.compile(unary("sin"), [-1], **where)(angles, angles)
    np.testing.assert_array_max_ulp(found, np.sin(angles.astype(np.float64)).astype(np.float32), 2)


def test_the_cosine_of_a_large_angle_in_scalar_code(where):
    @T.prim_func
    def in_order(X: T.Tensor(ANGLES.shape, "float32"), Y: T.Tensor(ANGLES.shape, "float32")):
        with T.Kernel(1):
            i = T.alloc_var("int32")
            while i < ANGLES.size:
                Y[i] = T.cos(X[i])
                i += 1

    found = tilelang.compile(in_order, [-1], **where)(ANGLES)
    np.testing.assert_array_max_ulp(found, np.cos(ANGLES.astype(np.float64)).astype(np.float32), 2)


def test_nans_that_are_summed_on_the_fpu_are_positive(where):
    names = ["exp", "exp2", "sigmoid", "abs", "x * x"]
    for name, _, found, _ in sweep.results(names, sweep.on_tiles, "float32", sweep.TILE, **where):
        assert np.isnan(found).any() and not np.signbit(found[np.isnan(found)]).any(), name


def test_a_call_that_is_right_for_nan_can_stand_in_for_its_cheap_one():
    for cheap, right in sfpu.WITH_NAN.items():
        assert (right.params, right.yields) == (cheap.params, cheap.yields)
        assert right in chain.STEPS or cheap not in chain.STEPS


def test_the_sweep_notices_a_wrong_class_and_a_wrong_bit():
    expected = np.float32([np.nan, np.inf, 1, 1, 1e-40, 1e-37])
    found = np.float32([np.inf, -np.inf, np.nan, 1 + 2**-22, 0, 0])
    *errors, last = sweep.errors(found, expected)
    assert errors == [np.inf, np.inf, np.inf, 2, 0] and last > 1e6
