"""The arguments of a call to a model, as a flat list of leaves and their structure."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .sizes import Place

_LEAVES = frozenset((torch.Tensor, torch.nn.Parameter, int, float, bool))


def flatten(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], Any]:
    """The tensors and other values of a call, in the graph's order, and their structure."""
    if not kwargs and _LEAVES.issuperset(map(type, args)):  # torch.compile passes hundreds, at each token
        return list(args), _row(len(args))
    return pytree.tree_flatten((tuple(args), dict(sorted(kwargs.items()))))


@cache
def _row(count: int) -> Any:
    return pytree.tree_structure(((0,) * count, {}))


def signature_of(leaves: Sequence[Any], structure: Any, run_time: Collection[Place] = ()) -> tuple[Any, ...]:
    """Equal for two calls that may have one graph, if the model has not changed. `run_time` sizes are left out."""
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    described: list[Any] = [
        (x.shape, x.dtype, x.layout == torch.strided and x.is_contiguous())
        if isinstance(x, torch.Tensor)
        else (type(x), repr(x))
        for x in leaves
    ]
    for position, axis in run_time:
        shape, *others = described[position]
        described[position] = (int,) if axis is None else ((*shape[:axis], None, *shape[axis + 1 :]), *others)
    # A structure is slow to hash, and a row of leaves needs none.
    return structure is _row(len(leaves)) or structure, autocast, torch.get_default_dtype(), *described


def as_call(sample: Any) -> tuple[list[Any], Any]:
    """A tensor is the only argument, a tuple or list holds the arguments, and a dict holds the keywords."""
    if isinstance(sample, Mapping):
        return flatten((), sample)
    return flatten(sample if isinstance(sample, tuple | list) else (sample,), {})


def copied_calls(samples: Iterable[Any]) -> list[tuple[list[Any], Any]]:
    """`samples` is one sample as `as_call` takes it, or several. Later changes to them do not reach the copies."""
    if isinstance(samples, torch.Tensor | Mapping):
        samples = [samples]
    calls = []
    for leaves, structure in map(as_call, samples):
        calls.append(([x.detach().clone() if isinstance(x, torch.Tensor) else x for x in leaves], structure))
    return calls
