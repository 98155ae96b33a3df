"""Reductions along one axis of a tile.

`out` has the shape of `buffer` with `dim` removed or set to 1. With `clear=False` its old contents take part.
`batch` never changes the result. Max and min skip NaN unless `annotations` has a true "nan_propagate".
"""

import operator
from collections.abc import Mapping
from typing import Any

from ..errors import located
from ..ir import ops
from .buffers import as_slice
from .tracer import tile_op
from .tracer.builder import here
from .unsupported import missing_name

__all__ = ["reduce_max", "reduce_min", "reduce_sum"]

_Annotations = Mapping[str, Any] | None


def reduce_sum(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = 1, annotations: _Annotations = None
) -> None:
    _reduce("sum", buffer, out, dim, clear, batch, annotations)


def reduce_max(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = 1, annotations: _Annotations = None
) -> None:
    _reduce("max", buffer, out, dim, clear, batch, annotations)


def reduce_min(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = 1, annotations: _Annotations = None
) -> None:
    _reduce("min", buffer, out, dim, clear, batch, annotations)


def _with_nan_keyword(kind: str) -> Any:
    """The form in `T`, which takes `nan_propagate` as a parameter."""

    def reduce(
        buffer: Any,
        out: Any,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: _Annotations = None,
    ) -> None:
        """Reduces `buffer` along `dim` into `out`. NaN is skipped unless `nan_propagate` is set."""
        merged = {**(annotations or {}), "nan_propagate": True} if nan_propagate else annotations
        _reduce(kind, buffer, out, dim, clear, batch, merged)

    reduce.__name__ = reduce.__qualname__ = f"reduce_{kind}"
    return reduce


def _reduce(
    kind: str, buffer: Any, out: Any, dim: int, clear: bool, batch: int, annotations: _Annotations
) -> None:
    what = f"`T.reduce_{kind}`"
    source, target = as_slice(buffer, f"the input of {what}"), as_slice(out, f"the output of {what}")
    dim, rank = operator.index(dim), len(source.extents)
    if batch < 1:
        raise ValueError(located(f"`batch` must be at least 1, not {batch}", here()))
    if not -rank <= dim < rank:
        raise ValueError(located(f"`dim` is {dim}, but the input has shape {source.shape}", here()))
    tile_op.emit(
        what,
        ops.REDUCE,
        raises_value_error=True,
        src=source.region(),
        dst=target.region(),
        kind=kind,
        dim=dim % rank,
        clear=bool(clear),
        nan_propagate=kind != "sum" and bool((annotations or {}).get("nan_propagate")),
    )


def __getattr__(name: str) -> Any:
    raise missing_name(name, __all__)
