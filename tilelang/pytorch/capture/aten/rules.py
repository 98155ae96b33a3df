"""The table of rules for torch's operators. No argument of an operator can go unread by accident."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...graph.builder import Builder
from ...graph.nodes import Node

Ints = Sequence[int]

# Our names for the operands that torch's schemas spell in several ways.
_NAMES = {"self": "x", "input": "x", "mat1": "left", "batch1": "left"} | dict.fromkeys(
    ("mat2", "batch2", "vec", "tensor"), "other"
)


class Context(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.is_only_reader = False  # of the operator's first tensor
        self.first_tensor: Any = None  # torch's stand-in for it, which has its strides
        self.latest_random: list[Node] = []  # each waits for the last, so that all draw as they would in torch
        self.uninitialised: set[Node] = set()
        self.index_bounds: dict[Node, float] = {}  # these nodes hold integers from 0 up to below their bound


class OtherForm(Exception):
    """The rule is not for this form of its operator."""


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    unread: frozenset[str]

    def apply(
        self, op: torch._ops.OpOverload, b: Context, result: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """An argument that the rule neither takes nor excuses must have its default."""
        parameters = inspect.signature(self.function).parameters
        if "args" in parameters:  # it hands them all to a function of its own
            return self.function(b, result, *args, **kwargs)
        declared = {each.name: each for each in op._schema.arguments}
        taken = {}
        for name, value in (dict(zip(declared, args, strict=False)) | dict(kwargs)).items():
            is_default = declared[name].has_default_value() and value == declared[name].default_value
            if _NAMES.get(name, name) in parameters:
                taken[_NAMES.get(name, name)] = value
            elif name not in self.unread and not is_default:
                raise OtherForm
        return self.function(b, result, **taken)


RULES: dict[str, Rule] = {}


def rule(names: str, in_result: str = "", no_effect: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The result's shape and dtype say all about the arguments `in_result`. Those with `no_effect` change no value."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names.split(), Rule(function, frozenset(f"{in_result} {no_effect}".split()))))
        return function

    return register
