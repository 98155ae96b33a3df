"""Gathers the subcommands, those of the backends too, and runs one."""

import argparse
import sys
from collections.abc import Sequence
from importlib import metadata

from ..errors import CompileError, SimulationError
from ..host.targets import installed_backends
from . import demo, options


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tilelang", description="Compiles TileLang kernels for dataflow accelerators."
    )
    parser.add_argument("--version", action="version", version=metadata.version("tilelang-dataflow"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo.add_command(commands)
    options.add_command(commands)
    for backend in installed_backends():
        backend.add_commands(commands)
    args = parser.parse_args(argv)
    try:
        return int(args.run(args))
    except (CompileError, SimulationError, OSError) as error:
        print(f"tilelang: {error}", file=sys.stderr)
        return 1
