"""A compiled model follows every change to its weights and to its Python state."""

import copy
import dataclasses
import gc
import itertools
import logging
import os
import random as python_random
import time

import numpy as np
import pytest
import torch
from torch import nn

import tilelang

from .support import (
    FLOAT_TARGETS,
    assert_same,
    both_ways,
    directly,
    integers,
    random,
    through_dynamo,
    with_integer_weights,
)

GAIN = 1.0


def assert_follows(compiled, model, x, change, tolerance=1e-5):
    with torch.no_grad():
        compiled(x)
        before = model(x)
    change()
    with torch.no_grad():
        found, expected = compiled(x), model(x)
    assert not torch.equal(before, expected)
    assert_same(found, expected, tolerance)


def in_inference_mode(weight):
    with torch.inference_mode():
        weight[7] = 1


@both_ways
@pytest.mark.parametrize("target", [*FLOAT_TARGETS, "tinytpu"])
def test_new_weights(compile, target):
    model, x = with_integer_weights(nn.Linear(8, 8)), integers(4, 8)
    compiled = compile(lambda x: model(x), x, target=target)
    for change in (
        lambda: model.weight.data[5].zero_(),
        lambda: in_inference_mode(model.weight),
        lambda: model.load_state_dict({name: -each for name, each in model.state_dict().items()}, assign=True),
    ):
        assert_follows(compiled, model, x, change, 0)


def in_numpy(weight):
    array = weight.numpy().copy()
    return torch.from_numpy(array), array


def made_in_inference_mode(weight):
    with torch.inference_mode():
        return weight.clone(), None


@pytest.mark.parametrize(
    ("make", "view"),
    [
        (lambda w: (w, None), lambda w, _: w.data),
        (lambda w: (w, None), lambda w, _: w.numpy()),
        (lambda w: (w, None), lambda w, _: np.from_dlpack(w)),
        (lambda w: (w, w.numpy()), lambda _, earlier: earlier),
        (lambda w: (w, np.from_dlpack(w)), lambda _, earlier: earlier),
        (lambda w: (w, w.data[:9]), lambda _, earlier: earlier),
        (lambda w: (w.share_memory_(), None), lambda w, _: w.data),
        (in_numpy, lambda _, earlier: earlier),
        (made_in_inference_mode, lambda w, _: w),
    ],
)
def test_one_element_of_a_large_weight(make, view):
    (weight, earlier), x = make(random(130, 130)), random(2, 130)
    compiled = directly(lambda x: x @ weight, x)
    for value in 50, -50:
        compiled(x)
        with torch.inference_mode():
            view(weight, earlier)[5, 77] = value
        assert_same(compiled(x), x @ weight, 1e-5)


@dataclasses.dataclass
class Configuration:
    shifts: list


class Tempered(nn.Module):
    power = 1

    def __init__(self):
        super().__init__()
        self.layers, self.configuration = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), Configuration([0.0])
        self.temperature, self.mask, self.table, self.gains = 1.0, torch.ones(4), np.ones(4, np.float32), {"x": 1.0}

    def forward(self, x):
        y = self.layers(x * self.gains["x"]) * self.mask * torch.from_numpy(self.table) + self.configuration.shifts[0]
        return (y / self.temperature) ** self.power * GAIN + self.training


@both_ways
def test_python_state(compile, monkeypatch):
    torch.manual_seed(0)
    model, x = Tempered(), random(3, 4)
    gains, hooks = model.gains, []
    compiled = compile(model, x)
    for change in (
        lambda: setattr(model, "temperature", 0.5),
        lambda: setattr(model, "mask", torch.arange(4.0)),
        lambda: model.layers.__setitem__(1, nn.Tanh()),
        lambda: hooks.append(model.layers[0].register_forward_hook(lambda _, inputs, y: y + 1)),
        lambda: hooks.pop().remove(),
        model.eval,
        lambda: gains.update(x=2.0),
        lambda: model.table.fill(3),
        lambda: model.configuration.shifts.insert(0, 4.0),
        lambda: monkeypatch.setattr(Tempered, "power", 2),
        lambda: monkeypatch.setitem(globals(), "GAIN", 0.25),
        lambda: setattr(model.layers[1], "forward", torch.neg),
    ):
        with torch._dynamo.config.patch(recompile_limit=20):
            assert_follows(compiled, model, x, change)


def test_what_a_function_reads(tmp_path, monkeypatch):
    factor, count, x = 2.0, torch.tensor(3), random(3, 4)
    monkeypatch.setenv("SHIFT", "1")

    def model(x):
        return x * factor + count.tolist() + int(os.environ["SHIFT"])

    def rebind():
        nonlocal factor
        factor = 5.0

    compiled = directly(model, x)
    for change in rebind, lambda: count.data.add_(1), lambda: monkeypatch.setenv("SHIFT", "2"):
        assert_follows(compiled, model, x, change)

    np.save(path := tmp_path / "gain.npy", 2.0)
    compiled = directly(from_file := lambda x: x * float(np.load(path)), x)
    assert_follows(compiled, from_file, x, lambda: np.save(path, 3.0))
    assert "capture the model at each call" in compiled.report().host_work[-1]


def test_each_call_draws_its_own_python_random_number():
    compiled = directly(lambda x: x * python_random.randrange(1000), torch.ones(1))
    python_random.seed(0)
    found = [compiled(torch.ones(1)).item() for _ in range(3)]
    python_random.seed(0)
    assert found == [python_random.randrange(1000) for _ in range(3)]


