"""Emits a statement of the op table, whose shaped operands are given as slices."""

import operator
from typing import Any

from tvm import tirx

from ..errors import located
from ..ir import nodes
from ..ir.ops import COPY, Op, Use
from . import per_thread
from .allocate import allocate, on_chip_extents
from .buffers import Buffer, Slice, as_slice
from .loops import each_index
from .statements.builder import current, here, refusal
from .view_op import View


def emit(what: str, op: Op, *, raises_value_error: bool = False, **operands: Any) -> None:
    builder = current(what)
    slices = {name: part for name, part in operands.items() if isinstance(part, Slice)}
    is_per_thread = any(part.buffer.scope() in nodes.PER_THREAD for part in slices.values())
    if not is_per_thread:
        builder.require_whole_block(what)
    regions = {name: builder.check(part.region()) for name, part in slices.items()}
    try:
        op.check(**operands | regions)
    except ValueError as error:
        if raises_value_error:
            raise ValueError(located(str(error), builder.span)) from None
        raise refusal(str(error)) from None
    if is_per_thread:
        per_thread.EXPANSIONS[op](**operands)
        return

    if op is COPY and any(map(_is_indirect, slices.values())):
        src, dst = slices["src"], slices["dst"]
        _copy_elements(src if src.buffer.storage is not dst.buffer.storage else copied(src), dst)
        return

    # The op works on a fragment that stands in for a view or a stepped slice.
    staged = {name: _stand_in(part) for name, part in slices.items() if _is_indirect(part)}
    for name, stand_in in staged.items():
        if op.operands[name] is Use.READ or (op.operands[name] is Use.UPDATE and not operands.get("clear")):
            _copy_elements(slices[name], stand_in)
        regions[name] = stand_in.region()
    for name, operand in operands.items():
        if op.operands.get(name) is Use.SCALAR:
            builder.check(operand)
    builder.append(op.make(builder.span, **operands | regions))
    for name, stand_in in staged.items():
        if op.operands[name] is not Use.READ:
            _copy_elements(stand_in, slices[name])


def _is_indirect(part: Slice) -> bool:
    """Whether no region of the IR can stand for it."""
    return isinstance(part.buffer, View) or part.steps is not None


def _copy_elements(src: Slice, dst: Slice) -> None:
    """Elements that share their storage with their neighbours are stored in turns, so that no two meet."""
    turns = dst.buffer.sharing if isinstance(dst.buffer, View) else 1
    *outer, last = dst.long_extents or [nodes.const(1)]
    if turns == 1 or (nodes.as_int(last) or 1) % turns:
        per_thread.copy_elements(src, dst, tirx.ForKind.PARALLEL)
        return
    for turn in range(turns):
        with each_index(tirx.ForKind.PARALLEL, [*outer, int(last) // turns]) as (*at, group):
            position = [*at, group * turns + turn]
            dst.element(position).store(src.element(position))


def on_chip(part: Slice) -> Slice:
    """`part` if it lies in a buffer that the block has allocated, or else a copy of it that does."""
    if part.buffer.scope() != nodes.GLOBAL and not _is_indirect(part):
        return part
    return copied(part)


def copied(part: Slice, dtype: str | None = None) -> Slice:
    emit("a copy", COPY, src=part, dst=(stand_in := _stand_in(part, dtype)))
    return stand_in


def _stand_in(part: Slice, dtype: str | None = None) -> Slice:
    extents = on_chip_extents(part.description, part.shape)
    name = part.buffer.name or part.buffer.storage.name
    return as_slice(
        allocate(Buffer(extents, dtype or nodes.dtype_of(part.region()), nodes.FRAGMENT, name)), part.description
    )


def emit_along(what: str, op: Op, src: Any, dst: Any, dim: int, **attributes: Any) -> None:
    """Emits an op that runs along one axis of `src`, which may be counted from the end."""
    source, target = as_slice(src, f"the input of {what}"), as_slice(dst, f"the output of {what}")
    dim, rank = operator.index(dim), len(source.extents)
    if not -rank <= dim < rank:
        raise ValueError(located(f"`dim` is {dim}, but the input has shape {source.shape}", here()))
    emit(what, op, raises_value_error=True, src=source, dst=target, dim=dim % rank, **attributes)
