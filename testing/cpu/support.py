import numpy as np

import tilelang
from tilelang.ir.numbers import convert

TWO_THREADS = {"num_threads": 2}


def whole_numbers(shape, dtype="float32", seed=0, most=4):
    """Their sums and products are exact, so that no order of adding can excuse a difference."""
    return convert(np.random.default_rng(seed).integers(-most, most + 1, shape), dtype)


def assert_as_reference(func, *inputs):
    """Runs on copies of all the parameters, twice on the cpu, and compares every tensor. Returns the cpu's kernel."""

    def outcome(kernel):
        values = [value.copy() if isinstance(value, np.ndarray) else value for value in inputs]
        try:
            kernel(*values)
        except tilelang.SimulationError as error:
            return str(error).partition("\n")[2]  # the line
        return [value.astype(np.float64) for value in values if isinstance(value, np.ndarray)]

    kernel = tilelang.compile(func, target="cpu", options=TWO_THREADS)
    expected = outcome(tilelang.compile(func, target="reference"))
    for _ in range(2):
        np.testing.assert_equal(outcome(kernel), expected)
    return kernel


def is_threaded(kernel):
    return "tvm_parallel_lambda" in kernel.get_kernel_source()
