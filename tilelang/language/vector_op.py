"""Making vectors, taking them apart, converting them, and moving their bits to and from memory."""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any

from ..ir import nodes
from . import arithmetic, encodings, math_op
from .buffers import Buffer, Element, element_count, first_element, offset_of, run_from
from .dtypes import bits, dtype_name
from .loops import guarded
from .scalar import DType, Scalar
from .statements.builder import current, refusal
from .vectors import MOST_LANES, Lanes, Vector, lanewise, vector_type
from .view_op import reshape


def _number(value: Any, what: str, allowed: range) -> int:
    number = arithmetic.number_in(arithmetic.operand(value))
    if not isinstance(number, int) or number not in allowed:
        raise refusal(f"{what} must be a compile-time integer from {allowed[0]} to {allowed[-1]}, not {value}")
    return number


def _lanes(value: Any) -> tuple[Scalar, ...]:
    return value.as_vector().lanes if isinstance(value, Lanes) else Vector([value]).lanes


def _as_value(lanes: Sequence[Any], element: DType | None = None) -> Any:
    return lanes[0] if len(lanes) == 1 else Vector(lanes, element)


def Ramp(base: Any, stride: Any, lanes: int) -> Vector:
    """The vector `base`, `base + stride` and so on. As an index, it gives a vector of elements."""
    count = _number(lanes, "the count of lanes", range(1, MOST_LANES + 1))
    return Vector(arithmetic.binary("+", base, arithmetic.binary("*", stride, lane)) for lane in range(count))


def Broadcast(value: Any, lanes: int) -> Vector:
    """The vector that has `value` in each lane."""
    return Vector([arithmetic.expression(value)] * _number(lanes, "the count of lanes", range(1, MOST_LANES + 1)))


def Shuffle(vectors: Sequence[Any], indices: Sequence[Any]) -> Any:
    """The lanes that have these numbers, if those of all the vectors are put in a row."""
    row = [lane for vector in vectors for lane in _lanes(vector)]
    if len({lane.dtype for lane in row}) != 1 or not indices:
        raise refusal("a choice of lanes needs vectors of one dtype, and at least one index")
    return _as_value([+row[_number(index, "a lane", range(len(row)))] for index in indices])


def extract_lane(vector: Any, lane: int) -> Scalar:
    return Shuffle([vector], [lane])


