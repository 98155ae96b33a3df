"""Attention's error against float64 stays within twice what exact functions give, and NaN still shows."""

from functools import cache

import numpy as np
import pytest

import tilelang
import tilelang.ops

from ..test_attention_kernels import attention, kernels, seen_by

TARGET = {"kind": "wormhole", "grid": [2, 2]}
SHAPE = (1, 384, 1, 64)

# What the queries are multiplied by, and what is added to the keys.
SCORES = {"plain": (1, 0), "large": (8, 0), "offset": (1, 16)}
# The errors' root mean square over the results', at commit 064311f. There all but the gemms had float32's precision.
EXACT_FUNCTIONS = {
    "float16": {"plain": 0.00101, "large": 0.00152, "offset": 0.00639},
    "bfloat16": {"plain": 0.00214, "large": 0.00204, "offset": 0.00383},
}


@cache
def compiled(dtype):
    """In float16 it is a kernel as written for a GPU, and in bfloat16 the library's."""
    if dtype == "float16":
        return tilelang.compile(
            kernels.forward(1, 1, 384, 64, causal=True, block_M=64, block_N=64), [-1], target=TARGET
        )
    return tilelang.ops.flash_attention.compile(*inputs_of(dtype), is_causal=True, layout="BSHD", target=TARGET)


def inputs_of(dtype, scale=1, offset=0):
    q, k, v = np.random.default_rng(0).standard_normal((3, *SHAPE))
    return [each.astype(dtype) for each in (q * scale, k + offset, v)]


def error_of(dtype, scores):
    inputs = inputs_of(dtype, *SCORES[scores])
    expected = attention(*inputs, seen_by(384, True))
    return np.linalg.norm(compiled(dtype)(*inputs).astype(np.float64) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize("dtype", EXACT_FUNCTIONS)
def test_the_error_is_within_twice_that_of_exact_functions(dtype, scores):
    assert error_of(dtype, scores) <= 2 * EXACT_FUNCTIONS[dtype][scores]


@pytest.mark.parametrize("dtype", EXACT_FUNCTIONS)
def test_a_nan_in_a_query_shows_in_its_row_alone(dtype):
    q, k, v = inputs_of(dtype)
    q[0, 200, 0, 5] = np.nan
    is_nan = np.isnan(compiled(dtype)(q, k, v).astype(np.float32))[0, :, 0]
    assert is_nan[200].all() and is_nan.sum() == 64
