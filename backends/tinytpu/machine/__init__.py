"""The TinyTPU machine, with no compiler in it: assemble, check, disassemble, run and time its programs."""

from .build import Build
from .encoding import decode, format_hex, parse_hex
from .errors import IllegalProgram, MalformedImage
from .instructions import Address, Instruction, Term, instruction
from .interpreter import run_image
from .isa import AR_RAW_DIST, MAX_COUNT, MAX_FIELD, MAX_LOOP_DEPTH, MAX_NR, MAX_TERMS, OPS, load_mode
from .listing import disassemble
from .program import Program, assemble, load_image
from .timing import Hang, Timing, Wait, time_image, time_program

__all__ = [
    "AR_RAW_DIST",
    "MAX_COUNT",
    "MAX_FIELD",
    "MAX_LOOP_DEPTH",
    "MAX_NR",
    "MAX_TERMS",
    "OPS",
    "Address",
    "Build",
    "Hang",
    "IllegalProgram",
    "Instruction",
    "MalformedImage",
    "Program",
    "Term",
    "Timing",
    "Wait",
    "assemble",
    "decode",
    "disassemble",
    "format_hex",
    "instruction",
    "load_image",
    "load_mode",
    "parse_hex",
    "run_image",
    "time_image",
    "time_program",
]
