"""`tilelang tinytpu disassemble`, `check` and `time`: tools for any program image, whoever made it."""

import argparse
import json
import sys
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tilelang.errors import CompileError

from .machine import Build, Hang, Program, decode, disassemble, load_image, parse_hex, time_program
from .mapper.bounds import busy_cycles
from .target import KIND, build_from

_BAD_INPUT, _HANGS = 2, 1


def add_commands(subparsers: Any) -> None:
    parser = subparsers.add_parser(KIND, help="disassemble, check or time a TinyTPU program image")
    tools = parser.add_subparsers(dest="tool", required=True)
    for tool in _disassemble, _check, _time:
        command = tools.add_parser(tool.__name__.lstrip("_"), help=tool.__doc__, description=tool.__doc__)
        command.add_argument("image", type=Path, help="an imem.hex: one 64-bit word a line")
        command.set_defaults(run=partial(_run, tool), build=[])
        if tool is not _disassemble:
            command.add_argument(
                "--build",
                action="append",
                type=_parameter,
                metavar="NAME=VALUE",
                help="a parameter of the build, such as QD=8 or mvoutrelu=true; may be repeated",
            )


def _parameter(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name, `=`, and a number, true or false") from None


def _run(tool: Callable[[list[int], Build], int], args: argparse.Namespace) -> int:
    try:
        words = parse_hex(args.image.read_text(encoding="utf-8", errors="replace"))
        return tool(words, build_from(dict(args.build)))
    except (OSError, ValueError, CompileError) as error:
        print(f"{args.image}: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
        return _BAD_INPUT


def _disassemble(words: list[int], _build: Build) -> int:
    """List the instructions, legal or not."""
    print(disassemble(decode(words)), end="")
    return 0


def _check(words: list[int], build: Build) -> int:
    """Say whether the program keeps every rule of the ISA, and finishes."""
    program = load_image(words, build)
    if hang := time_program(program).hang:
        return _explain(hang, program)
    print(f"{len(program.instructions)} instructions: the program is legal, and finishes")
    return 0


def _time(words: list[int], build: Build) -> int:
    """Give the modelled cycles, and how busy each unit is."""
    program = load_image(words, build)
    timing = time_program(program)
    if timing.hang:
        return _explain(timing.hang, program)
    print(f"{timing.cycles} cycles (model)")
    for unit, busy in busy_cycles(program).items():
        print(f"  {unit:10}{busy / (timing.cycles or 1):4.0%} busy")
    for caveat in timing.caveats:
        print(f"note: {caveat}")
    return 0


def _explain(hang: Hang, program: Program) -> int:
    print(hang)
    others = dict.fromkeys(wait.process for wait in hang.waits)
    for wait in hang.deadlock:
        del others[wait.process]
    if others:
        print(f"blocked behind them: {', '.join(others)}")

    def finishes(depth: int) -> bool:
        return time_program(replace(program, build=replace(program.build, QD=depth))).hang is None

    # A deeper queue never blocks more, and none can hold more entries than the program makes.
    depths = range(program.build.QD + 1, program.build.QD + sum(program.header.values()) + 2)
    least = bisect_left(depths, True, key=finishes)
    print(f"it finishes with QD={depths[least]} or more" if least < len(depths) else "no QD lets it finish")
    return _HANGS
