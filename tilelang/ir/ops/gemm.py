"""The matrix product."""

from typing import Any

import numpy as np

from .. import nodes
from ..nodes import Expr, Region
from ..numbers import convert, dtype_name, numpy_dtype
from .operands import check_scope, describe, static_shape, without_units
from .table import Op, Use


def _matrix_shape(part: Region, role: str, transposed: bool = False) -> tuple[int, int]:
    shape = static_shape(part, role)
    if len(shape) < 2 or without_units(shape[:-2]):
        raise ValueError(f"{role} must be a matrix, after any axes of extent 1, but is {describe(part)}")
    return (shape[-1], shape[-2]) if transposed else (shape[-2], shape[-1])


def _check_gemm(a: Region, b: Region, c: Region, clear_accum: Expr, transpose_a: bool, transpose_b: bool) -> None:
    check_scope(a, "gemm's A", nodes.SHARED, nodes.FRAGMENT)
    check_scope(b, "gemm's B", nodes.SHARED, nodes.FRAGMENT)
    check_scope(c, "gemm's C", nodes.FRAGMENT)
    m, k = left = _matrix_shape(a, "gemm's A", transpose_a)
    depth, n = right = _matrix_shape(b, "gemm's B", transpose_b)
    result = _matrix_shape(c, "gemm's C")
    if k != depth or result != (m, n):
        raise ValueError(
            f"gemm needs shapes (M, K) @ (K, N) -> (M, N), but has {left} @ {right} -> {result}"
            + (" after transposing" if transpose_a or transpose_b else "")
        )
    a_dtype, b_dtype, c_dtype = map(nodes.dtype_of, (a, b, c))
    tiny_floats = all(nodes.is_float(d) and numpy_dtype(d).itemsize == 1 for d in (a_dtype, b_dtype))
    if a_dtype != b_dtype and not tiny_floats:
        raise ValueError(f"gemm's A and B must have one dtype, but have {a_dtype} and {b_dtype}")
    if c_dtype == "bool" or (nodes.is_float(a_dtype) and not nodes.is_float(c_dtype)):
        raise ValueError(f"gemm cannot accumulate products of {a_dtype} in {c_dtype}")
    if nodes.dtype_of(clear_accum) != "bool":
        raise ValueError(f"gemm's clear_accum must be a bool, not {nodes.dtype_of(clear_accum)}")


def _gemm(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, clear_accum: Any, transpose_a: bool, transpose_b: bool
) -> np.ndarray:
    dtype = dtype_name(c.dtype)
    wide = np.float64 if nodes.is_float(dtype) else np.int64
    # NumPy multiplies floats far faster, and float64 holds sums of 16-bit products exactly.
    factors = np.float64 if a.itemsize <= 2 else wide
    a, b = (matrix.reshape(matrix.shape[-2:]).astype(factors) for matrix in (a, b))
    product = ((a.T if transpose_a else a) @ (b.T if transpose_b else b)).astype(wide, copy=False)
    product = product.reshape(c.shape)
    return convert(product if clear_accum else product + c.astype(wide), dtype)


# The last two axes of each region are the matrix; any before them have extent 1. `clear_accum` is a bool.
# A target may add the products in any order, so the meaning is their sum rounded once.
GEMM = Op(
    "tl.gemm",
    {"a": Use.READ, "b": Use.READ, "c": Use.UPDATE, "clear_accum": Use.SCALAR},
    ("transpose_a", "transpose_b"),
    check=_check_gemm,
    meaning=_gemm,
)
