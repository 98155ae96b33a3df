"""Rules for convolutions and pools, whose kernels keep the channels last."""

import math
from functools import partial
from typing import Any

from ....ops.channel_op import plan_pool_places
from ....ops.operands import Operand
from ....ops.window_op import Window
from ...graph.nodes import Convolution, Library, Node, Pool, Ref, Refused
from .products import require_one_dtype
from .rules import Context, Ints, OtherForm, rule

_CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def _pair(values: Ints | int, spatial: int, neutral: int) -> tuple[int, ...]:
    """A setting for both axes of an image. A signal is an image of one row."""
    given = (values,) if isinstance(values, int) else tuple(values)
    return (neutral,) * (2 - spatial) + (given * spatial if len(given) == 1 else given)


def _image_shape(shape: Ints, spatial: int) -> tuple[int, ...]:
    *batch, channels = shape[:-spatial]
    return math.prod(batch), channels, *(1,) * (2 - spatial), *shape[-spatial:]


def _on_images(b: Context, result: Operand, op: Any, spatial: int, x: Node, *others: Node) -> Node:
    images = b.permute(b.reshape(x, _image_shape(x.shape, spatial)), _CHANNELS_LAST)
    shape = _image_shape(result.shape, spatial)
    made = b.add(op, [images, *others], [shape[axis] for axis in _CHANNELS_LAST], result.dtype)
    return b.reshape(b.permute(made, CHANNELS_FIRST), result.shape)


@rule("conv1d conv2d", in_result="groups")
def _convolve(
    b: Context,
    result: Operand,
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Ints = (1,),
    padding: Ints | str = (0,),
    dilation: Ints = (1,),
) -> Node:
    require_one_dtype(x, weight)
    spatial = len(weight.shape) - 2
    size, dilations = _pair(weight.shape[2:], spatial, 1), _pair(dilation, spatial, 1)
    if isinstance(padding, str):
        halves = tuple(gap * (taps - 1) // 2 for taps, gap in zip(size, dilations, strict=True))
        before = halves if padding == "same" else (0, 0)
    else:
        before = _pair(padding, spatial, 0)
    filters = b.permute(b.reshape(weight, (*weight.shape[:2], *size)), (2, 3, 1, 0))
    op = Convolution(Window(size, _pair(stride, spatial, 1), before, dilations))
    return _on_images(b, result, op, spatial, x, filters, *([bias] if bias else []))


@rule("convolution", in_result="output_padding groups")
def _convolution(
    b: Context,
    result: Operand,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
) -> Node:
    if len(weight.shape) > 4:
        raise Refused("only convolutions of one or two axes have a kernel")
    if transposed:
        raise OtherForm
    return _convolve(b, result, x, weight, bias, stride, padding, dilation)


def _window(spatial: int, size: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,)) -> Window:
    pairs = _pair(size, spatial, 1), _pair(stride or size, spatial, 1), _pair(padding, spatial, 0)
    return Window(*pairs, _pair(dilation, spatial, 1))


def _max_pool(
    spatial: int,
    b: Context,
    result: Any,
    x: Node,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
) -> Any:
    window = _window(spatial, kernel_size, stride, padding, dilation)
    if not isinstance(result, list):
        return _on_images(b, result, Pool(window, None), spatial, x)
    shape = tuple(_image_shape(result[1].shape, spatial)[axis] for axis in _CHANNELS_LAST)
    places = _on_images(b, result[1], Library(plan_pool_places, (Ref(0), window, shape)), spatial, x)
    return [_on_images(b, result[0], Pool(window, None), spatial, x), places]


def average_pool(
    spatial: int,
    b: Context,
    result: Operand,
    x: Node,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    window = _window(spatial, kernel_size, stride, padding)
    if not divisor_override and (ceil_mode or (any(window.padding) and not count_include_pad)):
        raise OtherForm  # its windows have different divisors
    return _on_images(b, result, Pool(window, divisor_override or math.prod(window.size)), spatial, x)


def _adaptive_average_pool(spatial: int, b: Context, result: Operand, x: Node) -> Node:
    pairs = list(zip(x.shape[-spatial:], result.shape[-spatial:], strict=True))
    if any(size % parts for size, parts in pairs):
        raise OtherForm  # its windows have different sizes
    return average_pool(spatial, b, result, x, [size // parts for size, parts in pairs])


for _spatial in 1, 2:
    rule(f"max_pool{_spatial}d max_pool{_spatial}d_with_indices", in_result="ceil_mode")(partial(_max_pool, _spatial))
    rule(f"avg_pool{_spatial}d")(partial(average_pool, _spatial))
    rule(f"adaptive_avg_pool{_spatial}d _adaptive_avg_pool{_spatial}d", in_result="output_size")(
        partial(_adaptive_average_pool, _spatial)
    )
