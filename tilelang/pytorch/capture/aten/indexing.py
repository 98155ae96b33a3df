"""Rules for reads and writes at indices, which may be computed.

A kernel cannot raise torch's error for an index out of range. So the host checks each that may be.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ....ir.nodes import is_float
from ....ir.numbers import convert
from ....ops.gather_op import plan_embedding
from ....ops.index_op import plan_gather, plan_scatter
from ....ops.operands import Operand, Shape
from ...graph.builder import unexpanded
from ...graph.nodes import Move, Node, OnHost, Refused, constant
from ...graph.on_host import checked_indices, flat_indices
from ...graph.on_host import gathered as gathered_on_host
from .elementwise import pointwise
from .rules import Context, Ints, OtherForm, rule

# torch's names for what a scatter does with the value that is there, with ours and with the elementwise function.
_KINDS = {"add": "sum", "sum": "sum", "multiply": "prod", "prod": "prod", "amax": "amax", "amin": "amin"}
_FUNCTIONS = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}


def _bound(b: Context, indices: Node) -> float:
    """A length of which they are known to be indices."""
    if indices.array is not None:
        return int(indices.array.max(initial=-1)) + 1 if indices.array.min(initial=0) >= 0 else math.inf
    if isinstance(indices.op, Move):
        return max(_bound(b, each) for each in indices.inputs)
    return b.index_bounds.get(indices, math.inf)


def checked(
    b: Context, indices: Sequence[Node], lengths: Shape, may_count_back: bool = False, ignored: int | None = None
) -> Node:
    """Places in row-major order among axes of `lengths`, from an index for each. One that is `ignored` gives -1."""
    shape = np.broadcast_shapes(*(each.shape for each in indices))
    check = partial(flat_indices, b.origins[0].name, list(lengths), may_count_back, ignored)
    if len(arrays := [each.array for each in indices if each.array is not None]) == len(indices):
        return constant(check(*arrays))
    if (ignored is None or ignored < 0) and all(_bound(b, x) <= size for x, size in zip(indices, lengths, strict=True)):
        flat = indices[0]
        for each, length in zip(indices[1:], lengths[1:], strict=True):
            flat = b.pointwise("add", [each, flat, length], np.broadcast_shapes(flat.shape, each.shape), "int32")
        return flat
    return b.add(OnHost(check, "check indices"), indices, shape, "int32")


def along(b: Context, vector: Node, axis: int, rank: int) -> Node:
    """Its elements on one axis of `rank`."""
    return b.reshape(vector, _with((1,) * rank, axis, math.prod(vector.shape)))


def positions(b: Context, length: int, axis: int, rank: int) -> Node:
    return along(b, constant(np.arange(length, dtype=np.int32)), axis, rank)


def _with(shape: Sequence[int], axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _filled(value: Any, dtype: str) -> Node:
    return value if isinstance(value, Node) else constant(convert(np.array(value), dtype))


def gathered(b: Context, x: Node, axis: int, places: Node, shape: Shape) -> Node:
    if not math.prod(shape):
        return b.empty(shape, x.dtype)
    if x.is_on_host and places.is_on_host and not is_float(x.dtype):  # as for a mask or positions
        step = OnHost(partial(gathered_on_host, axis, shape), "pick elements by indices that are inputs")
        return b.add(step, [x, places], shape, x.dtype)
    made = b.library(plan_gather, [x, places, axis, shape], shape, x.dtype)
    if not is_float(x.dtype):
        b.index_bounds[made] = _bound(b, x)
    return made


def _selected(b: Context, x: Node, axis: int, places: Node) -> Node:
    if places.array is not None:
        return b.take(x, axis, places.array.reshape(-1))
    places = along(b, places, axis, len(x.shape))
    return gathered(b, x, axis, places, _with(x.shape, axis, places.shape[axis]))


def _scattered(b: Context, x: Node, axis: int, places: Node, source: Node, shape: Shape, kind: str | None) -> Node:
    """`places` and `source` broadcast to `shape`."""
    if not math.prod(shape):
        return x
    if shape == _with(x.shape, axis, 1):  # one place on each line, which a comparison finds in whole tiles
        is_there = b.pointwise("eq", [places, positions(b, x.shape[axis], axis, len(shape))], x.shape, "bool")
        value = pointwise(_FUNCTIONS[kind], b, Operand(x.shape, x.dtype), x, source) if kind else source
        return pointwise("where", b, Operand(x.shape, x.dtype), is_there, value, x)
    if kind and x.dtype == "bool":
        kind = {"sum": "amax", "prod": "amin"}.get(kind, kind)
    return b.library(plan_scatter, [x, places, unexpanded(source), axis, shape, kind], x.shape, x.dtype)


@rule("embedding", no_effect="padding_idx scale_grad_by_freq sparse")
def _embedding(b: Context, result: Operand, weight: Node, indices: Node) -> Node:
    if _bound(b, indices) > weight.shape[0]:
        check = partial(checked_indices, weight.shape[0], b.origins[0].name)
        indices = b.add(OnHost(check, "check the indices of an embedding"), [indices], indices.shape, indices.dtype)
    return b.library(plan_embedding, [weight, indices], result.shape, result.dtype)


@rule("one_hot", in_result="num_classes")
def _one_hot(b: Context, result: Operand, x: Node) -> Node:
    places = b.reshape(checked(b, [x], result.shape[-1:]), (*x.shape, 1))
    is_there = b.pointwise("eq", [places, positions(b, result.shape[-1], 0, 1)], result.shape, "bool")
    return b.convert(is_there, result.dtype)


@rule("gather", no_effect="sparse_grad")
def _gather(b: Context, result: Operand, x: Node, dim: int, index: Node) -> Node:
    if index.array is not None and x.array is None:
        raise OtherForm
    x = b.with_rank(x, max(len(x.shape), 1))
    axis, shape = dim % len(x.shape), result.shape or (1,)
    places = b.with_rank(checked(b, [unexpanded(index)], x.shape[axis : axis + 1]), len(shape))
    return b.reshape(gathered(b, x, axis, places, shape), result.shape)


@rule("flip")
def _flip(b: Context, result: Operand, x: Node, dims: Ints) -> Node:
    for axis in (each % len(x.shape) for each in dims if x.shape):
        x = b.take(x, axis, np.arange(x.shape[axis])[::-1])
    return x


@rule("index_select")
def _index_select(b: Context, result: Operand, x: Node, dim: int, index: Node) -> Node:
    x = b.with_rank(x, max(len(x.shape), 1))
    axis = dim % len(x.shape)
    return b.reshape(_selected(b, x, axis, checked(b, [index], x.shape[axis : axis + 1])), result.shape)


def _merged(b: Context, x: Node, indices: Sequence[Node | None]) -> tuple[Node, list[int], int, Node]:
    """`x` with its indexed axes as one, where torch puts them. Also its axes' order, that axis, and the places."""
    if any(each and each.dtype in ("bool", "uint8") for each in indices):
        raise Refused("it picks elements by a mask, so their number depends on data")
    axes = [axis for axis, each in enumerate(indices) if each]
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    order, lengths = [*others[:first], *axes, *others[first:]], tuple(x.shape[axis] for axis in axes)
    shape = [x.shape[axis] for axis in others]
    shape.insert(first, math.prod(lengths))
    places = checked(b, [each for each in indices if each], lengths, may_count_back=True)
    return b.reshape(b.permute(x, order), shape), order, first, places


