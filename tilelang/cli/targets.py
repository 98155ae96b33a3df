"""`tilelang targets`: lists the targets, and shows or queries the description of one."""

import argparse
import json
from collections.abc import Mapping
from typing import Any

from rich.console import Console

from .. import targets
from ..errors import CompileError
from ..report.report import rich_table
from ..targets import data_layout, files
from ..targets.description import DEVICE, DEVICES
from ..targets.entries import dotted, leaves
from ..targets.resolve import installed_backends


def add_command(commands: Any) -> None:
    parser = commands.add_parser("targets", help="list the targets, or query the description of one")
    parser.add_argument("target", nargs="?", help="a name, FILE.toml, FILE.json or FILE:DEVICE")
    parser.add_argument("path", nargs="*", metavar="KEY", help="a key path, such as l1.bytes")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON; a whole description is a target file")
    form.add_argument("--llvm", action="store_true", help="print the data layout as LLVM's string")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if args.llvm:
        if args.target is None or args.path:
            raise CompileError("--llvm takes a target, and no key")
        print(data_layout.to_llvm(targets.query(args.target, data_layout.KEY)))
    elif args.target is None:
        rows = [_summary(name, backend.kind) for backend in installed_backends() for name in backend.names]
        Console().print_json(data=rows) if args.json else Console().print(rich_table("Targets", rows))
    elif args.json:
        found = targets.query(args.target, *args.path)
        print(json.dumps(found if args.path else _as_file(found), indent=2, ensure_ascii=False))
    elif isinstance(found := targets.query(args.target, *args.path), Mapping):
        for path, value in leaves(found):
            print(f"{dotted(path)} = {json.dumps(value, ensure_ascii=False)}")
    else:
        print(found if isinstance(found, str) else json.dumps(found, ensure_ascii=False))
    return 0


def _as_file(description: Mapping[str, Any]) -> dict[str, Any]:
    entries = {key: description[key] for key in (DEVICE, DEVICES)} if DEVICES in description else description
    return {files.VERSION_KEY: files.FORMAT_VERSION, **entries}


def _summary(name: str, kind: str) -> dict[str, str]:
    try:
        facts = [f"{dotted(path)} {value}" for path, value in leaves(targets.query(name)) if path != ("kind",)]
    except CompileError as error:
        facts = [str(error).partition("\n")[0]]
    shown = [*facts[:2], "..."] if len(facts) > 2 else facts
    return {"name": name, "kind": kind, "description": ", ".join(shown)}
