"""`tilelang check` and `tilelang report`: a kernel's own methods, on inputs from files or on random ones."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import CompileError, MismatchError
from ..host.binding import Param
from ..host.compile import compile
from ..host.kernel import JITKernel
from ..ir import nodes
from ..ir.numbers import convert, integer_range
from ..targets.options import nearest
from . import kernels


def add_command(commands: Any) -> None:
    check = commands.add_parser("check", help="compare a target with the reference, and find where they part")
    check.add_argument("--tolerance", type=float, help="the error allowed, as a share of the largest value")
    report = commands.add_parser("report", help="say what a kernel costs, and draw it")
    report.add_argument("-o", "--output", type=Path, help="a folder for the HTML page, the trace and the JSON")
    for parser, run in ((check, _check), (report, _report)):
        kernels.add_arguments(parser)
        parser.add_argument(
            "-i",
            "--input",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="a number, or a .npy file; tensors that are not given are random",
        )
        parser.set_defaults(run=run)


def _check(args: argparse.Namespace) -> int:
    kernel = _compile(args)
    try:
        print(kernel.check(*_inputs(kernel, args.input), tolerance=args.tolerance))
    except MismatchError as error:
        print(error)
        return 1
    except ValueError as error:
        raise CompileError(str(error)) from None
    return 0


def _report(args: argparse.Namespace) -> int:
    kernel = _compile(args)
    try:
        report = kernel.report(*(_inputs(kernel, args.input) if args.input else ()))
    except ValueError as error:
        raise CompileError(str(error), hint="give them with --input NAME=VALUE") from None
    print(report)
    if args.output:
        print(f"The page is {report.save(args.output)}", file=sys.stderr)
    return 0


def _compile(args: argparse.Namespace) -> JITKernel:
    func, target, options = kernels.find_kernel(args)
    return compile(func, target=target, options=options)


def _inputs(kernel: JITKernel, settings: list[str]) -> list[Any]:
    given = dict(setting.partition("=")[::2] for setting in settings)
    names = [param.name for param in kernel.params]
    if unknown := [name for name in given if name not in names]:
        raise CompileError(f"the kernel has no parameter {unknown[0]!r}", hint=nearest(unknown[0], names, "parameters"))
    random = np.random.default_rng(0)
    return [
        _read(param, given[param.name]) if param.name in given else _random(param, random) for param in kernel.params
    ]


def _read(param: Param, text: str) -> Any:
    try:
        if param.shape is None:
            return float(text) if nodes.is_float(param.dtype) else int(text)
        array = np.load(text)
        # NumPy's files have no name for bfloat16, so floats of any width are rounded to the parameter's.
        return convert(array, param.dtype) if array.dtype.kind == "f" and nodes.is_float(param.dtype) else array
    except (AttributeError, EOFError, OSError, ValueError) as error:
        raise CompileError(f"cannot read {param.name} from {text!r}: {error}") from None


def _random(param: Param, random: np.random.Generator) -> np.ndarray:
    shape = [extent for extent in param.shape or () if isinstance(extent, int)]
    if param.shape is None or len(shape) < len(param.shape):
        form = "NUMBER" if param.shape is None else "FILE.npy"
        raise CompileError(f"cannot make up a value for {param}", hint=f"give it with --input {param.name}={form}")
    if nodes.is_float(param.dtype):
        return convert(random.uniform(-1, 1, shape), param.dtype)
    least, greatest = integer_range(param.dtype)
    return convert(random.integers(max(least, -8), min(greatest, 7) + 1, shape), param.dtype)
