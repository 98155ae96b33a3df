"""Tile operations that rearrange elements. Each is traced as the `T.Parallel` loop that defines it."""

from typing import Any

from tvm import tirx

from ..ir import nodes
from . import arithmetic, math_op, tile_op
from .buffers import Element, as_slice
from .loops import each_index
from .scalar import Scalar
from .statements.builder import current, refusal

_PARALLEL = tirx.ForKind.PARALLEL


def transpose(src: Any, dst: Any, annotations: Any = None) -> None:
    """Copies a matrix to `dst` with its two axes swapped."""
    current("`T.transpose`").require_whole_block("`T.transpose`")
    source, target = as_slice(src, "the source of `T.transpose`"), as_slice(dst, "the destination of `T.transpose`")
    pairs = zip(source.long_extents, reversed(target.long_extents), strict=False)
    ranks = {len(source.long_extents), len(target.long_extents)}
    if len(ranks) > 1 or max(ranks) > 2 or not all(nodes.equal(a, b) for a, b in pairs):
        raise refusal(f"cannot transpose a region of shape {source.shape} into one of shape {target.shape}")
    if source.buffer.storage is target.buffer.storage:
        source = tile_op.copied(source)
    with each_index(_PARALLEL, target.long_extents) as at:
        target.element(at).store(source.element(at[::-1]))


def im2col(
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: int,
    stride: int,
    dilation: int,
    pad: int,
    eviction_policy: Any = None,
    annotations: Any = None,
) -> None:
    """Fills `col` with the tile (`nhw_step`, `c_step`) of the patch matrix of an NHWC image.

    Its rows run over (n, out_y, out_x) and its columns over (kernel_y, kernel_x, channel). The padding is 0.
    """
    builder = current("`T.im2col`")
    builder.require_whole_block("`T.im2col`")
    image, target = as_slice(img, "the image of `T.im2col`"), as_slice(col, "the destination of `T.im2col`")
    if image.buffer is not img or len(image.shape) != 4 or len(target.shape) != 2 or img.scope() != nodes.GLOBAL:
        raise refusal(f"`T.im2col` needs a whole NHWC tensor and a matrix, not shapes {image.shape} and {target.shape}")
    for name, value, least in (
        ("kernel", kernel, 1),
        ("stride", stride, 1),
        ("dilation", dilation, 1),
        ("pad", pad, 0),
    ):
        number = arithmetic.number_in(arithmetic.integer(value, f"`{name}`"))
        if number is not None and number < least:
            raise refusal(f"`{name}` must be at least {least}, not {number}")
    batch, height, width, channels = image.shape
    out_height, out_width = ((size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1 for size in (height, width))

    def simplest(value: Any) -> Scalar:
        return Scalar(builder.bounds.simplest(arithmetic.integer(value, "an index")))

    with each_index(_PARALLEL, target.extents) as (i, j):
        row, column = nhw_step * target.shape[0] + i, c_step * target.shape[1] + j
        tap = simplest(column // channels)
        n = simplest(row // (out_height * out_width))
        y = simplest(row // out_width % out_height * stride + tap // kernel * dilation - pad)
        x = simplest(row % out_width * stride + tap % kernel * dilation - pad)
        tests = [tap < kernel * kernel]
        if img.use().name in builder.safe_values:
            tests += [n < batch, y >= 0, y < height, x >= 0, x < width]
        inside = math_op.And(*(Scalar(builder.bounds.simplify(test.asobject())) for test in tests))
        pixel = Element(img, tuple(part.asobject() for part in (n, y, x, simplest(column % channels))))
        at = [index for index, size in zip((i, j), target.shape, strict=True) if size != 1]
        target.element(at).store(math_op.if_then_else(inside, pixel, img.dtype(0)))
