"""Reductions: along one axis of a tile, through a reducer, and across a warp.

`out` has the shape of `buffer` with `dim` removed or set to 1. With `clear=False` its old contents take part.
`batch` never changes the result. Max and min skip NaN unless `annotations` has a true "nan_propagate".
"""

import operator
from collections.abc import Mapping
from typing import Any, Literal

from ..errors import located
from ..ir import nodes, ops, threads
from . import arithmetic, tile_op
from .buffers import Element
from .reducer import as_reducer
from .scalar import Scalar
from .statements.builder import here, refusal
from .thread_op import collective

ReduceKind = Literal["sum", "abssum", "max", "absmax", "min", "bitand", "bitor", "bitxor"]

_Annotations = Mapping[str, Any] | None


class _Unsaid(int):
    """A default that can be told from the same number written out, and so leaves the choice to the target."""


_UNSAID = _Unsaid(1)


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: ReduceKind,
    dim: int,
    clear: bool,
    batch: int = _UNSAID,
    annotations: _Annotations = None,
) -> None:
    """Reduces `buffer` along `dim` into `out`, converting each element to the dtype of `out` first."""
    if operator.index(batch) < 1:
        raise ValueError(located(f"`batch` must be at least 1, not {batch}", here()))
    skips_nan = reduce_type in ("max", "min", "absmax")
    tile_op.emit_along(
        f"`T.reduce_{reduce_type}`",
        ops.REDUCE,
        buffer,
        out,
        dim,
        kind=reduce_type,
        clear=bool(clear),
        nan_propagate=skips_nan and bool((annotations or {}).get("nan_propagate")),
        batch=0 if batch is _UNSAID else operator.index(batch),
    )


def reduce_sum(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = _UNSAID, annotations: _Annotations = None
) -> None:
    """The sum along `dim`."""
    reduce(buffer, out, "sum", dim, clear, batch, annotations)


def reduce_abssum(buffer: Any, out: Any, dim: int = -1, batch: int = _UNSAID, annotations: _Annotations = None) -> None:
    """The sum of the absolute values along `dim`."""
    reduce(buffer, out, "abssum", dim, True, batch, annotations)


def reduce_max(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = _UNSAID, annotations: _Annotations = None
) -> None:
    """The greatest element along `dim`."""
    reduce(buffer, out, "max", dim, clear, batch, annotations)


def reduce_absmax(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = _UNSAID, annotations: _Annotations = None
) -> None:
    """The greatest absolute value along `dim`."""
    reduce(buffer, out, "absmax", dim, clear, batch, annotations)


def reduce_min(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = _UNSAID, annotations: _Annotations = None
) -> None:
    """The least element along `dim`."""
    reduce(buffer, out, "min", dim, clear, batch, annotations)


def reduce_bitand(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = _UNSAID, annotations: _Annotations = None
) -> None:
    """The bits that are set in every element along `dim`."""
    reduce(buffer, out, "bitand", dim, clear, batch, annotations)


def reduce_bitor(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = _UNSAID, annotations: _Annotations = None
) -> None:
    """The bits that are set in any element along `dim`."""
    reduce(buffer, out, "bitor", dim, clear, batch, annotations)


def reduce_bitxor(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = _UNSAID, annotations: _Annotations = None
) -> None:
    """The bits that are set in an odd number of the elements along `dim`."""
    reduce(buffer, out, "bitxor", dim, clear, batch, annotations)


def reduce_argmax(buffer: Any, out: Any, dim: int = -1) -> None:
    """The first index of the greatest element along `dim`. NaN is skipped, and a row of NaNs gives 0."""
    tile_op.emit_along("`T.reduce_argmax`", ops.ARG_REDUCE, buffer, out, dim, kind="max")


def reduce_argmin(buffer: Any, out: Any, dim: int = -1) -> None:
    """The first index of the least element along `dim`. NaN is skipped, and a row of NaNs gives 0."""
    tile_op.emit_along("`T.reduce_argmin`", ops.ARG_REDUCE, buffer, out, dim, kind="min")


def reducer_init(reducer: Any, init: Any = None) -> None:
    """Opens an epoch. `init` is evaluated here, and counts once in each output."""
    checked = as_reducer(reducer, "`T.reducer_init`")
    checked.settle_form(is_v1=False)
    checked.open(init)


def reducer_update(target: Any, value: Any) -> None:
    """Contributes `value` to the output `target`, which is written `reducer[indices]`."""
    if not isinstance(target, Element) or target.snapshot is not None:
        raise ValueError(located("the target of `T.reducer_update` must be written `reducer[indices]`", here()))
    checked = as_reducer(target.buffer, "`T.reducer_update`")
    checked.settle_form(is_v1=False)
    checked.update(target.indices, value)


def finalize_reducer(reducer: Any, dst: Any = None, batch: int = 1, annotations: _Annotations = None) -> None:
    """Closes an epoch, and writes its result to `dst`. In the v1 form, the reducer then reads as that."""
    checked = as_reducer(reducer, "`T.finalize_reducer`")
    if operator.index(batch) < 1:
        raise ValueError(located(f"`batch` must be at least 1, not {batch}", here()))
    checked.settle_form(is_v1=dst is None)
    checked.close(dst, operator.index(batch))


def warp_reduce_sum(value: Any) -> Scalar:
    """The sum of `value` over this thread's warp."""
    return _warp_reduce("sum", value)


def warp_reduce_max(value: Any) -> Scalar:
    """The greatest `value` in this thread's warp."""
    return _warp_reduce("max", value)


def warp_reduce_min(value: Any) -> Scalar:
    """The least `value` in this thread's warp."""
    return _warp_reduce("min", value)


def warp_reduce_bitand(value: Any) -> Scalar:
    """The bits that are set in every `value` of this thread's warp."""
    return _warp_reduce("bitand", value)


def warp_reduce_bitor(value: Any) -> Scalar:
    """The bits that are set in any `value` of this thread's warp."""
    return _warp_reduce("bitor", value)


def _warp_reduce(kind: str, value: Any) -> Scalar:
    what, term = f"`T.warp_reduce_{kind}`", arithmetic.expression(value)
    if ops.REDUCTIONS[kind].is_bitwise and nodes.is_float(nodes.dtype_of(term)):
        raise refusal(f"{what} needs an integer or a bool, not {nodes.dtype_of(term)}")
    return collective(what, threads.WARP_REDUCE, term, kind=kind)


def _with_nan_keyword(kind: ReduceKind) -> Any:
    """The form in `T`, which takes `nan_propagate` as a parameter."""

    def with_keyword(
        buffer: Any,
        out: Any,
        dim: int = -1,
        clear: bool = True,
        batch: int = _UNSAID,
        nan_propagate: bool = False,
        annotations: _Annotations = None,
    ) -> None:
        """Reduces `buffer` along `dim` into `out`. NaN is skipped unless `nan_propagate` is set."""
        merged = {**(annotations or {}), "nan_propagate": True} if nan_propagate else annotations
        reduce(buffer, out, kind, dim, clear, batch, merged)

    with_keyword.__name__ = with_keyword.__qualname__ = f"reduce_{kind}"
    return with_keyword
