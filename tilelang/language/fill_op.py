"""`T.fill` and `T.clear`."""

from typing import Any

from ..ir import ops
from . import arithmetic, tile_op
from .buffers import Element, as_slice
from .reducer import Reducer


def fill(buffer: Any, value: Any, annotations: Any = None) -> None:
    """Sets every element of a buffer or slice to `value`, converted to its dtype."""
    _fill("`T.fill`", buffer, value)


def clear(buffer: Any, annotations: Any = None) -> None:
    """Sets every element of a buffer or slice to zero."""
    _fill("`T.clear`", buffer, 0)


def _fill(what: str, buffer: Any, value: Any) -> None:
    if type(buffer) is Element:
        buffer.store(value)
        return
    target = as_slice(buffer, f"the target of {what}")
    converted = arithmetic.convert(value, str(target.dtype))
    if isinstance(buffer, Reducer):
        buffer.fill(converted)
    else:
        tile_op.emit(what, ops.FILL, dst=target, value=converted)
