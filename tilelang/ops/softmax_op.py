"""Softmax along any axis."""

from typing import Any

from .. import language as T
from .operands import Operand, axis_of, float_tensor, working_dtype
from .operation import Operation, Plan
from .rows import Band, Rows, computed, write_rows


def row_softmax(X: T.Tensor, *, rows: Rows, is_log: bool, block: tuple[int, int]) -> Any:
    bm, wide = block[0], working_dtype(str(X.dtype))
    Y = T.empty(X.shape, X.dtype)
    with T.Kernel(T.ceildiv(rows.count, bm), rows.batch) as (bx, by):
        band = Band(rows, by, bx, block)
        peak = T.alloc_fragment(bm, X.dtype)
        total = T.alloc_fragment(bm, wide)
        x = computed(band, lambda i, j: X[band.index(i, j)], X.dtype)
        x.reduce("max", peak)
        power = computed(band, lambda i, j: T.exp(x(i, j) - peak[i].astype(wide)), wide)
        power.reduce("sum", total)
        for i in T.Parallel(bm):
            total[i] = T.log(total[i]) if is_log else 1 / total[i]
        if is_log:
            write_rows(band, Y, lambda i, j: x(i, j) - peak[i].astype(wide) - total[i])
        else:
            write_rows(band, Y, lambda i, j: power(i, j) * total[i])
    return Y


def plan_softmax(x: Operand, dim: int, is_log: bool) -> Plan:
    axis = axis_of(dim, float_tensor("input", x).shape)
    rows = Rows.along(x, axis, axis)
    block = rows.block([x.dtype] * 4 + ["float32"] * 2)
    return Plan(row_softmax, [x.reshape(*rows.shape)], x.shape, block, {"rows": rows, "is_log": is_log})


@Operation
def softmax(input: Operand, dim: int = -1) -> Plan:
    return plan_softmax(input, dim, is_log=False)


@Operation
def log_softmax(input: Operand, dim: int = -1) -> Plan:
    return plan_softmax(input, dim, is_log=True)
