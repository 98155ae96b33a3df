"""Buffers, and what indexing one gives: an element or a slice."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NoReturn

from ..ir import nodes
from ..ir.nodes import Expr, Region
from . import arithmetic
from .dtypes import NIBBLES
from .scalar import DType, Scalar, size_of
from .statements.builder import current, out_of_scope, refusal
from .vectors import MOST_LANES, Lanes, Vector, VectorType, lanes_of


def _no_arithmetic(shaped: Any, *_: Any) -> NoReturn:
    hint = "work on one element at a time, in a `T.Parallel` loop"
    raise refusal(f"cannot compute with {shaped.description} as a whole", hint)


class Buffer:
    """A tensor or an allocation."""

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _no_arithmetic
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __matmul__ = astype = _no_arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = __iter__ = _no_arithmetic

    def __init__(
        self,
        extents: Sequence[Expr],
        dtype: Any,
        scope: str,
        name: str | None = None,
        steps: Sequence[Expr] | None = None,
    ) -> None:
        self.extents = tuple(extents)
        self.steps = None if steps is None else tuple(steps)  # the strides, where they are stated
        self.dtype = DType(dtype)
        self.name = name  # None until it is assigned to a variable
        self._scope = scope
        self.block = current("a buffer").blocks[0 if scope == nodes.GLOBAL else -1]

    @property
    def shape(self) -> tuple[int | Scalar, ...]:
        return tuple(size_of(extent) for extent in self.extents)

    @property
    def strides(self) -> tuple[int | Scalar, ...]:
        return tuple(size_of(step) for step in self.steps or row_major(self.extents))

    @property
    def data(self) -> "Buffer":
        return self

    @property
    def storage(self) -> "Buffer":
        """The buffer that holds the elements, which is another one for a view."""
        return self

    def scope(self) -> str:
        return self._scope

    @property
    def description(self) -> str:
        return f"the buffer `{self.name}`" if self.name else "a buffer"

    def __repr__(self) -> str:
        return self.description

    @cached_property
    def declaration(self) -> nodes.Buffer:
        """TVM's buffer. It is made late because its name cannot change."""
        self.name = self._final_name()
        dtype = NIBBLES.get(self.dtype, str(self.dtype))
        return nodes.buffer(self.name, self.extents, dtype, self._scope, strides=self.steps)

    def _final_name(self) -> str:
        return self.name or "buffer"

    def use(self) -> nodes.Buffer:
        if not self.block.is_open:
            raise out_of_scope(self.declaration.name, self.block)
        return self.declaration

    def load(self, indices: Sequence[Expr]) -> Expr:
        return nodes.load(self.use(), self._checked(indices))

    def store(self, indices: Sequence[Expr], value: Any) -> None:
        builder = current("a store")
        converted = arithmetic.convert(value, str(self.dtype))
        builder.emit(nodes.store(self.use(), self._checked(indices), converted, builder.span))

    def _checked(self, indices: Sequence[Expr]) -> Sequence[Expr]:
        """A variable's index must be the constant 0, which that of a loop of one trip simplifies to."""
        is_variable = self._scope == nodes.VARIABLE and nodes.as_int(indices[0]) is None
        return [current("indexing").bounds.simplify(indices[0])] if is_variable else indices

    def __getitem__(self, key: Any) -> "Element | Slice | Vector":
        keys = _keys(self, key)
        if vectors := [part for part in keys if isinstance(part, Lanes)]:
            count = len(vectors[0].as_vector().lanes)
            positions = zip(*(lanes_of(part, count) for part in keys), strict=True)
            return Vector(Element(self, tuple(map(self._position, at, self.extents))) for at in positions)
        if not any(isinstance(part, slice) for part in keys):
            return Element(self, tuple(map(self._position, keys, self.extents)))
        starts, extents, steps = zip(*map(self._interval, keys, self.extents), strict=True)
        return Slice(self, starts, extents, steps if set(steps) != {1} else None)

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].store(value)

    def _position(self, index: Any, size: Expr) -> Expr:
        position, builder = arithmetic.integer(index, "an index"), current("indexing")
        if self._scope == nodes.GLOBAL:
            from_end = builder.negative_indices.counts_from_end(position, size, self.description, builder.span)
        else:
            from_end = builder.bounds.is_negative(position)  # nothing lies before an on-chip buffer
        return arithmetic.binary("+", size, position) if from_end else position

    def _interval(self, key: Any, size: Expr) -> tuple[Expr, Expr, int]:
        """The start, the count and the step."""
        if not isinstance(key, slice):
            return self._position(key, size), nodes.const(1), 1
        step = 1 if key.step is None else arithmetic.number_in(arithmetic.integer(key.step, "a slice's step"))
        if not step:
            hint = "gather the elements in a `T.Parallel` loop"
            raise refusal("a slice's step must be known at compile time, and cannot be zero", hint)
        first, end = (nodes.const(0), size) if step > 0 else (arithmetic.binary("-", size, 1), nodes.const(-1))
        start = first if key.start is None else self._position(key.start, size)
        stop = end if key.stop is None else self._position(key.stop, size)
        simplify = current("slicing").bounds.simplify
        length = simplify(arithmetic.binary("-", *(stop, start)[:: 1 if step > 0 else -1]))
        if (nodes.as_int(length) or 0) < 0:
            raise refusal(f"the slice `{start}:{stop}` ends before it starts")
        extent = length if abs(step) == 1 else simplify(arithmetic.ceildiv(length, abs(step)))
        count = nodes.as_int(extent)
        return start, extent if count is None else arithmetic.expression(count), 1 if count == 1 else step


