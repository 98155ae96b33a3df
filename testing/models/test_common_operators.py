"""Indices, orders, losses and the less usual image layers, against torch."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from .support import TENSIX, assert_same, directly, integers, random, through_dynamo, with_integer_weights

NAN, INF = float("nan"), float("inf")


def indices(length, *shape, least=0):
    return torch.randint(least, length, shape, generator=torch.Generator().manual_seed(sum(shape)))


def with_ties_and_nan():
    x = random(5, 40).round()
    x[1, [7, 30]], x[2], x[3, 5], x[3, 9], x[4, 2] = NAN, -INF, INF, NAN, -0.0
    return x


def assigned(x, i):
    y = x * 2
    y[1:3, 5:9] = x[:2, :4]
    y[:, ::3] += 1
    y[-1] = 7
    y[i, 2] = x[0, :3]
    y[y > 2.5] = 0
    return F.leaky_relu_(y).sigmoid_()


def images(*layers):
    torch.manual_seed(0)
    layers = [each() for each in layers]
    return lambda x: [each(x) for each in layers]


CASES = {
    "extremes": lambda: (lambda x: (x.argmax(-1), x.argmin(0, keepdim=True), *x.max(1)), with_ties_and_nan()),
    "sort": lambda: (
        lambda x: (*x.sort(stable=True, descending=True), x.topk(3, 0, False).values),
        with_ties_and_nan(),
    ),
    "a long top-k": lambda: (lambda x: (*x.topk(3), *x[:1].topk(40, largest=False)), random(2, 600)),
    "cumsum": lambda: (lambda x: (x.cumsum(1), (x > 0).cumsum(0)), random(3, 1100) / 9),
    "gather": lambda: (
        lambda x, i: ((y := x + 1).gather(1, i.abs()), y[i[0]], y[:, i], y[i, i.flip(0)], y[range(5), y.argmax(1)]),
        random(5, 40),
        indices(5, 3, 4, least=-4),
    ),
    "scatter": lambda: (
        lambda x, i: (
            x.scatter(1, i, x),
            x.scatter_add(0, i, x),
            x.scatter(1, i[:, :1], 3.0),
            x.scatter_reduce(1, i, x, "amax", include_self=False),
            x.index_add(0, i[0], x[:1].expand(7, -1), alpha=2),
            x.index_put((i - 5, i), x[0, :7], accumulate=True),
        ),
        random(5, 40),
        indices(5, 5, 7),
    ),
    "assignment": lambda: (assigned, random(5, 40), torch.tensor([3, -5, 1])),
    "cross entropy": lambda: (
        lambda x, t: (
            F.cross_entropy(x, t),
            F.cross_entropy(x, t.abs() % 40, x[0].abs(), ignore_index=3, label_smoothing=0.1),
            F.cross_entropy(x.T[None], t[None], reduction="none"),
        ),
        random(5, 40),
        torch.tensor([3, -100, 39, 0, 3]),
    ),
    "transposed convolutions": lambda: (
        images(
            lambda: nn.ConvTranspose2d(4, 6, (3, 4), 2, 1, (1, 0)),
            lambda: nn.ConvTranspose2d(4, 2, 2, (1, 3), (2, 0), groups=2, dilation=2),
        ),
        random(2, 4, 5, 6),
    ),
    "grouped convolutions": lambda: (
        images(
            lambda: nn.Sequential(nn.Conv2d(64, 64, 3, 2, 1, groups=64), nn.BatchNorm2d(64).eval(), nn.ReLU6()),
            lambda: nn.Conv2d(64, 128, (1, 2), groups=64),
            lambda: nn.Conv2d(64, 128, 3, padding=1, groups=8),
        ),
        random(1, 64, 4, 5),
    ),
    "resizing": lambda: (
        lambda x: (
            F.interpolate(y := x + 1, scale_factor=2),
            F.interpolate(y, (7, 4), mode="bilinear"),
            F.interpolate(y, scale_factor=1.5, mode="bicubic", align_corners=True),
            F.interpolate(y[0], 2, mode="area"),
            F.avg_pool2d(y, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            *F.max_pool2d(y.round(), 3, 2, 1, return_indices=True),
        ),
        random(1, 4, 5, 11),
    ),
}


# These have kernels that the others lack. The others are compiled for the CPU, which is quicker.
ON_TENSTORRENT = "extremes", "a long top-k", "cumsum", "scatter", "grouped convolutions"


@pytest.mark.parametrize("name", CASES)
def test_operators(name):
    target = TENSIX if name in ON_TENSTORRENT else "cpu"
    model, *inputs = CASES[name]()
    with torch.no_grad():
        found, expected = directly(model, *inputs, target=target)(*inputs), model(*inputs)
    rounds = name == "grouped convolutions"
    torch.testing.assert_close(found, expected, rtol=0, atol=5e-3 if rounds else 2e-5, equal_nan=True)


@pytest.mark.parametrize(
    ("model", "wrong"),
    [
        (lambda x, i: (x + 1).gather(1, i[None] + 0), -1),
        (lambda x, i: (x + 1)[i * 1], -4),
        (lambda x, i: x.scatter_add(1, i[None], x), 4),
        (lambda x, i: F.cross_entropy(x, i), 4),
        (lambda x, i: F.one_hot(i, 4), 4),
    ],
)
def test_an_index_out_of_range_is_an_error(model, wrong):
    x = random(3, 4)
    compiled = directly(model, x, torch.tensor([0, 1, 2]))
    with pytest.raises(IndexError, match=f"is given the index {wrong} "):
        compiled(x, torch.tensor([0, wrong, 2]))


def test_the_place_of_an_extreme_needs_no_check():
    table = random(4, 8)
    compiled = directly(lambda x: F.embedding(x.argmax(1), table) + x.gather(1, x.topk(1).indices), random(3, 4))
    assert not any("check" in step for step in compiled.report().host_work)


def test_torchs_fused_encoder_layer():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), random(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        assert_same(through_dynamo(layer, x, None, padding)(x, None, padding), layer(x, None, padding), 1e-5)


def test_groups_and_indices_among_integer_layers():
    layer, x, i = with_integer_weights(nn.Conv2d(4, 4, 1, groups=2)), integers(3, 4, 2, 2), torch.tensor([-1, 0])
    compiled = directly(lambda x, i: layer(x[i]), x, i, target="tinytpu")
    assert_same(compiled(x, i), layer(x[i]))
