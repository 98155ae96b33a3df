"""Rules for norms and softmax."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ....ir.numbers import convert
from ....ops.norm_op import plan_norm
from ....ops.operands import Operand, working_dtype
from ....ops.softmax_op import plan_softmax
from ...graph.nodes import Convolution, Node, Permute, Product, constant
from .elementwise import pointwise
from .images import CHANNELS_FIRST
from .reductions import variance_and_mean
from .rules import Context, Ints, OtherForm, rule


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
    if training or any(each and each.array is None for each in vectors):
        raise OtherForm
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
    is_image = x.op == Permute(CHANNELS_FIRST) and isinstance(x.inputs[0].op, Convolution)
    layer = x.inputs[0] if is_image else x
    if not (is_image or (x.op == Product(transpose_b=False) and len(x.shape) == 2)):
        return None
    weights, *bias = (each.array for each in layer.inputs[1:])
    if weights is None or any(each is None for each in bias):
        return None
    arrays = weights.astype(float) * gain, offset + sum(each.astype(float) * gain for each in bias if each is not None)
    scaled = constant(convert(arrays[0], x.dtype), layer.inputs[1].origins)
    inputs = layer.inputs[0], scaled, constant(convert(arrays[1], x.dtype))
    folded = replace(layer, inputs=inputs, origins=layer.origins + b.origins)
    return b.permute(folded, CHANNELS_FIRST) if is_image else folded


@rule("layer_norm native_layer_norm", no_effect="cudnn_enable")
def _layer_norm(
    b: Context, result: Any, x: Node, normalized_shape: Ints, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    y = b.library(plan_norm, [x, tuple(normalized_shape), weight, bias, eps, True], x.shape, x.dtype)
    if not isinstance(result, list):
        return y
    # The statistics, which only a backward pass reads.
    wide = replace(result[1], dtype=working_dtype(x.dtype))
    variance, mean = variance_and_mean(b, wide, x, range(-len(normalized_shape), 0), 0)
    return [
        y,
        b.convert(mean, result[1].dtype),
        pointwise("rsqrt", b, result[2], pointwise("add", b, wide, variance, eps)),
    ]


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
            y = pointwise(function, b, result, y, b.reshape(vector, (x.shape[1], *[1] * (len(x.shape) - 2))))
    return y


@rule("native_group_norm", in_result="N C HxW")
def _group_norm_with_statistics(
    b: Context, result: Any, x: Node, weight: Any, bias: Any, group: int, eps: float
) -> list[Node]:
    rows = b.reshape(x, (x.shape[0], group, math.prod(x.shape[1:]) // group))
    _, *statistics = _layer_norm(b, result, rows, rows.shape[-1:], eps=eps)
    return [_group_norm(b, result[0], x, group, weight, bias, eps), *statistics]


def _softmax(is_log: bool, b: Context, result: Operand, x: Node, dim: int) -> Node:
    return b.library(plan_softmax, [b.convert(x, result.dtype), dim, is_log], x.shape, result.dtype)


rule("softmax _softmax", in_result="dtype half_to_float")(partial(_softmax, False))
rule("log_softmax _log_softmax", in_result="dtype half_to_float")(partial(_softmax, True))
