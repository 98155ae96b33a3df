"""Windows over images whose channels stay apart: grouped convolutions, and the places of a max-pool's maxima."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

from .. import language as T
from ..ir.nodes import is_float
from .blocks import Sizer
from .elements import elements_at, unravel, widened
from .operands import Operand, Shape, working_dtype
from .operation import Plan
from .window_op import Window


def _pixel(window: Window, n: Any, y: Any, x: Any, dy: Any, dx: Any) -> tuple[Any, Any, Any]:
    return n, window.position(0, y, dy), window.position(1, x, dx)


def _is_inside(image: Any, pixel: Sequence[Any]) -> Any:
    _, row, column = pixel
    return T.And(T.And(row >= 0, row < image.shape[1]), T.And(column >= 0, column < image.shape[2]))


def _tap(image: Any, pixel: Sequence[Any], channel: Any) -> Any:
    # Without the test, an index that is always negative would count from the end.
    return T.if_then_else(_is_inside(image, pixel), image[(*pixel, channel)], T.cast(0, image.dtype))


def grouped_convolution(
    X: T.Tensor,
    Filters: T.Tensor,
    Bias: T.Tensor = None,
    *,
    window: Window,
    epilogue: Callable[..., Any],
    shape: Shape,
    block: Shape,
) -> Any:
    images, height, width, filters = shape
    depth, (bm, bn) = int(Filters.shape[2]), block[:2]
    multiplier = filters // int(X.shape[-1])
    Y = T.empty(shape, X.dtype)
    with T.Kernel(T.ceildiv(filters, bn), T.ceildiv(width, bm), images * height) as (bx, by, bz):
        total = T.alloc_fragment((bm, bn), working_dtype(str(X.dtype)))
        n, y = unravel(bz, (images, height))
        T.clear(total)
        if depth == 1:
            for step in T.Pipelined(window.size[0] * window.size[1], num_stages=2):
                dy, dx = unravel(step, window.size)
                for i, j in T.Parallel(bm, bn):
                    pixel = _tap(X, _pixel(window, n, y, by * bm + i, dy, dx), (bx * bn + j) // multiplier)
                    total[i, j] += widened(pixel) * widened(Filters[dy, dx, 0, bx * bn + j])
        else:
            pixels, weights = T.alloc_shared((bm, depth), X.dtype), T.alloc_shared((depth, bn), X.dtype)
            for step in T.Pipelined(window.size[0] * window.size[1], num_stages=2):
                dy, dx = unravel(step, window.size)
                for i, c in T.Parallel(bm, depth):
                    pixels[i, c] = _tap(X, _pixel(window, n, y, by * bm + i, dy, dx), bx * depth + c)
                T.copy(Filters[dy, dx, 0, bx * bn], weights)
                T.gemm(pixels, weights, total)
        for i, j in T.Parallel(bm, bn):
            index = (n, y, by * bm + i, bx * bn + j)
            Y[index] = epilogue(total[i, j], *elements_at((Bias,), *index))
    return Y


def plan_grouped_convolution(
    x: Operand, filters: Operand, bias: Operand | None, window: Window, epilogue: Callable[..., Any], shape: Shape
) -> Plan:
    """`filters` is (height, width, channels in a group, channels out). `epilogue` is given each sum and its bias.

    With one channel in a group it is elementwise work. Otherwise a block takes one group, and has a product a tap.
    """
    images, height, width, count = shape
    depth = filters.shape[2]
    columns = count if depth == 1 else count * depth // x.shape[-1]
    block = methodcaller("pointwise", images * height, width, count, [x.dtype, x.dtype, "float32"])
    settings = {"window": window, "epilogue": epilogue, "shape": shape}
    sized = block if depth == 1 else partial(_with_columns, block, columns)
    return Plan(grouped_convolution, [x, filters, bias], shape, sized, settings)


def _with_columns(block: Callable[[Sizer], Shape], columns: int, sizer: Sizer) -> Shape:
    return block(sizer)[0], columns


def pool_places(X: T.Tensor, *, window: Window, shape: Shape, block: Shape) -> Any:
    images, height, width, channels = shape
    (bm, bn), wide = block, working_dtype(str(X.dtype))
    Y = T.empty(shape, "int32")
    with T.Kernel(T.ceildiv(channels, bn), T.ceildiv(width, bm), images * height) as (bx, by, bz):
        best, place = T.alloc_fragment((bm, bn), wide), T.alloc_fragment((bm, bn), "int32")
        n, y = unravel(bz, (images, height))
        T.clear(best)
        T.fill(place, -1)
        for step in T.Pipelined(window.size[0] * window.size[1], num_stages=2):
            dy, dx = unravel(step, window.size)
            for i, c in T.Parallel(bm, bn):
                pixel = _pixel(window, n, y, by * bm + i, dy, dx)
                value = widened(_tap(X, pixel, bx * bn + c))
                is_better = T.Or(place[i, c] < 0, value > best[i, c])
                wins = T.And(_is_inside(X, pixel), T.Or(is_better, T.isnan(value)) if is_float(wide) else is_better)
                best[i, c] = T.if_then_else(wins, value, best[i, c])
                place[i, c] = T.if_then_else(wins, pixel[1] * X.shape[2] + pixel[2], place[i, c])
        T.copy(place, Y[n, y, by * bm, bx * bn])
    return Y


def plan_pool_places(x: Operand, window: Window, shape: Shape) -> Plan:
    """The pixel that has each window's maximum, counted along the rows: as in torch, the first, or the last NaN."""
    images, height, width, channels = shape
    block = methodcaller("pointwise", images * height, width, channels, [x.dtype, x.dtype, "float32", "int32"])
    return Plan(pool_places, [x], shape, block, {"window": window, "shape": shape})
