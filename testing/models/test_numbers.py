"""NaN, dtypes and precision are torch's."""

import dis
import inspect
from math import inf, nan

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tilelang.pytorch.capture.aten import RULES
from tilelang.pytorch.capture.aten.rules import Rule

from .support import FLOAT_TARGETS, TENSIX, assert_same, both_ways, directly, random, through_dynamo


def keepers_of_nan(x):
    other = x.flip(1)
    activations = F.relu, F.relu6, F.hardtanh, F.hardsigmoid, F.hardswish, F.leaky_relu, F.softplus
    return (
        *(each(x) for each in activations),
        *(x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(0), x.clamp(other, other + 1), x.clamp(max=nan)),
        *(x.maximum(other), x.minimum(other), F.threshold(x, 0.5, 7)),
        *(x.amax(1), x.min(0).values, F.max_pool1d(x, 2), F.normalize(x)),
    )


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_nan_is_kept(target):
    x = torch.tensor([[nan, -2, 0.5, 3], [7, -1, 0, 1]])
    found = directly(keepers_of_nan, x, target=target)(x)
    torch.testing.assert_close(found, keepers_of_nan(x), equal_nan=True)


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_a_sum_converts_its_terms_first(target):
    def sums(x):
        return x.sum(dtype=torch.int32), (x * 70).sum(dtype=torch.int8), (x - x.mean() + 1).sum(dtype=torch.bool)

    x = torch.tensor([1.6] * 3)
    assert_same(
        directly(sums, x, target=target)(x), (torch.tensor(3).int(), torch.tensor(80).char(), torch.tensor(True))
    )


PROMOTIONS = {
    "a number is rounded to be compared": (lambda x: (x == 0.1, x > 0.1), torch.tensor([0.1, 0.2]).bfloat16()),
    "integers are compared as floats": (lambda x: (x > 1.5, x == x.half() + 0), torch.tensor([1, 2, 2049]).int()),
    "a number wraps": (lambda x: (x // 259, x == -1), torch.tensor([9, 255], dtype=torch.uint8)),
    "each step rounds before a jump": (lambda x: ((x * 3 + 1).int(), x * 3 > 765), torch.tensor([255.0]).bfloat16()),
    "a floor division is exact": (lambda x: x.div(0.1, rounding_mode="floor"), torch.tensor([1.0, -1, 0.35])),
    "a power of integers is exact": (lambda x: (x**9, 2 ** (4 * x), x**0), torch.tensor([7, -3]).int()),
    "a variance is summed wide": (lambda x: x.var(), torch.tensor([200.0, -200] * 4).half()),
    "so is each axis of a sum": (lambda x: x.sum((0, 2)), torch.tensor([[[4e4, 4e4]], [[-4e4, -3e4]]]).half()),
    "a norm takes its dtype": (lambda x: x.norm(dim=0, dtype=torch.float32), torch.tensor([300.0, 400]).half()),
    "a softmax too": (lambda x: x.softmax(0, dtype=torch.bfloat16), torch.tensor([300.0, 300.9, -inf])),
}


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize("name", PROMOTIONS)
def test_dtypes_are_promoted_as_in_torch(name, target):
    model, x = PROMOTIONS[name]
    assert_same(directly(model, x, target=target)(x), model(x))


def test_an_argument_that_a_rule_does_not_read_is_not_ignored(monkeypatch):
    monkeypatch.setitem(RULES, "avg_pool2d", Rule(lambda b, result, x, kernel_size: x, frozenset()))
    x = random(1, 2, 2)
    assert_same(directly(lambda x: F.avg_pool2d(x, 1, ceil_mode=False), x)(x), x)
    assert_same(directly(lambda x: F.avg_pool2d(x, 1, divisor_override=2), x)(x), x / 2)


def test_each_rule_reads_every_argument_that_it_takes():
    for name, rule in RULES.items():
        code = getattr(rule.function, "func", rule.function).__code__
        loaded = [x.argval for x in dis.get_instructions(code) if x.opname.startswith("LOAD")]
        read = {each for names in loaded for each in (names if isinstance(names, tuple) else [names])}
        assert set(list(inspect.signature(rule.function).parameters)[2:]) <= read, name


def test_an_embedding_checks_indices_that_the_device_computes():
    table, ids = nn.Embedding(4, 2), torch.tensor([1, 2], dtype=torch.int32)
    compiled = directly(lambda ids: table(ids + 1), ids)
    assert_same(compiled(ids), table(ids + 1))
    with pytest.raises(IndexError, match="has 4 rows, and is given the index 4"):
        compiled(ids + 1)


@both_ways
@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_autocast(compile, target):
    model, x = nn.Linear(8, 8), random(4, 8)
    compiled = compile(model, x, target=target)
    with torch.autocast("cpu"):
        found, expected = compiled(x), model(x)
    assert found.dtype == torch.bfloat16 and compiled(x).dtype == torch.float32
    assert_same(found, expected, 0.01)
    # The device's backward pass does not round its product to bfloat16 on the way to float32.
    assert_same(*(torch.autograd.grad(y.sum(), model.weight) for y in (found, expected)), 0.01)


@pytest.mark.parametrize(("compile", "dtype"), [(directly, torch.float16), (through_dynamo, torch.bfloat16)])
def test_autocast_within_a_model_and_within_operators(compile, dtype):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0), random(2, 3, 8)

    def model(x):
        with torch.autocast("cpu", enabled=False):
            wide = (x @ x.mT).float()
        return wide, layer(x), (x @ x.mT).float(), torch.einsum("bik,bjk->bij", x, x), torch.tensordot(x, x, ([2], [2]))

    def inside(x):
        with torch.autocast("cpu", dtype):
            return model(x)

    with torch.autocast("cpu", dtype):
        assert_same(compile(model, x)(x), model(x), 0.02)
    assert_same(compile(inside, x)(x), inside(x), 0.02)


def rotary(rates, positions):
    angles = (rates @ positions).transpose(-1, -2)
    return (torch.cat([angles, angles], -1) + 0.5).sin()


@pytest.mark.parametrize(
    ("model", "depth"),
    [
        (lambda rates, positions: (rates @ positions).cos(), 1),
        (rotary, 3),
        (lambda rates, positions: (rates @ positions @ torch.eye(8)).cos(), 2),
        (lambda rates, positions: F.conv1d(positions, rates[..., None]).sin(), 2),
        (lambda rates, positions: (rates @ (positions / 50)).exp().log(), 2),
    ],
)
def test_a_product_whose_error_is_magnified_is_exact(model, depth):
    rates, positions = random(16, depth).sigmoid() / depth, torch.arange(2000.0, 2000 + 8 * depth).view(depth, 8)
    found = directly(model, rates, positions, target=TENSIX)(rates, positions)
    torch.testing.assert_close(found, model(rates, positions), rtol=0, atol=1e-3)
