"""Models as integer layers. The reference target runs TinyTPU's saturating and quantised ones, and compiles sooner."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tilelang.pytorch import UnsupportedModel, compile

from .support import assert_same, directly, integers, random, with_integer_weights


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


def filled(module, value):
    for parameter in module.parameters():
        parameter.data.fill_(value)
    return module


TENS = torch.full((4, 4), 10.0)


def test_only_the_user_or_the_model_saturates():
    model = filled(nn.Linear(4, 4, bias=False), 10)
    assert_same(compile(model, TENS, target="tinytpu")(TENS), torch.full((4, 4), 400.0))
    assert_same(torch.compile(model, backend="tilelang", options={"target": "tinytpu"})(TENS), model(TENS))
    asked = compile(model, TENS, target="tinytpu", saturate=True)
    clamped = compile(nn.Sequential(model, nn.Hardtanh(-128, 127)), TENS, target="tinytpu")
    for compiled in asked, clamped:
        assert_same(compiled(TENS), torch.full((4, 4), 127.0))
    assert asked.report().cycles == clamped.report().cycles


def test_a_layer_that_cannot_leave_int8_is_stored_as_int8():
    model, x = nn.Linear(4, 4, bias=False), integers(4, 4, reach=127)
    model.weight.data = torch.eye(4).flip(0)
    compiled = compile(model, x, target="tinytpu", options={"mapping": "baseline"})
    assert compiled.layers[0].spec.output.dtype == "int8"
    assert_same(compiled(x), x.flip(1))


def test_wide_results_feed_later_layers():
    model = with_integer_weights(nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.Linear(4, 4)), 16)
    x = torch.cat([integers(2, 4, reach=127), 127 * model[0].weight[:1].sign(), torch.full((1, 4), -128.0)]).detach()
    compiled = compile(model, x, target="tinytpu")
    assert [layer.spec.inputs[0].digits for layer in compiled.layers] == [None, 2, 3]
    assert_same(compiled(x), model(x))
    assert any(step.startswith("split X into 3 int8 digits") for step in compiled.report().host_work)


W = integers(4, 4, reach=20)
WIDE = {
    "add": lambda x: x + x,
    "neg": lambda x: -x,
    "factor": lambda x: 100 * x - 3,
    "bias": lambda x: F.linear(x, torch.eye(4), torch.full((4,), 70000.0)),
    "residual": lambda x: F.relu((y := 3 * x) @ W - 2 * y),
    "two activations": lambda x: (2 * x) @ (3 * x).T,
    "constant on the left": lambda x: W @ (2 * x),
    "clamps": lambda x: ((2 * x).clamp(-200, 150), (2 * x).clamp(max=127), F.relu6(x), x.clamp(300, 200)),
    "cat and pad": lambda x: F.pad(torch.cat([x, 5 * x]), (0, 1), value=1000) + 1,
    "moves": lambda x: F.relu((9 * x).T.flip(0)[1:]),
    "upsampling": lambda x: F.interpolate((9 * x)[None, None], scale_factor=2),
    "pool": lambda x: F.max_pool2d((x - 1000)[None], 2, padding=1),
    "convolution": lambda x: F.conv2d((x + 200)[None, None], W[None, None, :3, :3], padding=1),
    "int8 wraps": lambda x: F.relu((3 * x).to(torch.int8) @ W.to(torch.int8)),
    "int16 wraps": lambda x: (100 * (100 * x.short()).clamp(min=-5000)).float() + 1,
    "bfloat16 rounds": lambda x: (5 * x).bfloat16().float() - 5 * x,
}


@pytest.mark.parametrize("name", WIDE)
def test_each_kind_of_layer_computes_what_torch_does(name):
    x = integers(4, 4, reach=127)
    x[0, 0], x[3, 3] = -128, 127
    assert_same(compile(WIDE[name], x, target="tinytpu")(x), WIDE[name](x))


@pytest.mark.parametrize("target", ["tinytpu", "cpu", "wormhole"])
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32])
def test_tensors_of_integers_wrap_as_in_torch(target, dtype):
    x = TENS.to(dtype)
    expected = {torch.int8: -112, torch.uint8: 144, torch.int32: 400}[dtype]
    found = compile(lambda x: (x @ x, F.relu(x @ x).float()), x, target=target)(x)
    assert_same(found, (torch.full((4, 4), expected, dtype=dtype), torch.full((4, 4), max(expected, 0.0)).float()))


def test_sums_past_32_bits_are_refused_at_their_layer_for_the_inputs_that_reach_them():
    model = filled(nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3))), 127).double()
    compiled = compile(model, ones := torch.ones(4, 4).double(), target="tinytpu")
    assert_same(compiled(ones), ones * 508**3)
    with pytest.raises(ValueError, match=r"the sums of linear_2 do not fit the device's 32 bits.*saturate=True"):
        compiled(17 * ones)


def test_a_mapping_without_wide_programs_refuses_the_calls_that_need_them():
    ones = torch.ones(4, 8)
    compiled = compile(filled(nn.Linear(8, 8, bias=False), 10), ones, target="tinytpu", options={"mapping": "baseline"})
    assert_same(compiled(ones), 80 * ones)
    assert "check that nothing saturated (linear)" in compiled.report().host_work
    with pytest.raises(ValueError, match=r"linear reaches -128, where int8 saturates.*pass saturate=True"):
        compiled(-2 * ones)
    # torch wraps -160 to 96 before the ReLU, which must not hide that the sum left int8.
    x, weights = ones.char(), torch.full((8, 8), -20, dtype=torch.int8)
    with pytest.raises(ValueError, match="matmul reaches -128"):
        compile(lambda x: F.relu(x @ weights), x, target="tinytpu", options={"mapping": "baseline"})(x)


def test_a_clamp_brings_a_result_of_torch_into_int8():
    def model(x):
        return (x @ W).abs().clamp(0, 100) @ W

    assert_same(compile(model, TENS, target="tinytpu", fallback=True)(TENS), model(TENS))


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


def test_a_factor_that_no_spec_can_hold_is_refused_at_its_node():
    with pytest.raises(UnsupportedModel, match=r"mul .*factor"):
        directly(lambda x: x * 10_000_001, integers(4, 4), saturate=True)
