"""Reductions over an axis, or over several that are next to each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .. import language as T
from ..ir.nodes import is_float
from .elements import elements_at, widened
from .operands import Operand, axis_of, float_tensor, tensor, working_dtype
from .operation import Operation, Plan
from .rows import Band, Rows, computed

Dims = int | Sequence[int] | None


def row_reduce(
    X: T.Tensor,
    P: T.Tensor = None,
    Q: T.Tensor = None,
    R: T.Tensor = None,
    S: T.Tensor = None,
    *,
    rows: Rows,
    kind: str,
    epilogue: Callable[..., Any] | None,
    dtype: str,
    block: tuple[int, int],
) -> Any:
    bm, sums = block[0], kind in ("sum", "mean")
    Y = T.empty(replace(rows, length=1).shape, dtype)
    with T.Kernel(T.ceildiv(rows.count, bm), rows.batch) as (bx, by):
        band = Band(rows, by, bx, block)
        result = T.alloc_fragment(bm, working_dtype(dtype) if sums else X.dtype)
        terms = computed(band, lambda i, j: X[band.index(i, j)], result.dtype)
        terms.reduce("sum" if sums else kind, result, keeps_nan=True)
        for i in T.Parallel(bm):
            index = band.index(i, 0)
            value = result[i] / rows.length if kind == "mean" else result[i]
            Y[index] = epilogue(widened(value), *elements_at((P, Q, R, S), *index)) if epilogue else value
    return Y


def plan_rows(
    kind: str,
    x: Operand,
    rows: Rows,
    dtype: str,
    epilogue: Callable[..., Any] | None = None,
    extras: Sequence[Operand] = (),
) -> Plan:
    """`epilogue` of each row's result, and of the elements that `extras` broadcast to it."""
    settings = {"rows": rows, "kind": kind, "epilogue": epilogue, "dtype": dtype}
    block = rows.block([x.dtype, x.dtype, "float32"], steps=1)
    return Plan(row_reduce, [x.reshape(*rows.shape), *extras], replace(rows, length=1).shape, block, settings)


def plan_reduction(kind: str, x: Operand, dim: Dims, keepdim: bool) -> Plan:
    shape = (float_tensor if kind == "mean" else tensor)("input", x).shape
    given = dim if isinstance(dim, tuple | list) else [] if dim is None else [dim]
    axes = sorted(axis_of(each, shape) for each in given) or list(range(max(len(shape), 1)))
    if axes != list(range(axes[0], axes[-1] + 1)):
        raise ValueError(f"the dims {dim} must differ and be next to each other; reduce the others in a second call")
    rows = Rows.along(x, axes[0], axes[-1])
    if rows.length == 0 and kind != "sum":
        raise ValueError(f"there is no {kind} of no elements, and input has shape {shape}")
    dtype = x.dtype
    if kind == "sum" and not is_float(dtype):
        dtype = "int32" if dtype == "bool" else working_dtype(dtype)
    result = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdim or axis not in axes)
    return plan_rows(kind, x, rows, dtype).reshaped(result)


@Operation
def sum(input: Operand, dim: Dims = None, keepdim: bool = False) -> Plan:
    """Integers of up to 32 bits are summed in 32."""
    return plan_reduction("sum", input, dim, keepdim)


@Operation
def mean(input: Operand, dim: Dims = None, keepdim: bool = False) -> Plan:
    return plan_reduction("mean", input, dim, keepdim)


@Operation
def amax(input: Operand, dim: Dims = None, keepdim: bool = False) -> Plan:
    return plan_reduction("max", input, dim, keepdim)


@Operation
def amin(input: Operand, dim: Dims = None, keepdim: bool = False) -> Plan:
    return plan_reduction("min", input, dim, keepdim)
