"""Models that change their inputs and buffers in place."""

import copy

import pytest
import torch
from torch import nn

import tilelang
from tilelang.pytorch.runtime.program import Program

from .support import TENSIX, assert_same, both_ways, directly, random


def assign_slices(cache, x, at):
    cache[:, 1:3] = x[:, :2] * 2
    cache[:, -1] = 1.5
    cache[:, at] = x.exp()
    return cache.sum(1)


def read_before_and_after(cache, x, at):
    before = cache[:, :3]
    doubled = before * 2
    cache.index_copy_(1, at.abs(), x)
    return doubled + cache[:, :3], cache.clone()


def several_axes(cache, x, at):
    cache[1] = x[0, 0]
    cache[..., 2:4] = x[:, :1, :2]
    x.relu_()
    at += 1
    return x


@both_ways
@pytest.mark.parametrize("model", [assign_slices, read_before_and_after, several_axes])
def test_inputs_change_as_in_torch(compile, model):
    ours, theirs = ((random(2, 6, 5), random(2, 3, 5), torch.tensor([4, -3, 0])) for _ in range(2))
    compiled = compile(model, *copy.deepcopy(ours))
    for _ in range(2):
        found, expected = compiled(*ours), model(*theirs)
        assert_same((found, ours), (expected, theirs), 1e-6)
        assert (found is ours[1]) == (expected is theirs[1])


class Memo(nn.Module):
    """A buffer, and a tensor that is a plain attribute."""

    def __init__(self, rows):
        super().__init__()
        self.register_buffer("cache", torch.zeros(2, rows, 32))
        self.length = torch.tensor(0)

    def forward(self, x):
        self.cache.index_copy_(1, self.length + torch.arange(x.shape[1]), x * 2)
        self.length.add_(x.shape[1])
        return self.cache.amax(1)


@pytest.mark.parametrize(("target", "rows"), [("cpu", 300), (TENSIX, 40)])  # torch tells of writes only to a large one
def test_a_cache_stays_on_the_device_until_its_user_changes_it(target, rows, monkeypatch):
    ours, theirs, x = Memo(rows), Memo(rows), random(2, 2, 32)
    compiled, uploads, state = directly(ours, x, target=target), [], Program._state
    monkeypatch.setattr(torch.export, "export", None)
    monkeypatch.setattr(Program, "_state", lambda *args: uploads.append(hasattr(args[-1], "shape")) or state(*args))
    changes = [
        lambda m: None,
        lambda m: m.cache.sum(),
        lambda m: m.cache[:, 0].fill_(9),
        lambda m: None,
        lambda m: m.cache.numpy().fill(-1),
        lambda m: m.length.zero_(),
    ]
    for step, change in enumerate(changes):
        change(ours), change(theirs)
        assert_same((compiled(x + step), ours.cache, ours.length), (theirs(x + step), theirs.cache, theirs.length))
    assert uploads == [True, False, True, False, True, False]
    ours.length.fill_(rows - 1)
    with pytest.raises(IndexError, match=f"axis of length {rows}, and is given the index {rows}"):
        compiled(x)
    assert_same((ours.cache, ours.length), (theirs.cache, torch.tensor(rows - 1)))


def test_gradients_pass_through_a_change():
    def model(cache, x):
        cache[1:] = x * x
        return cache.exp()

    gradients = []
    for function in model, directly(model, torch.zeros(3, 2), random(2, 2)):
        cache, x = torch.zeros(3, 2), random(2, 2).requires_grad_()
        (function(cache, x).sum() + cache.sum()).backward()
        gradients.append(x.grad)
    assert_same(*gradients, 1e-6)


def test_a_changed_input_may_not_overlap_another():
    compiled, both = directly(lambda a, b: a.add_(1) * b, random(3), random(3)), torch.ones(6)
    assert_same(compiled(both[:3], both[3:]), torch.full((3,), 2.0))
    with pytest.raises(tilelang.CompileError, match="a and b share memory"):
        compiled(both[:3], both[2:5])
