"""A rule for each of torch's operators that has a mapping of its own. Others go through torch's decompositions.

A rule is given the builder, the result's shape and dtype, and the operator's own arguments with nodes for tensors.
"""

import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..ir.nodes import is_float
from ..ir.numbers import convert
from ..models.builder import Builder, unexpanded
from ..models.formulas import FUNCTIONS
from ..models.graph import Convolution, Node, OnHost, Permute, Pool, Product, Refused, Reshape, constant
from ..models.moves import checked_indices
from ..ops.attention_op import PACKED, Heads, plan_attention
from ..ops.gather_op import plan_embedding
from ..ops.norm_op import plan_norm
from ..ops.operands import Operand
from ..ops.reduce_op import plan_reduction
from ..ops.softmax_op import plan_softmax
from ..ops.window_op import Window

RULES: dict[str, Callable[..., Any]] = {}
CONVERSIONS = ("to", "_to_copy", "type_as")
REARRANGEMENTS = (
    "index", "index_select", "gather", "flip", "roll", "repeat", "tile", "pixel_shuffle", "pixel_unshuffle",
    "reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d", "upsample_nearest2d",
)  # fmt: skip

_CHANNELS_LAST, _CHANNELS_FIRST, _HEADS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3)
_NOT_IN_TRAINING = "it is in training mode; call model.eval()"
Ints = Sequence[int]


class Context(Builder):
    is_only_reader = False  # of the operator's first tensor


class OtherForm(Exception):
    """The rule is not for this form of its operator."""


