"""Instructions to and from 64-bit words, and words to and from the text of `imem.hex`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .errors import IllegalProgram, MalformedImage
from .instructions import Instruction, Term
from .isa import FIELD_COUNT, HEADER_WORDS, INSTRUCTION_WORDS, MAX_TERMS, OPS
from .legality import check_encodable


class _Bits(NamedTuple):
    low: int
    width: int

    def of(self, word: int) -> int:
        return word >> self.low & (1 << self.width) - 1

    @property
    def end(self) -> int:
        return self.low + self.width


# The first word.
_OPCODE = _Bits(0, 6)
_FIELDS = tuple(_Bits(6 + 12 * position, 12) for position in range(FIELD_COUNT))
_NR = _Bits(54, 8)
# The second word, and the parts of each term in it. Target 0 marks an unused term, and 1 is f0.
_TERMS = tuple(_Bits(19 * slot, 19) for slot in range(MAX_TERMS))
_TARGET, _LEVEL, _STRIDE = _Bits(0, 4), _Bits(4, 3), _Bits(7, 12)

_OP_NAMES = {op.code: op.name for op in OPS.values()}


def encode_instruction(current: Instruction) -> tuple[int, int]:
    """The two words of an instruction that `check_encodable` accepts."""
    first = OPS[current.op].code << _OPCODE.low | current.nr << _NR.low
    for bits, value in zip(_FIELDS, current.fields, strict=True):
        first |= value << bits.low
    second = 0
    for bits, (field, level, stride) in zip(_TERMS, current.terms, strict=False):
        second |= (field + 1 << _TARGET.low | level << _LEVEL.low | stride << _STRIDE.low) << bits.low
    return first, second


def _decode_instruction(first: int, second: int, index: int) -> Instruction:
    code = _OPCODE.of(first)
    if code not in _OP_NAMES:
        raise IllegalProgram(1, index, f"there is no opcode {code}")
    slots = [slot for bits in _TERMS if (slot := bits.of(second))]
    if first >> _NR.end or second >> _TERMS[-1].end or not all(map(_TARGET.of, slots)):
        raise IllegalProgram(2, index, f"unused bits are set in {first:#018x} {second:#018x}")
    fields = tuple(bits.of(first) for bits in _FIELDS)
    terms = tuple(Term(_TARGET.of(slot) - 1, _LEVEL.of(slot), _STRIDE.of(slot)) for slot in slots)
    decoded = Instruction(_OP_NAMES[code], _NR.of(first), fields, terms)
    check_encodable(decoded, index)
    return decoded


def as_words(words: Iterable[int]) -> list[int]:
    """Python integers from any sequence or array of unsigned 64-bit words."""
    if isinstance(words, str | bytes | bytearray):
        raise MalformedImage(f"an image is a sequence of 64-bit words, not {type(words).__name__}")
    checked = []
    for position, word in enumerate(words):
        if not isinstance(word, int | np.integer) or not 0 <= int(word) < 1 << 64:
            raise MalformedImage(f"word {position} is {word!r}, which is not an unsigned 64-bit integer")
        checked.append(int(word))
    return checked


def decode(words: Iterable[int]) -> tuple[Instruction, ...]:
    """The instructions of an image, padded or not. Unlike `load_image`, it accepts one that cannot run."""
    image = as_words(words)
    if len(image) < HEADER_WORDS:
        raise MalformedImage(f"the image is truncated: {len(image)} words, and a header takes {HEADER_WORDS}")
    count = image[0]
    end = HEADER_WORDS + INSTRUCTION_WORDS * count
    if len(image) < end:
        raise MalformedImage(
            f"the image is truncated: {len(image)} words, and its header's {count} instructions need {end}; "
            f"instruction {(len(image) - HEADER_WORDS) // INSTRUCTION_WORDS} is cut off, which breaks rule 1"
        )
    for position in range(end, len(image)):
        if image[position]:
            raise MalformedImage(f"word {position} is not zero, but the header counts {count} instructions")
    starts = range(HEADER_WORDS, end, INSTRUCTION_WORDS)
    return tuple(_decode_instruction(image[at], image[at + 1], index) for index, at in enumerate(starts))


def format_hex(words: Iterable[int]) -> str:
    """The text of `imem.hex`: sixteen digits a line, as Verilog's `$readmemh` takes it."""
    return "".join(f"{word:016x}\n" for word in as_words(words))


def parse_hex(text: str) -> list[int]:
    """The words of an `imem.hex`. A `0x` prefix, blank lines and `//` comments are allowed."""
    words = []
    for number, line in enumerate(text.splitlines(), start=1):
        if digits := line.partition("//")[0].strip():
            if not re.fullmatch(r"(0x)?[0-9a-f]{1,16}", digits, re.IGNORECASE):
                raise MalformedImage(f"line {number} is not one hexadecimal 64-bit word: {digits!r}")
            words.append(int(digits, 16))
    return words
