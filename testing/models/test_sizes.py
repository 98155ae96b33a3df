"""Sizes that are run-time values."""

import pytest
import torch
from torch.nn import functional as F

from .support import TENSIX, assert_same, directly, random, through_dynamo

WEIGHT, POSITIONS = random(8, 8), random(20, 8)


def attention_by_hand(x):
    later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
    return (x @ x.transpose(1, 2)).masked_fill(later, -torch.inf).softmax(-1) @ x


def with_nan_in_the_padding(x):
    x = x / x * x
    return x.mean(1), x.amax((0, 1)), x.var(1), F.scaled_dot_product_attention(x, x, x, is_causal=True)


def merged_axes(x):
    rows = x.view(-1, 8) @ WEIGHT
    return rows, rows.softmax(0).view(x.shape), x.repeat(1, 2, 1).sum(1)


def joined_and_sliced(x):
    y = torch.cat([WEIGHT[None, :1].expand(x.shape[0], 1, 8), x + POSITIONS[: x.shape[1]]], 1)
    return y.log_softmax(1), y[:, -1], y[:, 2:] - y[:, :-2], y.flip(1)


def sizes_as_numbers(x):
    return x / x.shape[1] + torch.arange(x.shape[1])[:, None], x.shape[0] * 2


@pytest.mark.parametrize(
    "model", [attention_by_hand, with_nan_in_the_padding, merged_axes, joined_and_sliced, sizes_as_numbers]
)
def test_one_program_serves_all_sizes_within_its_capacities(model):
    reports = []
    compiled = through_dynamo(model, random(3, 5, 8), dynamic=True, report=reports.append)
    for shape in (4, 19, 8), (2, 7, 8):
        assert_same(compiled(random(*shape)), model(random(*shape)), 1e-5)
    assert len(reports) == 1


def test_a_larger_or_a_fixed_size_needs_no_new_capture(monkeypatch):
    filters = random(3, 2, 3)

    def model(x):
        return F.conv1d(x, filters).sum(0)

    compiled = directly(model, random(2, 2, 7), dynamic=True)
    monkeypatch.setattr(torch.export, "export", None)
    for shape, capacity in ((3, 2, 7), 4), ((5, 2, 7), 8), ((5, 2, 9), 8):
        assert_same(compiled(random(*shape)), model(random(*shape)), 1e-5)
        assert compiled.layers[0].shape[0] == capacity
    assert "plan the model again for each new size that reaches conv1d" in compiled.report().host_work


def test_a_branch_on_a_size_is_followed():
    def model(x):
        return x.sum(0) if x.shape[0] < 6 else x.amax(0)

    compiled = directly(model, random(3, 4), dynamic=True)
    for rows in 5, 6, 1, 2:
        assert_same(compiled(random(rows, 4)), model(random(rows, 4)), 1e-6)


def test_a_position_may_be_a_python_int():
    def model(cache, x, start):
        cache[:, start : start + x.shape[1]] = x
        return cache[:, : start + x.shape[1]].mean(1)

    ours, theirs, reports = torch.zeros(2, 12, 32), torch.zeros(2, 12, 32), []
    compiled = through_dynamo(model, ours.clone(), random(2, 3, 32), 4, dynamic=True, report=reports.append)
    for start, count in (4, 3), (7, 4), (5, 3):
        x = random(2, count, 32)
        assert_same((compiled(ours, x, start), ours), (model(theirs, x, start), theirs), 1e-6)
    assert len(reports) == 1


def test_no_integer_is_divided_by_the_padding():
    x, y = torch.tensor([7, -9, 4], dtype=torch.int32), torch.tensor([2, 4, -3], dtype=torch.int32)
    assert_same(directly(torch.remainder, x, y, dynamic=True, target=TENSIX)(x, y), x % y)


def test_what_depends_only_on_sizes_is_computed_as_in_torch():
    def model(x):
        buckets = (torch.arange(1, len(x) + 1).float().log() * 1.5).long()
        return x + POSITIONS[buckets] * torch.arange(len(x)).roll(1)[:, None]

    reports = []
    compiled = through_dynamo(model, random(5, 8), dynamic=True, report=reports.append)
    assert_same(compiled(random(17, 8)), model(random(17, 8)), 1e-6)
    assert len(reports) == 1
