"""What the planner fuses across layers, in several spellings and at ragged shapes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from .support import TENSIX, DecodingStep, assert_same, directly, random, tiny_llama

both_targets = pytest.mark.parametrize("target", ["cpu", pytest.param(TENSIX, id="tenstorrent")])
GAIN, SHIFT = random(72), random(1, 72)


@torch.no_grad()
def check(model, *inputs, target, kernels, moves=0):
    """float32 may be off by 0.5%, as several products in a row round their operands to tf32."""
    compiled = directly(model, *inputs, target=target)
    assert_same(compiled(*inputs), model(*inputs), 0.02 if inputs[0].dtype == torch.bfloat16 else 0.005)
    report = compiled.report()
    assert report.counts["layers"] == kernels, str(report)
    if target is TENSIX:
        assert report.counts["moves_on_device"] <= moves, str(report)
    return compiled


def rms_norm(x):
    wide = x.float()
    return GAIN.to(x.dtype) * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def softmax(x):
    powers = (x - x.max(-1, keepdim=True).values).exp()
    return powers / powers.sum(-1)[..., None]


CHAINS = {
    "rms": (rms_norm, random(2, 37, 72).bfloat16()),
    "rms_of_single_rows": (rms_norm, random(5, 1, 72)),
    "rms_by_norm": (lambda x: x / (x.norm(dim=-1) / 72**0.5 + 1e-6).unsqueeze(-1) * (1 + GAIN), random(37, 72)),
    "layer": (
        lambda x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, False, keepdim=True) + 1e-5).sqrt() * GAIN + SHIFT,
        random(3, 5, 72) + 10,
    ),
    "softmax": (softmax, random(37, 72)),
    "masked_softmax": (
        lambda x: F.softmax(x.float().masked_fill(GAIN > 0, -torch.inf), -1).to(x.dtype),
        random(37, 72).bfloat16(),
    ),
    "norm_of_a_sum": (lambda x: F.layer_norm(x + x.sin(), (72,), GAIN) * 2, random(37, 72)),
    "one_number_a_row": (lambda x: (x * GAIN).sum(-1) / x.abs().amax(-1), random(2, 3, 72)),
}


@pytest.mark.parametrize(
    "name, target", [*((name, "cpu") for name in CHAINS), *((name, TENSIX) for name in ("layer", "masked_softmax"))]
)
def test_a_chain_along_rows_is_one_kernel(name, target):
    check(*CHAINS[name], target=target, kernels=1, moves=1)


def test_a_value_that_is_also_returned_ends_a_chain():
    def model(x):
        mean = (x * x).mean(-1, keepdim=True)
        return x * mean.rsqrt(), mean

    check(model, random(4, 9), target="cpu", kernels=3)


def test_a_rows_value_that_is_broadcast_down_the_columns_is_not_taken_for_a_rows():
    check(lambda x: x - (x * x).sum(-1), random(9, 9), target="cpu", kernels=2)


def half_split(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * torch.cat([cos, cos], -1) + torch.cat([-second, first], -1) * torch.cat([sin, sin], -1)


def by_halves(x, cos, sin):
    first, second = x.float().unflatten(-1, (2, -1)).unbind(-2)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).type_as(x)


def interleaved(x, cos, sin):
    turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return x * cos.repeat_interleave(2, -1) + turned * sin.repeat_interleave(2, -1)


def by_pairs(x, cos, sin):
    pairs = x.reshape(*x.shape[:-1], -1, 2)
    even, odd = pairs[..., 0], pairs[..., 1]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(3)


def partly(x, cos, sin):
    depth = x.shape[-1] // 2
    return torch.cat([half_split(x[..., :depth], cos[..., ::2], sin[..., ::2]), x[..., depth:]], -1)


def plain_attention(q, k, v, mask):
    return F.softmax((q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5).masked_fill(~mask, -1e4), -1) @ v


class Decoder(nn.Module):
    """Grouped queries, rotary embeddings and a gated MLP, with no norms."""

    def __init__(self, rotary, attention, depth, length):
        super().__init__()
        torch.manual_seed(0)
        self.rotary, self.attention, self.depth = rotary, attention, depth
        self.q, self.k, self.v = nn.Linear(40, 4 * depth), nn.Linear(40, 2 * depth, False), nn.Linear(40, 2 * depth)
        self.out, self.gate, self.up = nn.Linear(4 * depth, 40), nn.Linear(40, 70), nn.Linear(40, 70, False)
        self.angles = random(length, depth // 2)

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = (each(x).view(batch, length, -1, self.depth).transpose(1, 2) for each in (self.q, self.k, self.v))
        q, k = (self.rotary(each, self.angles.cos(), self.angles.sin()) for each in (q, k))
        k, v = k.repeat_interleave(2, 1), v[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
        heads = self.attention(q, k, v, torch.ones(length, length, dtype=torch.bool).tril())
        x = x + self.out(heads.transpose(1, 2).reshape(batch, length, -1))
        return F.silu(self.gate(x)) * self.up(x)


@pytest.mark.parametrize(
    "rotary, attention, depth, batch, length, target",
    [
        (half_split, F.scaled_dot_product_attention, 64, 2, 37, "cpu"),
        (by_halves, plain_attention, 32, 5, 1, "cpu"),
        (interleaved, plain_attention, 32, 1, 37, TENSIX),
        (by_pairs, F.scaled_dot_product_attention, 64, 3, 1, "cpu"),
        (partly, F.scaled_dot_product_attention, 16, 2, 5, "cpu"),
    ],
)
def test_a_decoder_layer_is_six_kernels_and_moves_nothing(rotary, attention, depth, batch, length, target):
    check(Decoder(rotary, attention, depth, length), random(batch, length, 40), target=target, kernels=6)


def test_a_gate_reads_its_halves_where_they_lie():
    both = nn.Linear(40, 192)
    check(lambda x: F.glu(both(x), -1), random(37, 40), target=TENSIX, kernels=2)


@both_targets
def test_plain_attention_gives_nan_to_a_query_that_sees_no_key(target):
    def model(q, k, bias):
        return torch.softmax(torch.tanh(q @ k.mT / 4) + bias, -1) @ k

    bias = random(5, 37)
    bias[2] = -torch.inf
    inputs = random(2, 5, 24), random(2, 37, 24), bias
    compiled = directly(model, *inputs, target=target)
    torch.testing.assert_close(compiled(*inputs), model(*inputs), atol=0.01, rtol=0, equal_nan=True)
    assert compiled.report().counts["layers"] == 1


def test_attention_whose_weights_are_returned_stays_apart():
    def model(q, k):
        weights = torch.softmax(q @ k.mT, -1)
        return weights @ k, weights

    check(model, random(2, 5, 8), random(2, 7, 8), target="cpu", kernels=3)


@both_targets
def test_attention_leaves_alone_the_rows_of_a_tensor_that_are_not_its_own(target):
    """Each sequence's last block of 37 rows reaches into the next."""

    def model(x):
        heads = (x * 2).view(2, 37, 2, 32).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).reshape(74, 64)

    x = random(74, 64) / 4
    x[37:40] = torch.nan
    assert_same(directly(model, x, target=target)(x)[:37], model(x)[:37], 0.004)


