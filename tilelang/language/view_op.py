"""Views: the elements of a buffer, in row-major order, under another shape.

A view leaves nothing of its own in the IR. Its elements are traced as those of the buffer beneath.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tvm import tirx

from ..ir import indices, nodes
from ..ir.nodes import Expr
from . import arithmetic
from .arithmetic import binary
from .buffers import Buffer, extents_from
from .scalar import DType
from .tracer.builder import current, refusal


class View(Buffer):
    def __init__(self, base: Buffer, extents: Sequence[Expr]) -> None:
        super().__init__(extents, base.dtype, base.scope())
        self.base: Buffer = base.storage

    @property
    def storage(self) -> Buffer:
        return self.base

    def _final_name(self) -> str:
        return self.name or f"{self.base.name}_view"

    def load(self, indices: Sequence[Expr]) -> Expr:
        return self.base.load(self._in_base(indices))

    def store(self, indices: Sequence[Expr], value: Any) -> None:
        self.base.store(self._in_base(indices), value)

    def _in_base(self, position: Sequence[Expr]) -> list[Expr]:
        bounds, offset = current("a view").bounds, position[0]
        for index, extent in zip(position[1:], self.extents[1:], strict=True):
            offset = binary("+", binary("*", offset, extent), index)
        found = []
        for extent in reversed(self.base.extents[1:]):
            found.append(bounds.simplest(binary("%", offset, extent)))
            offset = binary("//", offset, extent)
        first = bounds.simplest(offset)
        if self.scope() == nodes.GLOBAL:
            # What leaves an inner axis of the view must read as outside the tensor, not as the next row.
            axes = zip(position[1:], self.extents[1:], strict=True)
            tests = [test for at, extent in axes for test in (binary(">=", at, 0), binary("<", at, extent))]
            inside = indices.all_of(test for test in tests if nodes.as_int(bounds.simplify(test)) != 1)
            if inside is not None:
                first = tirx.Select(inside, first, nodes.const(-1, nodes.dtype_of(first)))
        return [first, *reversed(found)]


def reshape(src: Any, shape: Any) -> Buffer:
    """The same storage as `src` under another shape, of as many elements."""
    builder = current("a view")
    if not isinstance(src, Buffer):
        message = f"only a whole buffer can be reshaped, not {arithmetic.describe(src)}"
        raise refusal(message, "copy it to a fragment first")
    if nodes.scope_of(src.use()) == nodes.REDUCER:
        raise refusal(f"the reducer `{src.name}` cannot have an alias", "reshape its result, after finalizing")
    extents = [builder.bounds.simplify(extent) for extent in extents_from(shape)]
    counts = [reduce(partial(binary, "*"), axes, nodes.const(1)) for axes in (src.extents, extents)]
    if not extents or nodes.as_int(builder.bounds.simplify(binary("-", *counts))) != 0:
        raise refusal(f"cannot see {src.description} of shape {src.shape} as {shape}: the sizes differ")
    return View(src, extents)


def view(src: Any, shape: Any = None, dtype: Any = None, strides: Any = None) -> Buffer:
    """As `reshape`, where `shape` may be left out. The dtype cannot change."""
    if strides is not None:
        raise refusal("a view with strides is not supported", "compute the indices in a `T.Parallel` loop")
    if dtype is not None and isinstance(src, Buffer) and DType(dtype) != src.dtype:
        raise refusal("a view cannot change the dtype", "convert each element with `T.reinterpret`")
    return reshape(src, getattr(src, "shape", ()) if shape is None else shape)
