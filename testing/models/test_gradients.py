"""A backward pass through a compiled part gives torch's gradients."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F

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


def gradients(loss, tensors, **keywords):
    return torch.autograd.grad(loss, list(tensors), allow_unused=True, **keywords)


@both_ways
@pytest.mark.parametrize("target", [*FLOAT_TARGETS, "tinytpu"])
def test_a_compiled_term_adds_its_gradient(compile, target):
    y = integers(4, 4).requires_grad_()
    (y + compile(lambda x: 3 * x, y, target=target)(y)).sum().backward()
    assert_same(y.grad, torch.full((4, 4), 4.0))


@both_ways
@pytest.mark.parametrize("target", [*FLOAT_TARGETS, "tinytpu"])
def test_a_compiled_middle_of_a_model(compile, target):
    model, x = with_integer_weights(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2))), integers(3, 4)
    middle = compile(model[1], model[0](x), target=target)
    found = gradients(model[2](middle(model[0](x))).square().sum(), model.parameters())
    assert_same(found, gradients(model(x).square().sum(), model.parameters()))


@both_ways
def test_closures_several_outputs_and_second_order(compile):
    weight, unused, leaf, x = nn.Parameter(random(4, 4)), nn.Parameter(random(4)), random(4), random(3, 4)
    tensors = weight, unused, leaf.requires_grad_(), x.requires_grad_()
    doubled = 2 * leaf

    def model(x):
        y = (x @ weight + doubled).tanh()
        return {"y": y @ weight.T, "x": x, "other": x * unused, "cut": y.detach(), "mask": y > 0, "none": None}

    def second_order(function):
        out = function(x)
        assert [out[name].requires_grad for name in ("y", "other", "cut", "mask")] == [True, True, False, False]
        first = gradients((out["y"] * out["cut"] * out["x"]).square().sum(), tensors, create_graph=True)
        return first, gradients(first[0].square().sum() + first[3].sin().sum(), tensors, retain_graph=True)

    assert_same(second_order(compile(model, x)), second_order(model), 1e-4)  # three passes through float32


@both_ways
def test_the_gradient_is_that_of_the_forward_pass_as_it_ran(compile):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), random(3, 4).requires_grad_()
    tensors = x, *model.parameters()
    expected = gradients((x + model(x)).square().sum(), tensors)
    y = x.clone()
    y += compile(model, y)(y)
    model[0].weight.data.zero_()
    model[1] = nn.ReLU()
    assert_same(gradients(y.square().sum(), tensors), expected, 1e-5)


@both_ways
def test_training_with_dropout_follows_torch(compile):
    def train(make):
        torch.manual_seed(0)
        first, second, x = nn.Linear(4, 4), nn.Linear(4, 4), random(6, 4)

        def model(x):
            early, late = F.dropout(first(x).T, 0.5), F.dropout(second(x), 0.3)
            return late * early.T.exp()

        function, optimiser = make(model, x), torch.optim.SGD([*first.parameters(), *second.parameters()], 0.05)
        torch.manual_seed(1)
        for _ in range(3):
            optimiser.zero_grad()
            function(x).relu_().mean().backward()
            optimiser.step()
        return first.weight, second.bias, torch.rand(2)

    assert_same(train(lambda *call: compile(*call, fallback=True)), train(lambda model, _: model), 1e-5)


def test_random_numbers_from_a_generator_and_an_operator_with_several_results():
    generator, x = torch.Generator(), random(3, 4).requires_grad_()
    weights = [each.detach() for each in nn.LSTM(4, 4, 2).parameters()]

    def model(x):
        noisy, state = x * torch.rand(3, 4, generator=generator), [torch.zeros(2, 1, 4)] * 2
        return torch.lstm(noisy[:, None], state, weights, True, 2, 0.5, True, False, False)

    def seeded(function):
        torch.manual_seed(0), generator.manual_seed(1)
        results = function(x)
        return results, gradients(sum(each.sum() for each in results), [x])

    assert_same(seeded(directly(model, x, fallback=True)), seeded(model), 1e-5)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


def partly_without_gradients(x):
    with torch.no_grad():
        y = x.exp()
    return x * y


def with_a_hook(x):
    if (y := x.exp()).requires_grad:
        y.register_hook(lambda gradient: 5 * gradient)
    return y + 1


def with_a_backward_hook():
    module = nn.Tanh()
    module.register_full_backward_hook(lambda _, inputs, outputs: (7 * inputs[0],))
    return module


@pytest.mark.parametrize(
    ("compile", "model"),
    [
        *((each, lambda x: Reversed.apply(x).exp()) for each in (directly, through_dynamo)),
        *((each, partly_without_gradients) for each in (directly, through_dynamo)),
        (directly, lambda x: x + torch.inference_mode()(torch.exp)(x)),
        (directly, lambda x: x * (2 if torch.is_grad_enabled() else 3)),
        (directly, with_a_hook),
        (directly, with_a_backward_hook()),
    ],
)
def test_a_model_that_uses_autograd_itself(compile, model):
    x = random(3, 4).requires_grad_()
    with torch.no_grad():
        compiled = compile(model, x)
        assert_same(compiled(x), model(x), 1e-5)
    assert_same(compiled(x), model(x), 1e-5)
    assert_same(gradients(compiled(x).sum(), [x]), gradients(model(x).sum(), [x]), 1e-5)


def test_forward_mode():
    x = random(3, 4)
    compiled = directly(torch.sin, x)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(compiled(forward_ad.make_dual(x, torch.ones(3, 4)))).tangent
    assert_same(tangent, x.cos())


def test_the_report_says_where_the_backward_pass_is_torchs():
    model, x = with_integer_weights(nn.Linear(4, 4)), integers(3, 4)
    compiled = directly(model, x, target="tinytpu")
    assert compiled(x).requires_grad and compiled.report().host_work[-1] == "run any backward pass in torch"
    with torch.no_grad():
        assert not compiled(x).requires_grad and "backward" not in str(compiled.report())
