"""Drops the moves that together leave every element in its order, and takes others to where they cost nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...ops.attention_op import plan_attention
from ...ops.window_op import POINTWISE
from ..graph.nodes import Convolution, Node, Permute, Pointwise, Product, Reshape, users_of
from .rewriting import Fusing, Users, rewritten
from .views import is_view


def drop_moves(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    if fusing.tile == 1:
        return list(outputs)
    outputs = rewritten(outputs, partial(_relabelled, fusing))
    outputs = rewritten(outputs, partial(_reshaped_first, fusing, users_of(outputs)))
    return rewritten(outputs, partial(_beside_attention, fusing, users_of(outputs)))


def _relabelled(fusing: Fusing, node: Node, new: Mapping[Node, Node]) -> Node | None:
    """An image's `flatten(2).transpose(1, 2)` undoes the permutation that put its channels first."""
    if node.is_on_host or 0 in node.shape:
        return None
    source, moves = node, list[Node]()
    while isinstance(source.op, Reshape | Permute):
        source, moves = source.inputs[0], [source, *moves]
    for first, move in enumerate(moves):
        if _keep_order(moves[first:]):
            return fusing.builder(node).reshape(new[move.inputs[0]], node.shape)
    return None


def _keep_order(moves: Sequence[Node]) -> bool:
    """If so, NumPy makes each as a view, and the last is contiguous."""
    array = first = np.empty(moves[0].inputs[0].shape, np.uint8)
    for move in moves:
        array = array.transpose(move.op.order) if isinstance(move.op, Permute) else array.reshape(move.shape)
    return bool(array.flags.c_contiguous and np.may_share_memory(array, first))


def _reshaped_first(fusing: Fusing, users: Users, node: Node, new: Mapping[Node, Node]) -> Node | None:
    """A convolution of single pixels is a product, which takes its rows in any shape. So patches become tokens."""
    if not isinstance(node.op, Reshape) or not isinstance((layer := node.inputs[0]).op, Convolution):
        return None
    x, filters, *bias = (new[each] for each in layer.inputs)
    is_product = layer.op == Convolution(POINTWISE) and x.shape[:-1] == layer.shape[:-1]
    keeps_rows = len(node.shape) > 1 and node.shape[-1] == layer.shape[-1]
    if not (is_product and keeps_rows and x.is_on_host and filters.is_on_host and users[layer] == {node}):
        return None
    b = fusing.builder(layer)
    factors = b.reshape(x, (*node.shape[:-1], x.shape[-1])), b.reshape(filters, filters.shape[-2:])
    return replace(layer, op=Product(transpose_b=False), inputs=(*factors, *bias), shape=node.shape)


def _beside_attention(fusing: Fusing, users: Users, node: Node, new: Mapping[Node, Node]) -> Node | None:
    """A projection takes its rows in any order, and attention reads and writes any order for nothing.

    `nn.MultiheadAttention` puts the tokens first and the batch second, round both of its projections.
    """
    if _is_projection(node) and _orders_rows(x := node.inputs[0]) and _only_attend(node, users):
        inputs = x.inputs[0], *node.inputs[1:]
        plain = replace(node, inputs=tuple(map(new.__getitem__, inputs)), shape=(*inputs[0].shape[:-1], node.shape[-1]))
        return fusing.builder(x).permute(plain, x.op.order)
    if not _orders_rows(node) or len(users[viewed := node.inputs[0]]) > 1:
        return None
    b, last = fusing.builder(node), viewed.inputs[0] if isinstance(viewed.op, Reshape) else viewed

    def moved(x: Node) -> Node:
        return b.permute(b.reshape(new[x], (*viewed.shape[:-1], x.shape[-1])), node.op.order)

    def hoisted(x: Node) -> Node | None:
        """The same work on rows that have been moved first."""
        if len(users[x]) > 1 or x.shape != last.shape:
            return None
        if _is_projection(x):
            inputs = [moved(x.inputs[0]) if _is_attended(x.inputs[0]) else None, *(new[y] for y in x.inputs[1:])]
        elif isinstance(x.op, Pointwise):
            inputs = [
                new[y] if _is_row(y) else moved(y) if y.is_on_host and y.shape == x.shape else hoisted(y)
                for y in x.inputs
            ]
        else:
            return None
        return None if None in inputs else replace(x, inputs=tuple(filter(None, inputs)), shape=node.shape)

    return hoisted(last) if last.shape[-1:] == node.shape[-1:] else None


def _is_row(node: Node) -> bool:
    return len(node.shape) < 2


def _is_projection(node: Node) -> bool:
    return isinstance(node.op, Product) and len(node.inputs[1].shape) == 2 and all(map(_is_row, node.inputs[2:]))


def _orders_rows(node: Node) -> bool:
    return isinstance(node.op, Permute) and node.op.order[-1] == len(node.shape) - 1


def _is_attention(node: Node) -> bool:
    return getattr(node.op, "plan", None) is plan_attention


def _is_attended(node: Node) -> bool:
    return _is_attended(node.inputs[0]) if isinstance(node.op, Reshape | Permute) else _is_attention(node)


def _only_attend(node: Node, users: Users) -> bool:
    return all(x and (_is_attention(x) or (is_view(x) and _only_attend(x, users))) for x in users[node])