def _keys(buffer: Any, key: Any) -> tuple[Any, ...]:
    keys, shape = tuple(key) if isinstance(key, tuple | list) else (key,), buffer.shape
    if len(keys) != len(shape):
        raise refusal(
            f"{buffer.description} has shape {shape}, so it takes {len(shape)} indices, not {len(keys)}",
            "give every axis an index, or `:` for all of it",
        )
    return keys


def element_count(extents: Sequence[Any]) -> Expr:
    """The static sizes are multiplied in Python, where they cannot wrap."""
    sizes = [size_of(arithmetic.expression(extent)) for extent in extents]
    static = math.prod(size for size in sizes if isinstance(size, int))
    dynamic = [size for size in sizes if not isinstance(size, int)]
    return reduce(partial(arithmetic.binary, "*"), [*dynamic, static], nodes.const(1))


def row_major(extents: Sequence[Any]) -> list[Expr]:
    return [element_count(extents[axis + 1 :]) for axis in range(len(extents))]


def offset_of(position: Sequence[Any], extents: Sequence[Any], steps: Sequence[Expr] | None = None) -> Expr:
    """How many elements lie before `position`, in row-major order unless `steps` gives the strides."""
    dtype = nodes.dtype_of(element_count(extents))
    strides = [
        stride if dtype == "int32" else arithmetic.convert(stride, dtype) for stride in steps or row_major(extents)
    ]
    terms = map(partial(arithmetic.binary, "*"), position, strides)
    return reduce(partial(arithmetic.binary, "+"), terms, nodes.const(0))


@dataclass(frozen=True, eq=False, repr=False)
class Slice(Lanes):
    """A box inside a buffer, with an extent of 1 on each axis that was given a single index.

    A short one is also a vector. Once it is assigned to a name, `snapshot` gives the lanes that it had then.
    """

    buffer: Buffer
    starts: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    steps: tuple[int, ...] | None = None  # None if all are 1
    snapshot: Callable[[], Vector] | None = None

    __matmul__ = __iter__ = _no_arithmetic

    @property
    def shape(self) -> tuple[int | Scalar, ...]:
        return tuple(size_of(extent) for extent in self.extents)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def description(self) -> str:
        return f"a slice of `{self.buffer.name}`"

    @property
    def long_extents(self) -> list[Expr]:
        return [extent for extent in self.extents if nodes.as_int(extent) != 1]

    def __repr__(self) -> str:
        return self.description

    def region(self) -> Region:
        """No region has steps, so that of a stepped slice tells only its buffer and its shape."""
        starts = self.starts if self.steps is None else [0] * len(self.starts)
        return nodes.region(self.buffer.use(), starts, self.extents)

    def _elements(self) -> Vector | None:
        count, *others = [nodes.as_int(extent) or 0 for extent in self.long_extents] or [1]
        return None if others or not 0 < count <= MOST_LANES else Vector(self.element([n]) for n in range(count))

    def as_vector(self) -> Vector:
        elements = self.snapshot() if self.snapshot else self._elements()
        return _no_arithmetic(self) if elements is None else elements

    def store(self, value: Any) -> None:
        if (elements := self._elements()) is None or isinstance(value, Buffer):
            message = f"only a vector of up to {MOST_LANES} elements along one axis can be assigned to a slice"
            raise refusal(message, "use `T.copy(source, slice)` or `T.fill(slice, value)`")
        elements.store(value)

    def element(self, offsets: Sequence[Any]) -> "Element":
        """The element at offsets along the axes whose extent is not 1."""
        remaining = iter(offsets)
        moves = [0 if nodes.as_int(extent) == 1 else next(remaining) for extent in self.extents]
        if self.steps is not None:
            moves = list(map(partial(arithmetic.binary, "*"), moves, self.steps))
        return Element(self.buffer, tuple(map(partial(arithmetic.binary, "+"), self.starts, moves)))

    def __getitem__(self, *_: Any) -> NoReturn:
        raise refusal(f"{self.description} cannot be indexed", f"index `{self.buffer.name}` itself")

    __setitem__ = __getitem__