class Accumulator(nn.Module):
    calls = 0

    def __init__(self):
        super().__init__()
        self.total, self.steps = None, 0

    def forward(self, x):
        self.total, self.steps = x if self.total is None else self.total + x, self.steps + 1
        Accumulator.calls += 1
        return self.total / self.steps


def test_a_model_that_changes_its_own_state(monkeypatch):
    monkeypatch.setattr(Accumulator, "calls", 0)
    model, seen = Accumulator(), []
    model.register_forward_hook(lambda _, inputs, y: seen.append(y))
    compiled = directly(model, torch.zeros(1))
    assert [compiled(torch.tensor([x])).item() for x in (2.0, 4.0, 9.0)] == [2, 3, 5] == [y.item() for y in seen]
    assert model.steps == Accumulator.calls == 3 and "changes Python state" in compiled.report().host_work[-1]


@both_ways
def test_running_statistics_are_never_left_behind(compile):
    model, eager = (nn.InstanceNorm1d(4, track_running_stats=True) for _ in range(2))
    compiled = compile(model, x := random(2, 4, 3))
    eager.load_state_dict(model.state_dict())
    for scale in (1, 3):
        assert_same(compiled(x * scale), eager(x * scale), 1e-5)
    assert_same(*([each.running_mean, each.running_var] for each in (model, eager)), 1e-5)


@both_ways
def test_unchanged_models_are_not_captured_again(compile, monkeypatch):
    models, x = [nn.TransformerEncoderLayer(8, 2, 16).eval() for _ in range(2)], random(3, 8)
    compiled = compile(lambda x: models[1](models[0](x)), x)
    compiled(x)
    monkeypatch.setattr(torch.export, "export", None)
    assert_same(compiled(x + 1), models[1](models[0](x + 1)), 1e-5)
    compiled(x).sum().backward()
    assert_same(compiled(x), models[1](models[0](x)), 1e-5)


def test_modules_of_one_class_keep_their_own_weights():
    first, second, x, reports = nn.Linear(4, 4), nn.Linear(4, 4), random(3, 4), []
    compiled = through_dynamo(lambda model, x: model(x), first, x, report=reports.append)
    for model in second, first, second:
        assert_same(compiled(model, x), model(x), 1e-5)
    assert len(reports) == 1  # they share one compilation


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_a_python_float_that_changes(target):
    x = random(3, 4)
    compiled = through_dynamo(lambda x, t: ((x / t).softmax(-1), 2 * t), x, 1.0, target=target)
    for t in 0.7, 0.2:
        assert_same(compiled(x, t), ((x / t).softmax(-1), 2 * t), 1e-5)


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_dynamic_shapes(target):
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Dropout(), nn.LeakyReLU()).eval()
    compiled = through_dynamo(model, random(3, 8), dynamic=True, target=target)
    assert_same(compiled(random(5, 8)), model(random(5, 8)), 0.002)


def test_a_hook_for_all_modules():
    model, x = nn.Linear(4, 4), random(3, 4)
    compiled = directly(model, x)
    with nn.modules.module.register_module_forward_hook(lambda _, inputs, y: 2 * y):
        assert_same(compiled(x), 2 * model.forward(x), 1e-5)
    assert_same(compiled(x), model(x), 1e-5)


def test_a_deep_copy_follows_its_own_model():
    model, x = nn.Linear(4, 4), random(3, 4)
    other, compiled = copy.deepcopy((model, directly(model, x)))
    assert_follows(compiled, other, x, other.weight.data.zero_)


INTERRUPTIONS = []


def note_interruption(*_):
    global GAIN
    GAIN += 0
    INTERRUPTIONS.append(time.perf_counter())


class Noting(logging.Handler):
    def emit(self, record):
        note_interruption()


def test_collectors_and_log_handlers_are_not_the_model(monkeypatch):
    logger, thresholds = logging.Logger("model"), gc.get_threshold()
    logger.addHandler(Noting())
    layer = nn.Linear(4, 4).requires_grad_(False)

    def model(x):
        logger.warning("called")
        return layer(x)

    gc.callbacks.append(note_interruption)
    gc.set_threshold(10, 10**6, 10**6)
    try:
        compiled = directly(model, random(3, 4))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(note_interruption)
    assert gc.isenabled() and not any("the model" in step for step in compiled.report().host_work)


@pytest.mark.parametrize(
    "seeded",
    [
        lambda: python_random.seed(0) or python_random,
        lambda: np.random.seed(0) or np.random,
        lambda: python_random.Random(0),
        lambda: np.random.RandomState(0),
        lambda: np.random.default_rng(0),
    ],
)
def test_a_model_that_keeps_its_random_numbers_draws_each_once(seeded):
    source, drawn = seeded(), []

    def model(x):
        drawn.append(float(source.random()))
        return x * drawn[-1]

    x = torch.ones(1)
    compiled = directly(model, x)
    source = seeded()
    found = [compiled(x).item() for _ in range(3)]
    source = seeded()
    assert drawn == [source.random() for _ in range(3)] == pytest.approx(found)


def test_an_iterator_is_never_read_twice_for_one_call():
    steps, seen, x = itertools.count(), [], torch.ones(1)
    compiled = directly(lambda x: x * next(steps), x)
    assert [compiled(x).item() for _ in range(3)] == [1, 2, 3]
    with pytest.raises(tilelang.CompileError, match="takes items from a count"):
        directly(lambda x: seen.append(1) or x * next(steps), x)(x)
