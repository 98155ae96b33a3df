"""What the passes that fuse nodes share."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...ops.operation import Plan
from ...ops.update_op import plan_update
from ..graph.builder import Builder
from ..graph.nodes import Node, in_order, origins_of
from .precision import Fused, is_periodic, magnifies

Users = Mapping[Node, set[Node | None]]


@dataclass(frozen=True)
class Fusing:
    """`tile` is as for an `Operand`. The user's nodes that are named in `apart` are not fused.

    `storage_of` gives the format in which some weights will be held. `is_finite` if the user has said that no
    number is NaN or infinite.
    """

    tile: int
    apart: Container[str]
    storage_of: Callable[[Node], str]
    is_finite: bool
    _builder: Builder = field(default_factory=Builder)

    def builder(self, *origins: Node) -> Builder:
        """There is only one, so that equal moves are made once."""
        self._builder.origins = origins_of(origins)
        return self._builder

    def allows(self, *nodes: Node) -> bool:
        return not any(each.name in self.apart for each in origins_of(nodes))


def rewritten(outputs: Sequence[Node], rewrite: Callable[[Node, Mapping[Node, Node]], Node | None]) -> list[Node]:
    """`rewrite` is given each node and what the earlier ones have become. It gives None to keep the node."""
    new: dict[Node, Node] = {}
    for node in in_order(outputs):
        inputs = tuple(new[each] for each in node.inputs)
        new[node] = rewrite(node, new) or (node if inputs == node.inputs else replace(node, inputs=inputs))
    return [new[each] for each in outputs]


def is_cached(node: Node, users: Users) -> bool:
    """Whether an update takes it as its slices, whose heads lie side by side."""
    return any(x and getattr(x.op, "plan", None) is plan_update and x.inputs[-1] is node for x in users[node])


def grown(
    root: Node, users: Users, places: Mapping[Node, int], joins: Callable[[Node, list[Node]], bool]
) -> list[Node]:
    """The root, and the nodes before it that nothing else reads and that `joins` lets in, in the order of `places`."""
    members, waiting = [root], set(root.inputs)
    while waiting:
        waiting.remove(node := max(waiting, key=places.__getitem__))
        if users[node].issubset(members) and joins(node, members):
            members.append(node)
            waiting.update(node.inputs)
    return members[::-1]


def fused(
    members: Sequence[Node], plan: Callable[..., Plan], arguments: Sequence[Any], shape: Sequence[int], dtype: str
) -> Node:
    """One kernel in the place of `members`."""
    node = Builder().library(plan, arguments, shape, dtype)
    op = Fused(plan, node.op.arguments, any(map(magnifies, members)), any(map(is_periodic, members)))
    return replace(node, op=op, origins=origins_of(members))
