"""Views: the bits of a buffer, in row-major order, under another shape, strides or dtype.

A view leaves nothing of its own in the IR. Its elements are traced as those of the buffer beneath. A buffer of a
4-bit dtype is a view too, of bytes.
"""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tvm import tirx

from ..ir import indices, nodes
from ..ir.nodes import Expr
from . import arithmetic, encodings
from .arithmetic import binary
from .buffers import Buffer, Element, VectorBuffer, element_count, extents_from, offset_of
from .dtypes import NIBBLES, bits, dtype_name
from .scalar import Scalar, is_run_time, size_of
from .statements.builder import current, refusal
from .vectors import VectorType, vector_type


class View(Buffer):
    """Each element takes `width` bits of `base`. Where several share an element of it, the first is lowest."""

    def __init__(
        self,
        base: Buffer,
        extents: Sequence[Expr],
        dtype: Any,
        strides: Sequence[Expr] | None = None,
        width: int | None = None,
    ) -> None:
        super().__init__(extents, dtype, base.scope(), steps=strides)
        self.base, self.width = base.storage, width or bits(str(self.dtype))
        self._base_width = bits(str(self.base.dtype))

    @property
    def storage(self) -> Buffer:
        return self.base

    @property
    def sharing(self) -> int:
        """How many elements share one of the buffer beneath."""
        return max(self._base_width // self.width, 1)

    def _final_name(self) -> str:
        return self.name or f"{self.base.name}_view"

    def load(self, indices: Sequence[Expr]) -> Expr:
        if self.dtype == self.base.dtype:
            return self.base.load(self._same_element(indices))
        return encodings.from_bits(self._pattern(indices), str(self.dtype))

    def _pattern(self, indices: Sequence[Expr]) -> Scalar:
        places = self._places(indices)
        parts = [encodings.to_bits(self.base.load(at), str(self.base.dtype)) for at, _ in places]
        if self.sharing > 1:
            return (parts[0] >> places[0][1]) & (2**self.width - 1)
        wide = [part.astype(encodings.bits_dtype(str(self.dtype))) for part in parts]
        return reduce(operator.or_, (part << n * self._base_width if n else part for n, part in enumerate(wide)))

    def store(self, indices: Sequence[Expr], value: Any) -> None:
        builder, dtype = current("a store"), str(self.base.dtype)
        if self.dtype == dtype:
            self.base.store(self._same_element(indices), value)
            return
        places = self._places(indices)
        source = value.buffer if isinstance(value, Element) and value.snapshot is None else None
        if isinstance(source, View) and source.dtype == self.dtype:
            pattern = source._pattern(value.indices)
        else:
            given = arithmetic.expression(value) if is_run_time(value) else arithmetic.convert(value, str(self.dtype))
            pattern = encodings.to_bits(builder.snapshot("value", given), str(self.dtype))
        if len(places) > 1:
            pattern = Scalar(builder.snapshot("bits", pattern.asobject()))
        for n, (at, shift) in enumerate(places):
            part = pattern >> n * self._base_width if n else pattern
            if self.sharing > 1:
                old = encodings.to_bits(self.base.load(at), dtype)
                part = old & ~(old.dtype(2**self.width - 1) << shift) | old.dtype(pattern) << shift
            self.base.store(at, encodings.from_bits(part, dtype))

    def _same_element(self, position: Sequence[Expr]) -> list[Expr]:
        """The last axes that a view shares with a tensor keep their indices, so that its rows stay plain to see."""
        is_dense, shared = self.steps is None and self.scope() == nodes.GLOBAL, 0
        for own, theirs in zip(self.extents[:0:-1], self.base.extents[:0:-1], strict=False) if is_dense else ():
            if not nodes.equal(own, theirs):
                break
            shared += 1
        if not shared:
            return self._places(position)[0][0]
        offset = offset_of(position[:-shared], self.extents[:-shared], None)
        return [*self._in_base(offset, position[:-shared], shared), *position[-shared:]]

    def _places(self, position: Sequence[Expr]) -> list[tuple[list[Expr], Scalar]]:
        """The index of each element of the buffer beneath that holds some of the bits, and the first bit's number."""
        bounds, offset = current("a view").bounds, offset_of(position, self.extents, self.steps)
        shift = bounds.simplest(binary("*", binary("%", offset, self.sharing), self.width))
        first = binary("*", binary("//", offset, self.sharing), count := max(self.width // self._base_width, 1))
        shift_in_kind = Scalar(shift).astype(encodings.bits_dtype(str(self.base.dtype)))
        return [(self._in_base(binary("+", first, n), position), shift_in_kind) for n in range(count)]

    def _in_base(self, offset: Expr, position: Sequence[Expr], shared: int = 0) -> list[Expr]:
        """Both count as if there were not the last `shared` axes."""
        bounds, found = current("a view").bounds, []
        for extent in reversed(self.base.extents[1 : len(self.base.extents) - shared]):
            found.append(bounds.simplest(binary("%", offset, extent)))
            offset = binary("//", offset, extent)
        first = bounds.simplest(offset)
        if self.scope() == nodes.GLOBAL:
            # What leaves an inner axis of the view must read as outside the tensor, not as the next row.
            axes = list(zip(position, self.extents, strict=False))[0 if self.steps else 1 :]
            tests = [test for at, extent in axes for test in (binary(">=", at, 0), binary("<", at, extent))]
            inside = indices.all_of(test for test in tests if nodes.as_int(bounds.simplify(test)) != 1)
            if inside is not None:
                first = tirx.Select(inside, first, nodes.const(-1, nodes.dtype_of(first)))
        return [first, *reversed(found)]


class Nibbles(View):
    """A buffer of a 4-bit dtype. A tensor has two elements in each byte, and an on-chip buffer one."""

    def __init__(self, base: Buffer, extents: Sequence[Expr], dtype: Any) -> None:
        super().__init__(base, extents, dtype, width=4 if base.scope() == nodes.GLOBAL else 8)

    @property
    def strides(self) -> tuple[int | Scalar, ...]:
        if self.base.steps is None:
            return super().strides
        return (*(size_of(binary("*", step, 2)) for step in self.base.steps[:-1]), 1)

    def _places(self, position: Sequence[Expr]) -> list[tuple[list[Expr], Scalar]]:
        simplest, (*rows, column) = current("a view").bounds.simplest, position
        shift = simplest(binary("*", binary("%", column, self.sharing), self.width))
        return [([*map(simplest, rows), simplest(binary("//", column, self.sharing))], Scalar(shift).astype("uint8"))]

    @property
    def name(self) -> str | None:
        return self.base.name

    @name.setter
    def name(self, name: str | None) -> None:
        if name is not None:
            self.base.name = name


def stored_as(extents: Sequence[Expr], dtype: str, scope: str) -> tuple[tuple[Expr, ...], str]:
    """The shape and dtype of the buffer that holds one of these."""
    if dtype not in NIBBLES:
        return tuple(extents), dtype
    if scope != nodes.GLOBAL:
        return tuple(extents), "uint8"
    if not extents or (nodes.as_int(extents[-1]) or 0) % 2:
        raise refusal(f"a tensor of {dtype} needs an even last dimension", "pad it: each byte holds two elements")
    return (*extents[:-1], binary("//", extents[-1], 2)), "uint8"


def stored_strides(strides: Sequence[Expr], dtype: str) -> list[Expr]:
    """Those of the buffer that holds a tensor."""
    if dtype not in NIBBLES:
        return list(strides)
    *outer, last = strides
    if nodes.as_int(last) != 1 or any((nodes.as_int(stride) or 0) % 2 for stride in outer):
        message = f"a tensor of {dtype} needs a last stride of 1, and even ones before it"
        raise refusal(message, "count strides in elements: each byte holds two")
    return [*(binary("//", stride, 2) for stride in outer), last]


def seen_as(storage: Buffer, extents: Sequence[Expr], dtype: str) -> Buffer:
    """What the author works with, given the buffer that `stored_as` described."""
    return Nibbles(storage, extents, dtype) if dtype in NIBBLES else storage


def in_lanes(shape: Any, vector: VectorType) -> list[Expr]:
    """The shape of the lanes of a buffer of vectors."""
    *outer, last = extents_from(shape)
    return [*outer, binary("*", last, vector.lanes)]


def reshape(src: Any, shape: Any) -> Buffer:
    """The same storage as `src` under another shape, of as many elements."""
    return view(src, shape)


def view(src: Any, shape: Any = None, dtype: Any = None, strides: Any = None) -> Any:
    """The same bits as `src` under another shape or dtype. `strides` count elements of the view."""
    if isinstance(src, VectorBuffer):
        src, shape, dtype = src.data, src.shape if shape is None else shape, dtype or src.dtype
    if (vector := vector_type(dtype)) and isinstance(src, Buffer) and strides is None:
        return VectorBuffer(view(src, in_lanes(src.shape if shape is None else shape, vector), vector.element), vector)
    bounds = current("a view").bounds
    if not isinstance(src, Buffer):
        message = f"only a whole buffer can be reshaped, not {arithmetic.describe(src)}"
        raise refusal(message, "copy it to a fragment first")
    if nodes.scope_of(src.use()) == nodes.REDUCER:
        raise refusal(f"the reducer `{src.name}` cannot have an alias", "reshape its result, after finalizing")
    if src.steps is not None or src.storage.steps is not None:
        raise refusal(f"{src.description} has strides, so it cannot be seen another way", "index it as it is")
    shape, dtype = src.shape if shape is None else shape, dtype_name(src.dtype if dtype is None else dtype)
    extents = [bounds.simplify(extent) for extent in extents_from(shape)]
    width = src.width if isinstance(src, View) else bits(str(src.dtype))
    if width != bits(str(src.dtype)) and dtype != src.dtype:
        raise refusal(
            f"{src.description} is not packed on chip, so it has no other dtype", "allocate bytes, and view those"
        )
    new_width = width if dtype == src.dtype else bits(dtype)
    common = min(width, new_width)
    size = binary("*", element_count(src.extents), width // common)
    if strides is None:
        steps, needed = None, element_count(extents)
    else:
        steps = strides_from(strides, extents)
        needed = reduce(
            partial(binary, "+"), (binary("*", binary("-", e, 1), s) for e, s in zip(extents, steps, strict=True)), 1
        )
    excess = nodes.as_int(bounds.simplify(binary("-", binary("*", needed, new_width // common), size)))
    if not extents or (excess != 0 if steps is None else (excess or 0) > 0):
        wanted = shape if dtype == src.dtype else f"{shape} of {dtype}"
        raise refusal(f"cannot see {src.description} of shape {src.shape} as {wanted}: the sizes differ")
    return View(src, extents, dtype, steps, new_width)


def strides_from(strides: Any, extents: Sequence[Any]) -> tuple[Expr, ...]:
    steps = extents_from(strides)
    if len(steps) != len(extents):
        raise refusal(f"{len(steps)} strides are given for {len(extents)} axes", "give one for each axis")
    return steps
