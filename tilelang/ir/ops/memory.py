"""Copy and fill."""

from typing import Any

import numpy as np

from .. import nodes
from ..nodes import Expr, Region
from ..numbers import convert, dtype_name
from .operands import describe, same_shape, shape_of, without_units
from .table import Op, Use


def _check_copy(src: Region, dst: Region) -> None:
    if not same_shape(without_units(shape_of(src)), without_units(shape_of(dst))):
        raise ValueError(f"cannot copy {describe(src)} to {describe(dst)}: the shapes differ")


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
