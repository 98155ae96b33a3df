"""Cuts a joint graph into a forward pass and a backward pass."""

from collections.abc import Sequence
from dataclasses import replace

from .nodes import Constant, Input, InTorch, Keep, Move, Node, OnHost, State, Written, in_order


def cut(forward: Sequence[Node], backward: Sequence[Node], first: int) -> tuple[list[Node], list[Node]]:
    """The outputs by which the forward pass saves what the other reads, and the `backward` outputs in their own graph.

    That graph takes what is saved as its inputs from the position `first` on. What the device computed stays there.
    """
    saved = {node for node in in_order(forward) if not _is_made_again(node)}
    read = [node for node in in_order(backward, stop=saved) if node in saved]
    new = {
        node: replace(node, op=Input(position) if node.is_on_host else State(position, is_saved=True), inputs=())
        for position, node in enumerate(read, first)
    }
    for node in in_order(backward, stop=saved):
        if node not in new:
            inputs = tuple(new[each] for each in node.inputs)
            new[node] = node if isinstance(node.op, Constant) else replace(node, inputs=inputs)
    # A second reader keeps a kernel from working in place on what is saved, which a later backward pass may read.
    again = [_kept(new[node], new[node].op.position) for node in read if not node.is_on_host]
    saving = [node if node.is_on_host else _kept(node, new[node].op.position) for node in read]
    return saving, [*(new[each] for each in backward), *again]


def _is_made_again(node: Node) -> bool:
    """Moves often undo each other, and the range of an int64 is known only from how it is computed."""
    is_int64 = node.dtype == "int64" and not isinstance(node.op, OnHost | InTorch)
    return is_int64 or (isinstance(node.op, Input | Constant | Move) and not isinstance(node.op, Written))


def _kept(node: Node, position: int) -> Node:
    return Node(Keep(position), (node,), node.shape, node.dtype, node.origins)
