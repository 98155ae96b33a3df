"""Emits a statement of the op table."""

import operator
from typing import Any

from ...errors import located
from ...ir.ops import Op
from ..buffers import as_slice
from .builder import current, here, refusal


def emit(what: str, op: Op, *, raises_value_error: bool = False, **operands: Any) -> None:
    builder = current(what)
    builder.require_whole_block(what)
    try:
        op.check(**operands)
    except ValueError as error:
        if raises_value_error:
            raise ValueError(located(str(error), builder.span)) from None
        raise refusal(str(error)) from None
    builder.emit(op.make(builder.span, **operands))


def emit_along(what: str, op: Op, src: Any, dst: Any, dim: int, **attributes: Any) -> None:
    """Emits an op that runs along one axis of `src`, which may be counted from the end."""
    source, target = as_slice(src, f"the input of {what}"), as_slice(dst, f"the output of {what}")
    dim, rank = operator.index(dim), len(source.extents)
    if not -rank <= dim < rank:
        raise ValueError(located(f"`dim` is {dim}, but the input has shape {source.shape}", here()))
    regions = {"src": source.region(), "dst": target.region()}
    emit(what, op, raises_value_error=True, **regions, dim=dim % rank, **attributes)
