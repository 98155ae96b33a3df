"""Makes a model's results cheap to download: each transfer has a fixed cost, and carries its tiles' padding too."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from ...ir.nodes import is_float
from ..graph.nodes import Kernel, Move, Node, OnHost, Reshape, users_of
from ..graph.on_host import part_of, reshaped
from .rewriting import Fusing

_WORK = "reshape or rearrange a tensor"
_SMALL = 2**16  # elements
_FEWEST, _MOST = 4, 32  # in one stack, which takes a launch to make


def plan_downloads(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    """The host does the last reshape. Many small results, such as a cache's new rows, come down in one stack."""
    if fusing.tile == 1:
        return list(outputs)
    users, new = users_of(outputs), dict[Node, Node]()
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in dict.fromkeys(each for each in outputs if isinstance(each.op, Kernel | Move) and not each.is_on_host):
        if isinstance(node.op, Reshape) and users[node] == {None}:
            new[node] = replace(node, op=OnHost(partial(reshaped, node.shape), _WORK))
        elif is_float(node.dtype) and 2 <= len(node.shape) <= 3 and 0 < math.prod(node.shape) <= _SMALL:
            alike[node.shape, node.dtype].append(node)
    for nodes in alike.values():
        for parts in (nodes[first : first + _MOST] for first in range(0, len(nodes) - _FEWEST + 1, _MOST)):
            b = fusing.builder(parts[0])
            stack = b.concatenate([b.add(Reshape(), [each], (1, *each.shape), each.dtype) for each in parts], 0)
            for index, node in enumerate(parts):
                new[node] = replace(node, op=OnHost(partial(part_of, index), _WORK), inputs=(stack,))
    return [new.get(each, each) for each in outputs]
