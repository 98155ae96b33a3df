import pytest
import torch
from torch.utils import _pytree as pytree

import tilelang.pytorch

TENSIX = {"kind": "tenstorrent", "grid": [2, 2]}
FLOAT_TARGETS = ["reference", "cpu", pytest.param(TENSIX, id="tenstorrent")]


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def integers(*shape, reach=2):
    return torch.randint(-reach, reach + 1, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def with_integer_weights(model, reach=1):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data = torch.randint(-reach, reach + 1, parameter.shape).float()
    return model.eval()


def assert_same(found, expected, tolerance=0.0):
    """The same structure, dtypes and shapes, and errors within a share of each tensor's largest value."""
    (found, structure), (expected, wanted) = pytree.tree_flatten(found), pytree.tree_flatten(expected)
    assert structure == wanted
    for ours, theirs in zip(found, expected, strict=True):
        largest = (
            float(theirs.detach().double().nan_to_num(0, 0, 0).abs().max()) if isinstance(theirs, torch.Tensor) else 0
        )
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * largest)


def directly(model, *inputs, **options):
    return tilelang.pytorch.compile(model, inputs, **{"target": "reference", **options})


def through_dynamo(model, *inputs, dynamic=None, **options):
    torch.compiler.reset()
    compiled = torch.compile(model, backend="tilelang", dynamic=dynamic, options={"target": "reference", **options})
    compiled(*inputs)
    return compiled


both_ways = pytest.mark.parametrize("compile", [directly, through_dynamo])
