"""Makes a graph of `torch.compile` fit for `torch.export`."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from .autocast import enter_autocast_blocks


def prepared(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any]
) -> tuple[torch.fx.GraphModule, set[int], set[int]]:
    """A copy of the graph, and the positions among its inputs of the Python numbers and of the weights."""
    # Otherwise torch would not notice a hook that is added later. It reads this when it makes the graph's guards.
    torch._dynamo.config.skip_nnmodule_hook_guards = False
    own = copy.deepcopy(graph.graph)
    numbers = _take_numbers_as_inputs(own)
    enter_autocast_blocks(own)
    placeholders = own.find_nodes(op="placeholder")
    weights = {
        position
        for position, (node, value) in enumerate(zip(placeholders, example_inputs, strict=True))
        if position not in numbers and _is_weight(node, value)
    }
    return torch.fx.GraphModule(graph, own), numbers, weights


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
