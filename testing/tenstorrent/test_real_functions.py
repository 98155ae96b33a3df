"""test_functions.py on the real stack, for the functions with code of our own. The benchmark sweeps them all."""

import numpy as np
import pytest

from . import sweep, test_functions
from .test_functions import assert_within_bounds, errors_without_guards

pytestmark = pytest.mark.real_stack

GROUPS = {
    "long": (["cos", "tan", "exp10", "pow", "fmod", "hypot", "x % y"], "float32"),
    "short": (
        ["1 / x", "rsqrt", "erf", "max(x, 0)", "x <= 0", "isfinite", "to bfloat16", "to int32", "min"],
        "float32",
    ),
    "quintics": (["exp", "exp2"], "float32"),
    "fits": (["exp", "exp2", "tanh"], "bfloat16"),
}


@pytest.fixture
def where(arch):
    return {"target": {"kind": "tenstorrent", "arch": arch, "grid": [1, 1]}, "execution_backend": "ttnn"}


@pytest.mark.parametrize("group", GROUPS)
def test_whole_range(where, group):
    names, dtype = GROUPS[group]
    assert_within_bounds(names, sweep.on_tiles, dtype, sweep.TILE, where)


@pytest.mark.parametrize(
    ("names", "dtype", "options"),
    [
        (sweep.CHEAPER[3:], "float32", {}),
        (["exp", "tanh"], "bfloat16", {}),
        (["exp", "tanh"], "float32", {"math_approx_mode": True}),
    ],
)
def test_our_simulator_is_no_kinder(where, names, dtype, options):
    ours = errors_without_guards(names, dtype, where | {"execution_backend": "sim"}, **options)
    theirs = errors_without_guards(names, dtype, where, **options)
    for (name, is_nan, simulated), (_, _, real) in zip(ours, theirs, strict=True):
        assert np.isinf(simulated[np.isinf(real)]).all(), name
        assert options or real[~is_nan].max() <= sweep.bound(name, dtype), name


test_functions_of_statistics = test_functions.test_functions_of_statistics
test_the_sine_of_a_large_angle = test_functions.test_the_sine_of_a_large_angle
test_the_cosine_of_a_large_angle_in_scalar_code = test_functions.test_the_cosine_of_a_large_angle_in_scalar_code
test_nans_that_are_summed_on_the_fpu_are_positive = test_functions.test_nans_that_are_summed_on_the_fpu_are_positive
