"""Convolution and pooling, of images whose channels are their last axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from .. import language as T
from ..ir.nodes import is_float
from ..ir.numbers import integer_range
from .elements import elements_at, maximum, unravel, widened
from .operands import Operand, Shape, working_dtype
from .operation import Plan

_NARROW = 16  # pixels in a row, and the channels that are gathered together


@dataclass(frozen=True)
class Window:
    """Each pair is for down the image, and across it. `padding` is what lies before the first pixel.

    Several images may be `interleaved` as one: each column of pixels is followed by the same column of the next image.
    """

    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    interleaved: int = 1

    def position(self, axis: int, output: Any, tap: Any) -> Any:
        offset = tap * self.dilation[axis] - self.padding[axis]
        if axis == 0 or (images := self.interleaved) == 1:
            return output * self.stride[axis] + offset
        if self.stride[axis] == 1:
            return output + offset * images
        return (output // images * self.stride[axis] + offset) * images + output % images


POINTWISE = Window((1, 1), (1, 1), (0, 0), (1, 1))


def _tap(image: Any, window: Window, outside: Any, pixel: Sequence[Any], dy: Any, dx: Any, channel: Any) -> Any:
    """What one tap of the window at `pixel`, an (n, y, x), reads. Past the image's edges, that is `outside`."""
    n, y, x = pixel
    row, column = window.position(0, y, dy), window.position(1, x, dx)
    is_within_row = T.And(column >= 0, column < image.shape[2])
    is_zero = isinstance(outside, int) and outside == 0  # as a load gives by itself, if the test is of its index
    if (images := window.interleaved) > 1 and (stride := window.stride[1]) > 1 and not is_zero:
        # The same test, with no division for each pixel.
        before = window.padding[1] - dx * window.dilation[1] + stride - 1
        is_within_row = T.And(
            x >= before // stride * images, x < (before + image.shape[2] // images) // stride * images
        )
    is_inside = T.And(T.And(row >= 0, row < image.shape[1]), is_within_row)
    return T.if_then_else(is_inside, image[n, row, column, channel], T.cast(outside, image.dtype))


def _lines(shape: Shape, is_flat: bool) -> tuple[int, int]:
    """How many lines of pixels there are, and their length. A block takes a part of one line."""
    images, height, width, _ = shape
    return (1, images * height * width) if is_flat else (images * height, width)


