"""Layer normalisation and its root-mean-square form."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes

from .. import language as T
from ..ir.numbers import numpy_dtype
from .elements import widened
from .operands import Operand, float_tensor, working_dtype
from .operation import Operation, Plan
from .rows import Band, Rows, computed, write_rows


def row_norm(
    X: T.Tensor,
    Weight: T.Tensor = None,
    Bias: T.Tensor = None,
    *,
    rows: Rows,
    centres: bool,
    eps: float,
    block: tuple[int, int],
) -> Any:
    bm, wide = block[0], working_dtype(str(X.dtype))
    share = T.cast(1 / max(rows.length, 1), wide)
    Y = T.empty(X.shape, X.dtype)
    with T.Kernel(T.ceildiv(rows.count, bm), rows.batch) as (bx, by):
        band = Band(rows, by, bx, block)
        scale = T.alloc_fragment(bm, wide)
        x = computed(band, lambda i, j: X[band.index(i, j)], X.dtype)
        if centres:
            # The variance is summed about the mean, as a difference of two moments would cancel.
            mean = T.alloc_fragment(bm, wide)
            x.reduce("sum", mean)
            for i in T.Parallel(bm):
                mean[i] *= share
        deviation = computed(band, lambda i, j: x(i, j) - mean[i], wide) if centres else x
        computed(band, lambda i, j: _square(deviation(i, j)), wide).reduce("sum", scale)
        for i in T.Parallel(bm):
            scale[i] = T.rsqrt(scale[i] * share + eps)
        write_rows(band, Y, lambda i, j: _affine(deviation(i, j) * scale[i], Weight, Bias, j))
    return Y


def _square(x: Any) -> Any:
    return x * x


def _affine(x: Any, weight: Any, bias: Any, position: Any) -> Any:
    x = x if weight is None else x * widened(weight[position])
    return x if bias is None else x + widened(bias[position])


def plan_norm(
    x: Operand,
    normalized_shape: int | Sequence[int] | None,
    weight: Operand | None,
    bias: Operand | None,
    eps: float | None,
    centres: bool,
) -> Plan:
    shape = float_tensor("input", x).shape
    if normalized_shape is None:
        normalized_shape = shape[-1:]
    if not isinstance(normalized_shape, int | tuple | list):
        raise TypeError("normalized_shape must be an int or a tuple; give the weight third, or by keyword")
    own = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    if not own or shape[-len(own) :] != own:
        raise ValueError(f"input has shape {shape}, which does not end in the normalized_shape {own}")
    rows = Rows.along(x, len(shape) - len(own), len(shape) - 1)
    vectors = []
    for name, vector in ("weight", weight), ("bias", bias):
        if vector is not None and float_tensor(name, vector).shape != own:
            raise ValueError(f"{name} must have shape {own}, but has shape {vector.shape}")
        vectors.append(vector and vector.reshape(rows.length))
    eps = float(ml_dtypes.finfo(numpy_dtype(working_dtype(x.dtype))).eps if eps is None else eps)
    buffers = [x.dtype] * 4 + ["float32"] * 2 + [each.dtype for each in vectors if each] * 2
    settings = {"rows": rows, "centres": centres, "eps": eps}
    return Plan(row_norm, [x.reshape(*rows.shape), *vectors], shape, rows.block(buffers), settings)


@Operation
def layer_norm(
    input: Operand,
    normalized_shape: int | Sequence[int] | None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Plan:
    """Over the last axis, unless `normalized_shape` names more."""
    return plan_norm(input, normalized_shape, weight, bias, eps, centres=True)


@Operation
def rms_norm(
    input: Operand,
    normalized_shape: int | Sequence[int] | None = None,
    weight: Operand | None = None,
    eps: float | None = None,
) -> Plan:
    """Over the last axis, unless `normalized_shape` names more. `eps` defaults to that of the sum's dtype."""
    return plan_norm(input, normalized_shape, weight, None, eps, centres=False)
