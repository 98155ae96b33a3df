"""The backend that `torch.compile` finds through the entry-point group `torch_dynamo_backends`."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..errors import CompileError
from ..host.options import given_options
from ..targets.resolve import resolve_target
from .autocast import enter_autocast_blocks
from .model import CompiledModel, settings_of


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles at the first call, when every size is known, and where torch does not wrap or swallow a refusal."""
    # Otherwise torch would not notice a hook that is added later. It reads this when it makes the graph's guards.
    torch._dynamo.config.skip_nnmodule_hook_guards = False
    own = copy.deepcopy(graph.graph)
    numbers = _take_numbers_as_inputs(own)
    enter_autocast_blocks(own)
    graph = torch.fx.GraphModule(graph, own)
    placeholders = graph.graph.find_nodes(op="placeholder")
    weights = {
        position
        for position, (node, value) in enumerate(zip(placeholders, example_inputs, strict=True))
        if position not in numbers and _is_weight(node, value)
    }
    models: list[CompiledModel] = []

    def run(*inputs: Any) -> Any:
        if not models:
            models.append(_model(graph, weights, dict(options or {}), mode))
        return models[0](*(x.item() if position in numbers else x for position, x in enumerate(inputs)))

    return run


def _is_weight(node: torch.fx.Node, value: Any) -> bool:
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(value, torch.nn.Parameter) or (isinstance(value, torch.Tensor) and bool(is_static))


def _take_numbers_as_inputs(graph: torch.fx.Graph) -> set[int]:
    """torch passes a Python float that may change as a tensor. This takes the number instead, at these positions."""
    numbers = set()
    for position, node in enumerate(graph.find_nodes(op="placeholder")):
        if node.users and all((user.op, user.target) == ("call_method", "item") for user in node.users):
            numbers.add(position)
            for user in list(node.users):
                user.replace_all_uses_with(node)
                graph.erase_node(user)
    return numbers


def _model(graph: torch.fx.GraphModule, weights: set[int], options: dict[str, Any], mode: str | None) -> CompiledModel:
    if mode is not None:
        raise CompileError(f"the tilelang backend has no mode {mode!r}", hint='give options={"target": ...}')
    if "calibration" in options:
        hint = "leave it out, or use tilelang.pytorch.compile"
        raise CompileError("torch.compile may split a model, so each graph is calibrated on its own inputs", hint=hint)
    report = options.pop("report", None)
    if report is not None and not callable(report):
        raise TypeError(f"the option report must be a function that takes a Report, such as print, not {report!r}")
    own = {key: options.pop(key) for key in inspect.signature(settings_of).parameters if key in options}
    own["options"] = given_options(resolve_target(own.get("target")).backend, own.get("options"), options)
    return CompiledModel(graph, settings_of(**{"name": "the graph", **own}), weights=weights, on_compile=report)
