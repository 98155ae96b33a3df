"""The kernels for scatters, top-k and running sums, on ttnn tensors."""

import numpy as np
import pytest

from tilelang.ops.index_op import plan_gather, plan_scatter
from tilelang.ops.operands import Operand
from tilelang.ops.order_op import plan_best, plan_position
from tilelang.ops.scan_op import plan_cumsum
from tilelang.targets.resolve import resolve_target

from ..tenstorrent.conftest import arch, device, ttnn  # noqa: F401

pytestmark = pytest.mark.real_stack

X = np.random.default_rng(0).integers(-9, 9, (5, 40)).astype("float32")
PLACES = np.array([3, 0, 3, 3, 4], np.int32)[:, None]


@pytest.fixture
def run(ttnn, arch):  # noqa: F811
    target = resolve_target({"kind": "tenstorrent", "arch": arch, "grid": [2, 1]})
    memory = target.backend.memory("ttnn", target.description)

    def run(plan, arrays, dtype):
        operands = [Operand(x.shape, x.dtype.name, target.tile, at) for at, x in enumerate(arrays)]
        return memory.download(plan(*operands).compile(target, None, "ttnn")(*map(memory.upload, arrays)), dtype)

    return run


def test_repeated_rows_add_up(run):
    found = run(lambda *tensors: plan_scatter(*tensors, 0, X.shape, "sum"), [X, PLACES, X], "float32")
    expected = X.copy()
    np.add.at(expected, PLACES[:, 0], X)
    np.testing.assert_array_equal(found, expected)


def test_a_gather_gives_zero_for_a_negative_index(run):
    found = run(lambda *tensors: plan_gather(*tensors, 1, (5, 1)), [X, PLACES - 1], "float32")
    np.testing.assert_array_equal(found, np.take_along_axis(X, PLACES - 1, 1) * (PLACES > 0))


def test_the_first_nan_is_the_greatest(run):
    x = X.copy()
    x[1, [7, 35]] = np.nan
    np.testing.assert_array_equal(run(lambda x: plan_position("max", x, 1), [x], "int32")[:, 0], x.argmax(1))


@pytest.mark.parametrize(("rows", "count"), [(5, 2), (1, 8)], ids=["by rounds", "by counting"])
def test_top_k(run, rows, count):
    x = X[:rows, :30].copy()
    _, places = run(lambda x: plan_best(x, count, True), [x], "int32")
    np.testing.assert_array_equal(places, np.argsort(-x, kind="stable")[:, :count])


def test_cumsum(run):
    np.testing.assert_array_equal(run(lambda x: plan_cumsum(x, 1), [X], "float32"), X.cumsum(1))
