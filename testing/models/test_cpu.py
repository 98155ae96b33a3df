"""What only the CPU target does with a model."""

import numpy as np
import pytest
import torch
from torch import nn

import tilelang.ops

from .support import assert_same, directly, random


@pytest.mark.parametrize(
    ("layer", "shape", "panels"),
    [
        (nn.Linear(70, 130), (1, 70), (3, 70, 64)),
        (nn.Linear(300, 64).bfloat16(), (3, 50, 300), (1, 300, 64)),
        (nn.Conv2d(5, 100, 3, 2, 1), (2, 5, 9, 11), (2, 3, 3, 5, 64)),
    ],
)
def test_weights_are_packed_in_panels(layer, shape, panels):
    model, x = nn.Sequential(layer, nn.ReLU()), random(*shape).to(layer.weight.dtype)
    compiled = directly(model, x, target="cpu")
    assert_same(compiled(x), model(x), 1e-5 if x.dtype == torch.float32 else 0.01)
    (kernel,) = [each.kernel for each in compiled.layers if each.kernel]
    assert tuple(kernel.params[1].shape) == panels


def test_a_repeated_call_takes_arrays_that_lie_otherwise():
    x, y = (random(rows, 8).numpy() for rows in (8, 16))
    add = tilelang.ops.add.compile(x, x, target="cpu")
    for a, b in (x, x), (x, y[8:]), (x.T, x), (x, y[::2]), (x, x):
        np.testing.assert_array_equal(add(a, b), a + b)
    with pytest.raises(ValueError, match="dtype"):
        add(x, x.view(np.int32))
