"""`tilelang opt`: runs passes on a kernel or on saved IR, and prints or saves the result."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import CompileError
from ..files import write_source
from ..host import saved_ir, switches
from ..host.job import Job
from ..host.options import effective_options, given_options
from ..host.passes import pass_name, pipeline_of, run_passes
from ..ir import nodes
from ..ir.nodes import Module, Pass
from ..targets.backend import Backend
from ..targets.description import OPTIONS, attach, own_entries, query
from ..targets.options import nearest
from ..targets.resolve import find_backend, installed_backends, resolve_target, target_of
from . import kernels

_WHOLE = "pipeline"
_ITEM = re.compile(r"\s*([\w-]+)\s*(?:\{([^{}]*)\})?\s*(?:,|$)")


def add_command(commands: Any) -> None:
    parser = commands.add_parser("opt", help="run passes on a kernel or on saved IR")
    kernels.add_arguments(parser, also="; or a file of saved IR", is_optional=True)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "-p",
        "--passes",
        help=f"passes to run, as in 'FuseMaps,ScheduleTiles{{maximize-dst=false}}'; '' runs none, and '{_WHOLE}', "
        "the default, all that have not run yet",
    )
    choice.add_argument("--until", metavar="PASS", help="run the pipeline, and stop after this pass")
    choice.add_argument("--list-passes", action="store_true", help="list a target's passes, in order")
    parser.add_argument("--emit", choices=("ir", "code"), default="ir", help="the IR, or the generated code")
    parser.add_argument("--locations", action="store_true", help="name each statement's source line")
    parser.add_argument("-o", "--output", type=Path, help="save the result here; saved IR can be loaded again")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if args.list_passes:
        _list_passes([resolve_target(args.target).backend] if args.target else list(installed_backends()))
        return 0
    mod, done = _load(args)
    backend = find_backend(str(query(mod, "kind")))
    pipeline = pipeline_of(backend)
    if path := switches.initial_ir():
        saved_ir.save(path, mod, done)
    if args.options is not None and not kernels.names_a_kernel(args.kernel):
        mod = _with_options(mod, backend, args.options, done)
    for name, options in _requests(_WHOLE if args.passes is None else args.passes):
        if options:
            flags = [f"--{backend.flag_prefix}-{word.replace('_', '-')}" for word in options.split()]
            mod = _with_options(mod, backend, " ".join(flags), done)
        if name == _WHOLE:
            steps = _remaining(pipeline, done, args.until)
            mod = run_passes(steps, mod)
        else:
            steps = [_find(pipeline, name)]
            mod = _apply(steps[0], mod, pipeline, done)
        done += map(pass_name, steps)
    if path := switches.final_ir():
        saved_ir.save(path, mod, done)
    if args.emit == "code":
        if missing := [name for name in map(pass_name, pipeline) if name not in done and not name.startswith("Verify")]:
            raise CompileError(f"there is no code yet, as the pass {missing[0]} has not run")
        code = backend.load(mod, None).source()
        write_source(args.output, code) if args.output else sys.stdout.write(code)
    elif args.output:
        saved_ir.save(args.output, mod, done, args.locations)
    else:
        print(saved_ir.listing(mod, args.locations))
    return 0


def _list_passes(backends: Sequence[Backend]) -> None:
    indent = "  " if len(backends) > 1 else ""
    for backend in backends:
        names = list(map(pass_name, pipeline_of(backend)))
        if len(backends) > 1:
            print(f"{backend.kind}:")
        for name in names:
            print(f"{indent}{name:{max(map(len, names))}}  {nodes.PASS_SUMMARIES.get(name, '')}")


def _load(args: argparse.Namespace) -> tuple[Module, list[str]]:
    """The module, and the names of the passes that it has been through."""
    if args.kernel is None:
        raise CompileError("there is nothing to work on", hint="name a kernel as FILE.py:NAME, or a file of saved IR")
    if kernels.names_a_kernel(args.kernel):
        func, target, options = kernels.find_kernel(args)
        resolved = resolve_target(target)
        settings = effective_options(resolved.backend, options)
        return Job(func, resolved, settings, None).verified, []
    mod, done = saved_ir.load(Path(args.kernel))
    saved, options = target_of(mod), own_entries(mod)[OPTIONS]
    wanted = saved if args.target is None else resolve_target(args.target)
    if wanted != saved and done:
        raise CompileError(f"{args.kernel} was lowered for another target", hint="leave out --target")
    defaults = {option.name: option.default for option in wanted.backend.options}
    return attach(mod, wanted.description, defaults | (options if wanted.backend is saved.backend else {})), list(done)


def _requests(text: str) -> list[tuple[str, str]]:
    """Each pass's name and options."""
    requests, position = [], 0
    while text[position:].strip():
        if (match := _ITEM.match(text, position)) is None:
            raise CompileError(f"cannot read the passes at {text[position:]!r}", hint="write NAME,NAME{OPTION=VALUE}")
        requests.append((match[1], match[2] or ""))
        position = match.end()
    return requests


def _folded(name: str) -> str:
    return re.sub(r"[-_]", "", name).lower()


def _find(passes: Sequence[Pass], name: str) -> Pass:
    for step in passes:
        if _folded(pass_name(step)) == _folded(name):
            return step
    raise CompileError(f"there is no pass {name!r} to run", hint=nearest(name, map(pass_name, passes), "passes"))


def _remaining(pipeline: Sequence[Pass], done: Sequence[str], last: str | None) -> Sequence[Pass]:
    """What follows the last of the passes that ran in the pipeline's order."""
    names, start = list(map(pass_name, pipeline)), 0
    for name in done:
        start = names.index(name, start) + 1 if name in names[start:] else start
    rest = list(pipeline[start:])
    return rest if last is None else rest[: names[start:].index(pass_name(_find(rest, last))) + 1]


def _with_options(mod: Module, backend: Backend, flags: str, done: Sequence[str]) -> Module:
    """Options belong to the module, so they hold for every later pass too."""
    own = own_entries(mod)
    before = own.pop(OPTIONS)
    given = given_options(backend, flags)
    if done and (changed := [name for name, value in given.items() if value != before[name]]):
        print(f"tilelang: the passes up to {done[-1]} ran with {changed[0]}={before[changed[0]]}", file=sys.stderr)
    return attach(mod, own, before | given)


def _apply(step: Pass, mod: Module, pipeline: Sequence[Pass], done: Sequence[str]) -> Module:
    """A pass assumes the work of those before it, so out of turn it may fail in any way."""
    upcoming = _remaining(pipeline, done, None)
    is_in_turn = bool(upcoming) and pass_name(upcoming[0]) == pass_name(step)
    try:
        return run_passes([step], mod)
    except Exception as error:
        if is_in_turn:
            raise
        hint = f"it ran out of turn: the next pass is {pass_name(upcoming[0])}" if upcoming else "all passes had run"
        raise CompileError(f"{pass_name(step)} cannot work on this IR: {error}", hint=hint) from None