def vectorlow(vector: Any, dtype: Any = None) -> Any:
    """The first half of the lanes."""
    return Shuffle([vector], range(len(_lanes(vector)) // 2))


def vectorhigh(vector: Any, dtype: Any = None) -> Any:
    """The second half of the lanes."""
    return Shuffle([vector], range((count := len(_lanes(vector))) // 2, count))


def vectorcombine(first: Any, second: Any, dtype: Any = None) -> Any:
    return Shuffle([first, second], range(len(_lanes(first)) + len(_lanes(second))))


add2, sub2, mul2 = (lanewise(each) for each in (operator.add, operator.sub, operator.mul))


# Conversions


def cast(value: Any, dtype: Any, round: str = "", sat: bool = True, rbits: Any = None) -> Any:
    """Floats round to nearest even, and go to integers toward zero. Integers wrap. A vector converts each lane."""
    vector = vector_type(dtype)
    lanes = lanewise(math_op.cast)(value, vector.element if vector else dtype, round, sat, rbits)
    return vector(lanes) if vector else lanes


def Cast(dtype: Any, value: Any) -> Any:
    return cast(value, dtype)


def reinterpret(value: Any, dtype: Any) -> Any:
    """The same bits as another dtype, with a vector's first lane lowest. The arguments may come in either order."""
    if isinstance(dtype, Lanes) or (arithmetic.as_operand(dtype) is not None and not isinstance(value, Lanes | Scalar)):
        value, dtype = dtype, value
    if getattr(dtype, "__name__", str(dtype)) in ("handle", "ptr") and nodes.as_int(arithmetic.operand(value)) == 0:
        return None  # the null pointer, which `T.attr` is given for want of a value
    target = vector_type(dtype)
    if target is None and not isinstance(value, Lanes):
        return math_op.reinterpret(value, dtype)
    source = value.as_vector() if isinstance(value, Lanes) else Vector([value])
    element, count = (target.element, target.lanes) if target else (DType(dtype), 1)
    if len(source.lanes) * bits(source.element) != count * bits(element):
        written = source.dtype if len(source.lanes) > 1 else source.element
        raise refusal(f"cannot reinterpret {written} as {target or element}: their widths differ", "cast it first")
    return _as_value(_repacked(source, element), element)


def _repacked(source: Vector, element: DType) -> list[Scalar]:
    if source.element == element:
        return [+lane for lane in source.lanes]
    old, new, word = bits(source.element), bits(element), encodings.bits_dtype(dtype_name(element))
    parts = [encodings.to_bits(lane.asobject(), str(source.element)) for lane in source.lanes]
    if old >= new:
        patterns = [part >> shift if shift else part for part in parts for shift in range(0, old, new)]
        patterns = [pattern & 15 for pattern in patterns] if new == 4 else patterns
    else:
        sharing = new // old
        shifted = [part.astype(word) << n % sharing * old for n, part in enumerate(parts)]
        patterns = [reduce(operator.or_, shifted[n : n + sharing]) for n in range(0, len(parts), sharing)]
    return [Scalar(encodings.from_bits(pattern, str(element))) for pattern in patterns]


# Memory


def _run(what: str, place: Any, width: int) -> Vector:
    """The elements that hold `width` bits from `place` on."""
    first = first_element(place, f"the place of {what}")
    buffer, count = first.buffer, width // bits(first.dtype)
    if not count:
        raise refusal(f"{what} moves {width} bits, which is less than one {first.dtype}", "index the buffer")
    if len(buffer.extents) > 1 and buffer.storage.steps is None and (nodes.as_int(buffer.extents[-1]) or 0) % count:
        # The run may go on in the next row.
        first = Element(reshape(buffer, [element_count(buffer.extents)]), (offset_of(first.indices, buffer.extents),))
    return run_from(first, count)


def _loader(name: str, width: int) -> Callable[..., Any]:
    def load(src: Any, pred: Any = None) -> Any:
        """The bits from `src` on, as a uint32 or a vector of them. They are 0 where `pred` does not hold."""
        words = _repacked(_run(f"`T.{name}`", src, width), DType("uint32"))
        return _as_value(words if pred is None else [math_op.if_then_else(pred, word, 0) for word in words])

    load.__name__ = load.__qualname__ = name
    return load


def _storer(name: str, width: int) -> Callable[..., None]:
    def store(dst: Any, value: Any, pred: Any = None) -> None:
        """Writes the bits of `value` from `dst` on, if `pred` holds."""
        builder, places = current(f"`T.{name}`"), _run(f"`T.{name}`", dst, width)
        source = value.as_vector() if isinstance(value, Lanes) else Vector([value])
        if (given := len(source.lanes) * bits(source.element)) != width:
            raise refusal(f"`T.{name}` stores {width} bits, but is given {given}")
        with nullcontext() if pred is None else guarded(builder, arithmetic.condition(pred), builder.span):
            places.store(Vector(_repacked(source, places.element)))

    store.__name__ = store.__qualname__ = name
    return store


ldg32, ldg64, ldg128, ldg256 = (_loader(f"ldg{width}", width) for width in (32, 64, 128, 256))
stg32, stg64, stg128, stg256 = (_storer(f"stg{width}", width) for width in (32, 64, 128, 256))
lds32, lds64, lds128 = (_loader(f"lds{width}", width) for width in (32, 64, 128))
sts32, sts64, sts128 = (_storer(f"sts{width}", width) for width in (32, 64, 128))


def cached_load(place: Any, index: Any = None) -> Any:
    """A plain load. That a GPU reads it through another cache is a hint."""
    element = place[index] if isinstance(place, Buffer) and index is not None else place
    if not isinstance(element, Element | Lanes):
        raise refusal(f"`T.__ldg` needs an element such as `a[i]`, not {arithmetic.describe(place)}")
    return _as_value([+lane for lane in _lanes(element)])
