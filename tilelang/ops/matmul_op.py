"""Matrix products, with any elementwise work on the result fused in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from .. import language as T
from ..ir.nodes import is_float
from ..ir.numbers import integer_range
from .elements import activation_of, broadcast_index, elements_at, unravel, widened
from .operands import Operand, Shape, as_matrices, broadcast, dtype_name, require_broadcast, tensor, working_dtype
from .operation import Operation, Plan

MOST_EPILOGUE_TENSORS = 4


@dataclass(frozen=True)
class RowScale:
    """Multiplies each row of a product by `scale` of the sum of `term` over that row of the left factor."""

    term: Callable[[Any], Any]
    scale: Callable[[Any], Any]


def gemm(
    A: T.Tensor,
    B: T.Tensor,
    P: T.Tensor = None,
    Q: T.Tensor = None,
    R: T.Tensor = None,
    S: T.Tensor = None,
    Second: T.Tensor = None,
    *,
    epilogue: Callable[..., Any] | None,
    transpose_b: bool,
    exact: bool,
    shape: Shape,
    dtype: str,
    block: tuple[int, int, int],
    in_panels: bool = False,
    row_scale: RowScale | None = None,
) -> Any:
    *batch, rows, columns = shape
    bm, bn, bk = block
    C = T.empty(shape, dtype)
    with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), math.prod(batch)) as (bx, by, bz):
        factors = [B] if Second is None else [B, Second]
        total = T.alloc_fragment((bm, bn), working_dtype(str(A.dtype)))
        totals = [total]
        if Second is not None:
            second_total = T.alloc_fragment((bm, bn), total.dtype)
            totals.append(second_total)
        matrix = unravel(bz, batch)
        of_a = broadcast_index(A.shape[:-2], matrix)
        terms = T.alloc_fragment((bm, 1 if exact else bk), total.dtype) if row_scale else None
        for each in [*totals, terms] if row_scale else totals:
            T.clear(each)

        def in_b(k: Any, j: Any) -> tuple[Any, ...]:
            if in_panels:  # B has a matrix for each block of columns
                return bx, k, j
            of_b, column = broadcast_index(B.shape[:-2], matrix), bx * bn + j
            return (*of_b, column, k) if transpose_b else (*of_b, k, column)

        if exact:
            for k in T.Pipelined(A.shape[-1], num_stages=2):
                for factor, sums in zip(factors, totals, strict=True):
                    for i, j in T.Parallel(bm, bn):
                        sums[i, j] += widened(A[(*of_a, by * bm + i, k)]) * widened(factor[in_b(k, j)])
                if row_scale:
                    for i in T.Parallel(bm):
                        terms[i, 0] += row_scale.term(widened(A[(*of_a, by * bm + i, k)]))
        else:
            a = T.alloc_shared((bm, bk), A.dtype)
            b = T.alloc_shared((bn, bk) if transpose_b else (bk, bn), B.dtype)
            second = None if Second is None else T.alloc_shared(b.shape, B.dtype)
            for k in T.Pipelined(T.ceildiv(A.shape[-1], bk), num_stages=2):
                T.copy(A[(*of_a, by * bm, k * bk)], a)
                for factor, tile, sums in zip(factors, (b, second), totals, strict=False):
                    T.copy(factor[in_b(k * bk, 0)], tile)
                    T.gemm(a, tile, sums, transpose_B=transpose_b)
                if row_scale:
                    for i, d in T.Parallel(bm, bk):
                        term = row_scale.term(widened(a[i, d]))
                        terms[i, d] += T.if_then_else(k * bk + d < A.shape[-1], term, 0) if A.shape[-1] % bk else term
        if row_scale:
            scales = T.alloc_fragment(bm, total.dtype)
            T.reduce_sum(terms, scales, dim=1)
            for i in T.Parallel(bm):
                scales[i] = row_scale.scale(scales[i])
            for sums in totals:
                for i, j in T.Parallel(bm, bn):
                    sums[i, j] *= scales[i]
        if epilogue is None:
            T.copy(total, C[(*matrix, by * bm, bx * bn)])
        else:
            for i, j in T.Parallel(bm, bn):
                index = (*matrix, by * bm + i, bx * bn + j)
                C[index] = epilogue(*[each[i, j] for each in totals], *elements_at((P, Q, R, S), *index))
    return C


def plan_product(
    a: Operand,
    b: Operand,
    transpose_b: bool,
    dtype: str,
    epilogue: Callable[..., Any] | None = None,
    extras: Sequence[Operand] = (),
    exact: bool = False,
    second: Operand | None = None,
    row_scale: RowScale | None = None,
) -> Plan:
    """`epilogue` of each sum, and of the elements that `extras` broadcast to it. Both factors have two axes or more.

    An `exact` product is elementwise work, a term at a time, since a matrix unit may round its float operands.
    A `second` factor is like `b`. The epilogue is then given both sums.
    """
    if a.dtype != b.dtype or a.dtype == "bool":
        raise ValueError(f"the factors must be numbers of one dtype, but are {a.dtype} and {b.dtype}")
    depth, columns = b.shape[-2:][:: -1 if transpose_b else 1]
    if a.shape[-1] != depth:
        raise ValueError(f"cannot multiply rows of {a.shape[-1]} by columns of {depth}")
    merged = shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], columns)
    for extra in extras:
        require_broadcast("a term of the sum", extra, shape)
    extras = [each if each.shape else each.reshape(1) for each in extras]
    if len(b.shape) == 2:
        merged, (a, *extras) = as_matrices(shape, [a, *extras])
    sizes = math.prod(merged[:-2]), merged[-2], merged[-1], depth
    moved = [dtype, *(extra.dtype for extra in extras)]
    # An outer product has one term, so it is exact at little cost.
    exact = is_float(a.dtype) and (exact or (depth == 1 and a.dtype == "float32"))
    settings = {"epilogue": epilogue, "transpose_b": transpose_b, "exact": exact, "shape": merged, "dtype": dtype}
    return Plan(
        gemm,
        [a, b, *extras, *([None] * (MOST_EPILOGUE_TENSORS - len(extras)) + [second] if second else [])],
        shape,
        methodcaller("matmul", *sizes, a.dtype, moved, 2 if second else 1, bool(row_scale)),
        {**settings, "row_scale": row_scale},
    )


def right_factors(plan: Plan) -> list[Operand]:
    """Of a product or a convolution: where weights usually are."""
    return [each for each in (plan.operands[1], *plan.operands[2 + MOST_EPILOGUE_TENSORS :]) if each]


@dataclass(frozen=True)
class Epilogue:
    """Adds its terms to the sum, applies the activation, and keeps the result within `limits`."""

    activation: Callable[[Any], Any] | None
    limits: tuple[int, int] | None

    def __call__(self, total: Any, *terms: Any) -> Any:
        for term in terms:
            total += term
        if self.activation:
            total = self.activation(total)
        return T.clamp(total, *self.limits) if self.limits else total


def result_of(
    factor: Operand, terms: Sequence[Operand], activation: Any, out_dtype: Any
) -> tuple[str, Epilogue | None]:
    """The dtype of a product, and what is done to each sum. Integers are summed wide, and saturate if narrowed."""
    summed = working_dtype(factor.dtype)
    dtype = dtype_name(out_dtype) if out_dtype is not None else factor.dtype if is_float(summed) else summed
    if is_float(summed) and not is_float(dtype):
        raise ValueError(f"a product of {factor.dtype} cannot have the out_dtype {dtype}")
    if not is_float(summed) and (activation not in (None, "relu") or any(is_float(each.dtype) for each in terms)):
        raise ValueError(f"a product of {factor.dtype} takes only integer terms, and only the activation 'relu'")
    limits = integer_range(dtype) if not is_float(dtype) and working_dtype(dtype) != dtype else None
    return dtype, Epilogue(activation_of(activation), limits) if terms or activation or limits else None


@Operation
def matmul(input: Operand, other: Operand, *, out_dtype: Any = None, exact: bool = False) -> Plan:
    """`input @ other`, with torch's rules for vectors and batches."""
    a, b = tensor("input", input), tensor("other", other)
    if not (a.shape and b.shape):
        raise ValueError("both factors need an axis at least")
    left, right = a if a.shape[1:] else a.reshape(1, *a.shape), b if b.shape[1:] else b.reshape(1, *b.shape)
    plan = plan_product(left, right, not b.shape[1:], *result_of(a, (), None, out_dtype), exact=exact)
    return plan.reshaped((*plan.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.shape[1:] else ())))


@Operation
def linear(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    activation: str | Callable[[Any], Any] | None = None,
    *,
    residual: Operand | None = None,
    transposed: bool = False,
    out_dtype: Any = None,
    exact: bool = False,
) -> Plan:
    """`activation(input @ weight.T + bias + residual)`. A `transposed` weight is (in, out), and not (out, in)."""
    x, w = tensor("input", input), tensor("weight", weight)
    if not x.shape or len(w.shape) != 2:
        raise ValueError(f"input needs an axis and weight needs two, but their shapes are {x.shape} and {w.shape}")
    shape = (*x.shape[:-1], w.shape[transposed])
    terms = {name: tensor(name, each) for name, each in (("bias", bias), ("residual", residual)) if each is not None}
    for name, term in terms.items():
        require_broadcast(name, term, shape)
    extras = list(terms.values())
    dtype, epilogue = result_of(x, extras, activation, out_dtype)
    rows = x if x.shape[1:] else x.reshape(1, *x.shape)
    return plan_product(rows, w, not transposed, dtype, epilogue, extras, exact).reshaped(shape)
