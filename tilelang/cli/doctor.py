"""`tilelang doctor`: what is installed, what is missing, and what to do about each gap."""

import argparse
import platform
import textwrap
import warnings
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from ..errors import CompileError
from ..targets.backend import Finding
from ..targets.resolve import installed_backends, resolve_target

_MARKS = {"ok": "ok", "missing": "missing", "wrong": "WRONG"}


def add_command(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="say what is installed for each target, and what is missing")
    parser.set_defaults(run=_run)


def _run(_args: argparse.Namespace) -> int:
    """Something that is merely missing is no failure: the built-in simulators need none of it."""
    findings = list(_findings())
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        print(f"{_MARKS[finding.state]:8} {finding.subject:{width}}  {finding.detail}")
        if finding.remedy:
            margin = " " * (width + 11)
            options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
            print(textwrap.fill(finding.remedy, 110, initial_indent=margin, subsequent_indent=margin, **options))
    return int(any(finding.state == "wrong" for finding in findings))


def _findings() -> Iterator[Finding]:
    yield Finding("tilelang", "ok", f"{metadata.version('tilelang-dataflow')}, on Python {platform.python_version()}")
    for requirement in metadata.requires("tilelang-dataflow") or ():
        name, is_pinned, wanted = requirement.partition("==")
        if is_pinned and ";" not in requirement:
            found = next((each.version for each in metadata.distributions(name=name)), "not installed")
            remedy = f"pip install {requirement}"
            yield Finding(name, "ok", found) if found == wanted else Finding(name, "wrong", found, remedy)
    with warnings.catch_warnings(record=True) as broken:
        warnings.simplefilter("always", RuntimeWarning)
        backends = list(installed_backends())
    yield Finding("backends", "ok", ", ".join(backend.kind for backend in backends))
    for warning in broken:
        if warning.category is RuntimeWarning:
            yield Finding("backends", "wrong", str(warning.message), "Repair or uninstall its package.")
    try:
        yield Finding("default target", "ok", resolve_target().backend.kind)
    except CompileError as error:
        yield Finding("default target", "wrong", str(error).partition("\n")[0], "Correct or unset the variable.")
    for backend in backends:
        yield from backend.diagnose()
