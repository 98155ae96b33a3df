"""NaN goes where torch sends it and nowhere else, and a product is exact when asked. The real stack runs these too."""

import ml_dtypes
import numpy as np
import pytest

from tilelang import ops

from ..compare import FLOAT32, SIXTEEN_BIT, TF32, assert_close


def test_nan_of_either_sign_wins(where):
    a = np.float32([np.nan, -np.nan, 1, -2, -3, np.inf, 5])
    b = np.float32([1, 1, np.nan, -np.nan, 4, 0, -np.inf])
    np.testing.assert_array_equal(ops.relu(a, **where), np.maximum(a, 0))
    np.testing.assert_array_equal(ops.maximum(a, b, **where), np.maximum(a, b))
    np.testing.assert_array_equal(ops.minimum(a, b, **where), np.minimum(a, b))


def test_nan_wins_against_a_number_and_in_a_layer(where):
    a = np.float32([[np.nan, 2], [-3, 2]])
    np.testing.assert_array_equal(ops.minimum(1, a, **where), np.minimum(1, a))
    assert np.isnan(ops.maximum(a, float("nan"), **where)).all()
    layer = ops.linear(np.eye(2, dtype="f"), np.eye(2, dtype="f"), a[0], "relu", **where)
    np.testing.assert_array_equal(layer, [[np.nan, 2], [np.nan, 3]])


def attend(q, k, v, seen=True):
    scores = np.where(seen, q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float32, 2 * TF32), (ml_dtypes.bfloat16, SIXTEEN_BIT)]
)  # two products
@pytest.mark.parametrize("hidden_by", ["lengths", "mask", "causality"])
def test_keys_that_no_query_sees_may_be_nan(where, hidden_by, dtype, tolerance):
    q, k, v = (np.random.default_rng(n).normal(size=(1, 1, n, 32)).astype(dtype) for n in (20, 40, 40))
    k[:, :, 20:] = v[:, :, 20:] = np.nan
    keywords = {
        "lengths": {"key_lengths": np.int32([20])},
        "mask": {"attn_mask": np.arange(40) < 20},
        "causality": {"is_causal": True},
    }[hidden_by]
    seen = np.tri(20, dtype=bool) if hidden_by == "causality" else True
    expected = attend(*(each[:, :, :20].astype("f") for each in (q, k, v)), seen)
    assert_close(ops.flash_attention(q, k, v, **keywords, **where), expected.astype(dtype), tolerance)


def test_an_outer_product_is_exact(where):
    rates, positions = np.float32([[1], [0.7498942], [0.5623413]]), np.arange(1990, 2030, dtype="f")[None]
    np.testing.assert_allclose(ops.matmul(rates, positions, **where), rates * positions, rtol=2e-7)


def test_an_exact_product_keeps_float32(where):
    x, weight, bias = (np.random.default_rng(0).normal(size=shape).astype("f") for shape in [(33, 3), (20, 3), 20])
    assert_close(ops.linear(x, weight, bias, exact=True, **where), x @ weight.T + bias, FLOAT32)
