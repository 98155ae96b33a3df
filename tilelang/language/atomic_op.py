"""Atomic updates. Every memory order is honoured, as updates and accesses are sequentially consistent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from tvm import tirx

from ..ir import nodes, ops
from . import arithmetic
from .buffers import Buffer, Element, Slice, as_slice, first_element, offset_of, run_from
from .copy_op import paired_slices
from .loops import each_index
from .scalar import Scalar
from .statements.builder import Kind, current, refusal
from .statements.tile_atomics import is_own_turn
from .thread_op import thread_index
from .vectors import Vector, lanes_of

_MEMORY_ORDERS = (None, "relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")


def atomic_add(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: Any = None,
) -> Any:
    """Adds `value` to `dst`. Buffers and slices pair up as in `T.copy`, and one value goes to every element.

    With `return_prev`, an element's old value is returned. Outside `T.Parallel`, each thread updates an element.
    """
    return _atomic("`T.atomic_add`", "sum", dst, value, memory_order, return_prev)


def atomic_max(
    dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False, annotations: Any = None
) -> Any:
    """As `atomic_add`, keeping the greater. NaN is skipped."""
    return _atomic("`T.atomic_max`", "max", dst, value, memory_order, return_prev)


def atomic_min(
    dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False, annotations: Any = None
) -> Any:
    """As `atomic_add`, keeping the lesser. NaN is skipped."""
    return _atomic("`T.atomic_min`", "min", dst, value, memory_order, return_prev)


def atomic_or(dst: Any, value: Any, memory_order: str | None = None) -> None:
    """As `atomic_add`, setting the bits of `value`."""
    _atomic("`T.atomic_or`", "bitor", dst, value, memory_order, False)


def atomic_addx2(dst: Any, value: Any, return_prev: bool = False) -> Any:
    """Adds a vector, or the two neighbours that start at `value`, to the two that start at `dst`."""
    return _add_run("`T.atomic_addx2`", 2, dst, value, return_prev)


def atomic_addx4(dst: Any, value: Any, return_prev: bool = False) -> Any:
    """As `atomic_addx2`, for four. With `return_prev`, both give a vector of the old values."""
    return _add_run("`T.atomic_addx4`", 4, dst, value, return_prev)


def atomic_load(src: Any, memory_order: str = "seq_cst") -> Scalar:
    """The value of an element."""
    _check_order(memory_order)
    element = _element("`T.atomic_load`", src)
    return Scalar(element.buffer.load(element.indices))


def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst") -> None:
    """Sets an element."""
    _check_order(memory_order)
    _element("`T.atomic_store`", dst).store(src)


def _check_order(memory_order: Any) -> None:
    if memory_order not in _MEMORY_ORDERS:
        raise refusal(f"there is no memory order {memory_order!r}", f"use one of {_MEMORY_ORDERS[1:]}")


def _element(what: str, place: Any) -> Element:
    if not isinstance(place, Element):
        raise refusal(f"{what} needs an element such as `a[i]`, not {arithmetic.describe(place)}")
    return place


def _add_run(what: str, count: int, dst: Any, value: Any, return_prev: bool) -> Vector | None:
    def run(place: Any) -> Any:
        is_whole = isinstance(place, Vector) or (isinstance(place, Slice) and place.steps is not None)
        return place if is_whole else run_from(first_element(place, f"an operand of {what}"), count)

    return _update_lanes(what, "sum", Vector(lanes_of(_places(run(dst)), count)), run(value), return_prev)


def _places(dst: Any) -> Vector:
    return dst if isinstance(dst, Vector) else replace(as_slice(dst, "a destination"), snapshot=None).as_vector()


def _update_lanes(what: str, kind: str, dst: Vector, value: Any, return_prev: bool) -> Vector | None:
    places = dst.lanes
    pairs = zip(places, lanes_of(value, len(places)), strict=True)
    previous = [_update(what, kind, _element(what, place), lane, return_prev) for place, lane in pairs]
    return Vector(previous) if return_prev else None


def _atomic(what: str, kind: str, dst: Any, value: Any, memory_order: Any, return_prev: bool) -> Any:
    builder = current(what)
    _check_order(memory_order)
    if isinstance(dst, Element) and isinstance(value, Vector):
        dst = run_from(dst, len(value.lanes))
    if isinstance(dst, Vector) or isinstance(value, Vector):
        return _update_lanes(what, kind, _places(dst), value, return_prev)
    is_shaped = isinstance(value, Buffer | Slice)
    if isinstance(dst, Element) and not is_shaped:
        return _update(what, kind, dst, value, return_prev)
    if return_prev:
        raise refusal(f"{what} returns the old value only of one element", "update the elements in a loop")
    source = None
    if is_shaped and not isinstance(dst, Element) and not (part := as_slice(value, "")).long_extents:
        is_shaped, value = False, part.element([])
    if is_shaped:
        source, target = paired_slices(what, value, dst)
    else:
        target = as_slice(dst, f"the destination of {what}")
        value = builder.stable("value", arithmetic.expression(value))
    is_per_thread = any(part.buffer.scope() in nodes.PER_THREAD for part in (source or target, target))
    is_serial = is_per_thread or builder.inside(Kind.PARALLEL)
    loop_kind = tirx.ForKind.SERIAL if is_serial else tirx.ForKind.PARALLEL
    takes_turns = is_per_thread and not (target.buffer.scope() in nodes.PER_THREAD or builder.inside(Kind.PARALLEL))
    with (
        each_index(loop_kind, target.long_extents, at_least_one_loop=True) as at,
        _in_turn(target, at) if takes_turns else nullcontext(),
    ):
        _update(what, kind, target.element(at), value if source is None else source.element(at), False)
    return None


@contextmanager
def _in_turn(target: Slice, at: Sequence[Any]) -> Iterator[None]:
    builder = current("an atomic")
    thread_index()
    with builder.block(Kind.BRANCH, builder.span) as block:
        yield
    turn = is_own_turn(offset_of(at, target.long_extents), target.starts)
    builder.append(tirx.IfThenElse(turn, block.body(), None, builder.span))


def _update(what: str, kind: str, dst: Element, value: Any, return_prev: bool) -> Scalar | None:
    builder, target = current(what), dst.buffer.load(dst.indices)
    if not isinstance(target, nodes.Load):
        raise refusal(f"{what} cannot update a view that has another dtype", "update the buffer beneath")
    dtype = nodes.dtype_of(target)
    if kind == "bitor" and nodes.is_float(dtype):
        raise refusal(f"{what} needs integers or bools, not {dtype}")
    previous = nodes.var("previous", dtype) if return_prev else None
    update = ops.AtomicUpdate(target, arithmetic.convert(value, dtype), kind, builder.span, previous)
    is_private = nodes.scope_of(target.source) in nodes.PER_THREAD
    builder.emit(update.as_plain() if is_private else update.to_stmt())
    if previous is None:
        return None
    builder.blocks[-1].variables.append(previous)
    return Scalar(previous)
