"""Makes one product of those that multiply one tensor by constant weights, as the projections of attention do.

Each result becomes a slice of the whole. So this is for results that are cut into heads, whose readers take any view.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from ...ir.nodes import is_float
from ..graph.builder import Builder
from ..graph.nodes import Node, Product, Reshape, constant, in_order, users_of
from .rewriting import Fusing, Users, is_cached, rewritten


def merge_products(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    users = users_of(outputs)
    siblings: dict[Hashable, list[Node]] = defaultdict(list)
    keys: dict[Node, Hashable] = {}
    for node in in_order(outputs):
        is_wanted = _has_weights(node) and _is_cut_into_heads(node, users) and fusing.allows(node)
        if is_wanted and node.shape[-1] % max(fusing.tile // 2, 1) == 0:
            keys[node] = node.inputs[0], node.op, fusing.storage_of(node.inputs[1])
            siblings[keys[node]].append(node)
    merged: dict[Hashable, Node] = {}

    def as_slice(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if node not in keys or len(parts := siblings[keys[node]]) < 2:
            return None
        if keys[node] not in merged:
            merged[keys[node]] = _merged(fusing.builder(*parts), new[node.inputs[0]], parts)
        start = sum(each.shape[-1] for each in parts[: parts.index(node)])
        return fusing.builder(node).slice(merged[keys[node]], -1, slice(start, start + node.shape[-1]))

    return rewritten(outputs, as_slice)


def _has_weights(node: Node) -> bool:
    if not isinstance(node.op, Product) or not is_float(node.dtype) or 0 in (*node.shape, *node.inputs[1].shape):
        return False
    _, weights, *bias = node.inputs
    is_constant = all(each.array is not None for each in (weights, *bias))
    return is_constant and len(weights.shape) == 2 and all(each.shape == node.shape[-1:] for each in bias)


def _is_cut_into_heads(node: Node, users: Users) -> bool:
    def cuts(user: Node | None) -> bool:
        if user is None or not isinstance(user.op, Reshape):
            return False
        return user.shape[-1:] != node.shape[-1:] or _is_cut_into_heads(user, users)

    return is_cached(node, users) or all(map(cuts, users[node]))


def _merged(b: Builder, x: Node, parts: list[Node]) -> Node:
    first = parts[0]
    inputs = [x, b.concatenate([each.inputs[1] for each in parts], 0 if first.op.transpose_b else 1)]
    if any(each.inputs[2:] for each in parts):
        biases = [each.inputs[2:] or [constant(np.zeros(each.shape[-1], inputs[1].op.array.dtype))] for each in parts]
        inputs.append(b.concatenate([bias for (bias,) in biases], 0))
    return b.add(first.op, inputs, (*first.shape[:-1], sum(each.shape[-1] for each in parts)), first.dtype)
