"""Runs a kernel on a target and on the reference, and compares them."""

import numpy as np

import tilelang
from tilelang.ir.numbers import numpy_dtype

# The largest error allowed, as a share of the largest value.
SIXTEEN_BIT, TF32, FLOAT32 = 2e-2, 2e-3, 1e-5


def random_inputs(kernel, seed=0, low=-1.0, high=1.0):
    rng = np.random.default_rng(seed)
    params = [param for position, param in enumerate(kernel.params) if position not in kernel.out_idx]
    return [rng.uniform(low, high, param.shape).astype(numpy_dtype(str(param.dtype))) for param in params]


def assert_close(found, expected, tolerance):
    assert found.dtype == expected.dtype and found.shape == expected.shape
    with np.errstate(invalid="ignore"):  # Wormhole's NaNs signal
        found, expected = found.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    scale = max(np.abs(expected[finite]).max(initial=0), 1e-30)
    error = np.abs(found[finite] - expected[finite]).max(initial=0) / scale
    assert error <= tolerance, f"the error is {error:.3g} of the largest value"


def assert_agrees(func, tolerance, inputs=None, out_idx=(-1,), target="tenstorrent", **keywords):
    """Compares the outputs, and the inputs too, since a kernel may write to them. Returns the compiled kernel."""
    kernel = tilelang.compile(func, out_idx=list(out_idx), target=target, **keywords)
    reference = tilelang.compile(func, out_idx=list(out_idx), target="reference")
    inputs = random_inputs(reference) if inputs is None else inputs
    results = []
    for run in (kernel, reference):
        given = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]
        outputs = run(*given)
        results.append([*(outputs if isinstance(outputs, list) else [outputs]), *given])
    for found, expected in zip(*results, strict=True):
        if isinstance(expected, np.ndarray):
            assert_close(found, expected, tolerance)
    return kernel
