"""Finds the kernel that a command line names: `FILE.py:NAME`, or `FILE.py:NAME(ARGUMENTS)` for what makes one."""

import argparse
import ast
import inspect
import re
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import CompileError
from ..host.jit import JITFunction
from ..host.kernel import JITKernel
from ..ir import nodes
from ..ir.nodes import PrimFunc
from ..targets.options import nearest
from ..targets.resolve import resolve_target, target_of

_NAME = re.compile(r"(?P<file>.+?\.py)(?::(?P<call>.*))?", re.DOTALL)


class NamedKernel(NamedTuple):
    """`target` and `options` are those of the command line, or else those of the kernel's own decorator."""

    func: PrimFunc
    target: Any
    options: Any


def add_arguments(parser: argparse.ArgumentParser, also: str = "", is_optional: bool = False) -> None:
    parser.add_argument(
        "kernel",
        nargs="?" if is_optional else None,
        help=f"FILE.py:NAME, or 'FILE.py:NAME(ARGUMENTS)' for a function that makes one{also}",
    )
    parser.add_argument("-t", "--target", help="a name or a target file")
    parser.add_argument("--options", help="the target's flags, as in --options='--no-ttl-maximize-dst'")


def names_a_kernel(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def find_kernel(args: argparse.Namespace) -> NamedKernel:
    match = _NAME.fullmatch(args.kernel)
    if match is None or not match["call"]:
        raise CompileError(f"{args.kernel} names no kernel", hint="write FILE.py:NAME")
    name, positional, keywords = _read_call(match["call"])
    members = _run_file(Path(match["file"]))
    if name not in members:
        known = [key for key, value in members.items() if callable(value) or isinstance(value, nodes.PrimFunc)]
        raise CompileError(f"{match['file']} defines no {name!r}", hint=nearest(name, known, "names"))
    found, target, options = members[name], None, None
    if isinstance(found, nodes.PrimFunc | JITKernel):
        if positional or keywords:
            raise CompileError(f"{name} is a kernel already, and takes no arguments here")
    elif callable(found):
        if isinstance(found, JITFunction):
            target, options, found = found._keywords["target"], found._keywords["options"], found.get_tir
        try:
            with redirect_stdout(sys.stderr):
                found = found(*positional, **keywords)
        except TypeError as error:
            hint = f"give its arguments, as in '{match['file']}:{name}(128, dtype=\"float32\")'"
            shown = f"{name}{inspect.signature(members[name])}"
            raise CompileError(f"cannot make a kernel with {shown}: {error}", hint=hint) from None
    if isinstance(found, JITKernel):
        found, target, options = found.prim_func, target_of(found._lowered), found.options
    if not isinstance(found, nodes.PrimFunc):
        raise CompileError(f"{name} is, or gives, a {type(found).__name__}, and not a kernel")
    if args.target is not None:
        target, options = args.target, options if _same_backend(args.target, target) else None
    return NamedKernel(found, target, options if args.options is None else args.options)


def _same_backend(first: Any, second: Any) -> bool:
    return resolve_target(first).backend is resolve_target(second).backend


def _read_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Name(id=name):
                return name, [], {}
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
                values = {str(each.arg): ast.literal_eval(each.value) for each in keywords}
                return name, [ast.literal_eval(arg) for arg in args], values
    except (SyntaxError, ValueError):
        pass
    raise CompileError(f"cannot read {text!r}", hint="write a name, or a call whose arguments are Python literals")


def _run_file(path: Path) -> dict[str, Any]:
    """As Python runs a script, but not as `__main__`. What it prints stays out of the command's own output."""
    if not path.is_file():
        raise CompileError(f"there is no file {path}")
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        with redirect_stdout(sys.stderr):
            return runpy.run_path(str(path.resolve()), run_name=path.stem)
    finally:
        sys.path.remove(folder)