def convolution(
    X: T.Tensor,
    Filters: T.Tensor,
    P: T.Tensor = None,
    Q: T.Tensor = None,
    R: T.Tensor = None,
    S: T.Tensor = None,
    *,
    window: Window,
    epilogue: Callable[..., Any],
    exact: bool,
    is_flat: bool,
    shape: Shape,
    dtype: str,
    block: tuple[int, int, int],
    in_panels: bool = False,
) -> Any:
    images, height, width, filters = shape
    bm, bn, bk = block
    steps = (*window.size, X.shape[-1] if exact else -(-X.shape[-1] // bk))
    lines, pixels_in_line = _lines(shape, is_flat)
    Y = T.empty(shape, dtype)
    with T.Kernel(T.ceildiv(filters, bn), T.ceildiv(pixels_in_line, bm), lines) as (bx, by, bz):
        total = T.alloc_fragment((bm, bn), working_dtype(str(X.dtype)))

        def place(i: Any) -> Any:
            return (
                unravel(by * bm + i, (images, height, width))
                if is_flat
                else (*unravel(bz, (images, height)), by * bm + i)
            )

        def in_filters(dy: Any, dx: Any, k: Any, j: Any) -> tuple[Any, ...]:
            return (bx, dy, dx, k, j) if in_panels else (dy, dx, k, bx * bn + j)

        T.clear(total)
        for step in T.Pipelined(steps[0] * steps[1] * steps[2], num_stages=2):
            dy, dx, k = unravel(step, steps)
            if exact:
                for i, j in T.Parallel(bm, bn):
                    pixel = _tap(X, window, 0, place(i), dy, dx, k)
                    total[i, j] += widened(pixel) * widened(Filters[in_filters(dy, dx, k, j)])
            else:
                pixels = T.alloc_shared((bm, bk), X.dtype)
                weights = T.alloc_shared((bk, bn), X.dtype)
                for i, c in T.Parallel(bm, bk):
                    pixels[i, c] = _tap(X, window, 0, place(i), dy, dx, k * bk + c)
                T.copy(Filters[in_filters(dy, dx, k * bk, 0)], weights)
                T.gemm(pixels, weights, total)
        for i, j in T.Parallel(bm, bn):
            index = (*place(i), bx * bn + j)
            Y[index] = epilogue(total[i, j], *elements_at((P, Q, R, S), *index))
    return Y


def plan_convolution(
    x: Operand,
    filters: Operand,
    window: Window,
    shape: Shape,
    dtype: str,
    epilogue: Callable[..., Any],
    extras: Sequence[Operand],
    exact: bool = False,
) -> Plan:
    """One product for each tap. `filters` is (height, width, channels in, channels out).

    An `exact` one is elementwise work, as for `plan_product`.
    """
    _, _, width, count = shape
    # A narrow image's row would leave most of a tile empty, so its blocks run on from row to row.
    is_flat = not exact and width <= _NARROW and window.stride[1] == 1 and x.shape[-1] % _NARROW == count % _NARROW == 0
    sizes, moved = (*_lines(shape, is_flat), count, x.shape[-1]), [dtype, *(extra.dtype for extra in extras)]
    operands = [x, filters, *(each if each.shape else each.reshape(1) for each in extras)]
    settings = {"window": window, "epilogue": epilogue, "exact": exact, "is_flat": is_flat}
    settings |= {"shape": shape, "dtype": dtype}
    return Plan(convolution, operands, shape, methodcaller("matmul", *sizes, x.dtype, moved), settings)


def _least(dtype: str) -> Any:
    return -T.infinity(working_dtype(dtype)) if is_float(dtype) else integer_range(dtype)[0]


def pool(
    X: T.Tensor, *, window: Window, divisor: int | None, has_negatives: bool, shape: Shape, block: tuple[int, int]
) -> Any:
    images, height, width, channels = shape
    (bm, bn), wide = block, working_dtype(str(X.dtype))
    neutral = 0 if divisor or not has_negatives else _least(str(X.dtype))
    Y = T.empty(shape, X.dtype)
    with T.Kernel(T.ceildiv(channels, bn), T.ceildiv(width, bm), images * height) as (bx, by, bz):
        result = T.alloc_fragment((bm, bn), wide)
        n, y = unravel(bz, (images, height))
        T.fill(result, neutral)
        for step in T.Pipelined(window.size[0] * window.size[1], num_stages=2):
            dy, dx = unravel(step, window.size)
            for i, c in T.Parallel(bm, bn):
                pixel = widened(_tap(X, window, neutral, (n, y, by * bm + i), dy, dx, bx * bn + c))
                result[i, c] = result[i, c] + pixel if divisor else maximum(result[i, c], pixel)
        for i, c in T.Parallel(bm, bn):
            Y[n, y, by * bm + i, bx * bn + c] = result[i, c] / divisor if divisor else result[i, c]
    return Y


def plan_pool(x: Operand, window: Window, divisor: int | None, shape: Shape, has_negatives: bool = True) -> Plan:
    """Each window's sum over `divisor`, or without one its maximum.

    Unless `x` `has_negatives`, a maximum takes the zeros that a load gives outside it, and needs no mask.
    """
    images, height, width, channels = shape
    buffers, settings = [x.dtype, x.dtype, "float32"], {"window": window, "divisor": divisor, "shape": shape}
    settings["has_negatives"] = has_negatives
    return Plan(pool, [x], shape, methodcaller("pointwise", images * height, width, channels, buffers), settings)
