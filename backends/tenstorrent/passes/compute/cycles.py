"""Finds what a loop carries round."""

from collections import defaultdict

from tilelang.ir import tile
from tilelang.ir.nodes import Buffer

from ..vectors.graph import Node


def cycles_in(ops: list[tile.TileOp]) -> dict[Buffer, set[Buffer]]:
    """For each value that depends on itself, through a state, all those on such a path."""
    readers: dict[Buffer, set[Buffer]] = defaultdict(set)
    operands: dict[Buffer, set[Buffer]] = defaultdict(set)
    for op in (op for op in ops if op.result is not None):
        for operand in op.operands:
            readers[operand].add(op.result)
            operands[op.result].add(operand)

    def reached(start: Buffer, edges: dict[Buffer, set[Buffer]]) -> set[Buffer]:
        found, pending = set[Buffer](), [start]
        while pending:
            new = edges[pending.pop()] - found
            found |= new
            pending += new
        return found

    cycles: dict[Buffer, set[Buffer]] = {}
    for state in [value for value in operands if tile.is_state(value)]:
        cycle = reached(state, readers) & reached(state, operands)
        cycles |= dict.fromkeys(cycle, cycle)
    return cycles


def nodes_reading(root: Node, values: set[Buffer]) -> set[Node]:
    """Those that depend on any of `values`."""
    found = set[Node]()
    for node in root.walk():
        if not (values.isdisjoint(node.sources) and found.isdisjoint(node.operands)):
            found.add(node)
    return found
