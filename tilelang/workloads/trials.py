"""Runs a compiled model beside PyTorch's own evaluation of its graph."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ..ops.integer.layer import INT8, INT32
from ..pytorch import CompiledModel
from ..pytorch.capture.calls import as_call
from ..pytorch.model import prepare
from .verification import CLIPPED_PYTORCH, Trial
from .workload import Workload

# The largest error of a whole model, as a share of its largest output.
_FLOAT32, _SIXTEEN_BIT, _QUANTISED = 0.005, 0.05, 0.05
# Past 2**24, PyTorch's float32 rounds integers and the device does not.
_MOST_EXACT, _ROUNDED_BY_TORCH = 2**24, 1e-5


def is_exact(compiled: CompiledModel) -> bool:
    return compiled._settings.is_integer and not compiled._settings.quantize


def saturates(compiled: CompiledModel) -> bool:
    return is_exact(compiled) and compiled._settings.saturate


def reference_of(compiled: CompiledModel) -> str:
    return CLIPPED_PYTORCH if saturates(compiled) else "PyTorch"


def default_tolerance(workload: Workload, compiled: CompiledModel, trials: Sequence[Trial] = ()) -> float:
    if is_exact(compiled):
        return _ROUNDED_BY_TORCH if any(each.peak > _MOST_EXACT for each in trials) else 0
    if compiled._settings.quantize:
        return _QUANTISED
    parameters = workload.model.parameters() if isinstance(workload.model, torch.nn.Module) else ()
    tensors = [each for each in (*as_call(workload.inputs)[0], *parameters) if isinstance(each, torch.Tensor)]
    return _SIXTEEN_BIT if any(x.is_floating_point() and x.element_size() < 4 for x in tensors) else _FLOAT32


def run_trials(workload: Workload, compiled: CompiledModel) -> Iterator[Trial]:
    rng = np.random.default_rng(0)
    example = leaves, structure = as_call(workload.inputs)

    def with_values(values: Callable[[torch.Tensor], Any]) -> tuple[list[Any], Any]:
        return [values(x).to(x.dtype) if isinstance(x, torch.Tensor) else x for x in leaves], structure

    def integers(least: int, most: int) -> tuple[list[Any], Any]:
        return with_values(
            lambda x: torch.as_tensor(rng.integers(least if x.is_signed() else 0, most, x.shape, endpoint=True))
        )

    yield compare("the example", compiled, compiled, example)
    if not is_exact(compiled):
        if not compiled._settings.quantize:  # other inputs may leave the calibrated ranges
            shuffled = with_values(lambda x: x.flatten()[rng.permutation(x.numel())].reshape(x.shape))
            yield compare("the example, shuffled", compiled, compiled, shuffled)
        return
    calls = {"inputs over all of int8": integers(INT8.min, INT8.max), "inputs of -1, 0 and 1": integers(-1, 1)}
    for name, call in calls.items():
        if expected_of(compiled, call)[2] <= INT32.max:  # the compiled model refuses inputs that overflow
            yield compare(name, compiled, compiled, call)
    if isinstance(workload.model, torch.nn.Module):
        # The programs of saturating layers do not depend on the weights, so this tries them with nothing clipped.
        quiet = prepare(thinned(workload.model, rng), workload.inputs, compiled._settings)
        yield compare("few weights, all 1 or -1", quiet, quiet, integers(-12, 12))


def thinned(model: torch.nn.Module, rng: np.random.Generator) -> torch.nn.Module:
    """A copy in which each output has three weights and a small bias."""
    model = copy.deepcopy(model)
    for module in (
        each for each in model.modules() if isinstance(each, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d)
    ):
        weights = np.zeros((len(module.weight), module.weight[0].numel()))
        weights[:, :3] = [1, 1, -1][: weights.shape[1]]
        with torch.no_grad():
            module.weight.copy_(torch.as_tensor(rng.permuted(weights, axis=1)).reshape(module.weight.shape))
            if module.bias is not None:
                module.bias.copy_(torch.as_tensor(rng.integers(-3, 4, module.bias.shape)))
    return model


def expected_of(compiled: CompiledModel, call: tuple[list[Any], Any]) -> tuple[list[torch.Tensor], float | None, float]:
    """The outputs of `reference_of(compiled)`, and a trial's `saturated` and `peak`."""
    args, kwargs = pytree.tree_unflatten(*call)
    shares, peaks = [0.0], [0.0]
    layers = [layer for layer in compiled.layers if layer.spec]
    ends, inner = {layer.nodes[-1] for layer in layers}, {name for layer in layers for name in layer.nodes}

    def watch(name: str, value: torch.Tensor) -> torch.Tensor:
        if name in inner:
            peaks.append(float(value.double().abs().max()))
        if name not in ends or not saturates(compiled):
            return value
        clipped = value.double().clamp(INT8.min, INT8.max).to(value.dtype)
        shares.append(float((clipped != value).float().mean()))
        return clipped

    outputs = (
        compiled._capture(*call, compiled._signature(*call)).evaluate(call[0], watch) if is_exact(compiled) else []
    )
    if not max(shares):  # then the model itself will do, and nothing that was captured is on both sides
        with torch.no_grad():
            outputs = pytree.tree_leaves(compiled._model(*args, **kwargs))
    tensors = [each for each in outputs if isinstance(each, torch.Tensor)]
    return tensors, max(shares) if saturates(compiled) else None, max(peaks)


def compare(name: str, compiled: CompiledModel, reference: CompiledModel, call: tuple[list[Any], Any]) -> Trial:
    args, kwargs = pytree.tree_unflatten(*call)
    with torch.no_grad():
        found = [each for each in pytree.tree_leaves(compiled(*args, **kwargs)) if isinstance(each, torch.Tensor)]
    expected, saturated, peak = expected_of(reference, call)
    differing, errors = 0, [0.0]
    for ours, theirs in zip(found, expected, strict=True):
        is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        differing += int((~is_same).sum())
        if not is_same.all():
            largest = theirs.double().nan_to_num(0, 0, 0).abs().max()
            errors.append(
                float(((ours.double() - theirs.double())[~is_same].abs() / largest).nan_to_num(torch.inf).max())
            )
    outputs = sum(each.numel() for each in expected)
    is_varied = any(len(each.unique()) >= min(each.numel(), 2) for each in expected)
    return Trial(name, outputs, differing, max(errors), saturated, is_varied, peak)
