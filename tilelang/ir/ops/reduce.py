"""Reductions and scans along one axis.

Each element is converted to the output's dtype first. A target may combine them in any order, so the meaning
of a float sum is the exact one, rounded once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from tvm import tirx

from .. import nodes
from ..nodes import Expr, Region
from ..numbers import arithmetic_dtype, convert, dtype_name, integer_range, numpy_dtype
from ..scalar_ops import SCALAR_OPS
from .operands import check_scope, describe, show, static_shape, without_units
from .table import Op, Use

_OF_BLOCK = (nodes.SHARED, nodes.FRAGMENT)


@dataclass(frozen=True)
class Reduction:
    """A way to combine values: its identity for a dtype, and how it combines two arrays or two expressions.

    As everywhere in the language, the maximum or minimum of NaN and a number is the number.
    """

    identity: Callable[[str], float]
    combine: np.ufunc
    on_numbers: Callable[[Expr, Expr], Expr]
    on_bools: Callable[[Expr, Expr], Expr]
    is_bitwise: bool = False

    def combine_exprs(self, a: Expr, b: Expr) -> Expr:
        return (self.on_bools if nodes.dtype_of(a) == "bool" else self.on_numbers)(a, b)

    def identity_expr(self, dtype: str) -> Expr:
        return nodes.const(self.identity(dtype), dtype)

    def fold(self, terms: np.ndarray, dtype: str) -> np.ndarray:
        """Combines values of `dtype` along their last axis."""
        wide = accumulator_dtype(dtype)
        total = self.combine.reduce(convert(terms, wide), axis=-1, dtype=wide, initial=self.identity(dtype))
        return convert(total, dtype)


def accumulator_dtype(dtype: str) -> str:
    """A running sum in a narrow float format would lose far more than any real order of adding does."""
    return "float64" if nodes.is_float(dtype) else dtype


def partial_dtype(kind: str, dtype: str) -> str:
    """The dtype in which generated code carries a partial result."""
    return arithmetic_dtype(dtype) if kind == "sum" and nodes.is_float(dtype) else dtype


def _extremes(dtype: str) -> tuple[float, float]:
    if not nodes.is_float(dtype):
        return integer_range(dtype)
    has_infinity = np.isinf(convert(math.inf, dtype))
    greatest = math.inf if has_infinity else float(ml_dtypes.finfo(numpy_dtype(dtype)).max)
    return -greatest, greatest


def _all_ones(dtype: str) -> int:
    least, greatest = integer_range(dtype)
    return -1 if least else greatest


REDUCTIONS = {
    "sum": Reduction(lambda _dtype: 0, np.add, tirx.Add, tirx.Or),
    "max": Reduction(lambda dtype: _extremes(dtype)[0], np.fmax, tirx.Max, tirx.Or),
    "min": Reduction(lambda dtype: _extremes(dtype)[1], np.fmin, tirx.Min, tirx.And),
    "bitand": Reduction(_all_ones, np.bitwise_and, tirx.BitwiseAnd, tirx.And, is_bitwise=True),
    "bitor": Reduction(lambda _dtype: 0, np.bitwise_or, tirx.BitwiseOr, tirx.Or, is_bitwise=True),
    "bitxor": Reduction(lambda _dtype: 0, np.bitwise_xor, tirx.BitwiseXor, tirx.NE, is_bitwise=True),
}
# These kinds apply another to the magnitudes, and their identity is 0.
OF_MAGNITUDES = {"abssum": "sum", "absmax": "max"}


def magnitude(value: Expr) -> Expr:
    """The absolute value. That of the least signed integer wraps round to itself."""
    dtype = nodes.dtype_of(value)
    if nodes.is_float(dtype):
        return SCALAR_OPS["abs"](value)
    return tirx.Max(value, tirx.Sub(nodes.const(0, dtype), value)) if integer_range(dtype)[0] else value


def check_bitwise(kind: str, *dtypes: str) -> None:
    for dtype in filter(nodes.is_float, dtypes):
        if kind in REDUCTIONS and REDUCTIONS[kind].is_bitwise:
            raise ValueError(f"{kind} needs integers or bools, not {dtype}")


def _checked_shapes(
    src: Region, dst: Region, dim: int, what: str, scopes: tuple[str, ...] = _OF_BLOCK
) -> tuple[list[int], list[int]]:
    check_scope(src, f"{what}'s input", *scopes)
    check_scope(dst, f"{what}'s output", *scopes)
    shapes = static_shape(src, f"{what}'s input"), static_shape(dst, f"{what}'s output")
    if not 0 <= dim < len(shapes[0]):
        raise ValueError(f"{what} of {describe(src)} cannot run along dim {dim}")
    return shapes


def _is_sliced(*parts: Region) -> bool:
    """A slice keeps an axis of extent 1 for each plain index, which is no part of the intended shape."""
    return any(tuple(static_shape(part, "a slice")) != nodes.static_shape(part.source) for part in parts)


def _check_reduced_shape(src: Region, dst: Region, dim: int, scopes: tuple[str, ...] = _OF_BLOCK) -> None:
    shape, found = _checked_shapes(src, dst, dim, "a reduction", scopes)
    removed, kept = [*shape[:dim], *shape[dim + 1 :]], [*shape[:dim], 1, *shape[dim + 1 :]]
    if found in (removed, kept) or (_is_sliced(src, dst) and without_units(found) == without_units(removed)):
        return
    wanted = " or ".join(show(option) for option in (removed, kept) if option)
    raise ValueError(f"reducing {describe(src)} along dim {dim} needs an output of shape {wanted}, not {describe(dst)}")


def _check_reduce(src: Region, dst: Region, kind: str, dim: int, clear: bool, nan_propagate: bool, batch: int) -> None:
    if kind not in (kinds := [*REDUCTIONS, *OF_MAGNITUDES]):
        raise ValueError(f"there is no reduction {kind!r}; the kinds are {', '.join(kinds)}")
    is_per_thread = nodes.scope_of(src.source) in nodes.PER_THREAD
    _check_reduced_shape(src, dst, dim, nodes.PER_THREAD if is_per_thread else _OF_BLOCK)
    check_bitwise(kind, nodes.dtype_of(src), nodes.dtype_of(dst))
    if nan_propagate and not nodes.is_float(nodes.dtype_of(dst)):
        raise ValueError(f"nan_propagate needs a float output, not {nodes.dtype_of(dst)}")
    if batch < 0:
        raise ValueError(f"`batch` cannot be {batch}")


def _reduce(
    src: np.ndarray, dst: np.ndarray, kind: str, dim: int, clear: bool, nan_propagate: bool, batch: int = 1
) -> np.ndarray:
    dtype = dtype_name(dst.dtype)
    terms = [np.moveaxis(convert(src, dtype), dim, -1).reshape(dst.size, src.shape[dim])]
    if kind in OF_MAGNITUDES:
        terms = [np.abs(terms[0]), np.zeros((dst.size, 1), dst.dtype)]
    joined = np.concatenate(terms if clear else [*terms, dst.reshape(-1, 1)], axis=1)
    result = REDUCTIONS[OF_MAGNITUDES.get(kind, kind)].fold(joined, dtype)
    if nan_propagate:
        result[np.isnan(joined).any(axis=1)] = np.nan
    return result.reshape(dst.shape)


# `dim` is an axis of the region `src`, never negative. `kind` is a key of `REDUCTIONS` or `OF_MAGNITUDES`.
# `batch` asks for that many outputs to be worked on together, and never changes them. 0 asks for nothing.
REDUCE = Op(
    "tl.reduce",
    {"src": Use.READ, "dst": Use.UPDATE},
    ("kind", "dim", "clear", "nan_propagate", "batch"),
    check=_check_reduce,
    meaning=_reduce,
    defaults={"batch": 0},
)


def _check_arg_reduce(src: Region, dst: Region, kind: str, dim: int) -> None:
    if kind not in ("max", "min"):
        raise ValueError(f"there is no reduction 'arg{kind}'")
    _check_reduced_shape(src, dst, dim)
    dtype, last = nodes.dtype_of(dst), static_shape(src, "the input")[dim] - 1
    if "int" not in dtype or integer_range(dtype)[1] < last:
        raise ValueError(f"arg{kind} needs an integer output that holds the index {last}, not {dtype}")


def _arg_reduce(src: np.ndarray, dst: np.ndarray, kind: str, dim: int) -> np.ndarray:
    terms = np.moveaxis(src, dim, -1).reshape(dst.size, src.shape[dim])
    best = REDUCTIONS[kind].fold(terms, dtype_name(src.dtype))
    return np.argmax(terms == best[:, np.newaxis], axis=1).astype(dst.dtype).reshape(dst.shape)


# The first index of the "max" or "min", found in the input's dtype. Where all is NaN, it is 0.
ARG_REDUCE = Op(
    "tl.arg_reduce",
    {"src": Use.READ, "dst": Use.WRITE},
    ("kind", "dim"),
    check=_check_arg_reduce,
    meaning=_arg_reduce,
)


def _check_scan(src: Region, dst: Region, kind: str, dim: int, reverse: bool) -> None:
    if kind not in ("sum", "max"):
        raise ValueError(f"there is no scan {kind!r}; the kinds are sum, max")
    shape, found = _checked_shapes(src, dst, dim, "a scan")
    if found != shape and not (_is_sliced(src, dst) and without_units(found) == without_units(shape)):
        raise ValueError(f"a scan of {describe(src)} needs an output of that shape, not {describe(dst)}")


def _scan(src: np.ndarray, dst: np.ndarray, kind: str, dim: int, reverse: bool) -> np.ndarray:
    reduction, dtype, order = REDUCTIONS[kind], dtype_name(dst.dtype), -1 if reverse else 1
    wide = accumulator_dtype(dtype)
    terms = np.moveaxis(convert(convert(src, dtype), wide), dim, 0)[::order]
    terms = reduction.combine(terms, np.array(reduction.identity(dtype), wide))
    running = reduction.combine.accumulate(terms, axis=0, dtype=wide)[::order]
    return convert(np.moveaxis(running, 0, dim), dtype).reshape(dst.shape)


# Each output is the "sum" or "max" reduction of the elements up to and including its own.
SCAN = Op(
    "tl.scan",
    {"src": Use.READ, "dst": Use.WRITE},
    ("kind", "dim", "reverse"),
    check=_check_scan,
    meaning=_scan,
)
