"""Models as int8 layers. The reference target runs the same layers as TinyTPU, and compiles them far sooner."""

import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tilelang.pytorch import SaturationWarning, UnsupportedModel, compile

from .support import assert_same, integers, random, with_integer_weights


class Residual(nn.Module):
    def __init__(self, norm=nn.Identity):
        super().__init__()
        self.inner = nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), norm(2), nn.ReLU(), nn.Conv2d(2, 2, 1))
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(F.max_pool2d(F.relu(self.inner(x) + x), 3, 2, 1).flatten(1))


def test_a_residual_network_is_exact_on_tinytpu():
    model, x = with_integer_weights(Residual()), integers(1, 2, 4, 4)
    compiled = compile(model, x, target="tinytpu", options={"layout": "standard"})
    assert [layer.ops for layer in compiled.layers] == [
        ("conv2d", "relu"),
        ("conv2d", "add", "relu"),
        ("max_pool2d",),
        ("linear",),
    ]
    assert_same(compiled(x), model(x))
    assert any(step.startswith("gather the windows") for step in compiled.report().host_work)


def test_sums_of_any_shape():
    weights = integers(2, 4, 3)

    def model(x, y):
        product = x @ weights - 2 * y + torch.arange(3.0) + 1
        return (
            product,
            3 - F.relu(-x),
            torch.cat([product.mT, x.mT], 1)[:, 1:],
            (x @ x.mT).clamp(-128, 127),
            x[0, 0] + x[1, 0],
        )

    inputs = integers(2, 5, 4), integers(5, 1)
    assert_same(compile(model, inputs, target="reference", saturate=True)(*inputs), model(*inputs))


def test_saturation_warns_unless_the_model_or_the_user_asks_for_it():
    model, x = with_integer_weights(nn.Linear(4, 4, bias=False), 8), integers(4, 4, reach=100)
    options, clipped = {"mapping": "baseline"}, model(x).clamp(-128, 127)
    with pytest.warns(SaturationWarning, match="outputs of linear"):
        assert_same(compile(model, x, target="tinytpu", options=options)(x), clipped)
    with warnings.catch_warnings():
        warnings.simplefilter("error", SaturationWarning)
        compile(model, x, target="tinytpu", options=options, saturate=True)(x)
        compile(nn.Sequential(model, nn.Hardtanh(-128, 127)), x, target="tinytpu", options=options)(x)


def test_nothing_is_rounded_unasked():
    model, x = with_integer_weights(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4))), integers(4, 4)
    with pytest.raises(ValueError, match=r"input must hold integers from -128 to 127, but holds 0\.5"):
        compile(model, x, target="reference", saturate=True)(torch.full((4, 4), 0.5))
    model[0].weight.data[1, 1], model[1].bias.data[0], model[2].weight.data[0, 0] = 0.25, 0.5, 128
    with pytest.raises(UnsupportedModel, match=r"(?s)one is 0\.25.*one is 0\.5.*one is 128; pass quantize=True"):
        compile(model, x, target="tinytpu")


def test_a_quantised_network_is_near_its_floats_and_keeps_its_scales():
    torch.manual_seed(0)
    model, x = Residual(nn.BatchNorm2d).eval(), random(16, 2, 4, 4)
    compiled = compile(model, x[:2], target="reference", quantize=True, calibration=x.split(8))
    assert [layer.ops for layer in compiled.layers][:2] == [("conv2d", "batch_norm", "relu"), ("conv2d", "add", "relu")]
    assert_same(compiled(x[:8]), model(x[:8]), 0.03)  # four roundings to 8 bits
    assert_same(compiled(x[:2]), compiled(x[:8])[:2])


def test_quantised_sums_averages_and_torch_between_layers():
    torch.manual_seed(0)
    linear = nn.Linear(6, 6)
    linear.weight.data[0] *= 1e-9

    def model(x):
        y = F.relu6(4 * x - x.flip(0) / 3 + 0.5)
        return -linear(F.avg_pool2d(y, 2).flatten(1).tanh())

    x = random(4, 1, 4, 6)
    assert_same(compile(model, x, target="reference", quantize=True, fallback=True)(x), model(x), 0.03)
