"""Any chain of elementwise work and of reductions along the last axis, as one kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

from .. import language as T
from .elements import elements_at, start_of, unravel
from .operands import Operand, Shape, as_matrices
from .operation import Plan

MOST_TENSORS = 6

Value = Callable[[Any, Any], Any]  # of a row of the block, and a column


@dataclass(frozen=True)
class Step:
    """`function` of its operands, which count through the kernel's tensors and then through the steps before it.

    It has a value for each element if it `varies`, and otherwise one for each row. A reduction has no function, but
    is the "sum", "max" or "min" of its one operand.
    """

    function: Callable[..., Any] | str
    operands: tuple[int, ...]
    dtype: str
    varies: bool


def row_chain(
    A: T.Tensor,
    B: T.Tensor = None,
    C: T.Tensor = None,
    D: T.Tensor = None,
    E: T.Tensor = None,
    F: T.Tensor = None,
    *,
    steps: tuple[Step, ...],
    shape: Shape,
    dtype: str,
    block: tuple[int, int],
) -> Any:
    *batch, rows, length = shape
    bm, uses = block[0], [operand for step in steps for operand in step.operands]
    Y = T.empty((*batch, rows, length if steps[-1].varies else 1), dtype)
    with T.Kernel(T.ceildiv(rows, bm), math.prod(batch)) as (bx, by):
        matrix, first = unravel(by, batch), start_of(bx, bm, rows)
        values = [partial(_element, each, matrix, first) for each in (A, B, C, D, E, F) if each is not None]
        for step in steps:
            operands = [values[operand] for operand in step.operands]
            if isinstance(step.function, str):
                values.append(_reduced(step.function, operands[0], bm, length, step.dtype))
            elif not step.varies:
                values.append(_kept_for_rows(partial(_applied, step, operands), bm, step.dtype))
            elif uses.count(len(values)) > 1:
                values.append(_kept(partial(_applied, step, operands), bm, length, step.dtype))
            else:
                values.append(partial(_applied, step, operands))
        if steps[-1].varies:
            for i, j in T.Parallel(bm, length):
                Y[(*matrix, first + i, j)] = values[-1](i, j)
        else:
            for i in T.Parallel(bm):
                Y[(*matrix, first + i, 0)] = values[-1](i, 0)
    return Y


def _element(tensor: Any, matrix: Sequence[Any], first: Any, i: Any, j: Any) -> Any:
    return elements_at([tensor], *matrix, first + i, j)[0]


def _applied(step: Step, operands: Sequence[Value], i: Any, j: Any) -> Any:
    assert callable(step.function)
    return step.function(*(operand(i, j) for operand in operands))


@dataclass(frozen=True)
class _Kept:
    fragment: Any

    def __call__(self, i: Any, j: Any) -> Any:
        return self.fragment[(i, j)[: len(self.fragment.shape)]]


@T.macro
def _kept(value: Value, rows: int, length: int, dtype: str) -> _Kept:
    elements = T.alloc_fragment((rows, length), dtype)
    for i, j in T.Parallel(rows, length):
        elements[i, j] = value(i, j)
    return _Kept(elements)


@T.macro
def _kept_for_rows(value: Value, rows: int, dtype: str) -> _Kept:
    column = T.alloc_fragment(rows, dtype)
    for i in T.Parallel(rows):
        column[i] = value(i, 0)
    return _Kept(column)


@T.macro
def _reduced(kind: str, value: Value, rows: int, length: int, dtype: str) -> _Kept:
    terms = value if isinstance(value, _Kept) else _kept(value, rows, length, dtype)
    total = T.alloc_fragment(rows, dtype)
    getattr(T, f"reduce_{kind}")(terms.fragment, total, dim=1, **({} if kind == "sum" else {"nan_propagate": True}))
    return _Kept(total)


def plan_chain(tensors: Sequence[Operand], steps: tuple[Step, ...], shape: Shape, dtype: str) -> Plan:
    """`tensors` broadcast to `shape`. The result is that of the last step."""
    merged, operands = as_matrices(shape, tensors)
    buffers = [dtype, *(each.dtype for each in tensors)] * 2 + ["float32"] * 2
    block = methodcaller("along_rows", math.prod(merged[:-2]), *merged[-2:], buffers, 4)
    result = shape if steps[-1].varies else (*shape[:-1], 1)
    return Plan(row_chain, operands, result, block, {"steps": steps, "shape": merged, "dtype": dtype})
