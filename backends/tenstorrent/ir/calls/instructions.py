"""What a chain is made of: steps, the SFPU's single instructions, and sequences of those."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from .sfpu_meanings import Meaning


class Kind(Enum):
    OTHER = auto()
    # These three keep the reader of their result waiting for a cycle. A product and its one sum become the third.
    PRODUCT = auto()
    SUM = auto()
    MULTIPLY_ADD = auto()
    SWAP = auto()  # it overwrites both operands
    SHIFT = auto()  # it overwrites its last operand, as a difference of integers does too


@dataclass(frozen=True, eq=False)
class Step:
    """How a call is done on one vector: its C++, its instructions with their stalls, and its own registers.

    Unless `suits_whole_tiles`, the library's call is as fast there, and is used. `meaning` is for a step that
    treats NaN otherwise than its call does. One that `uses_bits` may take integers, as vectors or as constants.
    A *sequence* has `lines` in place of C++, which a chain can interleave for two vectors.
    """

    cpp: str
    instructions: int
    registers: int = 0
    helper: str | None = None
    suits_whole_tiles: bool = True
    meaning: Meaning | None = None
    uses_bits: bool = False
    kind: Kind = Kind.OTHER
    lines: "Sequence[tuple[Step, str]]" = ()

    @property
    def stalls(self) -> bool:
        return self.kind in (Kind.PRODUCT, Kind.SUM, Kind.MULTIPLY_ADD)


def sequence(*lines: tuple[Step, str], **columns: Any) -> Step:
    """A line has a step and its operands. `{0}` is the sequence's first operand, and `u0` its first line's result."""
    return Step("", sum(step.instructions for step, _ in lines), lines=lines, **columns)


def _single(cpp: str, kind: Kind = Kind.OTHER) -> Step:
    return Step(f"sfpi::as<sfpi::vFloat>({cpp})", 1, kind=kind)


def _converted(target: str, operand: str = "{0}") -> Step:
    return _single(f"sfpi::convert<sfpi::{target}>({operand}, sfpi::RoundMode::Nearest)")


def shift_left(count: int) -> Step:
    return _single(f"sfpi::as<sfpi::vUInt>({{0}}) << {count}", Kind.SHIFT)


def shift_right(count: int) -> Step:
    return _single(f"sfpi::as<sfpi::vUInt>({{0}}) >> {count}", Kind.SHIFT)


def add_to_exponent(amount: int) -> Step:
    return Step(f"sfpi::addexp({{0}}, {amount})", 1)


ADD, SUBTRACT = Step("{0} + {1}", 2, kind=Kind.SUM), Step("{0} - {1}", 2, kind=Kind.SUM)
MULTIPLY, MULTIPLY_ADD = Step("{0} * {1}", 2, kind=Kind.PRODUCT), Step("{0} * {1} + {2}", 2, kind=Kind.MULTIPLY_ADD)
# By sign and magnitude, so a NaN lies beyond the infinity of its sign.
GREATER, LESSER = Step("sfpi::max({0}, {1})", 1, kind=Kind.SWAP), Step("sfpi::min({0}, {1})", 1, kind=Kind.SWAP)
MAGNITUDE, WITH_SIGN_OF = Step("sfpi::setsgn({0}, 0)", 1), Step("sfpi::copysgn({0}, {1})", 1)
TURN_SIGN = Step("-{0}", 1)
LEADING_BIT = Step("sfpi::setman({0}, 0)", 1)
ADD_BITS = _single("bits_of({0}) + bits_of({1})")
NATURAL_TO_FLOAT = _converted("vFloat", "sfpi::as<sfpi::vSMag>(words_of({0}))")
SUBTRACT_BITS = _single("bits_of({0}) - bits_of({1})", Kind.SHIFT)
NEAREST_BYTE = _converted("vUInt8")  # it drops the sign, takes ties up, and saturates
BYTE_TO_FLOAT = _converted("vFloat", "sfpi::as<sfpi::vSMag>({0})")
NEAREST_BFLOAT16 = _converted("vFloat16b")
WITH_NANS_OF = Step("with_nans_of({0}, {1})", 5, 2)
