"""`tilelang run`: a program that was written for a GPU, unedited."""

import argparse
import os
import sys
from typing import Any

from ..runner.launch import Settings, launch
from ..targets import files
from ..targets.resolve import DEFAULT_VARIABLE, Target, is_cuda, resolve_target


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a program that was written for a GPU",
        usage="%(prog)s [-h] [-t TARGET] [--report] (FILE | -m MODULE) [ARG ...]",
        allow_abbrev=False,
    )
    parser.add_argument("-t", "--target", help='a name or a target file, which stands for "cuda" and is the default')
    parser.add_argument("--report", action="store_true", help="print each kernel's report, and simulate nothing")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, such as pytest")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the file or module, and its own arguments")
    parser.set_defaults(run=_run, refuse=parser.error)


def _run(args: argparse.Namespace) -> int:
    program = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not program:
        args.refuse("name a file to run, or a module after -m")
    spelling = _chosen(args.target)
    print(_announcement(args.target or spelling, resolve_target(spelling), args.report), file=sys.stderr)
    return launch(["-m" if args.is_module else "--", *program], Settings(spelling, args.report))


def _chosen(given: str | None) -> str:
    """A spelling of the target that holds in any folder."""
    if given is None and is_cuda(os.environ.get(DEFAULT_VARIABLE, "")):
        del os.environ[DEFAULT_VARIABLE]  # it was set for the GPU too
    target = resolve_target(given)
    spellings = (given, os.environ.get(DEFAULT_VARIABLE, "").strip(), target.backend.kind)
    spelling = next(each for each in spellings if each and each != "auto")
    return os.path.join(os.getcwd(), os.path.expanduser(spelling)) if files.match_file(spelling) else spelling


def _announcement(name: str, target: Target, reports: bool) -> str:
    mapped = f'tilelang: CUDA tensors are CPU tensors, and the target "cuda" is {name}. '
    if "sim" not in target.backend.execution_backends or target.backend.has_device():
        return mapped + "Times are measured on this machine."
    if reports:
        return mapped + "Kernels are reported, with modelled cycles, and not simulated."
    return mapped + (
        "Kernels run on its simulator.\ntilelang: CUDA events and do_bench give modelled times for kernels, and "
        "measure torch's own work on this CPU. Python's clocks time the simulator."
    )
