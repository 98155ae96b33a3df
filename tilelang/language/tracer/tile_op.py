"""Emits a statement of the op table."""

from typing import Any

from ...errors import located
from ...ir.ops import Op
from .builder import current, refusal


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
