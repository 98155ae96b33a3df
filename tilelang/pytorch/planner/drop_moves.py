"""Drops the moves that together leave every element in its order, and those that the host can make beforehand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...ops.window_op import POINTWISE
from ..graph.nodes import Convolution, Node, Permute, Product, Reshape, users_of
from .rewriting import Fusing, Users, rewritten


def drop_moves(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    if fusing.tile == 1:
        return list(outputs)
    outputs = rewritten(outputs, partial(_relabelled, fusing))
    return rewritten(outputs, partial(_reshaped_first, fusing, users_of(outputs)))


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
