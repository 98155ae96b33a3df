"""`T.copy`, and the rules that decide which elements it moves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..ir import nodes, ops
from ..ir.nodes import Expr
from . import tile_op
from .arithmetic import binary
from .buffers import Buffer, Element, Slice, as_slice
from .statements.builder import Builder, current, refusal, warn

_PRIVACY = {nodes.GLOBAL: 0, nodes.SHARED: 1, nodes.FRAGMENT: 2, nodes.LOCAL: 2, nodes.VARIABLE: 2}


def copy(
    src: Any,
    dst: Any,
    *,
    coalesced_width: int | None = None,
    disable_tma: bool = False,
    eviction_policy: Any = None,
    prefer_instruction: Any = None,
    annotations: Any = None,
    loop_layout: Any = None,
) -> None:
    """Copies between buffers or slices, converting the dtype. The keywords are hints for GPUs.

    An element opposite a buffer or slice is the corner of a region of that shape.
    """
    if isinstance(src, Element) and isinstance(dst, Element):
        current("`T.copy`").corners.update([] if dst.snapshot is None else [dst.snapshot])
        dst.store(src)
        return
    source, target = paired_slices("`T.copy`", src, dst)
    tile_op.emit("`T.copy`", ops.COPY, src=source, dst=target)


def paired_slices(what: str, src: Any, dst: Any) -> tuple[Slice, Slice]:
    """The source and the destination with equal shapes, once axes of extent 1 are dropped."""
    builder = current(what)
    builder.corners.update(p.snapshot for p in (src, dst) if isinstance(p, Element) and p.snapshot is not None)
    if isinstance(src, Element):
        target = as_slice(dst, f"the destination of {what}")
        source = _from_corner(src, target)
    else:
        source = as_slice(src, f"the source of {what}")
        is_corner = isinstance(dst, Element)
        target = _from_corner(dst, source) if is_corner else as_slice(dst, f"the destination of {what}")
    if isinstance(src, Buffer) and isinstance(dst, Buffer) and not _same_shape(builder, src, dst):
        raise refusal(
            f"cannot copy `{src.name}` of shape {src.shape} to `{dst.name}` of shape {dst.shape}",
            "whole buffers need the same shape: slice one of them",
        )
    return _paired(builder, source, target)


def _same_shape(builder: Builder, a: Buffer, b: Buffer) -> bool:
    pairs = zip(a.extents, b.extents, strict=False)
    return len(a.extents) == len(b.extents) and all(_excess(builder, x, y) == (0, 0) for x, y in pairs)


def _excess(builder: Builder, a: Expr, b: Expr) -> tuple[int, int]:
    """The least and the most by which `a` may exceed `b`."""
    return (0, 0) if nodes.equal(a, b) else builder.bounds.range_of(builder.bounds.simplify(binary("-", a, b)))


def _from_corner(corner: Element, other: Slice) -> Slice:
    leading = len(corner.indices) - len(other.extents)
    if leading < 0:
        raise refusal(
            f"a region of shape {other.shape} has more axes than {corner.buffer.description}",
            f"give `{corner.buffer.name}` a slice `lo:hi` in place of a corner",
        )
    return Slice(corner.buffer, corner.indices, (nodes.const(1),) * leading + other.extents)


def _ends_with_buffer(builder: Builder, part: Slice, axis: int) -> bool:
    """Whether all that lies past the slice is outside its buffer, where a tensor is guarded."""
    end = binary("+", part.starts[axis], part.extents[axis])
    return _excess(builder, end, part.buffer.extents[axis]) == (0, 0)


def _long_axes(extents: Sequence[Expr]) -> list[int]:
    return [axis for axis, extent in enumerate(extents) if nodes.as_int(extent) != 1]


def _paired(builder: Builder, source: Slice, target: Slice) -> tuple[Slice, Slice]:
    """Both sides with the extents of the one in the more private memory."""
    source_axes, target_axes = _long_axes(source.extents), _long_axes(target.extents)
    mismatch = f"cannot copy a region of shape {source.shape} to one of shape {target.shape}"
    if len(source_axes) != len(target_axes):
        raise refusal(mismatch, "a copy does not broadcast or reshape: use a `T.Parallel` loop")
    target_leads = _PRIVACY[target.buffer.scope()] > _PRIVACY[source.buffer.scope()]
    leader, follower = (target, source) if target_leads else (source, target)
    leader_axes, follower_axes = (target_axes, source_axes) if target_leads else (source_axes, target_axes)

    extents, is_overrun = list(follower.extents), False
    for leader_axis, axis in zip(leader_axes, follower_axes, strict=True):
        count = leader.extents[leader_axis]
        _, most = _excess(builder, count, extents[axis])
        if target_leads and most < 0:
            raise refusal(mismatch, "the destination is too small: slice the source to fit")
        if most > 0 and (follower.steps or not _ends_with_buffer(builder, follower, axis)):
            is_overrun = True
        extents[axis] = count
    resized = replace(follower, extents=tuple(extents))
    if is_overrun:
        builder.check(resized.region())
        warn(
            f"this copy takes its shape from `{leader.buffer.name}`, {leader.shape}, "
            f"and so may run past the slice of `{follower.buffer.name}`, {follower.shape}",
            "slice both sides to the same length",
        )
    return (resized, target) if target_leads else (source, resized)
