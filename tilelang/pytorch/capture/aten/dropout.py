"""Rules for dropout. The host has torch draw the mask, so that it is the one that torch would have drawn."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import torch

from ....ops.operands import Operand
from ....tensors import as_array
from ...graph.nodes import Node, OnHost, Refused
from .elementwise import pointwise
from .rules import Context, rule


def _draw(op: Callable[[torch.Tensor], torch.Tensor], shape: Any, order: Any, dtype: Any, *_: Any) -> np.ndarray:
    # Which number an element gets may depend on its place in memory.
    return as_array(op(torch.empty_permuted(shape, order, dtype=dtype).fill_(1)))


def _drawn(b: Context, x: Node, op: Callable[[torch.Tensor], torch.Tensor]) -> Node:
    """`op` of ones that are laid out like `x`."""
    draw = partial(_draw, op, x.shape, b.first_tensor.dim_order(), b.first_tensor.dtype)
    made = b.add(OnHost(draw, "draw dropout's mask with torch's generator"), b.latest_random, x.shape, x.dtype)
    b.latest_random = [made]
    return made


@rule("bernoulli")
def _bernoulli(b: Context, result: Operand, x: Node, p: Any = None) -> Node:
    """What dropout comes apart into."""
    if not isinstance(p, int | float):
        raise Refused("it draws random numbers")
    return _drawn(b, x, methodcaller("bernoulli_", p))


def _dropout(op: Callable[..., torch.Tensor], b: Context, result: Any, x: Node, p: float, train: bool | None) -> Any:
    if train is False or not p:
        return x
    factors = _drawn(b, x, partial(op, p=p, train=True))
    y = pointwise("mul", b, Operand(x.shape, x.dtype), x, factors)
    return [y, pointwise("ne", b, result[1], factors, 0)] if isinstance(result, list) else y


rule("dropout native_dropout")(partial(_dropout, torch.dropout))
rule("feature_dropout")(partial(_dropout, torch.feature_dropout))


@rule("alpha_dropout")
def _alpha_dropout(b: Context, result: Operand, x: Node, p: float, train: bool) -> Node:
    if train and p:
        raise Refused("it is in training mode; call model.eval()")
    return x