@rule("index _unsafe_index")
def _index(b: Context, result: Operand, x: Node, indices: Sequence[Node | None]) -> Node:
    given = [each for each in indices if each]
    if x.array is None and all(each.array is not None for each in given) and (given[1:] or given[0].dtype == "bool"):
        raise OtherForm  # one rearrangement does it all
    merged, _, axis, places = _merged(b, x, indices)
    return b.reshape(_selected(b, merged, axis, places), result.shape)


@rule("index_put _unsafe_index_put")
def _index_put(
    b: Context, result: Operand, x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool = False
) -> Node:
    given = [each for each in indices if each]
    if len(given) == 1 and given[0].dtype == "bool":
        mask, start = given[0], indices.index(given[0])
        rest = len(x.shape) - start - len(mask.shape)
        if math.prod(values.shape[: max(len(values.shape) - rest, 0)]) == 1:  # the same for all that the mask picks
            values = b.reshape(values, values.shape[max(len(values.shape) - rest, 0) :])
            value = pointwise("add", b, result, x, values) if accumulate else values
            return pointwise("where", b, result, b.reshape(mask, (*mask.shape, *[1] * rest)), value, x)
    indices = [each for index in indices for each in _from_a_constant_mask(index)]
    merged, order, axis, places = _merged(b, x, indices)
    shape = _with(merged.shape, axis, math.prod(places.shape))
    if math.prod(values.shape) > 1:
        values = b.reshape(b.expand(values, (*shape[:axis], *places.shape, *shape[axis + 1 :])), shape)
    else:
        values = b.reshape(values, ())
    kind = "sum" if accumulate else None
    made = _scattered(b, merged, axis, along(b, places, axis, len(shape)), b.convert(values, x.dtype), shape, kind)
    back = [order.index(each) for each in range(len(order))]
    return b.permute(b.reshape(made, [x.shape[each] for each in order]), back)


