"""`tilelang options`: lists a target's options, from their declarations."""

import argparse
import textwrap
from typing import Any

from ..host.targets import resolve_target


def add_command(commands: Any) -> None:
    parser = commands.add_parser("options", help="list a target's compiler options")
    parser.add_argument("target", help='such as "tenstorrent" or "tinytpu"')
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    backend = resolve_target(args.target).backend
    for option in backend.options:
        values = " | ".join(option.choices) or option.type.__name__
        default = "automatic" if option.default is None else option.default
        print(f"{option.name}, {option.flag(backend.flag_prefix)}: {values} (default {default})")
        print(textwrap.indent(textwrap.fill(option.help), "    "))
    if not backend.options:
        print(f"{backend.kind} has no options")
    return 0
