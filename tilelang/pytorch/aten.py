"""A rule for each of torch's operators that has a mapping of its own. Others go through torch's decompositions.

A rule is given the builder, the result's shape and dtype, and by name the operator's arguments, with nodes for tensors.
"""

import inspect
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ..ir.nodes import is_float
from ..ir.numbers import convert
from ..models.builder import unexpanded
from ..models.formulas import COMPARISONS, FUNCTIONS, held_dtype
from ..models.graph import Convolution, Node, OnHost, Permute, Pool, Product, Refused, Reshape, constant
from ..models.moves import checked_indices
from ..ops.attention_op import PACKED, Heads, plan_attention
from ..ops.gather_op import plan_embedding
from ..ops.norm_op import plan_norm
from ..ops.operands import Operand, working_dtype
from ..ops.reduce_op import plan_reduction
from ..ops.softmax_op import plan_softmax
from ..ops.window_op import Window
from ..tensors import host_dtype
from .rules import Context, OtherForm, rule

CONVERSIONS = ("to", "_to_copy", "type_as")
REARRANGEMENTS = (
    "index", "index_select", "gather", "flip", "roll", "repeat", "tile", "pixel_shuffle", "pixel_unshuffle",
    "reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d", "upsample_nearest2d",
)  # fmt: skip

_CHANNELS_LAST, _CHANNELS_FIRST, _HEADS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3)
_NOT_IN_TRAINING = "it is in training mode; call model.eval()"
Ints = Sequence[int]


# Views


@rule("view _unsafe_view reshape view_as reshape_as", in_result="size shape other dtype")
@rule("flatten unflatten squeeze unsqueeze", in_result="start_dim end_dim dim sizes")
@rule("alias clone contiguous detach lift_fresh_copy", no_effect="memory_format")
def _reshape(b: Context, result: Operand, x: Node) -> Node:
    return b.reshape(x, result.shape)


@rule(
    " ".join(CONVERSIONS), in_result="dtype other device layout", no_effect="non_blocking copy memory_format pin_memory"
)
def _convert(b: Context, result: Operand, x: Node) -> Node:
    return b.convert(x, result.dtype)


@rule("dropout feature_dropout alpha_dropout native_dropout")
def _dropout(b: Context, result: Any, x: Node, p: float, train: bool | None) -> Node:
    if train is not False and p:
        raise Refused(_NOT_IN_TRAINING)
    return x


rule("permute")(lambda b, result, x, dims: b.permute(x, dims))
rule("transpose")(lambda b, result, x, dim0, dim1: b.swap(x, dim0, dim1))
rule("t")(lambda b, result, x: b.swap(x, 0, -1))
rule("slice")(lambda b, result, x, dim=0, start=None, end=None, step=1: b.slice(x, dim, slice(start, end, step)))


@rule("expand expand_as broadcast_to", in_result="size other", no_effect="implicit")
def _expand(b: Context, result: Operand, x: Node) -> Node:
    return b.expand(x, result.shape)


@rule("select")
def _select(b: Context, result: Operand, x: Node, dim: int, index: int) -> Node:
    return b.reshape(b.slice(x, dim, slice(index, index + 1 or None)), result.shape)


@rule("split split_with_sizes chunk", in_result="split_size split_sizes chunks")
def _split(b: Context, result: Sequence[Operand], x: Node, dim: int = 0) -> list[Node]:
    ends = itertools.accumulate((each.shape[dim] for each in result), initial=0)
    return [b.slice(x, dim, slice(*part)) for part in itertools.pairwise(ends)]


@rule("cat concat")
def _concatenate(b: Context, result: Operand, tensors: Sequence[Node], dim: int = 0) -> Node:
    return b.concatenate([b.convert(each, result.dtype) for each in tensors if math.prod(each.shape)] or tensors, dim)


