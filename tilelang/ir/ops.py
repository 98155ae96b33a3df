"""The op table: the operands, checks and meaning of each `tl.*` statement of kernel IR."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np
from tvm import tirx

from . import nodes
from .nodes import Expr, Region, Span, Stmt
from .numbers import convert, dtype_name, integer_range, numpy_dtype


class Use(Enum):
    """What an op does with an operand. All but scalars are regions."""

    READ = "read"
    WRITE = "write"
    UPDATE = "update"
    SCALAR = "scalar"


@dataclass(frozen=True, eq=False)
class Op:
    """One row of the table.

    `check` takes the operands and attributes by name, and raises `ValueError` where they do not fit.
    `meaning` takes the same with an array for each region that is read or updated (and, for one that is
    only written, an array of its shape and dtype), and returns the new contents of the region that the op
    writes or updates.
    """

    name: str
    operands: Mapping[str, Use]
    attributes: tuple[str, ...] = ()
    check: Callable[..., None] = field(kw_only=True)
    meaning: Callable[..., np.ndarray] = field(kw_only=True)

    def __post_init__(self) -> None:
        nodes.register_op(self.name)
        OPS[self.name] = self

    def make(self, span: Span | None, **arguments: Any) -> Stmt:
        attributes = {name: arguments[name] for name in self.attributes}
        return nodes.call_stmt(self.name, [arguments[name] for name in self.operands], span, **attributes)

    def match(self, stmt: Stmt) -> dict[str, Any] | None:
        """The operands and attributes by name, if `stmt` is this op."""
        if nodes.op_name(stmt) != self.name:
            return None
        return dict(zip(self.operands, stmt.value.args, strict=True)) | nodes.plain(stmt.value.attrs)


OPS: dict[str, Op] = {}


@dataclass(frozen=True)
class Reduction:
    """A kind of reduction: its identity for a dtype, and how it combines two arrays or two expressions.

    As everywhere in the language, the maximum or minimum of NaN and a number is the number.
    """

    identity: Callable[[str], float]
    combine: np.ufunc
    combine_exprs: Callable[[Expr, Expr], Expr]


def _extremes(dtype: str) -> tuple[float, float]:
    if not nodes.is_float(dtype):
        return integer_range(dtype)
    has_infinity = np.isinf(convert(math.inf, dtype))
    greatest = math.inf if has_infinity else float(ml_dtypes.finfo(numpy_dtype(dtype)).max)
    return -greatest, greatest


REDUCTIONS = {
    "sum": Reduction(lambda _dtype: 0, np.add, tirx.Add),
    "max": Reduction(lambda dtype: _extremes(dtype)[0], np.fmax, tirx.Max),
    "min": Reduction(lambda dtype: _extremes(dtype)[1], np.fmin, tirx.Min),
}


def _shape(part: Region) -> list[Any]:
    """The extents of a region, as ints where they are constant."""
    extents = map(nodes.Analyzer().simplify, nodes.extents_of(part))
    return [extent if (size := nodes.as_int(extent)) is None else size for extent in extents]


def _without_units(shape: Iterable[Any]) -> list[Any]:
    return [extent for extent in shape if nodes.as_int(extent) != 1]


def _same_shape(a: list[Any], b: list[Any]) -> bool:
    equal = nodes.Analyzer().can_prove_equal
    return len(a) == len(b) and all(equal(nodes.index(x - y), 0) for x, y in zip(a, b, strict=True))


def _show(shape: list[Any]) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"


def _describe(part: Region) -> str:
    return f"{part.source.name} of shape {_show(_shape(part))}"


def _static_shape(part: Region, role: str) -> list[int]:
    shape = _shape(part)
    if not all(isinstance(extent, int) for extent in shape):
        raise ValueError(f"{role} needs a shape that is known at compile time, but is {_describe(part)}")
    return shape


def _check_scope(part: Region, role: str, *scopes: str) -> None:
    names = {nodes.FRAGMENT: "fragment", nodes.VARIABLE: "variable"}
    if (scope := nodes.scope_of(part.source)) not in scopes:
        wanted = " or ".join(names.get(allowed, allowed) for allowed in scopes)
        found = names.get(scope, scope)
        raise ValueError(f"{role} must be a {wanted} buffer, but {part.source.name} is a {found} buffer")


def _check_copy(src: Region, dst: Region) -> None:
    if not _same_shape(_without_units(_shape(src)), _without_units(_shape(dst))):
        raise ValueError(f"cannot copy {_describe(src)} to {_describe(dst)}: the shapes differ")


def _copy(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    return convert(src, dtype_name(dst.dtype)).reshape(dst.shape)


# The regions have equal extents once those of 1 are dropped. A differing dtype converts as a cast does.
COPY = Op("tl.copy", {"src": Use.READ, "dst": Use.WRITE}, check=_check_copy, meaning=_copy)


def _check_fill(dst: Region, value: Expr) -> None:
    if nodes.dtype_of(value) != nodes.dtype_of(dst):
        raise ValueError(
            f"cannot fill {dst.source.name} of dtype {nodes.dtype_of(dst)} "
            f"with a value of dtype {nodes.dtype_of(value)}"
        )


def _fill(dst: np.ndarray, value: Any) -> np.ndarray:
    return np.full(dst.shape, value, dst.dtype)


FILL = Op("tl.fill", {"dst": Use.WRITE, "value": Use.SCALAR}, check=_check_fill, meaning=_fill)


def _matrix_shape(part: Region, role: str, transposed: bool = False) -> tuple[int, int]:
    shape = _static_shape(part, role)
    if len(shape) < 2 or _without_units(shape[:-2]):
        raise ValueError(f"{role} must be a matrix, after any axes of extent 1, but is {_describe(part)}")
    return (shape[-1], shape[-2]) if transposed else (shape[-2], shape[-1])


def _check_gemm(
    a: Region, b: Region, c: Region, clear_accum: Expr, transpose_a: bool, transpose_b: bool
) -> None:
    _check_scope(a, "gemm's A", nodes.SHARED, nodes.FRAGMENT)
    _check_scope(b, "gemm's B", nodes.SHARED, nodes.FRAGMENT)
    _check_scope(c, "gemm's C", nodes.FRAGMENT)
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


def _check_reduce(src: Region, dst: Region, kind: str, dim: int, clear: bool, nan_propagate: bool) -> None:
    if kind not in REDUCTIONS:
        raise ValueError(f"there is no reduction {kind!r}; the kinds are {', '.join(REDUCTIONS)}")
    _check_scope(src, "a reduction's input", nodes.SHARED, nodes.FRAGMENT)
    _check_scope(dst, "a reduction's output", nodes.SHARED, nodes.FRAGMENT)
    shape, found = _static_shape(src, "a reduction's input"), _static_shape(dst, "a reduction's output")
    if not 0 <= dim < len(shape):
        raise ValueError(f"cannot reduce {_describe(src)} along dim {dim}")
    removed, kept = [*shape[:dim], *shape[dim + 1 :]], [*shape[:dim], 1, *shape[dim + 1 :]]
    # A slice keeps an axis of extent 1 for each plain index, which is no part of the shape that was meant.
    sliced = (tuple(shape), tuple(found)) != (nodes.static_shape(src.source), nodes.static_shape(dst.source))
    if found not in (removed, kept) and not (sliced and _without_units(found) == _without_units(removed)):
        wanted = " or ".join(_show(option) for option in (removed, kept) if option)
        raise ValueError(
            f"reducing {_describe(src)} along dim {dim} needs an output of shape {wanted}, "
            f"not {_describe(dst)}"
        )
    if nan_propagate and not nodes.is_float(nodes.dtype_of(dst)):
        raise ValueError(f"nan_propagate needs a float output, not {nodes.dtype_of(dst)}")


def _reduce(
    src: np.ndarray, dst: np.ndarray, kind: str, dim: int, clear: bool, nan_propagate: bool
) -> np.ndarray:
    reduction, dtype = REDUCTIONS[kind], dtype_name(dst.dtype)
    wide = np.dtype(np.float64) if nodes.is_float(dtype) else dst.dtype
    terms = np.moveaxis(convert(src, dtype).astype(wide), dim, -1).reshape(dst.size, src.shape[dim])
    if not clear:
        terms = np.concatenate([terms, dst.astype(wide).reshape(-1, 1)], axis=1)
    result = reduction.combine.reduce(terms, axis=1, dtype=wide, initial=reduction.identity(dtype))
    if nan_propagate:
        result[np.isnan(terms).any(axis=1)] = np.nan
    return convert(result, dtype).reshape(dst.shape)


# `dim` is an axis of the region `src`, never negative. `kind` is a key of `REDUCTIONS`. Each element is
# converted to the dtype of `dst` first. As with gemm, the meaning of a float sum is rounded once.
REDUCE = Op(
    "tl.reduce",
    {"src": Use.READ, "dst": Use.UPDATE},
    ("kind", "dim", "clear", "nan_propagate"),
    check=_check_reduce,
    meaning=_reduce,
)
