"""Rules for the negative log likelihood, which torch's cross entropy ends in."""

from typing import Any

import numpy as np

from ....ops.operands import Operand, working_dtype
from ...graph.nodes import Node, constant
from .elementwise import pointwise
from .indexing import checked, gathered, positions
from .reductions import reduced
from .rules import Context, rule

_NONE, _MEAN = 0, 1  # among torch's reductions


def _classes(b: Context, x: Node, target: Node, weight: Node | None, ignored: int) -> tuple[int, Node, Node]:
    """The classes' axis, and with 1 for that axis each target and its weight. An ignored one is -1, and weighs 0."""
    axis = min(len(x.shape) - 1, 1)
    shape, wide = (*x.shape[:axis], 1, *x.shape[axis + 1 :]), working_dtype(x.dtype)
    places = b.reshape(checked(b, [target], x.shape[axis : axis + 1], ignored=ignored), shape)
    if weight is None:
        return axis, places, b.convert(b.pointwise("ge", [places, 0], shape, "bool"), wide)
    flat = b.reshape(places, (int(np.prod(shape)),))
    return axis, places, b.convert(b.reshape(gathered(b, weight, 0, flat, flat.shape), shape), wide)


@rule("nll_loss_forward nll_loss2d_forward")
def _loss(
    b: Context, result: Any, x: Node, target: Node, weight: Node | None, reduction: int, ignore_index: int
) -> list[Node]:
    axis, places, weights = _classes(b, x, target, weight, ignore_index)
    each, total = Operand(weights.shape, weights.dtype), Operand((), weights.dtype)
    terms = pointwise("mul", b, each, pointwise("neg", b, each, gathered(b, x, axis, places, each.shape)), weights)
    count = reduced("sum", b, total, weights)
    if reduction == _NONE:
        loss, count = b.reshape(terms, result[0].shape), count if axis == 0 else constant(np.float32(0))
    else:
        loss = reduced("sum", b, total, terms)
        loss = pointwise("div", b, total, loss, count) if reduction == _MEAN else loss
    return [b.convert(loss, x.dtype), b.convert(count, x.dtype)]


@rule("nll_loss_backward nll_loss2d_backward")
def _gradient(
    b: Context,
    result: Operand,
    grad_output: Node,
    x: Node,
    target: Node,
    weight: Node | None,
    reduction: int,
    ignore_index: int,
    total_weight: Node,
) -> Node:
    axis, places, weights = _classes(b, x, target, weight, ignore_index)
    each = Operand(weights.shape, weights.dtype)
    given = b.reshape(grad_output, each.shape) if reduction == _NONE else grad_output
    share = pointwise("neg", b, each, pointwise("mul", b, each, weights, given))
    share = pointwise("div", b, each, share, total_weight) if reduction == _MEAN else share
    is_target = b.pointwise("eq", [places, positions(b, x.shape[axis], axis, len(x.shape))], x.shape, "bool")
    return pointwise("where", b, result, is_target, share, 0.0)
