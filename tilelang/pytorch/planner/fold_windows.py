"""Has the host lay a convolution's taps side by side, where an image has few channels.

Three channels leave most of a tile empty, and each tap is a product of its own. So the pixels of a *patch* become the
channels of one pixel. A patch is the whole window or one of its rows, whichever leaves the image fewer tiles.

It may also be a part of a strided window that the next window shares, so that few pixels are uploaded twice. Zeros then
fill the filters up to whole patches. A NaN would spread through those, so that is only for finite numbers.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

from ...ir.nodes import is_float
from ...math import cdiv
from ...ops.operands import Shape
from ...ops.window_op import Window
from ..graph.nodes import Convolution, Node, OnHost, constant
from ..graph.on_host import patches, stacked_taps
from .rewriting import rewritten


class _Fold(NamedTuple):
    """The host gathers each `patch` along the `axes`, into an image of `shape`. The device's window is the `rest`."""

    axes: Shape
    patch: Window
    rest: Window
    shape: Shape


def fold_windows(outputs: Sequence[Node], tile: int, is_finite: bool = False) -> list[Node]:
    """Only images that the host holds are folded, as those of a first layer are."""
    return rewritten(outputs, partial(_folded, tile, is_finite))


def _folded(tile: int, is_finite: bool, node: Node, new: Mapping[Node, Node]) -> Node | None:
    if not (isinstance(node.op, Convolution) and is_float(node.dtype)):
        return None
    x, filters, *bias = (new[each] for each in node.inputs)
    if not (x.is_on_host and filters.is_on_host) or 2 * x.shape[-1] >= tile:
        return None
    folds = (
        _fold(node.op.window, x.shape, node.shape, sizes, tile)
        for sizes in _sizes(node.op.window, tile // max(x.shape[-1], 1), is_finite)
    )
    axes, patch, rest, shape = min(folds, key=lambda fold: _tiles(fold.shape, tile))
    if _tiles(shape, tile) > _tiles(x.shape, tile):
        return None
    unfold = OnHost(
        partial(patches, window=asdict(patch), axes=axes, shape=shape), "lay a window's pixels side by side"
    )
    stacked = (*rest.size, shape[-1], filters.shape[-1])
    stack = OnHost(partial(stacked_taps, patch=patch.size, shape=stacked), "stack the filters' taps")
    if filters.array is None:
        filters = Node(stack, (filters,), stacked, filters.dtype, filters.origins)
    else:
        filters = constant(stack.function(filters.array), filters.origins)
    x = Node(unfold, (x,), shape, x.dtype, x.origins)
    return replace(node, op=replace(node.op, window=rest), inputs=(x, filters, *bias))


def _sizes(window: Window, most_pixels: int, is_finite: bool) -> Iterator[Mapping[int, int]]:
    """Those that a patch may have, by axis. `most_pixels` fill the channels of a tile."""
    yield dict(enumerate(window.size))
    yield {1: window.size[1]}
    (down, across), strides = window.stride, most_pixels // math.prod(window.stride)
    if is_finite and window.dilation == (1, 1) and 1 < down < window.size[0] and strides:
        strides = cdiv(needed := cdiv(window.size[1], across), cdiv(needed, strides))
        yield {0: down, 1: strides * across}


def _fold(window: Window, image: Shape, result: Shape, sizes: Mapping[int, int], tile: int) -> _Fold:
    """Zeros fill the channels up to whole tiles, which spares the device that."""
    rest, extents = [], []
    for axis, own in enumerate(zip(window.size, window.stride, window.padding, window.dilation, strict=True)):
        if axis in sizes:
            taps = cdiv(window.size[axis], sizes[axis])
            apart = sizes[axis] // window.stride[axis] if taps > 1 else 1
            own = taps, 1, 0, apart
        rest.append(own)
        extents.append(result[1 + axis] + (own[0] - 1) * own[3] if axis in sizes else image[1 + axis])
    size, stride, padding, dilation = zip(*rest, strict=True)
    channels, patch = image[-1] * math.prod(sizes.values()), replace(window, size=(sizes.get(0, 1), sizes[1]))
    shape = image[0], *extents, channels + -channels % tile
    return _Fold(tuple(sizes), patch, Window(size, stride, padding, dilation), shape)


def _tiles(shape: Shape, tile: int) -> int:
    images, height, width, channels = shape
    return images * height * cdiv(width, tile) * cdiv(channels, tile)
