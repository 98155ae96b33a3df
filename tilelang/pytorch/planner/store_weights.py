"""Holds the weights that an option names, such as `bfloat8_weights`, in that option's format."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from ...errors import CompileError
from ...host.options import effective_options
from ...ir.nodes import is_float
from ...ops.matmul_op import gemm, right_factors
from ...ops.window_op import convolution
from ...targets.options import Option, closest
from ...targets.resolve import Target
from ..graph.nodes import Constant, Kernel, Node, in_order
from .rewriting import rewritten

_MOST_NAMES = 4  # in a hint


class WeightFormats:
    """The options' patterns. A constant's origins name the model's weights that it is made of."""

    def __init__(self, target: Target, options: Any) -> None:
        values = effective_options(target.backend, options)
        naming = [each for each in target.backend.options if each.storage]
        self.patterns = [(each, word) for each in naming for word in values[each.name].replace(",", " ").split()]

    def storage_of(self, weights: Node) -> str:
        """Empty if they keep their dtype."""
        options = {option: name for option, _, name in self._matches(_names(weights))}
        if len(options) > 1:
            (first, name), (second, other) = list(options.items())[:2]
            named = name if name == other else f"one tensor, as {name} and as {other}"
            raise CompileError(f"{first.name} and {second.name} both name {named}", hint="leave it out of one")
        return next((option.storage for option in options), "")

    def stored(self, outputs: Sequence[Node]) -> list[Node]:
        """Needs `Kernel` nodes. Any other reader of the same weights, such as an embedding, keeps them as they are."""
        copies: dict[Node, Node] = {}

        def with_stored_weights(node: Node, new: Mapping[Node, Node]) -> Node | None:
            inputs, op = [new[each] for each in node.inputs], node.op
            for position in _positions_of_weights(node):
                if storage := self.storage_of(weights := inputs[position]):
                    own = replace(weights, op=replace(weights.op, storage=storage))
                    inputs[position] = copies.setdefault(weights, own)
                    op = replace(op, plan=replace(op.plan, settings={**op.plan.settings, "exact": False}))
            return None if op is node.op else replace(node, op=op, inputs=tuple(inputs))

        return rewritten(outputs, with_stored_weights) if self.patterns else list(outputs)

    def require_matches(self, outputs: Sequence[Node], elsewhere: Collection[str]) -> None:
        """The weights that are named in `elsewhere` are no part of this graph, and may be of another."""
        weights = (node.inputs[position] for node in in_order(outputs) for position in _positions_of_weights(node))
        names = list(dict.fromkeys([*(name for each in weights for name in _names(each)), *elsewhere]))
        used = {(option, pattern) for option, pattern, _ in self._matches(names)}
        for option, pattern in (each for each in self.patterns if each not in used):
            message = f"{option.name} names {pattern!r}, which matches the weights of no product or convolution"
            raise CompileError(message, hint=_hint(pattern, names))

    def _matches(self, names: Sequence[str]) -> list[tuple[Option, str, str]]:
        return [(option, word, name) for option, word in self.patterns for name in names if fnmatchcase(name, word)]


def storage_of_inputs(node: Node) -> dict[int, str]:
    return {at: x.op.storage for at, x in enumerate(node.inputs) if isinstance(x.op, Constant) and x.op.storage}


def _positions_of_weights(node: Node) -> list[int]:
    if not isinstance(node.op, Kernel) or node.op.spec or node.op.plan.kernel not in (gemm, convolution):
        return []
    factors = ((each, node.inputs[each.position]) for each in right_factors(node.op.plan))
    return [own.position for own, x in factors if x.array is not None and is_float(x.dtype)]


def _names(weights: Node) -> list[str]:
    return [each.name for each in weights.origins]


def _hint(pattern: str, names: Sequence[str]) -> str:
    if not names:
        return "the names are those of named_parameters(), so compile a torch.nn.Module that has such weights"
    wider = next((each for each in (f"{pattern}.*", f"*.{pattern}", f"*{pattern}*") if _matches_any(each, names)), None)
    if guess := wider or closest(pattern, names):
        return f"did you mean {guess!r}?"
    return f"* stands for any text, and the names are like {', '.join(names[:_MOST_NAMES])}"


def _matches_any(pattern: str, names: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names)
