"""Layouts. One on a global tensor permutes its elements in memory, which the caller sees.

The kernel's own launches work on a row-major copy, so that they still move whole tiles. A launch before them fills
the copy from the tensor, and one after them puts it back.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from ..ir import accesses, nodes
from ..ir.evaluate import Evaluator, evaluate
from ..ir.nodes import Expr, Span, Stmt, Var
from . import arithmetic
from .arithmetic import binary
from .buffers import Buffer, Element, element_count, extents_from, offset_of
from .loops import Kernel, each_index, guarded, index_to_coordinates
from .scalar import Scalar, size_of
from .statements.builder import Builder, current, refusal

_BLOCK = 32  # rows and columns that one block permutes
_USUAL_SIZE = 64  # stands for a dynamic size while a layout is searched for collisions


class Layout:
    """Puts the element at an index of `shape` at the index that `forward_fn` gives, in a row-major array."""

    def __init__(self, shape: Any, forward_fn: Callable[..., Any] | None = None) -> None:
        self._shape, self._forward = shape, forward_fn

    def _indices(self, *position: Any) -> list[Any]:
        assert self._forward is not None
        result = self._forward(*position)
        return list(result) if isinstance(result, Sequence) else [result]

    def _derived(self, shape: Sequence[Any], forward: Callable[..., Any]) -> "Layout":
        return Layout(shape, None if self._forward is None else forward)

    def repeat(self, dim: int, factor: int) -> "Layout":
        """`factor` copies along `dim`, one after the other in memory."""
        shape, extent = list(self._shape), self._shape[dim]
        shape[dim] *= factor

        def forward(*position: Any) -> list[Any]:
            within = list(position)
            within[dim] %= extent
            return [position[dim] // extent, *self._indices(*within)]

        return self._derived(shape, forward)

    def expand(self, leading_shape: Any) -> "Layout":
        """The same layout for each index of some new leading axes."""
        leading = list(leading_shape) if isinstance(leading_shape, Sequence) else [leading_shape]
        count = len(leading)
        return self._derived([*leading, *self._shape], lambda *at: [*at[:count], *self._indices(*at[count:])])

    def reshape(self, shape: Any, rescale_num: int = 1, rescale_den: int = 1) -> "Layout":
        """The same order for the same elements, indexed by another shape."""
        if rescale_num != rescale_den:
            return Layout(shape)
        return self._derived(shape, lambda *at: self._indices(*_reshaped(at, shape, self._shape)))

    def inverse(self) -> "Layout":
        return OnChipLayout()


class OnChipLayout(Layout):
    """How a GPU arranges a buffer in its own memories. The compiler chooses that itself, so this holds nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(())

    def _same(self, *args: Any, **kwargs: Any) -> "Layout":
        return self

    repeat = replicate = expand = reshape = inverse = condense_rep_var = _same


class Fragment(OnChipLayout):
    """How a GPU spreads a fragment over its threads."""


@dataclass(frozen=True, eq=False)
class Permutation:
    """The element of a tensor at `axes` lies `offset` elements into its memory."""

    axes: list[Var]
    offset: Expr
    fits: Expr  # whether the sizes of a call keep that inside the tensor
    span: Span


def annotate_layout(layout_map: Mapping[Any, Any]) -> None:
    """Sets the order of a global tensor's elements in memory, for the whole function. On chip it has no effect."""
    for tensor, layout in layout_map.items():
        if isinstance(tensor, Buffer) and tensor.scope() == nodes.GLOBAL:
            builder, permutation = current("`T.annotate_layout`"), _permutation(tensor, layout)
            known = builder.permutations.setdefault(tensor, permutation)
            same_axes = dict(zip(permutation.axes, known.axes, strict=True))
            if not nodes.equal(known.offset, nodes.substitute(permutation.offset, same_axes)):
                raise refusal(f"`{tensor.name}` already has another layout", "give each tensor one")


def _permutation(tensor: Buffer, layout: Any) -> Permutation:
    builder = current("a layout")
    if not isinstance(layout, Layout) or layout._forward is None:
        hint = "state the order with `T.Layout(shape, lambda i, j: ...)`"
        raise refusal(f"this layout is for a GPU's own memories, and cannot order the tensor `{tensor.name}`", hint)
    if tensor.storage is not tensor or tensor.steps is not None:
        raise refusal(f"only a contiguous tensor of whole bytes can have a layout, and `{tensor.name}` is not one")
    size, shape = element_count(tensor.extents), extents_from(layout._shape)
    if nodes.as_int(builder.bounds.simplify(binary("-", element_count(shape), size))) != 0:
        raise refusal(f"the layout has shape {tuple(layout._shape)}, but `{tensor.name}` has shape {tensor.shape}")

    axes = [nodes.var(f"axis{number}") for number in range(len(tensor.extents))]
    position = _reshaped(list(map(Scalar, axes)), tensor.shape, list(map(size_of, shape)))
    indices = [arithmetic.integer(index, "a layout's index") for index in layout._indices(*position)]
    ranges = dict(zip(axes, tensor.extents, strict=True))
    extents = [binary("+", _greatest(index, ranges), 1) for index in indices]
    offset = offset_of(indices, extents)

    fits = builder.bounds.simplify(binary("==", element_count(extents), size))
    offsets = _every_value(offset, ranges)
    if nodes.as_int(fits) == 0 or offsets.min(initial=0) < 0 or np.bincount(offsets.ravel()).max(initial=0) > 1:
        raise refusal(_no_place(tensor), "make each size a multiple of what the layout divides it by")
    return Permutation(axes, offset, fits, builder.span)


