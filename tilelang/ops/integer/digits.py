"""Products of integers that are wider than int8, on a machine that multiplies only int8.

The host splits each factor into int8 digits of base 256. The kernel multiplies digit by digit, and adds up in int32.
"""

import math
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import numpy as np

from ... import language as T
from ..elements import elements_at, unravel
from ..operands import Operand, Shape
from ..operation import Plan

MOST_DIGITS = 4
_BASE = 256


def digit_range(count: int) -> tuple[int, int]:
    """The least and the greatest number that `count` digits hold. Four hold any int32, as sums are modulo 2**32."""
    ones = (_BASE**count - 1) // (_BASE - 1)
    return (-(2**31), 2**31 - 1) if count == MOST_DIGITS else (-128 * ones, 127 * ones)


def digits_for(low: float, high: float) -> int:
    return next(n for n in range(1, MOST_DIGITS + 1) if digit_range(n)[0] <= low and high <= digit_range(n)[1])


def split(array: np.ndarray, count: int) -> np.ndarray:
    """The digits along a new first axis, the lowest first."""
    rest, digits = array.astype(np.int64), []
    for _ in range(count):
        digits.append(rest.astype(np.int8))
        rest = (rest - digits[-1]) // _BASE
    return np.stack(digits)


def gemm_by_digits(
    A: T.Tensor,
    B: T.Tensor,
    P: T.Tensor = None,
    Q: T.Tensor = None,
    R: T.Tensor = None,
    S: T.Tensor = None,
    *,
    epilogue: Callable[..., Any],
    shape: Shape,
    dtype: str,
    places: tuple[tuple[tuple[int, int], ...], ...],
    block: tuple[int, int, int],
) -> Any:
    """`places` has the pairs of digits whose products have each place, the highest first."""
    *batch, rows, columns = shape
    bm, bn, bk = block
    C = T.empty(shape, dtype)
    with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), math.prod(batch)) as (bx, by, bz):
        a, b = T.alloc_shared((bm, bk), "int8"), T.alloc_shared((bk, bn), "int8")
        total = T.alloc_fragment((bm, bn), "int32")
        matrix = unravel(bz, batch)
        T.clear(total)
        for pairs in places:
            for i, j in T.Parallel(bm, bn):
                total[i, j] *= _BASE
            for of_a, of_b in pairs:
                for k in T.serial(T.ceildiv(A.shape[-1], bk)):
                    T.copy(A[(of_a, *matrix, by * bm, k * bk)], a)
                    T.copy(B[(of_b, *matrix, k * bk, bx * bn)], b)
                    T.gemm(a, b, total)
        for i, j in T.Parallel(bm, bn):
            index = (*matrix, by * bm + i, bx * bn + j)
            C[index] = epilogue(total[i, j], *elements_at((P, Q, R, S), *index))
    return C


def plan_product_by_digits(
    a: Operand, b: Operand, dtype: str, epilogue: Callable[..., Any], extras: Sequence[Operand]
) -> Plan:
    """The first axis of `a` and of `b` counts digits. A place from 2**32 upwards changes nothing."""
    (a_digits, *batch, rows, depth), (b_digits, *_, columns) = a.shape, b.shape
    places = tuple(
        tuple((of_a, place - of_a) for of_a in range(a_digits) if 0 <= place - of_a < b_digits)
        for place in reversed(range(min(a_digits + b_digits - 1, MOST_DIGITS)))
    )
    shape, sizes = (*batch, rows, columns), (math.prod(batch), rows, columns, depth)
    moved = ["int32"] * (1 + len(extras))
    settings = {"epilogue": epilogue, "shape": shape, "dtype": dtype, "places": places}
    return Plan(gemm_by_digits, [a, b, *extras], shape, methodcaller("matmul", *sizes, "int32", moved), settings)
