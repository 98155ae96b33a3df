"""A copy, fill or reduction of a thread's own buffers, which is that thread's loop over the elements."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tvm import tirx

from ..ir import nodes, ops
from ..ir.nodes import Expr
from ..ir.ops.reduce import magnitude, partial_dtype
from ..ir.scalar_ops import SCALAR_OPS, if_then_else
from . import arithmetic
from .allocate import allocate
from .buffers import Buffer, Slice, as_slice
from .loops import each_index
from .statements.builder import current

_SERIAL = tirx.ForKind.SERIAL


def copy_elements(src: Slice, dst: Slice, kind: tirx.ForKind = _SERIAL) -> None:
    with each_index(kind, dst.long_extents) as at:
        dst.element(at).store(src.element(at))


def _copy(src: Slice, dst: Slice) -> None:
    if src.buffer.storage is dst.buffer.storage:  # the two may overlap
        staged = as_slice(
            allocate(Buffer(src.buffer.extents, nodes.dtype_of(src.region()), nodes.LOCAL, "staged")), "a copy"
        )
        copy_elements(as_slice(src.buffer, "a copy"), staged)
        src = replace(src, buffer=staged.buffer)
    copy_elements(src, dst)


def _fill(dst: Slice, value: Expr) -> None:
    value = current("a fill").stable("value", value)
    with each_index(_SERIAL, dst.long_extents) as at:
        dst.element(at).store(value)


def _reduce(src: Slice, dst: Slice, kind: str, dim: int, clear: bool, nan_propagate: bool, batch: int) -> None:
    plain_kind, first = ops.OF_MAGNITUDES.get(kind, kind), [nodes.const(0)]
    reduction, dtype = ops.REDUCTIONS[plain_kind], str(dst.dtype)
    total = allocate(Buffer([nodes.const(1)], partial_dtype(plain_kind, dtype), nodes.VARIABLE, "total"))

    def combine(term: Expr) -> None:
        old, term = total.load(first), nodes.cast(term, str(total.dtype))
        new = reduction.combine_exprs(old, term)
        if nan_propagate:
            is_nan = SCALAR_OPS["isnan"]
            new = if_then_else(is_nan(old), old, if_then_else(is_nan(term), term, new))
        total.store(first, new)

    split = sum(nodes.as_int(extent) != 1 for extent in src.extents[:dim])
    along = [extent for extent in src.extents[dim : dim + 1] if nodes.as_int(extent) != 1]
    with each_index(_SERIAL, dst.long_extents) as at:
        total.store(first, 0 if kind in ops.OF_MAGNITUDES else reduction.identity(dtype))
        with each_index(_SERIAL, along) as step:
            term = arithmetic.convert(src.element([*at[:split], *step, *at[split:]]), dtype)
            combine(magnitude(term) if kind in ops.OF_MAGNITUDES else term)
        if not clear:
            combine(dst.element(at).asobject())
        dst.element(at).store(total.load(first))


EXPANSIONS: dict[ops.Op, Callable[..., Any]] = {ops.COPY: _copy, ops.FILL: _fill, ops.REDUCE: _reduce}
