"""Inclusive scans along one axis of a tile. Without `dst` they work in place."""

from typing import Any

from ..ir import ops
from . import tile_op


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    """The running sum along `dim`, which is the first axis by default."""
    _scan("sum", src, dst, dim, reverse)


def cummax(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    """The running maximum along `dim`, which is the first axis by default. NaN is skipped."""
    _scan("max", src, dst, dim, reverse)


def _scan(kind: str, src: Any, dst: Any, dim: int, reverse: bool) -> None:
    target = src if dst is None else dst
    tile_op.emit_along(f"`T.cum{kind}`", ops.SCAN, src, target, dim, kind=kind, reverse=bool(reverse))
