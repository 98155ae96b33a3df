"""Has torch compute a tensor that depends only on a call's sizes, such as the buckets of relative positions.

With fixed sizes it would be a constant, for which any operator will do, and which is rounded as in torch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ....tensors import as_array
from ..captured import is_random
from ..meta_device import folded
from ..sizes import SYMBOLIC, Values, evaluator
from .writer import Padded, Writer, padded


def varies_only_with_sizes(w: Writer, node: torch.fx.Node) -> bool:
    """It must be asked of each node in turn."""
    value, sources = node.meta.get("val"), node.all_input_nodes
    if isinstance(value, SYMBOLIC) or type(value) is int:
        w.of_sizes[node] = bool(w.capacities.expression(value).free_symbols)
    elif node.op == "call_function" and not is_random(node) and all(each in w.of_sizes for each in sources):
        w.of_sizes[node] = any(w.of_sizes[each] for each in sources)
    return w.of_sizes.get(node, False)


def made_by_the_host(w: Writer, node: torch.fx.Node) -> Padded:
    axes, steps = w.axes_of(node.meta["val"]), dict[torch.fx.Node, Callable[..., Any]]()
    shape = w.capacities.shape(axes)

    def add(each: torch.fx.Node) -> None:
        if isinstance(value := each.meta.get("val"), SYMBOLIC) or type(value) is int:
            number = evaluator(w.capacities.expression(value))
            steps[each] = lambda values, _: number(values)
        elif each not in steps:
            for source in each.all_input_nodes:
                add(source)
            steps[each] = lambda _, made: folded(each.target, *torch.fx.map_arg((each.args, each.kwargs), made.get))

    def make(values: Values) -> np.ndarray:
        made: dict[torch.fx.Node, Any] = {}
        for each, step in steps.items():
            made[each] = step(values, made)
        return padded(as_array(made[node]), shape)

    add(node)
    w.made_inputs.append(make)
    made = Padded(w.placeholder(node.name, shape, node.meta["val"].dtype), axes)
    made.node.meta |= {"origin": w.meta["origin"], "is_from_sizes": True}
    return Padded(made.node, axes, frozenset(made.sizes))
