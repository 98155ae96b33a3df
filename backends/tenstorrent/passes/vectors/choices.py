"""Joins a choice with the comparison of two tiles that it goes by, so that the two can be in one chain."""

from ...ir.calls import sfpu
from ...ir.calls.choices import CHOICES
from .graph import Node

_MOST_INPUTS = 3  # a fourth would fill the smallest section of DST


def with_comparisons_joined(root: Node, dst_tiles: int) -> Node:
    users = root.users()

    def join(node: Node, original: Node) -> Node:
        if node.row not in (sfpu.WHERE, sfpu.SELECT) or node.dtype != "float32":
            return node
        test, *sides = node.operands
        if test.row not in CHOICES or len(users[original.operands[0]]) > 1:
            return node
        operands = [*test.operands, *sides]
        inputs = {operand for operand in operands if operand.row is not sfpu.FILL}
        return node.call(CHOICES[test.row], operands) if len(inputs) <= min(_MOST_INPUTS, dst_tiles) else node

    return root.rewritten(join)
