"""Lays a batch of images out as one wide image, in which each pixel lies beside the same pixel of the next image.

A row of 7 pixels fills under a quarter of a tile, and the rows of 16 such images fill 3.5. A window's taps and strides
then skip whole runs of rows, which a device copies far faster than single ones.

A *network* is all the images that convolutions, pools and elementwise work connect. It is interleaved as a whole, and
only if that needs no move on the device: its inputs come from the host, and its results go there or are single pixels.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ...ops.operands import Shape
from ..graph.nodes import Concatenate, Convolution, Move, Node, OnHost, Pointwise, Pool, Slice, in_order, users_of
from ..graph.on_host import separate_images
from .rewriting import Fusing, Users, rewritten

_CHANNELS = 3  # the axis


def interleave_images(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    if fusing.tile == 1:
        return list(outputs)
    users, seen, chosen = users_of(outputs), set[Node](), set[Node]()
    for node in in_order(outputs):
        if isinstance(node.op, Convolution | Pool) and node not in seen and _is_member(node):
            seen |= (network := _network(node, users))
            if all(_needs_no_move(each, network, users) for each in network):
                chosen |= network
    wide: dict[Node, Node] = {}

    def rewrite(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if node not in chosen:
            return None
        b, images = fusing.builder(node), node.shape[0]

        def operand(position: int, x: Node) -> Node:
            if x in wide or position not in _images_of(node):
                return wide.get(x, new[x])
            return b.reshape(b.permute(new[x], (1, 2, 0, 3)), _interleaved(x.shape))

        op = node.op
        if isinstance(op, Convolution | Pool):
            op = replace(op, window=replace(op.window, interleaved=images))
        inputs = tuple(operand(*each) for each in enumerate(node.inputs))
        wide[node] = replace(node, op=op, inputs=inputs, shape=_interleaved(node.shape))
        if _is_one_pixel(node):
            return b.reshape(wide[node], node.shape)
        separate = OnHost(partial(separate_images, images=images), "separate the images of a batch")
        return Node(separate, (wide[node],), node.shape, node.dtype, node.origins[-1:])

    return rewritten(outputs, rewrite)


def _interleaved(shape: Shape) -> Shape:
    images, height, width, channels = shape
    return 1, height, width * images, channels


def _is_one_pixel(node: Node) -> bool:
    return node.shape[1:_CHANNELS] == (1, 1)


def _images_of(node: Node) -> list[int]:
    """The positions of its inputs that are images. The others are filters, or the same for every pixel."""
    if isinstance(node.op, Convolution | Pool):
        return [0]
    return [position for position, each in enumerate(node.inputs) if math.prod(each.shape[:-1]) > 1]


def _is_member(node: Node) -> bool:
    """Whether it can work on interleaved images."""
    if len(node.shape) != 4 or node.shape[0] < 2 or 0 in node.shape or node.is_on_host:
        return False
    if isinstance(node.op, Convolution | Pool):
        return 0 not in node.inputs[0].shape
    is_by_pixel = isinstance(node.op, Pointwise) or (
        isinstance(node.op, Concatenate | Slice) and node.op.axis == _CHANNELS
    )
    return is_by_pixel and all(node.inputs[at].shape[:-1] == node.shape[:-1] for at in _images_of(node))


def _takes_as_image(user: Node | None, node: Node) -> bool:
    if user is None or not _is_member(user):
        return False
    return all(position in _images_of(user) for position, each in enumerate(user.inputs) if each is node)


def _neighbours(node: Node, users: Users) -> Iterator[Node]:
    yield from (node.inputs[at] for at in _images_of(node) if _is_member(node.inputs[at]))
    yield from (user for user in users[node] if user and _takes_as_image(user, node))


def _network(start: Node, users: Users) -> set[Node]:
    network, waiting = {start}, [start]
    while waiting:
        waiting += (found := set(_neighbours(waiting.pop(), users)) - network)
        network |= found
    return network


def _needs_no_move(node: Node, network: set[Node], users: Users) -> bool:
    images = (node.inputs[at] for at in _images_of(node))
    others = (each for at, each in enumerate(node.inputs) if at not in _images_of(node))
    leaving = (user for user in users[node] if not _takes_as_image(user, node))
    return (
        all(each in network or each.is_on_host for each in images)
        and not any(map(_is_member, others))
        and (_is_one_pixel(node) or all(_only_returns(user, users) for user in leaving))
    )


def _only_returns(node: Node | None, users: Users) -> bool:
    """Whether it is the caller, or only moves a result on its way there."""
    if node is None:
        return True
    return isinstance(node.op, Move) and len(node.inputs) == 1 and all(_only_returns(x, users) for x in users[node])
