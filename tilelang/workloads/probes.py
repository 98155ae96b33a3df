"""The cells of the scope map. Each compiles a small model and runs it; none is inferred."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from ..pytorch import UnsupportedModel
from ..pytorch.capture.calls import as_call
from ..targets.resolve import Target
from .models import seeded
from .specs.compiled import compile_spec
from .trials import compare, default_tolerance, is_exact, reference_of, thinned
from .verify import verify
from .workload import SUITE, Workload, suite

Cells = dict[str, Callable[[], str]]
_USUAL_EXTENTS = 32, 128  # for a machine that gives none of its own
_ROWS, _IMAGES = (4, 8), (1, 4, 6, 6)


class _Around(nn.Module):
    """`function` of an input, and of a linear layer that it may use."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function, self.linear = function, nn.Linear(_ROWS[1], _ROWS[1], bias=False)

    def forward(self, x: torch.Tensor) -> Any:
        return self.function(x, self.linear)


def _around(function: Callable[..., Any]) -> tuple[Callable[[], nn.Module], tuple[int, ...]]:
    return partial(_Around, function), _ROWS


_OPS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "linear": _around(lambda x, linear: linear(x)),
    "linear with a bias": (partial(nn.Linear, 8, 8), _ROWS),
    "matmul of two activations": _around(lambda x, _: x @ x.T),
    "relu": _around(lambda x, linear: F.relu(linear(x))),
    "relu beside another reader": _around(lambda x, linear: (y := linear(x), F.relu(y))),
    "add": _around(lambda x, linear: linear(x) + x),
    "sub": _around(lambda x, _: x[:2] - x[2:]),
    "mul by an integer": _around(lambda x, _: 3 * x),
    "mul of two tensors": _around(lambda x, _: x * x),
    "div": _around(lambda x, _: x / 3),
    "clamp": _around(lambda x, _: x.clamp(-2, 5)),
    "sigmoid": (nn.Sigmoid, _ROWS),
    "tanh": (nn.Tanh, _ROWS),
    "gelu": (nn.GELU, _ROWS),
    "silu": (nn.SiLU, _ROWS),
    "softmax": (partial(nn.Softmax, -1), _ROWS),
    "layer_norm": (partial(nn.LayerNorm, 8), _ROWS),
    "rms_norm": (partial(nn.RMSNorm, 8), _ROWS),
    "batch_norm": (partial(nn.BatchNorm1d, 8), _ROWS),
    "sum": _around(lambda x, _: x.sum(1)),
    "cumsum": _around(lambda x, _: x.cumsum(1)),
    "argmax": _around(lambda x, _: x.argmax(1)),
    "conv2d": (partial(nn.Conv2d, 4, 4, 3, stride=2, padding=1), _IMAGES),
    "conv_transpose2d": (partial(nn.ConvTranspose2d, 4, 4, 2), _IMAGES),
    "max_pool2d": (partial(nn.MaxPool2d, 2), _IMAGES),
    "avg_pool2d": (partial(nn.AvgPool2d, 2), _IMAGES),
    "scaled_dot_product_attention": _around(lambda x, _: F.scaled_dot_product_attention(x, x, x, scale=0.01)),
    "embedding": _around(lambda x, linear: F.embedding((x[0] > 0).int(), linear.weight)),
    "flatten, unflatten and transpose": _around(
        lambda x, linear: linear(x).unflatten(1, (2, 4)).transpose(0, 1).flatten()
    ),
    "cat": _around(lambda x, linear: torch.cat([linear(x), x])),
}


def _refused(error: UnsupportedModel) -> str:
    # What follows "but" is an example from the weights.
    reasons = dict.fromkeys(f"{each.op}: {each.reason.partition(', but')[0]}" for each in error.refusals)
    return "refused: " + "; ".join(reasons)


def _int8_linear(m: int, k: int, n: int) -> Workload:
    """A layer like the suite's, whose result takes one byte."""
    return Workload("probe", *seeded(partial(nn.Linear, k, n, bias=False), (m, k)), saturate=True, prefers_floats=True)


def _soundness(is_sound: bool) -> str:
    return "sound" if is_sound else "UNSOUND"