class Element(Scalar):
    """An element: a value to compute with, and to `T.copy` the corner of a region.

    Once it is assigned to a name, `snapshot` holds the value that it had then.
    """

    def __init__(self, buffer: Buffer, indices: tuple[Expr, ...], snapshot: Expr | None = None) -> None:
        self.buffer, self.indices, self.snapshot = buffer, indices, snapshot

    def asobject(self) -> Expr:
        return self.buffer.load(self.indices) if self.snapshot is None else self.snapshot

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def store(self, value: Any) -> None:
        self.buffer.store(self.indices, value)


class Reference(Element):
    """A `T.alloc_var` or a `T.Ref` parameter: assigning to its name stores to the element."""

    def __getitem__(self, key: Any) -> "Reference":
        if arithmetic.number_in(arithmetic.operand(key)) != 0:
            raise refusal(f"`{self.buffer.name}` is a scalar variable", "use it without an index")
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].store(value)

    __iter__ = None


@dataclass(frozen=True, eq=False, repr=False)
class VectorBuffer:
    """A buffer whose elements are vectors. Their lanes lie along the last axis of `data`."""

    data: Buffer
    dtype: VectorType

    @property
    def shape(self) -> tuple[Any, ...]:
        *outer, last = self.data.shape
        return (*outer, last // self.dtype.lanes)

    @property
    def description(self) -> str:
        return self.data.description

    def __getitem__(self, key: Any) -> Any:
        (*outer, last), count = _keys(self, key), self.dtype.lanes
        if not isinstance(last, slice):
            if not any(isinstance(part, slice) for part in outer):
                return run_from(first_element(self.data[(*outer, last * count)], "a vector"), count)
            last = slice(last, last + 1)
        if last.step is not None:
            raise refusal("a slice of vectors cannot have a step", "gather them in a loop")
        return self.data[(*outer, slice(*(None if end is None else end * count for end in (last.start, last.stop))))]

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].store(value)

    __iter__ = _no_arithmetic


def first_element(place: Any, what: str) -> Element:
    """Where an element, a vector of elements, a slice or a buffer starts."""
    first = place.lanes[0] if isinstance(place, Vector) else place
    if isinstance(first, Element):
        return first
    part = as_slice(place, what)
    if part.steps is not None:
        raise refusal(f"{what} is a run of neighbours, so it cannot have a step")
    return Element(part.buffer, part.starts)


def run_from(first: Element, count: int) -> Vector:
    """Neighbours along the last axis."""
    *outer, last = first.indices
    return Vector(Element(first.buffer, (*outer, arithmetic.binary("+", last, n))) for n in range(count))


def as_slice(value: Any, what: str) -> Slice:
    """The operand of a tile operation, which is a buffer or a slice."""
    if isinstance(value, Slice):
        return value
    if isinstance(value, VectorBuffer):
        value = value.data
    if isinstance(value, Reference) and value.buffer.scope() == nodes.VARIABLE:
        value = value.buffer
    if isinstance(value, Buffer):
        return Slice(value, (nodes.const(0),) * len(value.extents), value.extents)
    if isinstance(value, Element):
        raise refusal(f"{what} must be a buffer or a slice, not one element", "slice it, as in `a[i, lo:hi]`")
    raise refusal(
        f"{what} must be a buffer or a slice, but is {arithmetic.describe(value)}",
        getattr(value, "hint", None),
    )


def extents_from(shape: Any) -> tuple[Expr, ...]:
    """A shape as the user may write it: a sequence of sizes, or one size."""
    is_sequence = isinstance(shape, Sequence) and not isinstance(shape, str)
    extents = tuple(arithmetic.integer(size, "a size") for size in (shape if is_sequence else [shape]))
    if any((nodes.as_int(extent) or 0) < 0 for extent in extents):
        raise refusal(f"the shape {shape} has a negative size")
    return extents