class NormedGate(nn.Module):
    def __init__(self, norm):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.gate, self.up = norm, nn.Linear(72, 50), nn.Linear(72, 50)

    def forward(self, x):
        x = self.norm(x)
        return F.silu(self.gate(x)) * self.up(x)


@pytest.mark.parametrize(
    "norm, rows, kernels",
    [
        (CHAINS["rms_by_norm"][0], 5, 1),
        (lambda x: F.rms_norm(x, (72,), GAIN), 37, 2),
        (lambda x: x * GAIN / (x * GAIN).square().sum(-1, keepdim=True).sqrt(), 5, 2),
    ],
)
def test_a_norm_of_a_few_rows_is_a_part_of_the_next_products(norm, rows, kernels):
    check(NormedGate(norm), random(rows, 72), target=TENSIX, kernels=kernels)


@torch.no_grad()
def test_a_step_of_llama_is_nine_kernels_a_layer_and_stays_close_at_low_precision():
    sizes = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 256, "initializer_range": 0.02}
    ours = DecodingStep(tiny_llama(**sizes).bfloat16(), 32, 32)
    theirs = DecodingStep(tiny_llama(**sizes).bfloat16().float(), 32, 32)
    tokens, keys = torch.arange(32)[:, None] * 7, torch.arange(32).repeat(32, 1, 1, 1)
    calls = [(tokens + at, torch.full((32, 1), at), keys <= at) for at in range(2)]
    options = {"math_fidelity": "HiFi2", "fp32_dest_acc_en": False, "math_approx_mode": True, "assume_finite": True}
    options |= {"bfloat4_weights": "*.gate_proj.*, *.up_proj.*", "bfloat8_weights": "*attn* *down* *.lm_head.*"}
    compiled = directly(ours, *calls[0], target=TENSIX, options=options)
    for call in calls:
        found, expected = compiled(*call), theirs(*call)
        assert (found - expected).norm() < 0.06 * expected.norm()  # a weight of the MLP keeps 3 bits
    assert sum(".layers.1." in each.module and each.where == "device" for each in compiled.layers) == 9
