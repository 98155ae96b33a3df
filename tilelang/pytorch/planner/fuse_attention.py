"""Finds attention that is written as plain ops: a product, any elementwise work, a softmax, and a second product."""

import math
from collections.abc import Mapping, Sequence

from ...ir.nodes import is_float
from ...ops.attention_op import MOST_SCORE_TENSORS, Heads, plan_attention
from ...ops.softmax_op import plan_softmax
from ..graph.nodes import Library, Node, Pointwise, Product, in_order, users_of
from .groups import Group, find_groups
from .precision import magnified
from .rewriting import Fusing, Users, fused, rewritten

_DEEPEST = 256  # a block holds whole heads


def fuse_attention(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    if not any(map(_is_softmax, in_order(outputs))):
        return list(outputs)
    users, (groups, _), exact = users_of(outputs), find_groups(outputs, fusing.apart), magnified(outputs)

    def as_attention(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if not (isinstance(node.op, Product) and len(node.inputs) == 2 and (weights := _weights(node, users))):
            return None
        scores = groups.get(end := weights[0].inputs[0])
        if scores is None or users[end] != {weights[0]} or len(scores.heads) != 1:
            return None
        members = [*scores.heads, *reversed(scores.members), *weights, node]
        is_exact = node.dtype == "float32" and not exact.isdisjoint((node, *scores.heads))
        if is_exact or not fusing.allows(*members) or not _fits(scores, node):
            return None
        return _attention(scores, members, new, fusing)

    return rewritten(outputs, as_attention)


def _is_softmax(node: Node) -> bool:
    if not (isinstance(node.op, Library) and node.op.plan is plan_softmax and node.shape):
        return False
    _, axis, is_log = node.op.arguments
    return not is_log and axis % len(node.shape) == len(node.shape) - 1


def _weights(product: Node, users: Users) -> list[Node]:
    """The softmax whose only use is as the product's left factor, and any conversions after it."""
    chain = [product]
    while users[node := chain[0].inputs[0]] == {chain[0]} and node not in product.inputs[1:] and is_float(node.dtype):
        chain.insert(0, node)
        if _is_softmax(node):
            return chain[:-1]
        if not (isinstance(node.op, Pointwise) and node.op.function == "convert"):
            break
    return []


def _fits(scores: Group, last: Node) -> bool:
    (first,) = scores.heads
    if not isinstance(first.op, Product) or first.dtype != last.dtype or first.shape[:-1] != last.shape[:-1]:
        return False
    depths = first.inputs[0].shape[-1], last.shape[-1]
    has_elements = math.prod(first.shape) and all(0 < each <= _DEEPEST for each in depths)
    return bool(has_elements) and len(last.shape) <= 4 and len(scores.extras) <= MOST_SCORE_TENSORS


def _attention(scores: Group, members: list[Node], new: Mapping[Node, Node], fusing: Fusing) -> Node:
    first, last = members[0], members[-1]
    b, (batch, count, length, depth) = fusing.builder(last), (1,) * (4 - len(last.shape)) + last.shape
    query, key, value = (b.with_rank(new[each], 4) for each in (*first.inputs[:2], last.inputs[1]))
    key = key if first.op.transpose_b else b.swap(key, -1, -2)
    value = b.swap(value, -1, -2) if last.op.transpose_b else value
    tensors = tuple(b.expand(each, (batch, count, *each.shape[2:])) for each in (query, key, value))
    heads = tuple(Heads.laid_out("BHSD", *each.shape) for each in tensors)
    result, extras = Heads.laid_out("BHSD", batch, count, length, depth), [new[each] for each in scores.extras]
    mask, term = (*extras, None, None)[:2]
    arguments = [tensors, heads, result, mask, False, 1, None, scores.formula(), term]
    return b.reshape(fused(members, plan_attention, arguments, result.shape, last.dtype), last.shape)
