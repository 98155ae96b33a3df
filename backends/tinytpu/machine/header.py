"""The header of a program image: the counts that tell each unit how long to run."""

from collections.abc import Mapping

from .instructions import Executed
from .isa import HEADER_WORDS

_POSITIONS = {  # count: (word, lowest bit)
    "n": (0, 0),
    "dma_ld": (1, 0),
    "spm": (2, 0),
    "vru": (3, 0),
    "mm": (4, 0),
    "mm_rows": (4, 16),
    "accu": (5, 0),
    "dma_st": (6, 0),
    "a_span": (7, 0),
    "b_span": (7, 16),
}
_SPANS = {"A": "a_span", "B": "b_span"}


def start_header(instruction_count: int) -> dict[str, int]:
    """The counts of a program before any of it has run."""
    return {**dict.fromkeys(_POSITIONS, 0), "n": instruction_count}


def add_to_header(header: dict[str, int], executed: Executed, lanes: int) -> None:
    effect = executed.effect
    for work in effect.work:
        if work.unit == "array":
            header["mm"] += 1
            header["mm_rows"] += executed.nr
        else:
            header[work.unit] += work.iterations(executed.nr, lanes)
    for operand in effect.sources:
        if span := _SPANS.get(operand.store):
            header[span] = max(header[span], executed.fields[operand.row] + executed.nr)


def encode_header(header: Mapping[str, int]) -> list[int]:
    words = [0] * HEADER_WORDS
    for name, (word, low) in _POSITIONS.items():
        words[word] |= header[name] << low
    return words


def describe_header_word(header: Mapping[str, int], index: int) -> str:
    return ", ".join(f"{name}={header[name]}" for name, (word, _) in _POSITIONS.items() if word == index)
