"""A quantised model is right whatever it was first called with."""

import pytest
import torch
from torch import nn

from .support import assert_same, both_ways, directly, random, through_dynamo


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)).eval()


@both_ways
@pytest.mark.parametrize(
    "warm_up", [torch.zeros(8, 16), torch.full((8, 16), 3.0), 1e-8 * random(8, 16), 100 * random(8, 16)]
)
def test_a_warm_up_does_not_fix_the_scales(compile, model, warm_up):
    x = random(8, 16)
    assert_same(compile(model, warm_up, quantize=True)(x), model(x), 0.02)  # three roundings to 8 bits


def test_a_warm_up_on_zeros_on_tinytpu(model):
    compiled = through_dynamo(model[0], torch.zeros(4, 16), target="tinytpu", quantize=True)
    assert_same(compiled(random(4, 16)), model[0](random(4, 16)), 0.015)


def test_the_scales_settle(model):
    reports, batches = [], random(40, 32, 16)
    compiled = through_dynamo(model, batches[0], quantize=True, report=reports.append)
    for x in batches:
        assert_same(compiled(x), model(x), 0.03)
    assert len(reports) < 10


def test_calibration_data_that_is_unlike_the_inputs_is_an_error(model):
    x = random(8, 16)
    for calibration in torch.zeros(8, 16), x / 20:
        with pytest.raises(ValueError, match="give calibration data that is like the real inputs"):
            directly(model, x, quantize=True, calibration=calibration)(x)
