"""`tilelang options`: lists the targets' options from their declarations, as text or as the reference page."""

import argparse
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..files import write_sealed
from ..host.options import VARIABLE, default_of, flags_of, listing
from ..targets.backend import Backend
from ..targets.resolve import installed_backends, resolve_target

_SEAL = b"\n<!-- SHA-256 of the above: "
_INTRODUCTION = f"""\
# Options

<!-- Generated from the declarations by `tilelang options --page docs/options.md`. -->

An option is set by its name in a dict, or by its flag. Each source overrides those above it, for the options that it
mentions:

| Source | Example |
|---|---|
| The default | |
| The decorator, or `compile` | `@tilelang.jit(options={{"maximize_dst": False}})` |
| The call, of a jit function or of a kernel | `kernel(a, b, options="--no-ttl-maximize-dst")` |
| The environment | `{VARIABLE}="--ttl-math-fidelity HiFi2 --tpu-layout standard"` |
| The command line | `python my_kernel.py --no-ttl-maximize-dst` |

`kernel.options` has the values that a kernel was compiled with. `python my_kernel.py --ttl-help` lists a target's
options and exits, and so does `tilelang options TARGET`. As a flag's value, `auto` stands for an automatic default.

- An unknown option or value is an error that suggests the nearest.
- The environment and the command line may hold the flags of several targets, and each target takes its own.
- On the command line, words after `--` and flags without the target's prefix are the program's. So is a flag that has
  the prefix but resembles no option, with a warning. `sys.argv` is never changed, so a program with an `argparse`
  parser needs `parse_known_args()`, or else the environment variable.
- A jit function with a parameter named `options`, or with `**kwargs`, receives that keyword itself.
"""


def add_command(commands: Any) -> None:
    parser = commands.add_parser("options", help="list the targets' compiler options")
    parser.add_argument("target", nargs="?", help='such as "tenstorrent" or "tinytpu"; by default, all')
    parser.add_argument("--page", type=Path, metavar="FILE", help="write the list as a Markdown page")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if args.target:
        backends = [resolve_target(args.target).backend]
    else:
        backends = [backend for backend in installed_backends() if backend.options]
    if args.page:
        write_sealed(args.page, _sealed(_page(backends).encode()), _is_intact)
    else:
        print(listing(backends))
    return 0


def _sealed(page: bytes) -> bytes:
    """The page is kept in version control, where no manifest follows it."""
    return page + _SEAL + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


def _is_intact(contents: bytes) -> bool:
    return contents == _sealed(contents.rpartition(_SEAL)[0])


def _page(backends: Iterable[Backend]) -> str:
    sections = [_INTRODUCTION]
    for backend in backends:
        prefix = backend.flag_prefix
        rows = [
            (_code([each.name]), _code(flags_of(each, prefix)), each.values, default_of(each), each.help)
            for each in backend.options
        ]
        sections += [f"## `{backend.kind}`\n", _table(("Option", "Flag", "Takes", "Default", "Meaning"), rows)]
        if refused := backend.refused_options:
            reasons = [(_code([each.flag(prefix) if each.is_flag else each.name]), each.reason) for each in refused]
            sections.append(_table(("Refused", "Why"), reasons))
    return "\n".join(sections)


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in (header, *rows))
    return "".join([first, "|---" * len(header) + "|\n", *rest])
