"""Each rule for one of torch's operators, against torch."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tilelang.pytorch

from .support import FLOAT_TARGETS, assert_same, directly, random


def with_statistics(norm):
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2), nn.init.normal_(norm.weight)
    return norm


ACTIVATIONS = "relu relu6 gelu silu sigmoid tanh elu leaky_relu softplus mish hardswish hardsigmoid hardtanh selu"
IMAGES = (2, 4, 7, 6)
CASES = {
    "activations": (lambda: lambda x: [getattr(F, name)(4 * x) for name in ACTIVATIONS.split()], (3, 5)),
    "arithmetic": (
        lambda: (
            lambda x: (
                torch.add(x, x[0], alpha=2) * (1 - x) / (x.abs() + 1) ** 1.5 - x**3 + 2**x,
                torch.where(x > 0, x.clamp(max=0.5), -1.0).masked_fill((x < -1) & ~(x < -2), float("-inf")),
                x.half().float() + (x > 0) + torch.div(4 * x, 3, rounding_mode="floor") + torch.ones_like(x),
                (x * 9).int() * 3 - 1,
            )
        ),
        (3, 5),
    ),
    "views": (
        lambda: (
            lambda x: (
                (y := x.exp()).permute(2, 0, 1)[1:, -1, ::2].flatten(),
                torch.stack(y.chunk(2, 2), -1).squeeze(),
                torch.cat([y[:, :1].expand(-1, 4, -1), x], 1).mT,
                F.pad(y, (1, -1, 0, 2), value=3.0),
                y.flip(1)[:, torch.tensor([2, 0])].repeat(2, 1, 1),
                y.unbind(0)[1],
                x,
            )
        ),
        (2, 3, 4),
    ),
    "products": (
        lambda: (
            lambda x: (
                x @ x.mT,
                x[0] @ x[1, 0],
                x[0, 0] @ x.mT,
                torch.einsum("bij,kj->bki", x, x[0]),
                torch.addmm(x[0, 0, :3], x[0], x[1].T, alpha=2),
            )
        ),
        (2, 3, 4),
    ),
    "reductions": (
        lambda: (
            lambda x: (
                x.sum((0, 2)),
                x.mean(),
                x.amax(1, True),
                x.min(-1).values,
                x.var(1),
                F.normalize(x),
                (x > 0).sum(1),
            )
        ),
        (2, 3, 4),
    ),
    "softmax and norms": (
        lambda: (
            lambda x: (
                x.softmax(1),
                x.log_softmax(-1),
                F.layer_norm(x, (3, 4)),
                F.rms_norm(x, (4,)),
                F.group_norm(x, 3, torch.arange(3.0)),
            )
        ),
        (2, 3, 4),
    ),
    "convolutions": (
        lambda: nn.Sequential(
            nn.Conv2d(4, 6, (3, 2), padding="same", dilation=(1, 2), groups=2),
            with_statistics(nn.BatchNorm2d(6)),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            with_statistics(nn.BatchNorm2d(6)),
            nn.AvgPool2d(2, 1, 1),
            nn.Conv2d(6, 4, 3, 2, 1, bias=False, padding_mode="reflect"),
            nn.Flatten(2),
            nn.Conv1d(4, 3, 2, 2),
            nn.AdaptiveAvgPool1d(1),
        ),
        IMAGES,
    ),
    "attention": (
        lambda: (
            lambda x: (
                F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True),
                F.scaled_dot_product_attention(x[0], x[1], x[1], x[0, 0, :, :1].expand(7, 7), scale=0.3),
                F.scaled_dot_product_attention(*[x.exp().transpose(1, 2)] * 3),
            )
        ),
        IMAGES,
    ),
    "torch's encoder layer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (2, 5, 8)),
}


@pytest.mark.parametrize("name", CASES)
def test_operators(name):
    torch.manual_seed(0)
    make, shape = CASES[name]
    model, x = make(), random(*shape)
    model = model.eval() if isinstance(model, nn.Module) else model
    assert_same(tilelang.pytorch.compile(model, x, target="reference")(x), model(x), 1e-5)


@pytest.mark.parametrize(
    ("layer", "shape", "is_folded"),
    [
        (lambda: nn.Conv2d(3, 8, 7, 2, 3), (1, 3, 9, 70), True),
        (lambda: nn.Conv2d(3, 8, 4, 4), (2, 3, 9, 13), True),
        (lambda: nn.Conv2d(2, 8, (3, 2), (1, 3), (2, 1), dilation=2), (1, 2, 5, 11), True),
        (lambda: nn.Conv2d(16, 16, 3, 1, 1), (3, 16, 3, 5), False),
    ],
)
def test_first_layers_and_narrow_images_on_tenstorrent(layer, shape, is_folded):
    torch.manual_seed(0)
    model, x = layer().eval(), random(*shape)
    compiled = tilelang.pytorch.compile(model, x, target={"kind": "wormhole", "grid": [2, 2]})
    assert_same(compiled(x), model(x), 2e-3)
    assert any("side by side" in step for step in compiled.report().host_work) == is_folded


@pytest.mark.parametrize("target", FLOAT_TARGETS)
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_a_max_pool_of_integers(target, dtype):
    x = (torch.arange(2 * 5 * 5).reshape(1, 2, 5, 5) * 7 % 50 - 100).to(dtype)
    pool = nn.MaxPool2d(3, 2, padding=1)
    assert_same(directly(pool, x, target=target)(x), pool(x), 0)
