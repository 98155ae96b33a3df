"""Models whose weights are on the meta device."""

import tracemalloc

import pytest
import torch
from torch import nn

import tilelang

from .support import TENSIX, assert_same, directly, random, through_dynamo


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.out = nn.Conv1d(32, 32, 1), nn.BatchNorm1d(32), nn.Linear(40, 8)
        self.gain = nn.Parameter(torch.tensor(3.0))
        self.register_buffer("order", torch.arange(8).flip(0))

    def forward(self, x):
        ramp = torch.arange(8, device=x.device) * self.gain
        return (self.out(self.norm(self.conv(x))) * self.gain + ramp)[..., self.order]


def test_a_model_on_the_meta_device_has_the_real_ones_report():
    x, real = random(1, 32, 40), Block().eval()
    with torch.device("meta"):
        model = Block().eval()
    expected = directly(real, x, target=TENSIX).report()
    for example in x, x.to("meta"):
        report = directly(model, example, target=TENSIX).report()
        assert (report.cycles, report.tables) == (expected.cycles, expected.tables)


@torch.no_grad()
def test_it_can_be_called_only_once_it_has_weights():
    x, real = random(1, 32, 40), Block().eval()
    with torch.device("meta"):
        model = Block().eval()
    compiled, reports = directly(model, x.to("meta")), []
    with pytest.raises(tilelang.CompileError, match="meta device, so it has a report, but cannot be called"):
        compiled(x)
    with pytest.raises(tilelang.CompileError, match="cannot be called"):
        through_dynamo(model, x.to("meta"), report=reports.append)
    assert reports[0].counts == compiled.report().counts
    with pytest.raises(tilelang.CompileError, match="cannot be made into integer layers"):
        directly(model, x, quantize=True)
    model.load_state_dict(real.state_dict(), assign=True)
    assert_same(compiled(x), real(x), 1e-5)


def test_weights_on_the_meta_device_take_no_memory():
    first, second = (nn.Linear(2**15, 2**15, device="meta") for _ in range(2))
    tracemalloc.start()
    directly(lambda x: first(x) * second(x), torch.empty(1, 2**15, device="meta"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**28
