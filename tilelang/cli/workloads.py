"""`tilelang workloads`: the suite, its specs, verification, the claims gate, the scope map, and co-design sweeps."""

import argparse
import json
import multiprocessing
import re
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.text import Text

from ..errors import CompileError
from ..files import write_file
from ..pytorch import UnsupportedModel
from ..report.report import as_text, rich_table
from ..targets.options import nearest
from ..targets.resolve import resolve_target
from ..workloads import SUITE, Spec, Workload, claims, compile_spec, load_spec, scope, suite, sweep, verify
from ..workloads.burst import burst_screen
from ..workloads.progress import progress_bar
from ..workloads.specs.spec import spec_of
from ..workloads.verification import summary
from ..workloads.workload import require_torch
from .kernels import _read_call, _run_file, names_a_kernel

_INTERRUPTED = 130
_MODELS = "names in the suite, or FILE.py:NAME for a function that returns a model and its inputs; by default the suite"


def add_command(commands: Any) -> None:
    parser = commands.add_parser("workloads", help="run whole models: specs, verification, claims, scope and sweeps")
    tools = parser.add_subparsers(dest="tool", required=True, metavar="TOOL")

    def tool(run: Callable[[argparse.Namespace], int], takes_models: bool = True, has_target: bool = True) -> Any:
        command = tools.add_parser(run.__name__.lstrip("_"), help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        if takes_models:
            command.add_argument("models", nargs="*", metavar="MODEL", help=_MODELS)
            command.add_argument("--quantize", action="store_true", help="make int8 layers of a float model")
            command.add_argument("--saturate", action="store_true", help="clip each integer layer's result to int8")
            command.add_argument("--fallback", action="store_true", help="run what cannot be mapped in torch")
        if has_target:
            command.add_argument("-t", "--target", default="tinytpu", help="a name, a target file or JSON")
            command.add_argument("--options", help="the target's flags, as in --options=--tpu-mapping=baseline")
        return command

    tool(_list, takes_models=False, has_target=False)
    tool(_report).add_argument("--json", action="store_true", help="print each report as JSON")
    tool(_specs).add_argument("-o", "--output", type=Path, required=True, help="the folder for them")
    command = tool(_compile, takes_models=False)
    command.add_argument("specs", nargs="+", type=Path, metavar="SPEC.json")
    command.add_argument("-o", "--output", type=Path, help="a folder for an export of each")
    command.add_argument("--listing", action="store_true", help="print the programs too")
    tool(_verify).add_argument("--tolerance", type=float, help="the error allowed, as a share of the largest value")
    command = tool(_claims, takes_models=False, has_target=False)
    command.add_argument("models", nargs="*", metavar="MODEL", help="only the claims about these")
    command.add_argument("--file", type=Path, default=claims.CLAIMS, help="by default, the package's own")
    command.add_argument("-t", "--target", help="fail every claim that is about another machine")
    command.add_argument("--emit", action="store_true", help="rewrite the claims to what they earn")
    command = tool(_scope, takes_models=False)
    command.add_argument("--file", type=Path, default=scope.SCOPE_MAP, help="by default, the package's own")
    command.add_argument("--section", action="append", choices=scope.SECTIONS, help="only this; may be repeated")
    action = command.add_mutually_exclusive_group()
    action.add_argument("--emit", action="store_true", help="record the map of this configuration")
    action.add_argument("--check", action="store_true", help="compare with the recorded map")
    command = tool(_sweep)
    command.add_argument(
        "--vary",
        action="append",
        type=_axis,
        default=[],
        metavar="NAME=VALUE,...",
        help="a parameter of the target or an option; may be repeated",
    )
    command.add_argument(
        "-o", "--output", type=Path, help="a folder for the CSV, the JSON and the plot, and to resume from"
    )
    command.add_argument("-j", "--jobs", type=_count, default=1, help="processes to compile in")
    tool(_burst).add_argument(
        "--words", type=_count, help="the words that a widened burst moves in a cycle; by default the most that helps"
    )


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _axis(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.partition("=")
    if not (name and values):
        raise argparse.ArgumentTypeError(f"{text!r} is not like QD=8,16 or mapping=baseline,search or grid=[1,1],[2,2]")

    def value(word: str) -> Any:
        try:
            return json.loads(word.lower())
        except ValueError:
            return word.strip()

    whole = value(f"[{values}]")
    return name.strip(), whole if isinstance(whole, list) else list(map(value, values.split(",")))


def _show(*renderables: Any) -> None:
    if (console := Console()).is_terminal:
        console.print(Group(*renderables))
    else:
        print(as_text(Group(*renderables), width=160))  # folded cells are hard to search


def _from_file(text: str) -> tuple[str, Any]:
    file, _, call = text.partition(".py:")
    if not call:
        raise CompileError(f"{text} names no model", hint="write FILE.py:NAME")
    (name, positional, keywords), members = _read_call(call), _run_file(Path(f"{file}.py"))
    if name not in members:
        raise CompileError(f"{file}.py defines no {name!r}", hint=nearest(name, members, "names"))
    try:
        with redirect_stdout(sys.stderr):
            return name, members[name](*positional, **keywords) if callable(members[name]) else members[name]
    except TypeError as error:
        raise CompileError(
            f"cannot call {call}: {error}", hint="name a function that returns a model and its inputs"
        ) from None


def _workload(name: str, args: argparse.Namespace) -> Workload:
    if names_a_kernel(name):
        require_torch()
        found, made = _from_file(name)
        if not isinstance(made, Workload):
            if not (isinstance(made, tuple) and len(made) == 2):
                raise CompileError(
                    f"{name} must give a model and its inputs, or a Workload, not a {type(made).__name__}"
                )
            made = Workload(found, *made)
    else:
        made = suite(name)
    if args.saturate:
        made = replace(made, saturate=True, prefers_floats=False)
    return replace(made, quantize=made.quantize or args.quantize, fallback=made.fallback or args.fallback)


def _each(args: argparse.Namespace, run: Callable[[Workload], Any]) -> int:
    """Runs every model, though some be refused. That fails the command only if the user named the model."""
    require_torch()
    status = 0
    for workload in [_workload(name, args) for name in args.models or SUITE]:
        try:
            status |= run(workload) is False
        except UnsupportedModel as error:
            print(_with_flags(error), file=sys.stderr)
            status |= bool(args.models)
        except ValueError as error:
            raise CompileError(f"{workload.name}: {_with_flags(error)}") from None
    return status


def _with_flags(error: Exception) -> str:
    return re.sub(r"\b(fallback|quantize|saturate)=True", r"--\1", str(error))


def _list(_args: argparse.Namespace) -> int:
    """List the suite's models."""
    _show(rich_table("The suite", [{"model": name, "what it is": what} for name, what in SUITE.items()]))
    print("As int8 layers, these models are defined to saturate: each layer clips its result to int8.")
    return 0


def _report(args: argparse.Namespace) -> int:
    """Compile models, and say what each layer costs and what the host does."""

    def run(workload: Workload) -> None:
        report = workload.compile(args.target, args.options).report()
        print(report.to_json()) if args.json else _show(report)

    return _each(args, run)


def _specs(args: argparse.Namespace) -> int:
    """Write a workload spec for each integer layer."""

    def run(workload: Workload) -> None:
        specs = workload._prepare(args.target, args.options, None, compiles=False)._latest.program.specs
        if not specs:
            raise CompileError(f"{workload.name} has no int8 layers on this target", hint="use tinytpu, or --quantize")
        for spec in specs:
            path = args.output / f"{spec.name}.json"
            write_file(path, spec_of(spec, resolve_target(args.target)).to_json().encode())
            print(path)

    return _each(args, run)


def _compile(args: argparse.Namespace) -> int:
    """Compile workload specs, and check each program against its spec."""
    rows, notes, status = [], [], 0
    for path in args.specs:
        try:
            compiled = compile_spec(load_spec(path), args.target, args.options)
        except CompileError as error:
            print(f"tilelang: {error}", file=sys.stderr)
            status = 1
            continue
        spec, checks, report = compiled.spec, compiled.check(), compiled.report()
        status |= not all(each.passed for each in checks)
        placed = "in place" if compiled.is_in_place else "moved"
        rows.append(
            {
                "spec": spec.name,
                "einsum": spec.einsum,
                "tensors": placed,
                "cycles (model)": report.cycles or "",
                **summary(checks),
            }
        )
        notes += [Text(f"{spec.name}: the host must {step}") for step in report.host_work]
        if args.listing:
            print(compiled.get_kernel_source())
        if args.output:
            compiled.export(args.output / spec.name)
    if rows:
        _show(rich_table("Each program against its spec", rows), *notes)
    return status


def _verify(args: argparse.Namespace) -> int:
    """Check each program against its spec, and each model against PyTorch."""

    def run(workload: Workload) -> bool:
        _show(verification := verify(workload, args.target, args.options, tolerance=args.tolerance))
        return verification.passed

    return _each(args, run)


def _claims(args: argparse.Namespace) -> int:
    """Run each recorded claim, and fail any that says other than what it earns."""
    verdicts = []
    for verdict in claims.check_claims(args.file, args.models, args.target):
        verdicts.append(verdict)
        subject = claims.subject_of(verdict.claim)
        shown = verdict.earned if args.emit and verdict.earned else verdict.claim
        result = (
            ", ".join(map(str, shown.get("refused_ops") or ()))
            or f"{shown.get('cycles')} cycles ({shown.get('origin')})"
        )
        if verdict.failure and not (args.emit and verdict.earned):
            print(f"FAIL {subject}: {verdict.failure}", flush=True)
        else:
            print(f"ok   {subject}: {shown['tier']}, {result}", flush=True)
    if args.emit:
        claims.write_claims(args.file, verdicts)
    return int(any(each.earned is None if args.emit else each.failure for each in verdicts))


def _scope(args: argparse.Namespace) -> int:
    """Map what a machine runs: ops, shapes, the suite's entries, and what verification assumes."""
    target, sections = resolve_target(args.target), args.section or scope.SECTIONS
    configuration = scope.configuration_of(target, args.options)
    before = scope.recorded(args.file, configuration, sections) if args.check else None
    found: scope.Sections = {}
    cells = scope.cells(target, args.options, sections)
    with progress_bar("Probing") as show:
        for done, (section, name, run) in enumerate(cells):
            show(done, len(cells))
            found.setdefault(section, {})[name] = run()
    if before is not None:
        changes = list(scope.differences(before, found))
        print("\n".join(changes) or f"all {len(cells)} cells are as recorded")
        return int(bool(changes))
    _show(
        *(
            rich_table(title, [{"cell": name, "result": cell} for name, cell in each.items()])
            for title, each in found.items()
        )
    )
    if args.emit:
        scope.record(args.file, configuration, found)
    return int(any(cell.startswith(("WRONG", "UNSOUND")) for each in found.values() for cell in each.values()))


def _sweep(args: argparse.Namespace) -> int:
    """Compile models, or SPEC.json files, for each machine of a grid, and compare their cycles."""
    grid = dict(args.vary)
    if len(grid) < len(args.vary):
        raise CompileError("--vary names one parameter twice", hint="give all its values at once, as in QD=8,16")
    subjects: list[Workload | Spec] = [
        load_spec(name) if name.lower().endswith(".json") else _workload(name, args) for name in args.models or SUITE
    ]
    with ExitStack() as stack:
        # A forked copy of a process that has run torch or LLVM may hang.
        pool = ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) if args.jobs > 1 else None
        try:
            executor = pool and stack.enter_context(pool)
            _show(
                sweep(subjects, grid, target=args.target, options=args.options, executor=executor, folder=args.output)
            )
        except KeyboardInterrupt:
            kept = f"; the finished points are in {args.output}, and the same command resumes" if args.output else ""
            print(f"tilelang: interrupted{kept}", file=sys.stderr)
            return _INTERRUPTED
    return 0


def _burst(args: argparse.Namespace) -> int:
    """Screen each layer for what a wider DRAM burst could save, by default with the published mapping."""
    rows: list[dict[str, Any]] = []
    status = _each(args, lambda workload: rows.extend(burst_screen(workload, args.target, args.options, args.words)))
    if rows:
        _show(rich_table("Cycles, by the timing model", rows))
    return status
