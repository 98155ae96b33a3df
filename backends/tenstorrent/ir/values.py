"""The type of a value: a block of tiles on a core. Its tiles lie in row-major order, one to a page."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from typing import Any

from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Expr, PrimFunc, Region

from .attributes import Keyword, as_qualifiers, from_qualifiers
from .formats import SIGNIFICANDS, Format


class Tolerance(IntEnum):
    """How far a number may be from the one that the kernel defines, given all that is then done with it.

    Each level allows what those before it do. Only 16-bit results depend on a number that has more than `FLOAT32`.
    """

    NONE = 0  # a comparison or a rounding may turn on its last bit
    FLOAT32 = 1  # by its last few bits
    SUMS = 2  # by the FPU's error in a sum of 16-bit terms
    ROUNDINGS = 3  # by the roundings of the kernel's own 16-bit operations
    FLOAT16 = 4  # by float16's last bit
    TF32 = 5  # by tf32's last few bits
    BFLOAT16 = 6  # by bfloat16's last bit

    @staticmethod
    def last_bit_of(dtype: str) -> "Tolerance":
        return {"bfloat16": Tolerance.BFLOAT16, "float16": Tolerance.FLOAT16}.get(dtype, Tolerance.FLOAT32)


class Home(Keyword):
    """Where a value is between the op that writes it and those that read it."""

    QUEUE = "queue"
    # It stays in DST for its one reader. A state does so from its allocation, through a loop, to that reader.
    DST = "dst"
    # A state that the packer adds to in L1, and that joins its queue when the loop has ended.
    PACKER = "packer"


@dataclass(frozen=True)
class ValueType:
    """What the passes have decided about a value, beyond its shape and dtype. Its buffer's type carries this."""

    format: Format
    tolerance: Tolerance = Tolerance.NONE
    bits: int = 24  # of the significand that its numbers use, where its format has more
    suits_float16: bool = False  # its readers lose nothing if the packer cuts it to float16's normal numbers
    may_be_nan: bool = False
    may_be_infinite: bool = False
    # It is read into DST and packed with every bit. Its maps leave in DST only numbers that its format holds.
    keeps_bits: bool = False
    edges: int = 0  # unless this is 0, that entry of the launch's `edges`, counted from 1, says what of it is unseen
    home: Home = Home.QUEUE
    # It shares its circular buffer with no other value: other cores write there, or what was popped is used again.
    is_pinned: bool = False
    kept_blocks: int = 0  # unless this is 0, its buffer holds exactly so many, and they outlast their pops
    wished_blocks: int = 0  # a depth that helps, and that may be cut where L1 is short
    is_padded_copy: bool = False  # another value's elements, with a number in their padding
    is_for_guard: bool = False
    is_for_scalar_code: bool = False  # the compiler's own, so that `num_stages` is only a wish


def type_of(value: Buffer) -> ValueType:
    return _parsed(nodes.qualifiers_of(value), nodes.dtype_of(value))


@cache
def _parsed(qualifiers: str, dtype: str) -> ValueType:
    parsed: ValueType = from_qualifiers(qualifiers, ValueType(Format.holding(dtype)))
    return parsed


def format_of(value: Buffer | Region | nodes.Load) -> Format:
    """Of a value, or of the one that a tile or an element is in."""
    return type_of(value if nodes.is_buffer(value) else value.source).format


def fits(value: Buffer, dtype: str) -> bool:
    """Whether its numbers have no more bits than a 16-bit dtype's."""
    return format_of(value).is_narrow or type_of(value).bits <= SIGNIFICANDS[dtype]


def retyped(value: Buffer, **changes: Any) -> Buffer:
    """`value` itself if its type has these fields already, and otherwise a new buffer to stand for it."""
    qualifiers = as_qualifiers(replace(type_of(value), **changes), _parsed("", nodes.dtype_of(value)))
    return value if qualifiers == nodes.qualifiers_of(value) else nodes.qualified(value, qualifiers)


def with_types(func: PrimFunc, changes: Mapping[Buffer, Mapping[str, Any]]) -> PrimFunc:
    """`func`, with some fields changed in the types of some values."""
    new = {value: other for value, own in changes.items() if not (other := retyped(value, **own)).same_as(value)}
    return nodes.with_body(func, nodes.substitute(func.body, new)) if new else func


# These take values of scheduled IR, whose shape is (batch axes..., tile rows, tile columns, rows, columns).


def tile_counts(value: Buffer) -> tuple[int, ...]:
    return nodes.static_shape(value)[:-2]


def tile_count(value: Buffer) -> int:
    return math.prod(tile_counts(value))


def row_major(position: Iterable[tuple[Expr | int, Expr | int]]) -> Expr:
    """The offset of a position that is given as (index, extent) for each axis."""
    offset = nodes.const(0)
    for index, extent in position:
        offset = offset * extent + index
    return offset


def tile_number(part: Region) -> Expr:
    return row_major(zip(nodes.starts_of(part), tile_counts(part.source), strict=False))
