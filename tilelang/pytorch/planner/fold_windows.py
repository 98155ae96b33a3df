"""Has the host lay a convolution's taps side by side, where an image has few channels.

Three channels leave most of a tile empty, and each tap is a product of its own. So the pixels that a window reads
along an axis become the channels of one pixel, as long as the image then takes no more tiles than before.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from ...ir.nodes import is_float
from ...ops.operands import Shape
from ...ops.window_op import Window
from ..graph.nodes import Convolution, Node, OnHost, constant, in_order
from ..graph.on_host import patches, stacked_taps


def fold_windows(outputs: Sequence[Node], tile: int) -> list[Node]:
    """Only images that the host holds are folded, as those of a first layer are."""
    new: dict[Node, Node] = {}
    for node in in_order(outputs):
        inputs = tuple(new[each] for each in node.inputs)
        new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
        if isinstance(node.op, Convolution) and is_float(node.dtype) and all(each.is_on_host for each in inputs[:2]):
            new[node] = _folded(new[node], tile)
    return [new[each] for each in outputs]


def _folded(node: Node, tile: int) -> Node:
    (x, filters, *bias), window = node.inputs, node.op.window
    if 2 * x.shape[-1] >= tile:
        return node
    shapes = {axes: _shape_of_patches(x.shape, window, node.shape, axes, tile) for axes in ((0, 1), (1,))}
    axes = next((axes for axes, shape in shapes.items() if _tiles(shape, tile) <= _tiles(x.shape, tile)), None)
    if axes is None:
        return node
    settings = window.size, window.stride, window.padding, window.dilation
    rest = Window(
        *(
            tuple(neutral if axis in axes else pair[axis] for axis in range(2))
            for pair, neutral in zip(settings, (1, 1, 0, 1), strict=True)
        )
    )
    unfold = OnHost(
        partial(patches, window=asdict(window), axes=axes, shape=shapes[axes]), "lay a window's pixels side by side"
    )
    shape = (*rest.size, shapes[axes][-1], filters.shape[-1])
    stack = OnHost(partial(stacked_taps, shape=shape), "stack the filters' taps")
    if filters.array is None:
        filters = Node(stack, (filters,), shape, filters.dtype, filters.origins)
    else:
        filters = constant(stack.function(filters.array), filters.origins)
    x = Node(unfold, (x,), shapes[axes], x.dtype, x.origins)
    return replace(node, op=Convolution(rest), inputs=(x, filters, *bias))


def _tiles(shape: Shape, tile: int) -> int:
    images, height, width, channels = shape
    return images * height * -(-width // tile) * -(-channels // tile)


def _shape_of_patches(image: Shape, window: Window, result: Shape, axes: Shape, tile: int) -> Shape:
    """Zeros fill the channels up to whole tiles, which spares the device that."""
    channels = image[-1] * int(np.prod([window.size[axis] for axis in axes]))
    height, width = ((result if axis in axes else image)[1 + axis] for axis in range(2))
    return image[0], height, width, channels + -channels % tile
