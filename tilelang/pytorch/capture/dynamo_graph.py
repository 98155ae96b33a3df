"""Makes a graph of `torch.compile` fit for `torch.export`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .autocast import enter_autocast_blocks
from .sizes import Place, expressions_in


@dataclass(frozen=True)
class Prepared:
    """`graph` takes the inputs that were at `positions`. Those at `numbers` are Python's, and came as tensors.

    `weights` and `run_time` count among the inputs that it takes.
    """

    graph: torch.fx.GraphModule
    positions: Sequence[int]
    numbers: set[int]
    weights: set[int]
    run_time: Sequence[Place]


def prepared(graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Prepared:
    # Otherwise torch would not notice a hook that is added later. It reads this when it makes the graph's guards.
    torch._dynamo.config.skip_nnmodule_hook_guards = False
    own = copy.deepcopy(graph.graph)
    numbers = _take_numbers_as_inputs(own)
    enter_autocast_blocks(own)
    before = {node: position for position, node in enumerate(own.find_nodes(op="placeholder"))}
    _read_sizes_from_tensors(own)
    placeholders = own.find_nodes(op="placeholder")
    positions = [before[node] for node in placeholders]
    weights, run_time = set(), list[Place]()
    for at, (node, position) in enumerate(zip(placeholders, positions, strict=True)):
        value = node.meta.get("example_value")
        if position not in numbers and _is_weight(node, example_inputs[position]):
            weights.add(at)
        elif isinstance(value, torch.Tensor):
            run_time += [(at, axis) for axis, size in enumerate(value.shape) if _is_symbolic(size)]
        elif isinstance(value, torch.SymInt) and _is_symbolic(value):
            run_time.append((at, None))
    return Prepared(torch.fx.GraphModule(graph, own), positions, numbers, weights, run_time)


def _is_symbolic(size: Any) -> bool:
    return any(each.free_symbols for each in expressions_in(size))


def _read_sizes_from_tensors(graph: torch.fx.Graph) -> None:
    """torch passes each size that may change as an input of its own. Export would not know that the two are equal."""
    placeholders = graph.find_nodes(op="placeholder")
    examples = {node: node.meta.get("example_value") for node in placeholders}
    tensors = {node: x for node, x in examples.items() if isinstance(x, torch.Tensor)}
    axes = {
        x.node.expr: (node, axis) for node in tensors for axis, x in enumerate(tensors[node].shape) if _is_symbolic(x)
    }
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for node, value in examples.items():
        if isinstance(value, torch.SymInt) and (not node.users or value.node.expr in axes):
            if node.users:
                with graph.inserting_before(first):
                    node.replace_all_uses_with(graph.call_method("size", axes[value.node.expr]))
            graph.erase_node(node)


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