def apply(name: str, b: Context, result: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        inspect.signature(RULES[name]).bind(b, result, *args, **kwargs)
    except TypeError:
        raise OtherForm from None
    return RULES[name](b, result, *args, **kwargs)


def rule(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


# Views


@rule("view _unsafe_view reshape flatten unflatten squeeze unsqueeze view_as reshape_as")
@rule("alias clone contiguous detach lift_fresh_copy")
def _reshape(b: Context, result: Operand, x: Node, *_: Any, **__: Any) -> Node:
    return b.reshape(x, result.shape)


@rule(" ".join(CONVERSIONS))
def _convert(b: Context, result: Operand, x: Node, *_: Any, **__: Any) -> Node:
    return b.convert(x, result.dtype)


@rule("dropout feature_dropout alpha_dropout native_dropout")
def _dropout(b: Context, result: Any, x: Node, p: float, train: bool | None) -> Node:
    if train is not False and p:
        raise Refused(_NOT_IN_TRAINING)
    return x


RULES["permute"] = lambda b, result, x, dims: b.permute(x, dims)
RULES["transpose"] = lambda b, result, x, dim0, dim1: b.swap(x, dim0, dim1)
RULES["t"] = lambda b, result, x: b.swap(x, 0, -1)
RULES["slice"] = lambda b, result, x, dim=0, start=None, end=None, step=1: b.slice(x, dim, slice(start, end, step))


@rule("expand expand_as broadcast_to")
def _expand(b: Context, result: Operand, x: Node, *_: Any, **__: Any) -> Node:
    return b.expand(x, result.shape)


@rule("select")
def _select(b: Context, result: Operand, x: Node, dim: int, index: int) -> Node:
    return b.reshape(b.slice(x, dim, slice(index, index + 1 or None)), result.shape)


@rule("split split_with_sizes chunk")
def _split(b: Context, result: Sequence[Operand], x: Node, _sizes: Any, dim: int = 0) -> list[Node]:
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
    return b.pointwise(function, list(map(_as_number, bound.args)), result.shape, result.dtype)


def _as_number(argument: Any) -> Any:
    """A constant with one element is compiled in."""
    array = unexpanded(argument).array if isinstance(argument, Node) else None
    return array.item() if array is not None and array.size == 1 else argument


_SYNONYMS = {"__and__": "bitwise_and", "__or__": "bitwise_or", "__xor__": "bitwise_xor", "clip": "clamp"}
RULES |= {name: partial(_pointwise, function) for name, function in ({n: n for n in FUNCTIONS} | _SYNONYMS).items()}
RULES["masked_fill"] = lambda b, result, x, mask, value: _pointwise("where", b, result, mask, value, x)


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
def _addmm(b: Context, result: Operand, bias: Node, x: Node, other: Node, beta: float = 1, alpha: float = 1) -> Node:
    if (beta, alpha) == (1, 1):
        return _matmul(b, result, x, other, bias)
    scaled = _pointwise("mul", b, result, _matmul(b, result, x, other), alpha)
    return _pointwise("add", b, result, scaled, bias, beta) if beta else scaled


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


@rule("convolution")
def _convolution(b: Context, result: Operand, x: Node, weight: Node, bias: Node | None, *settings: Any) -> Node:
    stride, padding, dilation, is_transposed, _, groups = settings
    if is_transposed or len(weight.shape) > 4:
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
    ceil_mode: bool = False,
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


def _adaptive_average_pool(spatial: int, b: Context, result: Operand, x: Node, output_size: Ints) -> Node:
    pairs = list(zip(x.shape[-spatial:], result.shape[-spatial:], strict=True))
    if any(size % parts for size, parts in pairs):
        raise Refused("its windows have different sizes")
    return _average_pool(spatial, b, result, x, [size // parts for size, parts in pairs])


for _spatial in 1, 2:
    rule(f"max_pool{_spatial}d max_pool{_spatial}d_with_indices")(partial(_max_pool, _spatial))
    rule(f"avg_pool{_spatial}d")(partial(_average_pool, _spatial))
    rule(f"adaptive_avg_pool{_spatial}d _adaptive_avg_pool{_spatial}d")(partial(_adaptive_average_pool, _spatial))


# Norms, softmax and reductions


@rule("batch_norm native_batch_norm")
def _batch_norm(b: Context, result: Any, x: Node, *arguments: Any) -> Node:
    *vectors, training, _, eps = arguments[:7]
    if training:
        raise Refused(_NOT_IN_TRAINING)
    if any(each and each.array is None for each in vectors):
        raise Refused("its weights and statistics must be constants")
    weight, bias, mean, variance = (
        each.array.astype(float) if each else default for each, default in zip(vectors, (1, 0, 0, 1), strict=True)
    )
    gain = weight / np.sqrt(variance + eps)
    offset = bias - mean * gain
    if b.is_only_reader and (folded := _folded(b, x, gain, offset)):
        return folded
    channels = [constant(each.astype(np.float32).reshape(-1, *[1] * (len(x.shape) - 2))) for each in (gain, offset)]
    scaled = b.pointwise("mul", [x, channels[0]], x.shape, x.dtype)
    return b.pointwise("add", [scaled, channels[1], 1], x.shape, x.dtype)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm_in_eval(b: Context, result: Any, x: Node, *arguments: Any) -> Node:
    return _batch_norm(b, result, x, *arguments[:4], False, *arguments[4:])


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


@rule("layer_norm native_layer_norm")
def _layer_norm(
    b: Context, result: Any, x: Node, shape: Ints, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Node:
    return b.library(plan_norm, [x, tuple(shape), weight, bias, eps, True], x.shape, x.dtype)


@rule("rms_norm")
def _rms_norm(b: Context, result: Any, x: Node, shape: Ints, weight: Any = None, eps: float | None = None) -> Node:
    return b.library(plan_norm, [x, tuple(shape), weight, None, eps, False], x.shape, x.dtype)


@rule("group_norm")
def _group_norm(
    b: Context, result: Operand, x: Node, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Node:
    rows = b.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    y = b.reshape(_layer_norm(b, result, rows, rows.shape[-1:], eps=eps), x.shape)
    for function, vector in ("mul", weight), ("add", bias):
        if vector:
            y = _pointwise(function, b, result, y, b.reshape(vector, (x.shape[1], *[1] * (len(x.shape) - 2))))
    return y


def _softmax(is_log: bool, b: Context, result: Operand, x: Node, dim: int, *_: Any, **__: Any) -> Node:
    return b.library(plan_softmax, [b.convert(x, result.dtype), dim, is_log], x.shape, result.dtype)


rule("softmax _softmax")(partial(_softmax, False))
rule("log_softmax _log_softmax")(partial(_softmax, True))


def _reduce(
    kind: str, b: Context, result: Operand, x: Node, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Node:
    if not x.shape:
        return b.convert(x, result.dtype)
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    axes = sorted(each % len(x.shape) for each in dims)
    if kind == "mean" and x.op == Permute(_CHANNELS_FIRST) and axes == [2, 3] and x.dtype == result.dtype:
        return b.reshape(_average_pool(2, b, replace(result, shape=(*x.shape[:2], 1, 1)), x, x.shape[2:]), result.shape)
    if is_float(result.dtype) or x.dtype == "bool":
        x = b.convert(x, result.dtype)
    # One kernel takes each run of neighbouring axes.
    for _, run in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
        part = tuple(axis for _, axis in run)
        shape = [1 if axis in part else size for axis, size in enumerate(x.shape)]
        x = b.library(plan_reduction, [kind, x, part, True], shape, result.dtype)
    return b.reshape(x, result.shape)


RULES |= {name: partial(_reduce, name.removeprefix("a")) for name in ("sum", "mean", "amax", "amin")}


def _extreme(kind: str, b: Context, result: Any, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    if isinstance(dim, Node):
        return _pointwise(f"{kind}imum", b, result, x, dim)
    return _reduce(kind, b, result[0] if isinstance(result, list) else result, x, dim)


RULES |= {kind: partial(_extreme, kind) for kind in ("max", "min")}


@rule("var")
def _variance(
    b: Context,
    result: Operand,
    x: Node,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Node:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    axes = [each % len(x.shape) for each in dim or range(len(x.shape))]
    kept = Operand(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.dtype)
    deviation = b.pointwise("sub", [x, _reduce("mean", b, kept, x, axes), 1], x.shape, x.dtype)
    total = _reduce("sum", b, result, b.pointwise("square", [deviation], x.shape, x.dtype), axes)
    count = math.prod(x.shape[axis] for axis in axes) - (int(unbiased) if correction is None else correction)
    return _pointwise("div", b, result, total, float(max(count, 0)))


@rule("linalg_vector_norm")
def _vector_norm(b: Context, result: Operand, x: Node, ord: float = 2, dim: Any = None, *_: Any, **__: Any) -> Node:
    if ord not in (1, 2):
        raise Refused("only the norms of order 1 and 2 have kernels")
    terms = b.pointwise("abs" if ord == 1 else "square", [x], x.shape, "float64" if x.dtype == "float64" else "float32")
    total = _reduce("sum", b, replace(result, dtype=terms.dtype), terms, dim)
    return b.convert(total, result.dtype) if ord == 1 else _pointwise("sqrt", b, result, total)


# Attention and embeddings


@rule("scaled_dot_product_attention")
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
    enable_gqa: bool = False,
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


@rule("embedding")
def _embedding(b: Context, result: Operand, weight: Node, indices: Node, *_: Any, **__: Any) -> Node:
    if indices.is_on_host:
        check = OnHost(
            partial(checked_indices, weight.shape[0], b.origins[0].name), "check the indices of an embedding"
        )
        indices = b.add(check, [indices], indices.shape, indices.dtype)
    return b.library(plan_embedding, [weight, indices], result.shape, result.dtype)