class Probes:
    """Each section is a method, which gives what runs each of its cells."""

    def __init__(self, target: Target, options: Any) -> None:
        self._target, self._options = target, options

    def _outcome(self, workload: Workload) -> str:
        try:
            verification = verify(workload, self._target, self._options)
        except UnsupportedModel as error:
            return _refused(error)
        if not verification.passed:
            return "WRONG: " + "; ".join(verification.failures)
        return f"within {verification.tolerance:.1%}" if verification.tolerance else "exact"

    def ops(self) -> Cells:
        return {name: partial(self._outcome, Workload("probe", *seeded(*probe))) for name, probe in _OPS.items()}

    def shapes(self) -> Cells:
        """Each of M, K and N goes across both of the machine's extents, with the others at 8."""
        evaluation = self._target.backend.evaluation
        word, side = evaluation.extents(self._target.description) if evaluation else _USUAL_EXTENTS
        sizes = sorted({1, word - 1, word, word + 1, side, side + 1})
        return {f"{axis}={size}": partial(self._shape, **{axis.lower(): size}) for axis in "MKN" for size in sizes}

    def _shape(self, m: int = 8, k: int = 8, n: int = 8) -> str:
        workload = _int8_linear(m, k, n)
        if (outcome := self._outcome(workload)).startswith("refused"):
            return outcome
        launches = workload.compile(self._target, self._options).report().counts["launches"]
        return f"{outcome}, in {launches} {'launches' if launches > 1 else 'launch'}"

    def entries(self) -> Cells:
        return {name: partial(self._entry, name) for name in SUITE}

    def _entry(self, name: str) -> str:
        if (outcome := self._outcome(workload := suite(name))).startswith("refused"):
            return outcome
        compiled = workload.compile(self._target, self._options)
        layers, outcome = compiled.layers, f"{outcome} against {reference_of(compiled)}"
        specs = sum(layer.spec is not None for layer in layers)
        flow = ", ".join(f"{layer.name}({', '.join(layer.reads)})" for layer in layers)
        return f"{outcome}; {specs} layers against our own reading of their specs; dataflow {flow}"

    def assumptions(self) -> Cells:
        return {
            "a graph that is no chain is compared as it is": self._fan_out,
            "one wrong weight shows in the comparison": self._wrong_weight,
            "some trial mostly does not saturate": self._unsaturated,
            "float32 in PyTorch is exact on these integers": self._exact_reference,
            "a store outside the output shows in the check": self._stray_store,
            "weights that are not integers are not rounded": self._no_rounding,
        }

    def _quiet(self, name: str) -> Workload:
        workload = suite(name)
        return replace(workload, model=thinned(workload.model, np.random.default_rng(0)))

    def _fan_out(self) -> str:
        workload = self._quiet("fan_out")
        model, x = workload.model, workload.inputs
        own, chained = model(x), model.right(model(x)[0])
        found = workload.compile(self._target, self._options)(x)
        return _soundness(all(map(partial(torch.allclose, atol=0.1), found, own)) and not torch.equal(own[1], chained))

    def _wrong_weight(self) -> str:
        right = self._quiet("mlp_tiny")
        wrong = replace(right, model=copy.deepcopy(right.model))
        wrong.model[-1].weight[0, right.model[:-1](right.inputs).sum(0).argmax()] += 1
        compiled, reference = (each.compile(self._target, self._options) for each in (wrong, right))
        trial = compare("", compiled, reference, as_call(right.inputs))
        return _soundness(trial.error > default_tolerance(right, reference))

    def _unsaturated(self) -> str:
        return _soundness(any(each.is_telling for each in verify("mlp_deep", self._target, self._options).trials))

    def _exact_reference(self) -> str:
        layer, x = suite("mlp_wide").model[0], torch.tensor([[-128.0], [127.0]]).expand(2, 64)
        return _soundness(torch.equal(layer(x).double(), x.double() @ layer.weight.double().T))

    def _stray_store(self) -> str:
        if self._target.backend.evaluation is None:
            return "not checked: the target has no fixed regions"
        (layer,) = _int8_linear(*_ROWS, 3).compile(self._target).layers
        assert layer.spec is not None
        compiled = compile_spec(layer.spec, self._target)
        # The program fills the output's last word, which this spec no longer allows.
        compiled.spec = replace(compiled.spec, write_window="exact")
        return _soundness(all(each.stray for each in compiled.check()))

    def _no_rounding(self) -> str:
        workload = self._quiet("mlp_tiny")
        workload.model[0].weight += 0.25
        try:
            compiled = workload.compile(self._target, self._options)
        except UnsupportedModel:
            return "sound: they are refused"
        trial = compare("", compiled, compiled, as_call(workload.inputs))
        return _soundness(not is_exact(compiled) and trial.error <= default_tolerance(workload, compiled))
