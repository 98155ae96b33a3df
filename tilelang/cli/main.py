"""Gathers the subcommands, those of the backends too, and runs one."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from ..errors import CompileError, SimulationError
from ..targets.resolve import installed_backends
from . import demo, doctor, opt, options, run, targets, try_kernel, workloads


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tilelang", description="Compiles TileLang kernels for dataflow accelerators."
    )
    parser.add_argument("--version", action="version", version=metadata.version("tilelang-dataflow"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo.add_command(commands)
    options.add_command(commands)
    for module in (run, targets, opt, try_kernel, workloads, doctor):
        module.add_command(commands)
    for backend in installed_backends():
        backend.add_commands(commands)
    args = parser.parse_args(argv)
    try:
        return int(args.run(args))
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (CompileError, SimulationError, OSError) as error:
        print(f"tilelang: {error}", file=sys.stderr)
        return 1
