"""Weights on the meta device, and weights that an option holds as block floats."""

import tracemalloc

import pytest
import torch
from torch import nn

import tilelang
from tilelang_backends.tenstorrent.simulator.card import SimulatedCard

from .support import (
    TENSIX,
    assert_same,
    both_ways,
    directly,
    random,
    through_dynamo,
    with_integer_weights,
)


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


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = nn.Embedding(40, 64), nn.Linear(64, 40, bias=False)
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(2))
        self.head.weight = self.table.weight

    def forward(self, ids):
        x = self.layers[0](self.table(ids))
        torch._dynamo.graph_break()
        return self.head(self.layers[1](x))


@both_ways
@torch.no_grad()
def test_patterns_name_the_weights_that_are_held_as_block_floats(compile):
    """Small integers are exact in both formats, but for the numbers that a large neighbour drowns."""
    model, ids = with_integer_weights(Tied()), torch.arange(5)
    model.layers[1].weight[0, 0], model.table.weight[:5] = 64, torch.eye(5, 64)
    options = {"bfloat4_weights": "layers.1.*", "bfloat8_weights": "*.0.weight, head.weight"}
    found = compile(model, ids, target=TENSIX, options=options)(ids)
    exact = model(ids)
    model.layers[1].weight[1:16, 0] = 0
    assert_same(found, model(ids), 0.002)
    assert (found - exact).abs().max() > 0.01 * exact.abs().max()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"bfloat8_weights": "head"}, r"names 'head', which matches the weights of no product(.|\n)*'head\.\*'"),
        ({"bfloat8_weights": "head.weight *.bias"}, r"names '\*.bias'"),
        ({"bfloat8_weights": "*", "bfloat4_weights": "layers.0.*"}, "both name layers.0.weight"),
    ],
)
@both_ways
def test_a_wrong_pattern_is_an_error(compile, options, message):
    with pytest.raises(tilelang.CompileError, match=message), torch.no_grad():
        compile(Tied(), torch.arange(5), target=TENSIX, options=options)


@pytest.mark.parametrize(
    ("device", "options", "weights"), [("cpu", {}, 16 * 4096), ("meta", {"bfloat8_weights": "*"}, 16 * 1088)]
)
def test_a_model_that_does_not_fit_dram_is_refused_with_the_figures(device, options, weights, monkeypatch):
    monkeypatch.delattr(SimulatedCard, "allocate")
    with torch.device(device):
        model, x = nn.Sequential(nn.Linear(32, 250, False), nn.ReLU(), nn.Linear(250, 32, False)), torch.ones(33, 32)
    needed = weights + (activations := 2 * (1 + 8) * 4096)  # the hidden rows, with the input or the result
    with pytest.raises(tilelang.CompileError) as refusal:
        directly(model, x, target=TENSIX | {"dram_bytes": needed - 1}, options=options, fallback=True)
    for text in (f"needs {needed:,}", f"has {needed - 1:,}", f"{weights:,} for weights", f"{activations:,} for activ"):
        assert text in str(refusal.value)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(96, 32), nn.Linear(32, 96, False)
        self.head.weight = self.table.weight
        self.register_buffer("cache", torch.zeros(64, 32))

    def forward(self, tokens, places):
        return self.head(self.cache.index_copy_(0, places, self.table(tokens)))


def test_a_cache_that_is_updated_counts_once_and_so_do_tied_weights():
    model, places = Remembering(), torch.arange(2)
    # The activations are six tiles of logits, and one of new rows that waits to be downloaded.
    with pytest.raises(tilelang.CompileError, match=r"12,288 for weights\s+8,192 for caches\s+28,672 for activations"):
        directly(model, places, places + 1, target=TENSIX | {"dram_bytes": 1})
