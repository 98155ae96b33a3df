"""Rules for operators that mix an image's pixels along each axis by itself: resizing, uneven pools, their gradients.

torch's own operator is tried on single rows and columns, which shows the weight of each pixel in each result.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from ....ir.nodes import is_float
from ....ops.operands import Operand, Shape, working_dtype
from ...graph.nodes import Node, Refused, constant
from .elementwise import pointwise
from .indexing import along
from .rules import Context

_MOST_TAPS = 4  # with more pixels to a result, a product is quicker
_TRIED_AT_ONCE = 16

_MODES = "nearest1d nearest2d nearest3d linear1d bilinear2d bicubic2d trilinear3d"
_OTHERS = (
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d _upsample_bilinear2d_aa "
    "_upsample_bicubic2d_aa avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d"
)
SEPARABLE = frozenset(
    f"{name}{ending}"
    for name in (*(f"upsample_{mode}" for mode in _MODES.split()), *_OTHERS.split())
    for ending in ("", "_backward")
)


def resampled(op: torch._ops.OpOverload, b: Context, result: Operand, x: Node, *args: Any, **kwargs: Any) -> Node:
    spatial = next(count for count in (1, 2, 3) if f"{count}d" in op.__name__)
    names = [each.name for each in op._schema.arguments[1:]]
    given = dict(zip(names, args, strict=False)) | kwargs

    def apply(images: torch.Tensor) -> torch.Tensor:
        shape = (*images.shape[:2], *result.shape[-spatial:])  # a gradient's operator is told that of its result
        own = {"input_size": shape, "self": torch.empty(shape)}
        return op(images.contiguous(), **{name: own.get(name, value) for name, value in given.items()})[0]

    with torch.no_grad():
        matrices = _matrices(apply, x.shape[-spatial:])
    channel, rank = len(x.shape) - spatial - 1, len(x.shape)
    order = [*range(channel), *range(channel + 1, rank), channel]
    y = b.permute(x, order)
    for axis, matrix in reversed(list(enumerate(matrices, channel))):
        y = _mixed(b, y, axis, matrix)
    return b.permute(b.convert(y, x.dtype), [order.index(axis) for axis in range(rank)])


def _matrices(apply: Callable[[torch.Tensor], torch.Tensor], sizes: Shape) -> list[np.ndarray]:
    """For each axis, the weight of each position in each position of the result."""
    (flat,) = apply(torch.ones(1, 1, *sizes)).numpy()
    probe = np.unravel_index(np.abs(flat).argmax(), flat.shape)
    matrices = []
    for axis, size in enumerate(sizes):
        line = (slice(None), *probe[:axis], slice(None), *probe[axis + 1 :])
        lines = torch.eye(size).reshape(1, size, *(size if each == axis else 1 for each in range(len(sizes))))
        images = (each.expand(-1, -1, *sizes) for each in lines.split(_TRIED_AT_ONCE, 1))
        matrix = np.concatenate([apply(each)[line].numpy().copy() for each in images]).T
        # Each has the sums of the other axes' weights as a factor.
        matrices.append(matrix / flat[probe] if axis else matrix)
    return matrices


def _mixed(b: Context, x: Node, axis: int, matrix: np.ndarray) -> Node:
    is_used = matrix != 0
    taps = max(int(is_used.sum(1).max()), 1)
    places = np.argsort(~is_used, axis=1, kind="stable")[:, :taps]
    weights = np.take_along_axis(matrix, places, 1)
    if taps == 1 and (weights == 1).all():
        return b.take(x, axis, places[:, 0])
    if not is_float(x.dtype):
        raise Refused("only floats can be mixed, so convert the image first")
    wide = Operand((*x.shape[:axis], len(matrix), *x.shape[axis + 1 :]), working_dtype(x.dtype))
    if taps > _MOST_TAPS:
        columns = b.swap(b.convert(x, wide.dtype), axis, -2)
        return b.swap(b.product(constant(matrix.astype(wide.dtype)), columns), axis, -2)
    places = np.where(weights != 0, places, places[:, :1])  # so that a NaN reaches only its neighbours
    terms = [
        pointwise("mul", b, wide, b.take(x, axis, own), along(b, constant(weight), axis, len(x.shape)))
        for own, weight in zip(places.T, weights.T, strict=True)
    ]
    return reduce(partial(pointwise, "add", b, wide), terms)
