"""Names the tensors of a call, for an export."""

import re
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ...tensors import as_array, is_torch
from ..graph.interface import Given, Interface
from .captured import Captured
from .padding import StaticGraph

_LONGEST_NAME, _DEEPEST = 100, 12


def interface_of(model: Any, captured: Captured, graph: StaticGraph, leaves: Sequence[Any]) -> Interface:
    """Of a graph with no run-time sizes."""
    inputs, placeholders = captured.inputs(leaves), captured.graph.find_nodes(op="placeholder")
    found = {position: at for at, (_, position) in enumerate(captured.arguments(leaves)) if position is not None}
    positions, changes = sorted(found), {at: index for index, at in captured.changed.items()}
    paths = _attribute_paths(model) if len(inputs) > len(leaves) else {}
    names = _as_file_names(
        (each >= len(leaves) and paths.get(id(inputs[each]))) or placeholders[found[each]].name for each in positions
    )
    given = [
        Given(name, position, _array(inputs[position]), position >= len(leaves), changes.get(found[position]))
        for name, position in zip(names, positions, strict=True)
    ]
    made = [make(graph.values(leaves)) for make in graph.made_inputs]
    results = {index: _result_name(path) for index, path in _paths(captured).items()}
    expected = None
    if not any(is_torch(each) and each.is_meta for each in inputs):
        outputs = captured.evaluate(leaves, lambda _, result: result)
        expected = {index: _array(outputs[index]) for index in results if is_torch(outputs[index])}
    named = dict(zip(results, _as_file_names(results.values()), strict=True))
    return Interface(given, dict(enumerate(made, len(inputs))), named, expected)


def _array(tensor: torch.Tensor) -> np.ndarray:
    """A copy, as even a view would look like a change to the tensor."""
    return as_array(torch.zeros_like(tensor, device="cpu") if tensor.is_meta else tensor.detach().clone())


def _attribute_paths(model: Any) -> dict[int, str]:
    """The shortest for each object that the model holds, by its id. torch only numbers a tensor that is no buffer."""
    paths, level = {id(model): ""}, [model]
    for _ in range(_DEEPEST):
        owners, level = level, []
        for owner in owners:
            for key, each in _parts(owner):
                if id(each) not in paths:
                    is_hidden = key in ("_modules", "_buffers", "_parameters")
                    paths[id(each)] = paths[id(owner)] if is_hidden else f"{paths[id(owner)]}_{key}".lstrip("_")
                    level.append(each)
    return paths


def _parts(owner: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(owner, dict | list | tuple):
        return owner.items() if isinstance(owner, dict) else enumerate(owner)
    return () if isinstance(owner, type | ModuleType) else getattr(owner, "__dict__", {}).items()


def _paths(captured: Captured) -> dict[int, Any]:
    """Where each of the graph's results is in what the model returns."""
    indices = range(len(captured.changed), captured.output_count)
    pairs, _ = pytree.tree_flatten_with_path(pytree.tree_unflatten(list(indices), captured.structure))
    return {index: path for path, index in pairs}


def _result_name(path: Sequence[Any]) -> str:
    keys = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", "")))) for key in path]
    return "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])


def _as_file_names(names: Iterable[str]) -> list[str]:
    """They differ even where a file system ignores case."""
    made: dict[str, str] = {}
    for name in names:
        stem = own = re.sub(r"[^A-Za-z0-9_]", "_", name)[:_LONGEST_NAME] or "_"
        for number in range(2, len(made) + 2):
            own = f"{stem}_{number}" if own.lower() in made else own
        made[own.lower()] = own
    return list(made.values())
