"""Gives grouped convolutions and picks along an axis the form that the target has for them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...ops.channel_op import plan_grouped_convolution
from ...ops.index_op import plan_gather
from ..graph.builder import Builder
from ..graph.nodes import Convolution, Library, Node, OnHost, Pointwise, Take, constant, origins_of, users_of
from ..graph.on_host import gathered
from .groups import Group
from .rewriting import rewritten

_CHANNELS = 32  # groups are merged until a product has a multiple of this many on each side


def for_floats(outputs: Sequence[Node]) -> list[Node]:
    users = users_of(outputs)

    def rewrite(node: Node, new: Mapping[Node, Node]) -> Node | None:
        b = _builder(node)
        if isinstance(node.op, Take) and not node.is_on_host:
            axis, indices = node.op.axis, node.op.indices
            places = constant(indices.reshape([-1 if each == axis else 1 for each in range(len(node.shape))]))
            return b.library(plan_gather, [new[node.inputs[0]], places, axis, node.shape], node.shape, node.dtype)
        if _groups(node) > 1:
            return _convolution(Group([], [node]), new)
        # An activation of a grouped convolution is its epilogue.
        members, head = list[Node](), node
        while isinstance(head.op, Pointwise) and len(set(head.inputs)) == 1 and users[head.inputs[0]] == {head}:
            members, head = [*members, head], head.inputs[0]
        is_alike = all((each.shape, each.dtype) == (head.shape, head.dtype) for each in members)
        if members and is_alike and _groups(head) > 1 and isinstance(new[head].op, Library):
            return _convolution(Group(members, [head]), new)
        return None

    return rewritten(outputs, rewrite)


def for_integers(outputs: Sequence[Node]) -> list[Node]:
    """An integer layer has dense weights, and the host holds the tensors between layers."""

    def rewrite(node: Node, new: Mapping[Node, Node]) -> Node | None:
        inputs = tuple(new[each] for each in node.inputs)
        if _groups(node) > 1:
            return replace(node, inputs=(inputs[0], _merged(node, inputs[1], _groups(node)), *inputs[2:]))
        if isinstance(node.op, Library) and node.op.plan is plan_gather and all(x.is_on_host for x in inputs):
            step = OnHost(partial(gathered, *node.op.arguments[2:]), "pick elements by indices that are inputs")
            return replace(node, op=step, inputs=inputs)
        return None

    return rewritten(outputs, rewrite)


def _builder(*nodes: Node) -> Builder:
    b = Builder()
    b.origins = origins_of(nodes)
    return b


def _groups(node: Node) -> int:
    return node.inputs[0].shape[-1] // max(node.inputs[1].shape[2], 1) if isinstance(node.op, Convolution) else 1


def _convolution(group: Group, new: Mapping[Node, Node]) -> Node:
    (head,), groups = group.heads, _groups(group.heads[0])
    x, filters, *bias = (new[each] for each in head.inputs)
    depth, count = filters.shape[2], filters.shape[3] // groups
    if depth > 1:
        least = math.lcm(_CHANNELS // math.gcd(_CHANNELS, depth), _CHANNELS // math.gcd(_CHANNELS, count))
        filters = _merged(head, filters, least if groups % least == 0 else groups)
    if filters.shape[2] == x.shape[-1]:
        return replace(head, inputs=(x, filters, *bias))
    arguments = [x, filters, bias[0] if bias else None, head.op.window, group.formula(), head.shape]
    return _builder(head, *reversed(group.members)).library(plan_grouped_convolution, arguments, head.shape, head.dtype)


def _merged(convolution: Node, filters: Node, count: int) -> Node:
    """The filters for groups that are each `count` of the present ones, with zeros between those."""
    b, (depth, total) = _builder(convolution), filters.shape[2:]
    own = np.arange(total) // (total // _groups(convolution)) % count
    is_own = (np.arange(count * depth) // depth)[:, None] == own
    if count == 1:
        return filters
    if filters.array is not None:
        repeats = np.tile(filters.array, (1, 1, count, 1))
        return constant(np.where(is_own, repeats, np.zeros((), repeats.dtype)), filters.origins)
    repeated = b.concatenate([filters] * count, 2)
    return b.pointwise("where", [constant(is_own), repeated, 0], repeated.shape, filters.dtype)
