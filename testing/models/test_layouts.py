"""The layouts that the planner gives images, and the rows that it leaves out."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tilelang.pytorch import compile

from .support import TENSIX, assert_same, random


class Network(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.first, self.down = nn.Conv2d(3, 16, 7, 2, 3), nn.Conv2d(16, 16, 3, 2, 1)
        self.same, self.ending = nn.Conv2d(16, 16, 3, 1, 2, dilation=2), ending

    def forward(self, x):
        x = self.down(F.max_pool2d(self.first(x).relu(), 3, 2, 1))
        return self.ending(x + self.same(x))


def moves_of(compiled):
    return compiled.report().tables["Latency"][1]["cycles"]


@pytest.mark.parametrize(
    ("ending", "images"), [(lambda x: x.mean((2, 3)), 16), (lambda x: F.max_pool2d(torch.cat([x, -x], 1), 3, 2, 1), 3)]
)
def test_a_batch_of_images_is_interleaved(ending, images):
    torch.manual_seed(0)
    model, x = Network(ending).eval(), random(images, 3, 11, 19)
    compiled = compile(model, x, target=TENSIX, options={"assume_finite": True})
    assert compiled.layers[1].shape == (1, 3, 5 * images, 16)
    assert_same(compiled(x), model(x), 5e-3)


def test_images_stay_apart_if_each_has_a_factor_of_its_own():
    layer, x = nn.Conv2d(16, 16, 1).eval(), random(2, 16, 3, 5)

    def model(x):
        return (y := layer(x)) * y.mean((2, 3), keepdim=True)

    compiled = compile(model, x, target=TENSIX, options={"assume_finite": True})
    assert compiled.layers[0].shape == (2, 3, 5, 16)
    assert_same(compiled(x), model(x), 5e-3)


def test_a_nan_reaches_only_the_windows_that_hold_it():
    layer, x = nn.Conv2d(3, 8, 7, 2, 3).eval(), random(2, 3, 12, 40)
    x[1, 0, 6, 10] = torch.nan
    with torch.no_grad():
        assert torch.equal(compile(layer, x, target=TENSIX)(x).isnan(), layer(x).isnan())


def test_patches_become_tokens_with_no_move():
    layer, x = nn.Conv2d(3, 40, 4, 4).eval(), random(2, 3, 20, 29)

    def model(x):
        return layer(x).flatten(2).transpose(1, 2).softmax(-1)

    compiled = compile(model, x, target=TENSIX)
    assert_same(compiled(x), model(x), 5e-3)
    assert [each.shape for each in compiled.layers] == [(2, 35, 40)] * 2 and not moves_of(compiled)


@pytest.mark.parametrize(
    ("target", "rows", "shape"), [(TENSIX, 0, (3, 32)), ("reference", slice(60, None, 4), (3, 3, 32))]
)
def test_only_the_rows_that_are_read_are_computed(target, rows, shape):
    weight, x, offsets = random(32, 32) / 4, random(3, 70, 32), random(70, 32)

    def model(x):
        y = x.softmax(1)
        return F.layer_norm(y + ((y + offsets) @ weight).relu(), (32,))[:, rows]

    compiled = compile(model, x, target=target, options={"assume_finite": True} if target is TENSIX else None)
    assert {each.shape for each in compiled.layers[1:]} == {shape}
    assert_same(compiled(x), model(x), 5e-3)