def _no_place(tensor: Buffer) -> str:
    return f"the layout of `{tensor.name}` does not give each element a place of its own inside the tensor"


def _every_value(index: Expr, ranges: Mapping[Var, Expr]) -> np.ndarray:
    sizes = {size: _USUAL_SIZE for size in nodes.find([index, *ranges.values()], Var) if size not in ranges}
    grids = np.ix_(*(np.arange(evaluate(extent, sizes)) for extent in ranges.values()))
    values = Evaluator(sizes | dict(zip(ranges, grids, strict=True))).value(index, np.True_)
    return np.broadcast_to(values, [grid.size for grid in grids])


def _greatest(index: Expr, ranges: Mapping[Var, Expr]) -> Expr:
    used = {axis: extent for axis, extent in ranges.items() if nodes.mentions(index, [axis])}
    if set(nodes.find([index, *used.values()], Var)) <= set(used):
        return nodes.const(_every_value(index, used).max(initial=0))
    sets = {axis: tvm.sym.IntervalSet(nodes.const(0), extent - 1) for axis, extent in used.items()}
    return nodes.Analyzer().int_set(index, sets).max_value


def _reshaped(position: Sequence[Any], shape: Sequence[Any], new_shape: Sequence[Any]) -> list[Any]:
    if nodes.equal(list(extents_from(shape)), list(extents_from(new_shape))):
        return list(position)
    return index_to_coordinates(Scalar(offset_of(position, shape)), new_shape)


def with_layouts(builder: Builder, body: Stmt) -> Stmt:
    """`body` on row-major copies of the tensors that have layouts, between the launches that permute."""
    for tensor, permutation in builder.permutations.items():
        moved_by = builder.bounds.simplify(binary("-", permutation.offset, offset_of(permutation.axes, tensor.shape)))
        if nodes.as_int(moved_by) == 0 or tensor.declaration in builder.interface.workspaces():
            continue
        plain = builder.interface.workspace(tensor.extents, str(tensor.dtype))
        plain.name = f"{tensor.name}_row_major"
        if tensor.name in builder.safe_values:
            builder.safe_values[plain.declaration.name] = builder.safe_values[tensor.name]
        parts = [_permute(builder, tensor, plain, permutation, is_back=False)]
        parts.append(nodes.substitute(body, {tensor.declaration: plain.declaration}))
        if tensor.declaration in accesses.written(body):
            parts.append(_permute(builder, tensor, plain, permutation, is_back=True))
        if nodes.as_int(permutation.fits) is None:
            parts.insert(0, nodes.assertion(permutation.fits, _no_place(tensor), permutation.span))
        body = nodes.seq(parts)
    return body


def _permute(builder: Builder, tensor: Buffer, plain: Buffer, permutation: Permutation, is_back: bool) -> Stmt:
    builder.span = permutation.span
    *leading, rows, columns = (1, *tensor.shape)
    grid = arithmetic.ceildiv(columns, _BLOCK), arithmetic.ceildiv(rows, _BLOCK), element_count(leading)
    with (
        Kernel(*grid).trace(builder, ("bx", "by", "bz")) as (bx, by, bz),
        each_index(tirx.ForKind.PARALLEL, [nodes.const(_BLOCK)] * 2) as (i, j),
    ):
        row, column = by * _BLOCK + i, bx * _BLOCK + j
        position = [*index_to_coordinates(bz, leading), row, column][-len(tensor.shape) :]
        at = tuple(index.asobject() for index in position)
        offset = nodes.substitute(permutation.offset, dict(zip(permutation.axes, at, strict=True)))
        place = tuple(index.asobject() for index in index_to_coordinates(Scalar(offset), tensor.shape))
        source, target = (Element(tensor, place), Element(plain, at))[:: -1 if is_back else 1]
        with guarded(builder, ((row < rows) & (column < columns)).asobject(), builder.span):
            target.store(source)
    return builder.blocks[0].parts.pop()
