"""Finds the logarithms that only go into exponents, as in `exp(x - log(total))`.

A logarithm turns a relative error into an absolute one, and an exponential turns that back. So such a logarithm's
argument may be as inexact as the exponentials are. Needs vectorised maps.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from tvm import tirx

from tilelang.ir import tile
from tilelang.ir.nodes import Buffer

from ...ir.calls import sfpu
from ..vectors.exponentials import EXPONENTIALS
from ..vectors.graph import ADDITIONS, Node

_MOST_GAIN = 1.01  # of an error on its way round, with a little for rounded constants


def undone_logarithms(ops: Sequence[tile.TileOp], graphs: Sequence[Node | None]) -> dict[Node, set[Node]]:
    """Each, with its exponentials."""
    order = [node for root in graphs if root for node in root.walk()]
    logarithms = [node for node in order if node.row is sfpu.FUNCTIONS["log"]]
    if not logarithms:
        return {}
    reads: dict[Buffer, list[Node | None]] = defaultdict(list)  # None stands for any op but a map
    for op, root in zip(ops, graphs, strict=True):
        for value in op.operands:
            reads[value] += [node for node in root.walk() if value in set(node.sources)] if root else [None]
    users: dict[Node, list[Node | None]] = {node: [] for node in order}
    for node in order:
        for operand in node.operands:
            users[operand].append(node)
    for op, root in zip(ops, graphs, strict=True):
        if root:
            users[root] += reads[op.result]
    return {node: found for node in logarithms if (found := _exponentials(node, users))}


def _exponentials(logarithm: Node, users: dict[Node, list[Node | None]]) -> set[Node]:
    """Empty if it goes anywhere else, or reaches a sum by two ways, or its error grows."""
    found, seen, pending = set(), {logarithm}, [(logarithm, 1.0)]
    while pending:
        node, gain = pending.pop()
        for user in users[node]:
            if user is None or user in seen:
                return set()
            seen.add(user)
            if user.row in EXPONENTIALS and gain * EXPONENTIALS[user.row] * math.log(2) <= _MOST_GAIN:
                found.add(user)
            elif user.is_read or user.row in ADDITIONS:
                pending.append((user, gain))
            elif user.row is sfpu.ON_SCALAR["mul"] and isinstance(user.arguments[0], tirx.FloatImm):
                pending.append((user, gain * abs(user.arguments[0].value)))
            else:
                return set()
    return found