def _from_a_constant_mask(index: Node | None) -> list[Node | None]:
    if index and index.dtype == "bool" and index.array is not None:
        return list(map(constant, index.array.nonzero()))
    return [index]


def _write_slices(
    kind: str | None, b: Context, x: Node, dim: int, index: Node, source: Node, counts_back: bool
) -> Node:
    own = b.with_rank(x, max(len(x.shape), 1))
    axis, rank = dim % len(own.shape), len(own.shape)
    places = along(b, checked(b, [index], own.shape[axis : axis + 1], counts_back), axis, rank)
    shape = _with(own.shape, axis, places.shape[axis])
    return b.reshape(_scattered(b, own, axis, places, source, shape, kind), x.shape)


@rule("index_add")
def _index_add(b: Context, result: Operand, x: Node, dim: int, index: Node, source: Node, alpha: float = 1) -> Node:
    scaled = source if alpha == 1 else pointwise("mul", b, Operand(source.shape, x.dtype), source, alpha)
    return _write_slices("sum", b, x, dim, index, scaled, False)


@rule("index_copy")
def _index_copy(b: Context, result: Operand, x: Node, dim: int, index: Node, source: Node) -> Node:
    return _write_slices(None, b, x, dim, index, source, False)


@rule("index_fill")
def _index_fill(b: Context, result: Operand, x: Node, dim: int, index: Node, value: Any) -> Node:
    return _write_slices(None, b, x, dim, index, b.convert(_filled(value, x.dtype), x.dtype), True)


@rule("scatter scatter_reduce")
def _scatter(
    b: Context,
    result: Operand,
    x: Node,
    dim: int,
    index: Node,
    src: Node | None = None,
    value: Any = None,
    reduce: str | None = None,
    include_self: bool = True,
) -> Node:
    if reduce and reduce not in _KINDS:
        raise Refused(f"a scatter can add, multiply or take extremes, but not the {reduce}")
    own, shape = b.with_rank(x, max(len(x.shape), 1)), index.shape or (1,)
    axis, kind = dim % len(shape), _KINDS.get(reduce or "")
    places = b.with_rank(checked(b, [unexpanded(index)], own.shape[axis : axis + 1]), len(shape))
    source = src or _filled(value, x.dtype)
    for each, size in enumerate(index.shape if source.shape else ()):
        source = b.slice(source, each, slice(size))
    if not include_self:  # an extreme of the values alone may start from any of them
        start = source if kind in ("amax", "amin") else _filled(int(kind == "prod"), x.dtype)
        own = _scattered(b, own, axis, places, start, shape, None)
    return b.reshape(_scattered(b, own, axis, places, source, shape, kind), x.shape)


rule("scatter_add")(partial(_scatter, reduce="sum"))


@rule("slice_scatter")
def _slice_scatter(
    b: Context, result: Operand, x: Node, src: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Node:
    axis, src = dim % len(x.shape), b.convert(src, x.dtype)
    written = range(x.shape[axis])[start:end:step]
    if len(written) <= 1 or step == 1:
        before, after = slice(written.start), slice(written.start + len(written), None)
        return b.concatenate([b.slice(x, axis, before), src, b.slice(x, axis, after)], axis)
    everywhere = np.arange(x.shape[axis])
    nearest = b.take(src, axis, np.clip((everywhere - written.start) // step, 0, len(written) - 1))
    is_written = along(b, constant(np.isin(everywhere, written)), axis, len(x.shape))
    return pointwise("where", b, result, is_written, nearest, x)


@rule("select_scatter")
def _select_scatter(b: Context, result: Operand, x: Node, src: Node, dim: int, index: int) -> Node:
    own = b.reshape(src, _with(x.shape, dim % len(x.shape), 1))
    return _slice_scatter(b, result, x, own, dim, index, index + 1 or None)


@rule("copy", in_result="self", no_effect="non_blocking")
def _copy(b: Context, result: Operand, src: Node) -> Node:
    return b.expand(b.convert(src, result.dtype), result.shape)


@rule("fill", in_result="self")
def _fill(b: Context, result: Operand, value: Any) -> Node:
    return _copy(b, result, _filled(value, result.dtype))
