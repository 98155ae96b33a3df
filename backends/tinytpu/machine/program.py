"""A legal program for one build, made from instructions or from the words of an image."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .build import Build
from .encoding import as_words, decode, encode_instruction
from .errors import MalformedImage
from .header import describe_header_word, encode_header
from .instructions import Executed, Instruction
from .legality import check


@dataclass(frozen=True)
class Program:
    """Instructions that keep every legality rule on `build`. Made by `assemble` and `load_image`."""

    instructions: tuple[Instruction, ...]
    build: Build
    header: Mapping[str, int] = field(compare=False)
    """The counts n, dma_ld, spm, vru, mm, mm_rows, accu, dma_st, a_span and b_span."""
    stream: tuple[Executed, ...] = field(compare=False, repr=False)
    """The data instructions in the order that they run."""

    @property
    def words(self) -> list[int]:
        """The program image: the header, the instructions, and zeros up to IMEM_SIZE."""
        words = encode_header(self.header)
        for current in self.instructions:
            words += encode_instruction(current)
        return words + [0] * (self.build.IMEM_SIZE - len(words))


def assemble(instructions: Iterable[Instruction], build: Build) -> Program:
    """Checks instructions and works out their header, or raises `IllegalProgram`."""
    instructions = tuple(instructions)
    stream, header = check(instructions, build)
    return Program(instructions, build, header, tuple(stream))


def load_image(words: Iterable[int], build: Build) -> Program:
    """Decodes and checks an image, padded or not. Raises `MalformedImage` or `IllegalProgram`."""
    image = as_words(words)
    program = assemble(decode(image), build)
    if len(image) > build.IMEM_SIZE:
        raise MalformedImage(f"the image has {len(image)} words, and IMEM_SIZE is {build.IMEM_SIZE}")
    for index, expected in enumerate(encode_header(program.header)):
        if image[index] != expected:
            raise MalformedImage(
                f"header word {index} is {image[index]:#x}, but with T={build.T} the instructions need "
                f"{expected:#x} ({describe_header_word(program.header, index)})"
            )
    return program
