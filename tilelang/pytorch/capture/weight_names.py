"""The names that a model gives its parameters and buffers, by which an option can choose among them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo import OptimizedModule

from .captured import Captured


@dataclass(frozen=True)
class WeightNames:
    """Of the tensors with two axes or more. `read` has them by the id of a graph's argument, and tied ones
    have several.

    `elsewhere` are those that the graph does not read, and tied ones, which another graph may read too.
    """

    read: Mapping[int, list[str]]
    elsewhere: list[str]

    @staticmethod
    def of(model: Callable[..., Any] | None, captured: Captured, leaves: Sequence[Any]) -> "WeightNames":
        names: dict[int, list[str]] = {}
        if (module := _module(model)) is not None:
            for named in module.named_parameters, module.named_buffers:
                for name, tensor in named(remove_duplicate=False):
                    if not torch.nn.parameter.is_lazy(tensor) and tensor.dim() > 1:
                        names.setdefault(id(tensor), []).append(name)
        placeholders = captured.graph.find_nodes(op="placeholder")
        arguments = zip(placeholders, captured.originals(leaves), captured.arguments(leaves), strict=True)
        copies = {id(own): id(copy) for node, own, (copy, _) in arguments if node.users and id(own) in names}
        elsewhere = [name for own, each in names.items() if own not in copies or each[1:] for name in each]
        return WeightNames({copy: names[own] for own, copy in copies.items()}, elsewhere)


UNNAMED = WeightNames({}, [])


def compiled_module() -> torch.nn.Module | None:
    """The module whose call through `torch.compile` is under way. A graph does not know it, and may be a part of it."""
    found, frame = None, inspect.currentframe()
    while frame is not None:
        is_entry = frame.f_code.co_name == "compile_wrapper"
        for owner in map(_module, (frame.f_locals.get("self"), frame.f_locals.get("fn"))):
            found = found if owner is None or isinstance(owner, torch.fx.GraphModule) else owner
        frame = None if is_entry else frame.f_back
    return found


def _module(model: Any) -> torch.nn.Module | None:
    model = model.__self__ if inspect.ismethod(model) else model
    model = model._orig_mod if isinstance(model, OptimizedModule) else model
    return model if isinstance(model, torch.nn.Module) else None
