"""Finds the elementwise nodes that become one kernel, or the epilogue of a product or a convolution."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...ir.nodes import is_float
from ...ops.elementwise_op import MOST_TENSORS
from ...ops.matmul_op import MOST_EPILOGUE_TENSORS
from ..graph.formulas import Call, Formula
from ..graph.nodes import Convolution, Node, Pointwise, Product, Ref, in_order, origins_of, resolved, users_of
from .precision import rounds_each_step


@dataclass
class Group:
    """Elementwise `members`, the last first, and the `heads` that they follow.

    That is a product or a convolution, or two products of one tensor, as in a gated MLP.
    """

    members: list[Node] = field(default_factory=list)
    heads: list[Node] = field(default_factory=list)

    @property
    def factors(self) -> list[Node]:
        return [*self.heads[0].inputs[:1], *(head.inputs[1] for head in self.heads)] if self.heads else []

    @property
    def extras(self) -> list[Node]:
        """What the formula reads, besides the heads' sums."""
        read = (each for member in reversed(self.members) for each in member.inputs)
        outside = [each for each in read if each not in self.heads and each not in self.members]
        return list(dict.fromkeys([*(bias for head in self.heads for bias in head.inputs[2:]), *outside]))

    def joined_by(self, node: Node) -> "Group | None":
        if isinstance(node.op, Pointwise):
            group = Group([*self.members, node], self.heads)
        elif isinstance(node.op, Product | Convolution) and (not self.heads or _are_a_pair(node, *self.heads)):
            group = Group(self.members, [node, *self.heads])
        else:
            return None
        fits = len(group.extras) <= (MOST_EPILOGUE_TENSORS if group.heads else MOST_TENSORS)
        return group if fits and (not self.members or node.shape == self.members[0].shape) else None

    def formula(self) -> Formula:
        """Of each head's sum, and then of the extras."""
        operands, rounds = [*self.heads, *self.extras], rounds_each_step(self.members)
        places = {node: Ref(index) for index, node in enumerate(operands)}
        calls: list[Call] = []

        def call(node: Node, function: str, arguments: tuple[Any, ...]) -> None:
            places[node] = Ref(len(operands) + len(calls))
            calls.append(Call(function, arguments, node.dtype, rounds))

        for head in self.heads:
            if head.inputs[2:]:
                call(head, "add", (places[head], places[head.inputs[2]]))
            elif self.members and (rounds or not is_float(head.dtype)):  # integer sums wrap
                call(head, "convert", (places[head],))
        for member in reversed(self.members):
            call(member, member.op.function, resolved(member.op.arguments, [places[each] for each in member.inputs]))
        return Formula(tuple(calls))


def _are_a_pair(node: Node, other: Node, *more: Node) -> bool:
    is_alike = isinstance(node.op, Product) and node.op == other.op and node.inputs[1].shape == other.inputs[1].shape
    return is_alike and not more and node.inputs[0] is other.inputs[0] and is_float(node.dtype)


def find_groups(outputs: Sequence[Node], apart: Container[str]) -> tuple[dict[Node, Group], dict[Node, Node]]:
    """Each group by its last node, and that last node for each node in a group."""
    users = users_of(outputs)
    groups: dict[Node, Group] = {}
    ends: dict[Node, Node] = {}
    for node in reversed(in_order(outputs)):
        end, *others = {ends.get(user) if user else None for user in users[node]}
        is_free = end and not others and not any(each.name in apart for each in origins_of([node, end]))
        # A head's own factors are read from memory, and cannot be a part of its epilogue.
        if end and is_free and users[node].isdisjoint(groups[end].heads) and (joined := groups[end].joined_by(node)):
            groups[end], ends[node] = joined, end
        elif alone := Group().joined_by(node):
            groups[node], ends[node] = alone, node
    return groups, ends