@rule("constant_pad_nd")
def _pad(b: Context, result: Operand, x: Node, pad: Ints, value: float = 0) -> Node:
    for axis, before, after in zip(range(len(x.shape) - 1, -1, -1), pad[::2], pad[1::2], strict=False):
        x = b.slice(x, axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
        shapes = [(*x.shape[:axis], max(size, 0), *x.shape[axis + 1 :]) for size in (before, after)]
        first, last = (constant(convert(np.full(shape, value), x.dtype)) for shape in shapes)
        x = b.concatenate([first, x, last], axis)
    return x


# Elementwise


def _pointwise(function: str, b: Context, result: Operand, *args: Any, **kwargs: Any) -> Node:
    try:
        bound = inspect.signature(FUNCTIONS[function]).bind(*args, **kwargs)
    except TypeError:
        raise OtherForm from None
    bound.apply_defaults()
    arguments = list(map(_as_number, bound.args))
    if function in COMPARISONS:
        common = host_dtype(torch.empty(0, dtype=torch.result_type(*map(_like, bound.args))))
        arguments = [_promoted(b, each, common) for each in arguments]
    elif function == "pow" and not is_float(result.dtype):
        return _integer_power(b, result, *arguments)
    elif not is_float(result.dtype) and result.dtype != "bool":
        arguments = [_number_as(each, result.dtype) if type(each) is int else each for each in arguments]
    elif function == "pow":
        arguments = [_promoted(b, each, result.dtype) for each in arguments]
    elif function in ("add", "sub", "rsub"):  # torch keeps a number wide only to multiply or divide by it
        arguments[:2] = [x if isinstance(x, Node) else _number_as(x, result.dtype) for x in arguments[:2]]
    return b.pointwise(function, arguments, result.shape, result.dtype)


def _integer_power(b: Context, result: Operand, x: Any, exponent: Any) -> Node:
    """By products or a shift, since the language's `pow` goes through floats."""
    if x == 2:
        return b.pointwise("two_to_the", [exponent], result.shape, result.dtype)
    if isinstance(exponent, Node) or exponent < 0:
        raise Refused("a power of integers needs a constant exponent, or the base 2; convert them to floats")
    if exponent == 0:
        return b.expand(constant(np.ones((), result.dtype)), result.shape)
    power = b.convert(x, result.dtype)
    for bit in f"{exponent:b}"[1:]:
        power = _pointwise("square", b, result, power)
        power = _pointwise("mul", b, result, power, x) if bit == "1" else power
    return power


def _like(x: Any) -> Any:
    """All that torch's type promotion reads of an operand."""
    return torch.empty((0,) * len(x.shape), dtype=getattr(torch, x.dtype)) if isinstance(x, Node) else x


def _promoted(b: Context, x: Any, dtype: str) -> Any:
    if not isinstance(x, Node):
        return _number_as(x, dtype)
    return x if x.dtype == dtype else b.convert(x, held_dtype(dtype))


def _number_as(number: Any, dtype: str) -> Any:
    return convert(np.array(number), dtype).item()


def _as_number(argument: Any) -> Any:
    """A constant with one element is compiled in."""
    array = unexpanded(argument).array if isinstance(argument, Node) else None
    return array.item() if array is not None and array.size == 1 else argument


_SYNONYMS = {"__and__": "bitwise_and", "__or__": "bitwise_or", "__xor__": "bitwise_xor", "clip": "clamp"}
for _name, _function in ({each: each for each in FUNCTIONS} | _SYNONYMS).items():
    rule(_name)(partial(_pointwise, _function))
rule("masked_fill")(lambda b, result, x, mask, value: _pointwise("where", b, result, mask, value, x))


# Products


def _require_one_dtype(*factors: Node) -> None:
    if len({each.dtype for each in factors}) > 1 or factors[0].dtype == "bool":
        raise Refused(f"its factors are {' and '.join(each.dtype for each in factors)}")


@rule("matmul mm bmm mv dot")
def _matmul(b: Context, result: Operand, x: Node, other: Node, bias: Node | None = None) -> Node:
    _require_one_dtype(x, other)
    return b.product(x, other, bias)


@rule("linear")
def _linear(b: Context, result: Operand, x: Node, weight: Node, bias: Node | None = None) -> Node:
    return _matmul(b, result, x, b.swap(weight, 0, -1), bias)


@rule("addmm baddbmm")
def _addmm(b: Context, result: Operand, x: Node, left: Node, other: Node, beta: float = 1, alpha: float = 1) -> Node:
    """`beta * x + alpha * (left @ other)`."""
    beta, alpha = _number_as(beta, working_dtype(x.dtype)), _number_as(alpha, working_dtype(x.dtype))
    if (beta, alpha) == (1, 1):
        return _matmul(b, result, left, other, x)
    scaled = _pointwise("mul", b, result, _matmul(b, result, left, other), alpha)
    return _pointwise("add", b, result, scaled, x, beta) if beta else scaled


# Images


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
    made = b.add(op, [images, *others], [shape[axis] for axis in _CHANNELS_LAST], x.dtype)
    return b.reshape(b.permute(made, _CHANNELS_FIRST), result.shape)


@rule("conv1d conv2d")
def _convolve(
    b: Context,
    result: Operand,
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Ints = (1,),
    padding: Ints | str = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Node:
    _require_one_dtype(x, weight)
    spatial = len(weight.shape) - 2
    if groups > 1:
        weight = _ungrouped(weight, groups)
    size, dilations = _pair(weight.shape[2:], spatial, 1), _pair(dilation, spatial, 1)
    if isinstance(padding, str):
        before = tuple(gap * (taps - 1) // 2 * (padding == "same") for taps, gap in zip(size, dilations, strict=True))
    else:
        before = _pair(padding, spatial, 0)
    filters = b.permute(b.reshape(weight, (*weight.shape[:2], *size)), (2, 3, 1, 0))
    op = Convolution(Window(size, _pair(stride, spatial, 1), before, dilations))
    return _on_images(b, result, op, spatial, x, filters, *([bias] if bias else []))


def _ungrouped(weight: Node, groups: int) -> Node:
    """Filters over every channel, with zeros for those of the other groups."""
    if weight.array is None:
        raise Refused("a grouped convolution needs constant weights")
    filters, channels, *size = weight.shape
    dense = np.zeros((groups, filters // groups, groups, channels, *size), weight.array.dtype)
    dense[range(groups), :, range(groups)] = weight.array.reshape(groups, -1, channels, *size)
    return constant(dense.reshape(filters, groups * channels, *size))


@rule("convolution", in_result="output_padding")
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
    groups: int,
) -> Node:
    if transposed or len(weight.shape) > 4:
        raise Refused("only forward convolutions of one or two axes have a kernel")
    return _convolve(b, result, x, weight, bias, stride, padding, dilation, groups)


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
) -> Node:
    op = Pool(_window(spatial, kernel_size, stride, padding, dilation), None)
    return _on_images(b, result[0] if isinstance(result, list) else result, op, spatial, x)


def _average_pool(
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
        raise Refused("its windows have different divisors")
    return _on_images(b, result, Pool(window, divisor_override or math.prod(window.size)), spatial, x)


def _adaptive_average_pool(spatial: int, b: Context, result: Operand, x: Node) -> Node:
    pairs = list(zip(x.shape[-spatial:], result.shape[-spatial:], strict=True))
    if any(size % parts for size, parts in pairs):
        raise Refused("its windows have different sizes")
    return _average_pool(spatial, b, result, x, [size // parts for size, parts in pairs])


for _spatial in 1, 2:
    rule(f"max_pool{_spatial}d max_pool{_spatial}d_with_indices", in_result="ceil_mode")(partial(_max_pool, _spatial))
    rule(f"avg_pool{_spatial}d")(partial(_average_pool, _spatial))
    rule(f"adaptive_avg_pool{_spatial}d _adaptive_avg_pool{_spatial}d", in_result="output_size")(
        partial(_adaptive_average_pool, _spatial)
    )


# Norms, softmax and reductions


@rule("batch_norm native_batch_norm _native_batch_norm_legit_no_training", no_effect="momentum cudnn_enabled")
def _batch_norm(
    b: Context,
    result: Any,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    running_mean: Node | None,
    running_var: Node | None,
    eps: float,
    training: bool = False,
) -> Node:
    vectors = weight, bias, running_mean, running_var
    if training:
        raise Refused(_NOT_IN_TRAINING)
    if any(each and each.array is None for each in vectors):
        raise Refused("its weights and statistics must be constants")
    scale, shift, mean, variance = (
        np.asarray(each.array if each else default, float) for each, default in zip(vectors, (1, 0, 0, 1), strict=True)
    )
    gain = scale / np.sqrt(variance + eps)
    offset = shift - mean * gain
    if b.is_only_reader and (folded := _folded(b, x, gain, offset)):
        return folded
    channels = [constant(each.astype(np.float32).reshape(-1, *[1] * (len(x.shape) - 2))) for each in (gain, offset)]
    scaled = b.pointwise("mul", [x, channels[0]], x.shape, x.dtype)
    return b.pointwise("add", [scaled, channels[1], 1], x.shape, x.dtype)


def _folded(b: Context, x: Node, gain: np.ndarray, offset: np.ndarray) -> Node | None:
    """The convolution or linear layer that made `x`, with a gain and an offset for each channel in its weights."""
    is_image = x.op == Permute(_CHANNELS_FIRST) and isinstance(x.inputs[0].op, Convolution)
    layer = x.inputs[0] if is_image else x
    if not (is_image or (x.op == Product(transpose_b=False) and len(x.shape) == 2)):
        return None
    weights, *bias = (each.array for each in layer.inputs[1:])
    if weights is None or any(each is None for each in bias):
        return None
    arrays = weights.astype(float) * gain, offset + sum(each.astype(float) * gain for each in bias if each is not None)
    inputs = layer.inputs[0], constant(convert(arrays[0], x.dtype)), constant(convert(arrays[1], x.dtype))
    folded = replace(layer, inputs=inputs, origins=layer.origins + b.origins)
    return b.permute(folded, _CHANNELS_FIRST) if is_image else folded


@rule("layer_norm native_layer_norm", no_effect="cudnn_enable")
def _layer_norm(
    b: Context, result: Any, x: Node, normalized_shape: Ints, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Node:
    return b.library(plan_norm, [x, tuple(normalized_shape), weight, bias, eps, True], x.shape, x.dtype)


@rule("rms_norm")
def _rms_norm(
    b: Context, result: Any, x: Node, normalized_shape: Ints, weight: Any = None, eps: float | None = None
) -> Node:
    return b.library(plan_norm, [x, tuple(normalized_shape), weight, None, eps, False], x.shape, x.dtype)


@rule("group_norm", no_effect="cudnn_enabled")
def _group_norm(
    b: Context, result: Operand, x: Node, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Node:
    rows = b.reshape(x, (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    y = b.reshape(_layer_norm(b, result, rows, rows.shape[-1:], eps=eps), x.shape)
    for function, vector in ("mul", weight), ("add", bias):
        if vector:
            y = _pointwise(function, b, result, y, b.reshape(vector, (x.shape[1], *[1] * (len(x.shape) - 2))))
    return y


def _softmax(is_log: bool, b: Context, result: Operand, x: Node, dim: int) -> Node:
    return b.library(plan_softmax, [b.convert(x, result.dtype), dim, is_log], x.shape, result.dtype)


rule("softmax _softmax", in_result="dtype half_to_float")(partial(_softmax, False))
rule("log_softmax _log_softmax", in_result="dtype half_to_float")(partial(_softmax, True))


def _axes(x: Node, dim: Ints | int | None) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(each % len(x.shape) for each in dims if x.shape)


def _reduce(kind: str, b: Context, result: Operand, x: Node, dim: Ints | int | None = None) -> Node:
    """torch converts each term to the result's dtype, and rounds or wraps only the total."""
    axes = _axes(x, dim)
    if not axes or result.dtype != "int64" or x.dtype == "bool" or is_float(x.dtype):  # the kernel widens integers
        x = b.convert(x, result.dtype)
    if kind == "mean" and x.op == Permute(_CHANNELS_FIRST) and axes == [2, 3]:
        return b.reshape(_average_pool(2, b, replace(result, shape=(*x.shape[:2], 1, 1)), x, x.shape[2:]), result.shape)
    # One kernel takes each run of neighbouring axes.
    runs = [tuple(axis for _, axis in run) for _, run in itertools.groupby(enumerate(axes), lambda at: at[1] - at[0])]
    dtype = result.dtype
    if kind == "sum" and not is_float(dtype):
        dtype = "int32" if dtype == "bool" else working_dtype(dtype)
    elif kind in ("sum", "mean") and runs[1:]:
        x = b.convert(x, dtype := working_dtype(dtype))
    for run in runs:
        shape = [1 if axis in run else size for axis, size in enumerate(x.shape)]
        x = b.library(plan_reduction, [kind, x, run, True], shape, dtype)
    return b.reshape(b.convert(x, result.dtype), result.shape)


for _name in "sum", "mean", "amax", "amin":
    rule(_name, in_result="keepdim dtype")(partial(_reduce, _name.removeprefix("a")))


def _extreme(kind: str, b: Context, result: Any, x: Node, other: Node | None = None, dim: int | None = None) -> Node:
    if other:
        return _pointwise(f"{kind}imum", b, result, x, other)
    return _reduce(kind, b, result[0] if isinstance(result, list) else result, x, dim)


for _name in "max", "min":
    rule(_name, in_result="keepdim")(partial(_extreme, _name))


@rule("var", in_result="keepdim")
def _variance(
    b: Context, result: Operand, x: Node, dim: Ints | None = None, unbiased: bool = True, correction: Any = None
) -> Node:
    axes, wide = _axes(x, dim), working_dtype(x.dtype)
    kept = Operand(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), wide)
    deviation = b.pointwise("sub", [x, _reduce("mean", b, kept, x, axes), 1], x.shape, wide)
    total = _reduce("sum", b, replace(result, dtype=wide), b.pointwise("square", [deviation], x.shape, wide), axes)
    count = math.prod(x.shape[axis] for axis in axes) - (int(unbiased) if correction is None else correction)
    return _pointwise("div", b, result, total, float(max(count, 0)))


@rule("linalg_vector_norm", in_result="keepdim dtype")
def _vector_norm(b: Context, result: Operand, x: Node, ord: float = 2, dim: Ints | None = None) -> Node:
    if ord not in (1, 2):
        raise Refused("only the norms of order 1 and 2 have kernels")
    terms = b.pointwise("abs" if ord == 1 else "square", [x], x.shape, working_dtype(result.dtype))
    total = _reduce("sum", b, replace(result, dtype=terms.dtype), terms, dim)
    return b.convert(total, result.dtype) if ord == 1 else _pointwise("sqrt", b, result, total)


# Attention and embeddings


@rule("scaled_dot_product_attention", no_effect="enable_gqa")
def _attention(
    b: Context,
    result: Operand,
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Node:
    if dropout_p:
        raise Refused(_NOT_IN_TRAINING)
    if len(result.shape) > 4:
        raise Refused("it has more than four axes")
    batch, count, length, depth = (1,) * (4 - len(result.shape)) + result.shape
    query, key, value = (b.with_rank(each, 4) for each in (query, key, value))
    shared = max(key.shape[1], value.shape[1])
    tensors, heads = zip(
        *(
            _heads(b, b.expand(x, (batch, own, *x.shape[2:])))
            for x, own in ((query, count), (key, shared), (value, shared))
        ),
        strict=True,
    )
    # The result is left as the next layer most likely wants it: laid out like the queries.
    made = Heads(heads[0].layout, batch, count, length, depth)
    arguments = [tensors, heads, made.layout, attn_mask and unexpanded(attn_mask), is_causal, scale]
    node = b.library(plan_attention, arguments, made.shape, result.dtype)
    if made.layout != "BHSD":
        node = b.permute(b.reshape(node, (batch, length, count, depth)), _HEADS_FIRST)
    return b.reshape(node, result.shape)


def _heads(b: Context, x: Node) -> tuple[Node, Heads]:
    """The kernel reads heads that lie side by side, so the usual view and transpose before it move nothing."""
    if x.op != Permute(_HEADS_FIRST):
        return x, Heads("BHSD", *x.shape)
    heads = Heads(PACKED if isinstance(x.inputs[0].op, Reshape) else "BSHD", *x.shape)
    return b.reshape(x.inputs[0], heads.shape), heads


@rule("embedding", no_effect="padding_idx scale_grad_by_freq sparse")
def _embedding(b: Context, result: Operand, weight: Node, indices: Node) -> Node:
    check = OnHost(partial(checked_indices, weight.shape[0], b.origins[0].name), "check the indices of an embedding")
    checked = b.add(check, [indices], indices.shape, indices.dtype)
    return b.library(plan_embedding, [weight, checked], result.shape, result.dtype)
