"""Training, with the backward pass on the device."""

import copy
import runpy
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tilelang.pytorch import model as model_module
from tilelang.pytorch import training as training_module

from .support import TENSIX, assert_same, directly, random, through_dynamo

pytestmark = pytest.mark.filterwarnings("error:.*in torch")


def trained(function, model, inputs, steps=3):
    torch.manual_seed(1)
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(steps):
        optimiser.zero_grad()
        losses.append(function(*inputs).square().mean())
        losses[-1].backward()
        optimiser.step()
    return losses, dict(model.state_dict())


def test_the_example_follows_eager():
    main = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples" / "models" / "train.py"))["main"]
    compiled, losses = main("reference", steps=3, length=4, width=8, depth=1)
    assert all(ours == pytest.approx(theirs, rel=1e-4) for ours, theirs in losses)
    assert {layer.where for layer in compiled.backward_layers} == {"device"}


def cnn():
    first = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    second = nn.Conv2d(4, 4, 2, 2, 1, groups=2), nn.Dropout(0.3), nn.AvgPool2d(2, 1), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(4, 3))


def test_a_cnn_with_batch_norm_pools_and_dropout():
    torch.manual_seed(0)
    model, x = cnn(), random(3, 2, 7, 8)
    eager = copy.deepcopy(model)
    found, expected = trained(directly(model, x), model, [x]), trained(eager, eager, [x])
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert not model[1].running_mean.requires_grad


def test_a_step_only_uploads_the_weights_that_it_changed():
    model, x = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4), nn.Tanh()), random(3, 4)
    eager, compiled = copy.deepcopy(model), through_dynamo(model, x, target=TENSIX)
    trained(compiled, model, [x], 1)
    with patch.object(model_module, "Captured") as capture, patch.object(training_module, "lower") as plan:
        assert_same(trained(compiled, model, [x])[1], trained(eager, eager, [x], 4)[1], 5e-3)
    assert not (capture.called or plan.called)
    for each in model, eager:  # a weight that is not trained is still watched
        each[0].weight.data.neg_()
    assert_same(trained(compiled, model, [x], 1), trained(eager, eager, [x], 1), 5e-3)


def test_the_report_has_both_passes():
    model, x, reports = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), random(3, 4), []
    through_dynamo(model, x, target=TENSIX, report=reports.append)(x).sum().backward()
    before, after = reports
    assert before.host_work[-1] == "compile the backward pass when one is first run"
    assert after.counts["nodes_in_torch"] == 0 and 0 < after.counts["cycles_backward"] < after.cycles
    assert {"tanh_backward", "mm"} <= {row["ops"] for row in after.tables["Layers, backward"]}
    # What the backward pass reads of the forward pass stays on the device.
    assert not any(step.startswith("backward: upload") and "tanh" in step for step in after.host_work)


def test_results_and_gradients_of_one_shape_come_down_apart():
    inputs = [(random(3, 4) + shift).requires_grad_() for shift in range(2)]

    def model(x, y):
        return x * y, x * x * y

    def both(function):
        return (results := function(*inputs)), torch.autograd.grad(sum(each.sum() for each in results), inputs)

    assert_same(both(directly(model, *inputs, target=TENSIX)), both(model), 1e-6)


def test_other_outputs_and_a_second_pass_over_one_graph():
    x, y = random(3, 4).requires_grad_(), random(3, 4).requires_grad_()

    def passes(function):
        found = []
        for first in 0, 1, 1:
            results = function(x, y)
            for at in first, 1 - first, first:
                found.append(torch.autograd.grad(results[at].sum(), [x, y], retain_graph=True, allow_unused=True))
        return found

    def model(x, y):
        return x.exp(), (y.tanh() * x).scatter_add(0, torch.zeros(2, 4, dtype=torch.int64), y[:2])

    assert_same(passes(directly(model, x, y)), passes(model), 1e-5)


def test_a_gradient_without_a_kernel_runs_in_torch_and_says_so():
    x = random(3, 4).requires_grad_()
    compiled = directly(lambda x: F.pad(x.exp()[None], (2, 1), "reflect"), x)
    with pytest.warns(UserWarning, match="runs some nodes in torch"):
        compiled(x).sum().backward()
    assert compiled.report().tables["Run in torch, backward"]
