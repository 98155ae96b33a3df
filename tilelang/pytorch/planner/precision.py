"""Finds the nodes whose rounding errors a later function magnifies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...ir.nodes import is_float
from ..graph.formulas import COMPARISONS
from ..graph.nodes import Convolution, InTorch, Library, Node, Pointwise, Product, in_order

# The error of an angle is a share of its size, but goes into its cosine whole.
_PERIODIC = ("cos", "sin", "tan", "fmod", "frac", "polar", "remainder", "sinc")
_STEEP = ("ceil", "cosh", "exp", "exp2", "expm1", "floor", "floor_divide", "round", "sinh", "trunc")


@dataclass(frozen=True)
class Fused(Library):
    """A kernel in the place of several nodes. It says whether any of them `magnifies` or `is_periodic`."""

    magnifies: bool
    is_periodic: bool
    is_fused = True


def _functions(node: Node) -> set[str]:
    """Its own, and that of the user's node that it may be a part of."""
    if not isinstance(node.op, Pointwise | InTorch):
        return set()
    return {getattr(node.op, "function", ""), *(each.op for each in node.origins)}


def magnifies(node: Node) -> bool:
    """Whether a small change to an operand can make a far larger one in its result."""
    if isinstance(node.op, Fused):
        return node.op.magnifies
    if isinstance(node.op, Pointwise):
        match node.op.function, *node.op.arguments:
            case ("div", _, _, rounding_mode) if rounding_mode:
                return True
            case ("pow", _, exponent) if not isinstance(exponent, int | float):
                return True
            case ("convert", _) if not is_float(node.dtype):
                return True
    return not _functions(node).isdisjoint((*_PERIODIC, *_STEEP))


def is_periodic(node: Node) -> bool:
    return node.op.is_periodic if isinstance(node.op, Fused) else not _functions(node).isdisjoint(_PERIODIC)


def rounds_each_step(members: Iterable[Node]) -> bool:
    """Floats are rounded once at the end, unless what follows would show that torch rounds each step."""
    steps = [each for each in members if isinstance(each.op, Pointwise)]
    return any(magnifies(each) or each.op.function in COMPARISONS for each in steps)


def magnified(outputs: Sequence[Node]) -> set[Node]:
    """All that an angle is computed from, and as far back as the nearest product for the other functions."""
    angles: set[Node] = set()
    others: set[Node] = set()
    for node in reversed(in_order(outputs)):
        if node in angles or is_periodic(node):
            angles.update(node.inputs)
        elif magnifies(node) or (node in others and not isinstance(node.op, Product | Convolution)):
            others.update(node.inputs)
    return angles | others
