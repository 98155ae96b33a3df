"""A reducer's epoch: one init, any number of updates, one finalize.

A reducer is a buffer of the scope `nodes.REDUCER` that nothing else touches. Each output is the starting
value combined once with every update that ran. As in any reduction, a float sum is rounded once.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import nodes
from ..nodes import Expr, Load, Region, Span, Stmt
from ..numbers import convert, dtype_name
from .operands import check_scope, describe, static_shape
from .reduce import REDUCTIONS, check_bitwise
from .table import Op, Use

_UPDATE = "tl.reducer_update"
nodes.register_op(_UPDATE)


def _check_init(reducer: Region, value: Expr, kind: str) -> None:
    check_scope(reducer, "what an epoch opens", nodes.REDUCER)
    if kind not in REDUCTIONS:
        raise ValueError(f"a reducer's op must be one of {', '.join(REDUCTIONS)}, not {kind!r}")
    check_bitwise(kind, dtype := nodes.dtype_of(reducer))
    if nodes.dtype_of(value) != dtype:
        raise ValueError(f"`init` must have the reducer's dtype, {dtype}, not {nodes.dtype_of(value)}")


def _init(reducer: np.ndarray, value: Any, kind: str) -> np.ndarray:
    return np.full(reducer.shape, REDUCTIONS[kind].fold(value.reshape(1), dtype_name(value.dtype)), value.dtype)


REDUCER_INIT = Op(
    "tl.reducer_init",
    {"reducer": Use.WRITE, "value": Use.SCALAR},
    ("kind",),
    check=_check_init,
    meaning=_init,
)


@dataclass(frozen=True, eq=False)
class ReducerUpdate:
    """Contributes `value` to one output. Unlike a tile op, it stands inside `T.Parallel`."""

    target: Load
    value: Expr
    kind: str
    span: Span | None

    @staticmethod
    def match(stmt: Stmt) -> "ReducerUpdate | None":
        if nodes.op_name(stmt) != _UPDATE:
            return None
        target, value = stmt.value.args
        return ReducerUpdate(target, value, str(stmt.value.attrs["kind"]), stmt.span)

    def to_stmt(self) -> Stmt:
        return nodes.call_stmt(_UPDATE, [self.target, self.value], self.span, kind=self.kind)


def _check_finalize(reducer: Region, dst: Region, batch: int) -> None:
    check_scope(reducer, "what an epoch closes", nodes.REDUCER)
    check_scope(dst, "a reducer's `dst`", nodes.SHARED, nodes.FRAGMENT)
    shape, dtype = static_shape(reducer, "a reducer"), nodes.dtype_of(reducer)
    if nodes.dtype_of(dst) != dtype:
        raise ValueError(f"`dst` must have the reducer's dtype, {dtype}, not {nodes.dtype_of(dst)}")
    if static_shape(dst, "`dst`") != shape:
        raise ValueError(f"`dst` must have the shape of {describe(reducer)}, but is {describe(dst)}")
    outputs = math.prod(shape)
    if batch < 1 or outputs % batch:
        raise ValueError(f"`batch` must divide the reducer's {outputs} outputs, but is {batch}")


def _finalize(reducer: np.ndarray, dst: np.ndarray, batch: int) -> np.ndarray:
    return convert(reducer, dtype_name(dst.dtype))


FINALIZE_REDUCER = Op(
    "tl.finalize_reducer",
    {"reducer": Use.READ, "dst": Use.WRITE},
    ("batch",),
    check=_check_finalize,
    meaning=_finalize,
)
